"""What makes two runs the same job. Resuming, shards, ``--only-last`` and trends all ask here."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .records import Run

MOST_NAMES = 5


class CiJob(NamedTuple):
    """Runs of one job give a case the same verdict, unless the code has changed or it is flaky.

    So one run's row may stand in for another's. Which cases a run selects is no part of its job,
    and nor are its devices. The Env Type belongs to each row, since one run can span several kinds
    of host.
    """

    label: str | None = None
    name: str | None = None
    """As the CI system calls it."""
    rootdir: str = ""
    python: str = ""
    """Without the patch level."""
    options: frozenset[tuple[str, str]] = frozenset()
    """Those of ``Inputs``."""

    @classmethod
    def of(cls, run: Run) -> CiJob:
        python = run.versions.get("python", "").rpartition(".")[0]
        options = frozenset(run.inputs.options.items()) if run.inputs else frozenset()
        return cls(run.label, run.ci.get("job"), run.rootdir, python, options)

    def unnamed(self) -> CiJob:
        """For runs that may each have a name of their own, as shards and nights do."""
        return self._replace(label=None, name=None)

    def differences(self, own: CiJob) -> Iterator[str]:
        """Each completes "this job is ...", for someone who has the job ``own``."""
        if self.label != own.label:
            yield f"of another label ({self.label or 'none'})"
        if self.name != own.name:
            yield "of another CI run or job"
        if self.rootdir != own.rootdir:
            yield f"of another rootdir ({self.rootdir or '.'})"
        if self.python != own.python:
            yield f"of another Python ({self.python})"
        if self.options != own.options:
            yield f"of other options ({changed_names(dict(self.options), dict(own.options))})"


def changed_names(one: Mapping[str, str], other: Mapping[str, str]) -> str:
    """The first few names whose values differ, or that only one side has."""
    names = sorted({name for name, _ in one.items() ^ other.items()})
    if len(names) > MOST_NAMES:
        return f"{', '.join(names[:MOST_NAMES])} and {len(names) - MOST_NAMES} more"
    return ", ".join(names)

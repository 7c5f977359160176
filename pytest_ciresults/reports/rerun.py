"""What a failure is looked into with: the command that runs its case again, and its logs."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections.abc import Iterable

from ..results.records import Case, Run


def rerun_command(case: Case, run: Run | None, rootdir: str) -> str:
    """``rootdir`` is pytest's, as seen from where the command will be typed.

    A bare CSV has no ``run``.
    """
    devices = f"--ci-devices={'auto' if case.other_hosts else ','.join(case.devices)}"
    if run is None or case.nodeid is None:
        names = [*case.stem.split("/"), *case.name.partition("[")[0].split("::")]
        return shlex.join(["pytest", "-k", " and ".join(filter(None, names)), devices])
    path, separator, name = case.nodeid.partition("::")
    target = posixpath.normpath(posixpath.join(rootdir, path or case.file or "")) + separator + name
    if target.startswith("-"):  # pytest would take it for an option
        target = f"./{target}"
    was_pinned = any(set(case.devices) <= set(host.devices) for host in run.hosts)
    options = [devices] if was_pinned else []
    return shlex.join([*run.command, *options, target])


def logs_of(case: Case, folder: str) -> tuple[str, ...]:
    """The logs of its last attempt that has any. For a flaky case, those of its first failure."""
    if case.flaky:
        candidates = [attempt for attempt in case.attempts if attempt.is_broken]
    else:
        candidates = list(reversed(case.attempts))
    for attempt in candidates:
        if attempt.logs:
            return paths_of(attempt.logs, folder)
    return ()


def paths_of(logs: Iterable[str], folder: str) -> tuple[str, ...]:
    return tuple(os.path.normpath(os.path.join(folder, path)) for path in logs)

"""What a failure is looked into with: the command that runs its case again, and its logs."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections.abc import Iterable

from ..results.records import Case, Run


def rerun_command(case: Case, run: Run | None, rootdir: str) -> str:
    """``rootdir`` is pytest's, as seen from where the command will be typed. A bare CSV has no ``run``."""
    if run is None or case.nodeid is None:
        names = [case.stem, *case.name.partition("[")[0].split("::")]
        return shlex.join(
            [
                "pytest",
                "-k",
                " and ".join(filter(None, names)),
                f"--ci-devices={','.join(case.devices)}",
            ]
        )
    path, separator, name = case.nodeid.partition("::")
    target = posixpath.normpath(posixpath.join(rootdir, path or case.file or "")) + separator + name
    is_pinned = any(set(case.devices) <= set(host.devices) for host in run.hosts)
    devices = [f"--ci-devices={','.join(case.devices)}"] if is_pinned else []
    return shlex.join([*run.command, *devices, f"./{target}" if target.startswith("-") else target])


def logs_of(case: Case, folder: str) -> tuple[str, ...]:
    """The logs of its last attempt that has any. For a flaky case, those of its first failure."""
    with_logs = [each for each in case.attempts if each.logs and (each.is_broken or not case.flaky)]
    return paths_of(with_logs[0 if case.flaky else -1].logs, folder) if with_logs else ()


def paths_of(logs: Iterable[str], folder: str) -> tuple[str, ...]:
    return tuple(os.path.normpath(os.path.join(folder, path)) for path in logs)

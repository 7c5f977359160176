"""Making sure of enough file descriptors, as running out would break pytest in a random place."""

from __future__ import annotations

import resource

from .errors import CiResultsError

OPEN_FILES = 48  # for a process with pytest, a watchdog and our files
OPEN_FILES_PER_WORKER = 12  # in the main process, for a worker and a fresh process beside it


def allow_open_files(workers: int) -> None:
    """Raise the soft limit if it is too low."""
    needed = OPEN_FILES + OPEN_FILES_PER_WORKER * workers
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise CiResultsError(
            f"this run needs {needed} open files, and may have {hard}; raise that with `ulimit -n`"
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))

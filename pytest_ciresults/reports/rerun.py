"""What a failure is looked into with: the command that runs its case again, and its logs."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections.abc import Iterable, Sequence
from itertools import chain

from ..results.records import UNMET, Case, Invocation, Run, Stay
from ..util.text import some_of


def rerun_command(case: Case, run: Run | None, rootdir: str) -> str:
    """``rootdir`` is pytest's, as seen from where the command will be typed.

    A bare CSV has no ``run``.
    """
    stay = failed_stay(case)
    if run is None or case.nodeid is None:
        names = [*case.stem.split("/"), *case.name.partition("[")[0].split("::")]
        return shlex.join(["pytest", "-k", " and ".join(filter(None, names)), _devices_of(stay)])
    was_pinned = any(set(stay.devices) <= set(host.devices) for host in run.hosts)
    words = list(run.command)
    if was_pinned:  # a case that was refused has the device of the worker that refused it
        words.append("--ci-devices=auto" if UNMET in case.message[:50] else _devices_of(stay))
    nodeid = case.nodeid if case.nodeid.partition("::")[0] else f"{case.file}{case.nodeid}"
    return command_line(words, run.invocation or Invocation(), rootdir, [nodeid])


def command_line(
    words: Sequence[str], invocation: Invocation, rootdir: str, nodeids: Sequence[str]
) -> str:
    """For a shell. Paths in the run's own options start where it was started."""
    directory = posixpath.normpath(posixpath.join(rootdir, invocation.directory))
    needs_directory = invocation.options or invocation.as_module
    changes_directory = bool(needs_directory and invocation.directory) and directory != "."
    if invocation.as_module and words[0] == "pytest":
        words = ["python", "-m", *words]
    if changes_directory:
        rootdir = _way_back(rootdir, invocation.directory)
    options = chain.from_iterable(invocation.options)
    command = shlex.join([*words, *options, *(_target(rootdir, nodeid) for nodeid in nodeids)])
    if invocation.hash_seed is not None:
        command = f"PYTHONHASHSEED={invocation.hash_seed} {command}"
    return f"(cd {shlex.quote(_as_path(directory))} && {command})" if changes_directory else command


def _way_back(rootdir: str, directory: str) -> str:
    """From ``directory``, which starts at ``rootdir``, to ``rootdir``."""
    start = posixpath.abspath(rootdir)
    return posixpath.relpath(start, posixpath.join(start, directory))


def _target(rootdir: str, nodeid: str) -> str:
    path, separator, name = nodeid.partition("::")
    return _as_path(posixpath.normpath(posixpath.join(rootdir, path))) + separator + name


def _as_path(path: str) -> str:
    """Or it would be taken for an option, or for a file of arguments."""
    return f"./{path}" if path.startswith(("-", "@")) else path


def _devices_of(stay: Stay) -> str:
    return f"--ci-devices={'auto' if stay.other_hosts else ','.join(stay.devices)}"


def failed_stay(case: Case) -> Stay:
    """That of the attempt whose failure is shown, which for a flaky case is the first."""
    if case.flaky:
        return next(stay for each, stay in zip(case.attempts, case.stays) if each.is_broken)
    return case.stays[-1]


def hosts_of(case: Case, run: Run | None) -> str:
    """Where it has failed. Empty if the run had only one host."""
    names = {host.ip: host.name for host in run.hosts} if run else {}
    if len(set(names.values())) < 2:
        return ""
    stay = failed_stay(case)
    addresses = [stay.ip, *(host.ip for host in stay.other_hosts)]
    return some_of([names.get(address, address) for address in addresses])


def explain_command(case: Case, results: str) -> str | None:
    """For a case that has passed on a retry, so that to run it again would show nothing."""
    return (
        shlex.join(["ciresults", "explain", _as_path(results), case.test]) if case.flaky else None
    )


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

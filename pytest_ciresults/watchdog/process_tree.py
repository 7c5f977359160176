"""Finding and ending every process that a given one started."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from ..protocol.watchdog import PROCESS_TREE_VARIABLE

TIME_TO_DIE = 10.0  # a process inside a wedged driver may survive SIGKILL for ever


def kill_process_tree(pid: int, token: str, *, alive: bool) -> None:
    """Kill ``pid``, if it is ``alive``, and all that it started. Returns once they are gone."""
    tree = _ProcessTree(pid, token, alive)
    deadline = time.monotonic() + TIME_TO_DIE
    while time.monotonic() < deadline:
        members = tree.find_members()
        if not members:
            return
        for member in members:
            with suppress(OSError):
                os.kill(member, signal.SIGKILL)
        time.sleep(0.01)


def members_of_tree(pid: int, token: str) -> set[int]:
    """A live process, and all that it has started."""
    return _ProcessTree(pid, token, is_root_alive=True).find_members()


class _Process(NamedTuple):
    pid: int
    parent: int
    leaders: set[int]
    """Those of its process group and its session."""
    has_token: bool


class _ProcessTree:
    """The live processes that descend from one root.

    No single sign finds them all. Parentage misses orphans, the process group misses daemons, and
    the token in the environment misses forks of the root, whose environment reads as it did at
    start-up. So a search begins with the processes that have the token or were members before. It
    then adds their children and the processes in their groups and sessions, until none is new.

    ``_members`` is the result of the last search. ``_ever_members`` also has the dead, since a
    group or a session keeps the pid of its leader.
    """

    def __init__(self, root: int, token: str, is_root_alive: bool) -> None:
        self._token = token
        self._members = {root} if is_root_alive else set()
        self._ever_members = {root}

    def find_members(self) -> set[int]:
        processes = self._live_processes()
        found = {
            process.pid
            for process in processes
            if process.has_token or process.pid in self._members
        }
        while True:
            self._ever_members |= found
            related = {
                process.pid
                for process in processes
                if process.parent in found or process.leaders & self._ever_members
            }
            if related <= found:
                break
            found |= related
        self._members = found
        return found

    def _live_processes(self) -> list[_Process]:
        # Our own group and session may hold strangers, such as the next command of a pipeline.
        own_leaders = {os.getpgid(0), os.getsid(0)}
        processes = []
        for process in psutil.process_iter():
            pid = process.pid
            with suppress(psutil.Error, OSError):
                if pid != os.getpid() and not _is_dead(process):
                    leaders = {os.getpgid(pid), os.getsid(pid)} - own_leaders
                    has_token = self._has_token(process)
                    processes.append(_Process(pid, process.ppid(), leaders, has_token))
        return processes

    def _has_token(self, process: psutil.Process) -> bool:
        try:
            return self._token in process.environ().get(PROCESS_TREE_VARIABLE, "")
        except (psutil.Error, OSError):
            return False


def _is_dead(process: psutil.Process) -> bool:
    """A dead main thread reads as a zombie while the other threads still release the device."""
    return process.status() == "zombie" and process.num_threads() < 2

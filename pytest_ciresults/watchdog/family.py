"""Finding and ending every process that a given one started."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

import psutil

from ..protocol.watchdog import FAMILY_VARIABLE

PATIENCE = 10.0


def kill_family(pid: int, token: str, *, alive: bool) -> None:
    """Kill ``pid``, if it is ``alive``, and all that it started. Returns once they are gone."""
    known, leaders = {pid} if alive else set(), {pid}
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline and (members := _members(known, leaders, token)):
        for member in members:
            with suppress(OSError):
                os.kill(member, signal.SIGKILL)
        known = members
        time.sleep(0.01)


def _members(known: set[int], leaders: set[int], token: str) -> set[int]:
    """Parentage misses orphans, a process group misses daemons, and the variable misses forks: use all three."""
    members, relations = set(), {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            # A dead main thread reads as a zombie while the others still release the device.
            if process.pid == os.getpid() or (
                process.status() == "zombie" and process.num_threads() < 2
            ):
                continue
            # Our own group and session may hold strangers, such as the next command of a pipeline.
            circles = {os.getpgid(process.pid), os.getsid(process.pid)} - {
                os.getpgid(0),
                os.getsid(0),
            }
            relations[process.pid] = (process.ppid(), circles)
            if process.pid in known or token in process.environ().get(FAMILY_VARIABLE, ""):
                members.add(process.pid)
    while True:
        leaders |= members
        kin = {
            pid
            for pid, (parent, circles) in relations.items()
            if parent in members or circles & leaders
        }
        if kin <= members:
            return members
        members |= kin

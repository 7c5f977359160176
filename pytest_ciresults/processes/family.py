"""Finding and ending every process that a given one started."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

import psutil

from .watching import FAMILY_VARIABLE

PATIENCE = 10.0


def kill_family(pid: int, token: str, *, alive: bool, leads_session: bool = True) -> None:
    """Kill ``pid``, if it is ``alive``, and all that it started. Returns once they are gone.

    Without ``leads_session``, others may share its session, such as the next command of a pipeline.
    """
    known = {pid} if alive else set()
    sessions = {pid} if leads_session else set()
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline and (members := _members(known, sessions, token)):
        for member in members:
            with suppress(OSError):
                os.kill(member, signal.SIGKILL)
        known = members
        time.sleep(0.01)


def _members(known: set[int], sessions: set[int], token: str) -> set[int]:
    """Parentage misses orphans, a session misses daemons, and the variable misses forks: use all three."""
    members, others = set(), {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            # A dead main thread reads as a zombie while the others still release the device.
            if process.pid == os.getpid() or (process.status() == "zombie" and process.num_threads() < 2):
                continue
            others[process.pid] = (process.ppid(), os.getsid(process.pid))
            if process.pid in known or token in process.environ().get(FAMILY_VARIABLE, ""):
                members.add(process.pid)
    while True:
        sessions.update(member for member in members if others[member][1] == member != os.getsid(0))
        kin = {pid for pid, (parent, session) in others.items() if parent in members or session in sessions}
        if kin <= members:
            return members
        members |= kin

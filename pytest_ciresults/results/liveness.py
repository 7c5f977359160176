"""Whether the pytest that writes a journal is still there."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Literal

from ..util.text import storable
from .records import Run

PULSE_EVERY = 20.0  # seconds
SILENT_FOR = 120.0  # after which a run that had a pulse counts as dead

State = Literal["running", "finished", "dead", "unknown"]


def this_machine() -> str:
    """Containers on one host may have its name, but each counts its own pids."""
    with suppress(OSError):
        return storable(f"{os.uname().nodename} {os.readlink('/proc/self/ns/pid')}")
    return storable(os.uname().nodename)


def state_of(run: Run, time: float) -> State:
    if run.exit_status is not None:
        return "finished"
    if run.process and hasattr(os, "uname") and run.process.machine == this_machine():
        import psutil

        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(run.process.pid)
            # Another process may have got the pid since. Start times are good to about a second.
            if process.create_time() < run.start + 5 and process.status() != psutil.STATUS_ZOMBIE:
                return "running"
        return "dead"
    if run.pulse:
        return "running" if time - run.last_heard < SILENT_FOR else "dead"
    return "unknown"

"""The guardian of pytest's main process: makes Ctrl-C and SIGTERM work where Python cannot."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from .watching import PROBE, Watch

TIME_TO_ANSWER = 3.0
TIME_AFTER_SIGTERM = 20.0


def main(
    pid: int, token: str, messages: int, pidfd: int | None, signals: int, run_id: str,
    csv_path: str | None, appending: bool,
) -> None:  # fmt: skip
    watch = Watch(messages, pidfd)
    watch.on_input({signals: "signalled", _own_signals(): "signalled"})
    stopping = probed = False
    last_moment = float("inf")
    for event in watch:
        if event in ("finished", "died"):
            return
        if event == "alive":
            probed = False
            watch.due_in(0.5 if stopping else None)  # a teardown may hang next
        elif event == "due" and (probed or time.monotonic() > last_moment):
            break
        else:
            stopping = stopping or event in ("stopping", "terminated")
            if event == "terminated":
                last_moment = min(last_moment, time.monotonic() + TIME_AFTER_SIGTERM)
            if not probed:
                probed = True
                os.kill(pid, PROBE)
                watch.due_in(TIME_TO_ANSWER)
    _end(pid, token, run_id, csv_path, appending)


def _own_signals() -> int:
    """A terminal's Ctrl-C reaches the guardian too, even if a test has replaced the ward's handler."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return reader


def _end(pid: int, token: str, run_id: str, csv_path: str | None, appending: bool) -> None:
    from .family import kill_family

    try:
        if csv_path:
            from ..results.appending import close_for_stuck_run

            # The files come first, as whoever waits for pytest reads them the moment it is gone.
            with suppress(OSError):
                os.kill(pid, signal.SIGSTOP)
            why = "the run was told to stop while this case hung in native code"
            close_for_stuck_run(Path(csv_path), run_id, appending, why)
    finally:
        kill_family(pid, token, alive=True)

"""The watchdog of pytest's main process: makes Ctrl-C, SIGTERM and the deadline work where Python cannot.

It stays until the process is gone, so it also notices a crash while Python exits.
"""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from ..protocol.watchdog import PROBE, Alive, Exiting, Reporting, Stopping
from ..util.text import counted
from .watching import Sign, Watch

TIME_TO_ANSWER = 3.0
TIME_AFTER_SIGTERM = 17.0  # with TIME_TO_ANSWER, the 20 s that the manual promises
TIME_TO_ANSWER_WHILE_REPORTING = 17.0  # a write to a busy disk holds up Python's signal handlers
TIME_TO_EXIT = 5.0  # after SIGTERM, once pytest has ended and only threads can hold the process up


def main(
    *,
    pid: int,
    token: str,
    messages: int,
    pidfd: int | None,
    signals: int,
    faults: int,
    stderr: int,
    run_id: str,
    csv_path: str | None,
    appending: bool,
    deadline: float | None,
) -> None:
    watch = Watch(messages, pidfd)
    watch.on_input(signals, Sign.SIGNALLED)
    watch.on_input(_own_signals(), Sign.SIGNALLED)
    watch.on_input(faults, Sign.FAULT)
    events = iter(watch)
    stopping = False
    probed_at: float | None = None  # while the ward has not answered
    last_moment = float("inf")
    patience = TIME_TO_ANSWER

    def await_answer() -> None:
        watch.due_in(max(min(patience, last_moment - time.monotonic()), TIME_TO_ANSWER))

    watch.due_at(deadline)
    for event in events:
        if event is Sign.DIED or event is Sign.SILENT:
            return None
        if isinstance(event, Exiting):
            break
        if isinstance(event, Alive):
            probed_at = None
            watch.due_at(
                time.monotonic() + 0.5 if stopping else deadline
            )  # a teardown may hang next
        elif isinstance(event, Reporting):
            patience = TIME_TO_ANSWER_WHILE_REPORTING
            if probed_at:
                await_answer()
        elif event is Sign.DUE and (probed_at or time.monotonic() > last_moment):
            is_late = deadline is not None and time.monotonic() >= deadline
            return _end_stuck_run(
                pid, token, run_id, csv_path, appending, stderr if is_late else None
            )
        else:
            if deadline is not None and time.monotonic() >= deadline:  # the probe tells the ward
                stopping, last_moment = True, min(last_moment, deadline + TIME_AFTER_SIGTERM)
            if isinstance(event, Stopping):
                stopping = True
                if event.terminated:  # the ward's handler may have run long after the signal came
                    last_moment = min(
                        last_moment, (probed_at or time.monotonic()) + TIME_AFTER_SIGTERM
                    )
            if not probed_at:
                probed_at = time.monotonic()
                os.kill(pid, PROBE)
                await_answer()

    assert isinstance(event, Exiting)
    left = last_moment - time.monotonic()
    watch.due_in(None if left == float("inf") else min(left, TIME_TO_EXIT))
    dump, told = b"", False
    for sign in events:
        if sign is Sign.FAULT:
            dump += watch.last_input
            told = told or _tell_of_crash(dump, event, stderr)
        elif sign is Sign.DUE:
            return _end_stuck_run(pid, token, run_id, None, appending, None)
        elif sign is Sign.DIED or (sign is Sign.SILENT and not event.lines_on_crash):
            break
    os.write(stderr, dump)
    return None


def _own_signals() -> int:
    """A terminal's Ctrl-C reaches the watchdog too, even if a test has replaced the ward's handler."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return reader


def _tell_of_crash(dump: bytes, exiting: Exiting, stderr: int) -> bool:
    """As soon as the dump names the crash, since whoever waits for pytest reads the files when it is gone."""
    for name, additions in exiting.lines_on_crash.items():
        if dump.startswith(f"Fatal Python error: {name}".encode()):
            for path, lines in additions.items():
                with (
                    suppress(OSError),
                    open(
                        os.open(path, os.O_WRONLY | os.O_APPEND), "w", encoding="utf-8"
                    ) as journal,
                ):
                    journal.write(lines)
            os.write(
                stderr,
                b"ciresults: warning: pytest crashed while Python was exiting, after its last case\n",
            )
            return True
    return False


def _end_stuck_run(
    pid: int,
    token: str,
    run_id: str,
    csv_path: str | None,
    appending: bool,
    tell_of_deadline: int | None,
) -> None:
    from .family import kill_family

    missing = "the remaining cases"
    try:
        if csv_path:
            from ..results.appending import close_for_stuck_run

            # The files come first, as whoever waits for pytest reads them the moment it is gone.
            with suppress(OSError):
                os.kill(pid, signal.SIGSTOP)
            why = "the run was told to stop while this case hung in native code"
            missing = counted(close_for_stuck_run(Path(csv_path), run_id, appending, why), "case")
        if tell_of_deadline is not None:
            text = f"\nciresults: pytest hung, and was killed; {missing} did not run before the deadline\n"
            os.write(tell_of_deadline, text.encode())
    finally:
        kill_family(pid, token, alive=True)

"""The watchdog of pytest's main process.

It makes Ctrl-C, SIGTERM and the deadline work where Python cannot. It stays until the process is
gone, so it also notices a crash while Python exits.
"""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..protocol.watchdog import PROBE, Alive, Exiting, Reporting, Stopping
from ..util.text import counted
from .watching import Sign, Watch, acknowledge_start

TIME_TO_ANSWER = 3.0
TIME_AFTER_SIGTERM = 17.0  # with TIME_TO_ANSWER, the 20 s that the manual promises
TIME_TO_ANSWER_WHILE_REPORTING = 17.0  # a write to a busy disk holds up Python's signal handlers
TIME_TO_EXIT = 5.0  # after SIGTERM, once pytest has ended and only threads can hold the process up
TIME_AFTER_ANSWER = 0.5  # until a process that is stopping gets its next probe
TIME_TO_REPEAT_PROBE = 0.1

_NEVER = float("inf")
_CRASH_WARNING = (
    b"ciresults: warning: pytest crashed while Python was exiting, after its last case\n"
)


class _Run(NamedTuple):
    """The watched process, and the files that it would complete if it were not stuck."""

    pid: int
    token: str
    stderr: int
    run_id: str
    csv_path: str | None
    appending: bool
    deadline: float | None

    def is_past_deadline(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline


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
    run = _Run(
        pid=pid,
        token=token,
        stderr=stderr,
        run_id=run_id,
        csv_path=csv_path,
        appending=appending,
        deadline=deadline,
    )
    acknowledge_start()
    watchdog = _MainWatchdog(watch, run)
    if exiting := watchdog.watch_session():
        watchdog.watch_exit(exiting)


class _MainWatchdog:
    """Ends a main process that has been told to stop and cannot.

    It sleeps until a signal comes or the deadline passes. Then it sends a probe: a signal whose
    Python handler answers ``Alive``, and interrupts the run if the deadline has passed. A process
    that does not answer in time hangs in native code. The watchdog completes its files and kills
    it. A process that answers may hang in a later teardown, so once it is stopping, it is probed
    again and again. After SIGTERM or the deadline, its time is limited even if it answers.

    A probe is repeated until it is answered. When two signals come together, as Ctrl-C and its
    probe do, the kernel may hand both to another thread. Python runs handlers only in the main
    thread, which then stays in its blocking call until one more signal wakes it.

    All times are those of ``time.monotonic``.

    Attributes:
        _is_stopping: Whether the process has begun to stop, or the deadline has passed.
        _stop_by: When it is killed even if it answers.
        _time_to_answer: How long a probe may go unanswered.
        _probed_at: When the unanswered probe was first sent. None if there is no such probe.
        _answer_by: When that probe's time runs out.
        _repeat_at: When that probe is sent again.
    """

    def __init__(self, watch: Watch, run: _Run) -> None:
        self._watch = watch
        self._events = iter(watch)
        self._run = run
        self._is_stopping = False
        self._stop_by = _NEVER
        self._time_to_answer = TIME_TO_ANSWER
        self._probed_at: float | None = None
        self._answer_by = _NEVER
        self._repeat_at = _NEVER

    def watch_session(self) -> Exiting | None:
        """Returns when pytest has ended, with its last message, or with None if it sent none."""
        self._watch.due_at(self._run.deadline)
        for event in self._events:
            if isinstance(event, Exiting):
                return event
            if event is Sign.DIED or event is Sign.SILENT:
                break
            if event is Sign.DUE and self._is_stuck():
                _end_stuck_run(self._run)
                break
            if isinstance(event, Alive):
                self._on_answer()
            elif isinstance(event, Reporting):
                self._on_reporting()
            elif isinstance(event, Stopping):
                self._on_stopping(event.terminated)
            elif event is Sign.DUE and self._probed_at is not None:
                self._send_probe()
                self._wait_for_answer()
            else:
                self._probe()
        return None

    def watch_exit(self, exiting: Exiting) -> None:
        """Report a crash while Python exits, and kill a terminated process that does not exit."""
        if self._stop_by == _NEVER:
            self._watch.due_in(None)
        else:
            self._watch.due_in(min(self._stop_by - time.monotonic(), TIME_TO_EXIT))
        dump = b""
        has_reported_crash = False
        for event in self._events:
            if event is Sign.FAULT:
                dump += self._watch.last_input
                if not has_reported_crash:
                    has_reported_crash = _report_crash(dump, exiting, self._run.stderr)
            elif event is Sign.DUE:
                _kill(self._run)
                return
            elif event is Sign.DIED or (event is Sign.SILENT and not exiting.lines_on_crash):
                break
        os.write(self._run.stderr, dump)

    def _is_stuck(self) -> bool:
        """For when the timer has run out."""
        if self._probed_at is None:
            return time.monotonic() > self._stop_by
        return self._answer_by <= self._repeat_at  # the timer was set to the earlier of the two

    def _on_answer(self) -> None:
        self._probed_at = None
        if self._is_stopping:
            self._watch.due_in(TIME_AFTER_ANSWER)
        else:
            self._watch.due_at(self._run.deadline)

    def _on_reporting(self) -> None:
        self._time_to_answer = TIME_TO_ANSWER_WHILE_REPORTING
        if self._probed_at is not None:
            self._start_time_to_answer()

    def _on_stopping(self, is_terminated: bool) -> None:
        self._is_stopping = True
        if is_terminated:
            # Python's handler may have run long after the signal, but the probe went out at once.
            self._limit_time_after(self._probed_at or time.monotonic())
        self._probe()

    def _limit_time_after(self, moment: float) -> None:
        self._stop_by = min(self._stop_by, moment + TIME_AFTER_SIGTERM)

    def _probe(self) -> None:
        """Ask for a sign of life, unless one is awaited already."""
        if self._run.is_past_deadline():
            assert self._run.deadline is not None
            self._is_stopping = True
            self._limit_time_after(self._run.deadline)
        if self._probed_at is None:
            self._probed_at = time.monotonic()
            self._send_probe()
            self._start_time_to_answer()

    def _send_probe(self) -> None:
        with suppress(ProcessLookupError):  # the death is the next event
            os.kill(self._run.pid, PROBE)

    def _start_time_to_answer(self) -> None:
        now = time.monotonic()
        seconds = min(self._time_to_answer, self._stop_by - now)
        self._answer_by = now + max(seconds, TIME_TO_ANSWER)
        self._wait_for_answer()

    def _wait_for_answer(self) -> None:
        self._repeat_at = time.monotonic() + TIME_TO_REPEAT_PROBE
        self._watch.due_at(min(self._repeat_at, self._answer_by))


def _own_signals() -> int:
    """Returns a pipe that gets a byte for each SIGINT and SIGTERM that this process gets.

    A terminal's Ctrl-C comes this way even if a test has replaced the main process's handler.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return reader


def _report_crash(dump: bytes, exiting: Exiting, stderr: int) -> bool:
    """Returns False if the dump does not name the crash yet.

    This cannot wait for the whole dump: whoever waits for pytest reads the files once it is gone.
    """
    for name, additions in exiting.lines_on_crash.items():
        if dump.startswith(f"Fatal Python error: {name}".encode()):
            for path, lines in additions.items():
                _append_if_it_exists(path, lines)
            os.write(stderr, _CRASH_WARNING)
            return True
    return False


def _append_if_it_exists(path: str, text: str) -> None:
    with suppress(OSError):
        fd = os.open(path, os.O_WRONLY | os.O_APPEND)
        with open(fd, "w", encoding="utf-8") as file:
            file.write(text)


def _end_stuck_run(run: _Run) -> None:
    """The files come before the kill, as whoever waits for pytest reads them once it is gone."""
    is_past_deadline = run.is_past_deadline()
    unreached = "the remaining cases"
    try:
        if run.csv_path:
            from ..results.appending import close_for_stuck_run

            with suppress(OSError):
                os.kill(run.pid, signal.SIGSTOP)
            why = "the run was told to stop while this case hung in native code"
            count = close_for_stuck_run(Path(run.csv_path), run.run_id, run.appending, why)
            unreached = counted(count, "case")
        if is_past_deadline:
            text = (
                "\nciresults: pytest hung, and was killed; "
                f"{unreached} did not run before the deadline\n"
            )
            os.write(run.stderr, text.encode())
    finally:
        _kill(run)


def _kill(run: _Run) -> None:
    from .process_tree import kill_process_tree

    kill_process_tree(run.pid, run.token, alive=True)

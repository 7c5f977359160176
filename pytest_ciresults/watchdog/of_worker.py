"""The watchdog of a worker.

It kills the worker when that is overdue or its controller is gone, and tells how the worker ended.
It holds the worker's connection to the controller open until it is done. So when the controller
sees a worker go, the findings are written and nothing of the worker is left on the device.
"""

from __future__ import annotations

import json
import os
import select
import signal
import time
from contextlib import suppress
from typing import NamedTuple

from ..protocol.watchdog import PROBE, Alive, Enter, Findings, Peak
from .tracing import has_pystack
from .watching import Sign, Watch, acknowledge_start

TIME_TO_EXIT = 10.0  # what xdist gives a worker that has finished
TIME_TO_UNWIND = 4.0  # for fixtures to tear down after an interrupt
TIME_WHEN_ORPHANED = 1.0
TIME_WHEN_SILENT = 1.0  # a process that dies closes its files a moment before it is gone
OUTPUT_BYTES = 4000
STACK_BYTES = 400_000


class _Worker(NamedTuple):
    """The watched process, and the descriptors that it shares with us."""

    pid: int
    token: str
    connection: list[int]
    """From the controller, and to it."""
    outputs: list[int]
    """The files in which pytest captures stdout and stderr."""
    stack: int
    is_server: bool
    """Whether it is execnet's socket server, which outlives the run."""
    is_rank: bool


def main(
    *,
    pid: int,
    token: str,
    messages: int,
    pidfd: int | None,
    connection: list[int],
    outputs: list[int],
    stack: int,
    findings: int,
    is_server: bool,
    is_rank: bool,
) -> None:
    watch = Watch(messages, pidfd)
    if connection:
        watch.on_hang_up(connection[0], Sign.DISMISSED)
    worker = _Worker(
        pid=pid,
        token=token,
        connection=connection,
        outputs=outputs,
        stack=stack,
        is_server=is_server,
        is_rank=is_rank,
    )
    acknowledge_start()
    if found := _WorkerWatchdog(watch, worker).run():
        os.write(findings, json.dumps(found).encode())
    os._exit(0)  # the device's next process waits for this


class _WorkerWatchdog:
    """Keeps one timer for a worker, and kills the worker's process tree when it runs out.

    The worker sets the timer with each state that it enters. While it waits for the controller,
    each ``Alive`` starts the timer anew. Once the controller has dismissed the worker, the timer
    is ours: a worker that has finished gets time to exit, and any other gets SIGINT and time to
    tear down. A worker that closes its pipe to us gets only a moment, since it cannot go on.

    Attributes:
        _entered: The worker's latest state, with its limit.
        _is_dismissed: Whether the controller has closed the connection.
        _is_interrupted: Whether it did so before the worker had finished.
        _is_silent: Whether the worker closed its pipe before it had finished.
        _saved_output: The ends of its output, if they were read before the interrupt.
    """

    def __init__(self, watch: Watch, worker: _Worker) -> None:
        self._watch = watch
        self._worker = worker
        self._entered = Enter("starting")
        self._is_dismissed = False
        self._is_interrupted = False
        self._is_silent = False
        self._saved_output: tuple[str, ...] = ()
        self._peak_memory = 0

    @property
    def _has_finished(self) -> bool:
        return self._entered.state == "finished"

    def run(self) -> Findings | None:
        """Returns when the worker is gone, or with None if it lives on to serve the next run."""
        for event in self._watch:
            if isinstance(event, Enter):
                self._entered = event
                if self._worker.is_server and self._has_finished:
                    break
                self._restart_timer()
            elif isinstance(event, Alive) and self._entered.state == "waiting":
                self._restart_timer()
            elif isinstance(event, Peak):
                self._peak_memory = event.size
            elif event is Sign.SILENT and not self._has_finished:
                self._is_silent = True
                self._watch.due_in(TIME_WHEN_SILENT)
            elif event is Sign.DISMISSED:
                self._on_dismissal()
            elif event is Sign.DIED:
                return self._end(is_alive=False)
            elif event is Sign.DUE:
                return self._end(is_alive=True)
        return None

    def _restart_timer(self) -> None:
        if not self._is_dismissed:
            self._watch.due_in(self._entered.seconds or None)

    def _on_dismissal(self) -> None:
        self._is_dismissed = True
        if self._has_finished:
            self._watch.due_in(TIME_TO_EXIT)
            return
        self._is_interrupted = True
        if self._entered.state == "starting" or self._worker.is_rank:
            # It may hang in an import, or wait for another rank. The user needs to see where.
            self._ask_for_stack()
            self._saved_output = self._output()  # pytest empties the files as it unwinds
        self._interrupt()
        is_orphaned = _nobody_reads(self._worker.connection[1])
        self._watch.due_in(TIME_WHEN_ORPHANED if is_orphaned else TIME_TO_UNWIND)

    def _end(self, is_alive: bool) -> Findings:
        worker = self._worker
        overdue = 0.0
        native_stacks = ""
        if is_alive and not (self._is_interrupted or self._is_silent):
            overdue = TIME_TO_EXIT if self._is_dismissed else self._entered.limit
            # pystack looks first, as the signal for the Python stack can wake a blocked call.
            native_stacks = self._native_stacks()
            self._ask_for_stack()
        # What the tests of a good worker left running on purpose stays, as it would without us.
        if is_alive or self._is_interrupted or not self._has_finished:
            from .process_tree import kill_process_tree

            kill_process_tree(worker.pid, worker.token, alive=is_alive)
        return Findings(
            state=self._entered.state,
            overdue=overdue,
            closed_our_files=is_alive and self._is_silent,
            stack=_tail(worker.stack, STACK_BYTES),
            output=self._saved_output or self._output(),
            native_stacks=native_stacks,
            peak_memory=self._peak_memory,
        )

    def _interrupt(self) -> None:
        """As Ctrl-C would: the worker's whole process group, if it has one of its own."""
        pid = self._worker.pid
        with suppress(OSError):
            if not self._worker.is_server and os.getpgid(pid) == pid:
                os.killpg(pid, signal.SIGINT)
            else:
                os.kill(pid, signal.SIGINT)

    def _ask_for_stack(self) -> None:
        """Returns when faulthandler's dump has stopped growing, or after half a second."""
        with suppress(OSError):
            os.kill(self._worker.pid, PROBE)
        last_size = 0
        for _ in range(25):
            time.sleep(0.02)
            size = os.fstat(self._worker.stack).st_size
            if size and size == last_size:
                return
            last_size = size

    def _native_stacks(self) -> str:
        if self._is_dismissed or not has_pystack():
            return ""
        from .native_stacks import native_stacks
        from .process_tree import members_of_tree

        pid = self._worker.pid
        return native_stacks([pid, *sorted(members_of_tree(pid, self._worker.token) - {pid})])

    def _output(self) -> tuple[str, ...]:
        return tuple(_tail(fd, OUTPUT_BYTES) for fd in self._worker.outputs)


def _nobody_reads(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLERR)
    return bool(poll.poll(0))


def _tail(fd: int, size: int) -> str:
    start = max(os.fstat(fd).st_size - size, 0)
    return os.pread(fd, size, start).decode(errors="replace")

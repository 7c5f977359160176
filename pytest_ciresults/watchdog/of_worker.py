"""The watchdog of a worker: kills it when it is overdue or its controller is gone, and tells how it ended.

The watchdog holds the worker's line to the controller open until it is done. So when the controller sees
a worker go, the findings are written and nothing of the worker is left on the device.
"""

from __future__ import annotations

import json
import os
import select
import signal
import time
from contextlib import suppress

from ..protocol.watchdog import PROBE, Alive, Enter, Findings
from .watching import Sign, Watch

TIME_TO_EXIT = 10.0  # what xdist gives a worker that has finished
TIME_TO_UNWIND = 4.0  # for fixtures to tear down after an interrupt
TIME_WHEN_ORPHANED = 1.0
TIME_WHEN_SILENT = 1.0  # a process that dies closes its files a moment before it is gone
OUTPUT_BYTES = 4000


def main(
    *,
    pid: int,
    token: str,
    messages: int,
    pidfd: int | None,
    line: list[int],
    outputs: list[int],
    stack: int,
    findings: int,
    is_server: bool,
    is_rank: bool,
) -> None:
    watch = Watch(messages, pidfd)
    if line:
        watch.on_hang_up(line[0], Sign.DISMISSED)
    clock = Enter("starting")
    dismissed = interrupted = silent = False
    tails: tuple[str, ...] = ()
    for event in watch:
        if isinstance(event, Enter):
            clock = event
            if is_server and clock.state == "finished":
                return  # the process lives on, to serve the next run
            if not dismissed:
                watch.due_in(clock.seconds or None)
        elif isinstance(event, Alive) and clock.state == "waiting" and not dismissed:
            watch.due_in(clock.seconds or None)
        elif event is Sign.SILENT and clock.state != "finished":
            silent = True
            watch.due_in(TIME_WHEN_SILENT)
        elif event is Sign.DISMISSED:
            dismissed, interrupted = True, clock.state != "finished"
            if clock.state == "starting" or (
                is_rank and interrupted
            ):  # it may hang in an import, or wait for another rank
                _ask_for_stack(pid, stack)
                tails = _tails(outputs)  # pytest empties them as it unwinds
            if interrupted:
                _signal(pid, signal.SIGINT, group=not is_server)
            unwind = TIME_WHEN_ORPHANED if _nobody_reads(line[1]) else TIME_TO_UNWIND
            watch.due_in(unwind if interrupted else TIME_TO_EXIT)
        elif event is Sign.DIED or event is Sign.DUE:
            break
    alive = event is Sign.DUE
    overdue = 0.0
    if alive and not (interrupted or silent):
        overdue = TIME_TO_EXIT if dismissed else clock.limit
        _ask_for_stack(pid, stack)
    # What the tests of a good worker left running on purpose stays, as it would without us.
    if alive or interrupted or clock.state != "finished":
        from .family import kill_family  # psutil is not worth loading for a worker that ends well

        kill_family(pid, token, alive=alive)
    tails = tails or _tails(outputs)
    found = Findings(
        clock.state, overdue, alive and silent, _tail(stack, 100 * OUTPUT_BYTES), tails
    )
    os.write(findings, json.dumps(found).encode())


def _signal(pid: int, number: int, *, group: bool = False) -> None:
    with suppress(OSError):
        (os.killpg if group and os.getpgid(pid) == pid else os.kill)(pid, number)


def _nobody_reads(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLERR)
    return bool(poll.poll(0))


def _ask_for_stack(pid: int, stack: int) -> None:
    _signal(pid, PROBE)
    size = 0
    for _ in range(25):
        time.sleep(0.02)
        before, size = size, os.fstat(stack).st_size
        if size and size == before:
            return


def _tails(outputs: list[int]) -> tuple[str, ...]:
    return tuple(_tail(fd, OUTPUT_BYTES) for fd in outputs)


def _tail(fd: int, size: int) -> str:
    return os.pread(fd, size, max(os.fstat(fd).st_size - size, 0)).decode(errors="replace")

"""The guardian of a worker: ends it on a timeout or with its controller, and tells how it died.

It holds the worker's line to the controller open until it is done. So when the controller sees a
worker go, the postmortem is written and nothing of the worker is left on the device.
"""

from __future__ import annotations

import json
import os
import select
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

from .watching import POSTMORTEM_FILE, PROBE, STACK_FILE, Watch

TIME_TO_EXIT = 10.0  # what xdist gives a worker that has finished
TIME_TO_UNWIND = 4.0  # for fixtures to tear down after an interrupt
TIME_WHEN_ORPHANED = 1.0
OUTPUT_BYTES = 4000


def main(
    pid: int, token: str, messages: int, pidfd: int | None, line: list[int], outputs: list[int],
    scratch: str, is_server: bool,
) -> None:  # fmt: skip
    watch = Watch(messages, pidfd)
    watch.on_hang_up(line[0], "dismissed")
    finished = dismissed = interrupted = False
    limit = left = None
    for event in watch:
        if event.startswith("limit") and not dismissed:
            limit = float(event.split()[1]) or None
            watch.due_in(limit)
        elif event == "pause" and not dismissed:
            left, watch.due = watch.due and watch.due - time.monotonic(), None
        elif event == "resume" and not dismissed:
            watch.due_in(left)
        elif event == "finished":
            finished = True
            if is_server:
                break  # the process lives on, to serve the next run
            if not dismissed:
                watch.due_in(None)
        elif event == "dismissed":
            dismissed, interrupted = True, not finished
            if interrupted:
                _signal(pid, signal.SIGINT, group=not is_server)
            unwind = TIME_WHEN_ORPHANED if _nobody_reads(line[1]) else TIME_TO_UNWIND
            watch.due_in(TIME_TO_EXIT if finished else unwind)
        elif event == "died" and finished and not interrupted:
            break  # what its tests left running on purpose stays, as it would without us
        elif event in ("died", "due"):
            timed_out = event == "due" and not dismissed
            if timed_out:
                _ask_for_stack(pid, Path(scratch, STACK_FILE))
            _kill_family(pid, token, alive=event == "due")
            if not (dismissed or finished or is_server or _nobody_reads(line[1])):
                _write_postmortem(Path(scratch), limit if timed_out else None, outputs)
                return
            break
    shutil.rmtree(scratch, ignore_errors=True)


def _kill_family(pid: int, token: str, *, alive: bool) -> None:
    from .family import kill_family  # psutil is not worth loading for a worker that ends well

    kill_family(pid, token, alive=alive)


def _signal(pid: int, number: int, *, group: bool = False) -> None:
    with suppress(OSError):
        (os.killpg if group and os.getpgid(pid) == pid else os.kill)(pid, number)


def _nobody_reads(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLERR)
    return bool(poll.poll(0))


def _ask_for_stack(pid: int, stack_file: Path) -> None:
    _signal(pid, PROBE)
    size = 0
    with suppress(OSError):
        for _ in range(25):
            time.sleep(0.02)
            before, size = size, stack_file.stat().st_size
            if size and size == before:
                return


def _write_postmortem(scratch: Path, timeout: float | None, outputs: list[int]) -> None:
    tails = [os.pread(fd, OUTPUT_BYTES, max(os.fstat(fd).st_size - OUTPUT_BYTES, 0)) for fd in outputs]
    with suppress(OSError):
        findings = {
            "timeout": timeout,
            "stack": (scratch / STACK_FILE).read_text(errors="replace"),
            "output": [tail.decode(errors="replace") for tail in tails],
        }
        (scratch / POSTMORTEM_FILE).write_text(json.dumps(findings))

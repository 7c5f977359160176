"""How far a run has got, for the terminal, the CI log and ``ciresults status``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..results.records import Start
from ..util.text import natural_order, one_line
from .formatting import duration
from .rerun import paths_of

SLOW = 3.0  # times a case's usual seconds
LEAST_DELAY = 1.0  # seconds; less than this is noise


class Progress(NamedTuple):
    done: int
    total: int | None
    """None while the run collects."""
    failed: int
    seconds_left: float | None
    running: Sequence[Start]
    is_dead: bool = False
    """Nothing records when a run died, so its cases may have gone on for longer than the journal tells."""


def age_of(start: Start, time: float) -> float:
    return max(time - (start.since or start.time), 0.0)


def progress_lines(progress: Progress, time: float, folder: str | None = None) -> list[str]:
    """A headline, and a line for each running case. With the ``folder`` of the results, also its logs."""
    done, total, failed, seconds_left, running, is_dead = progress
    parts = ["collecting" if total is None else f"{done} of {total} done"]
    parts += [f"{failed} failed"] * bool(failed)
    parts += [] if (seconds_left or 0.0) < 1 else [f"about {duration(seconds_left or 0.0)} left"]
    several_hosts = len({start.ip for start in running}) > 1
    lines = []
    for start in running:
        age, usual = age_of(start, time), start.usual
        is_slow = usual is not None and age >= max(SLOW * usual, usual + LEAST_DELAY)
        remark = f" (slow: usually {duration(usual or 0.0)})" if is_slow else ""
        place = f"{start.ip} " * several_hosts + f"device {'+'.join(start.devices)}"
        logs = [] if folder is None else [f"  log: {path}" for path in paths_of(start.logs, folder)]
        lines.append(
            [f"{place}: {'at least ' * is_dead}{duration(age)}{remark} {start.nodeid}", *logs]
        )
    in_order = sorted(lines, key=lambda own: natural_order(own[0]))
    return [", ".join(parts), *(one_line(f"  {line}") for own in in_order for line in own)]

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
    """Nothing records when a run died, so its cases may have run longer than the journal tells."""


def age_of(start: Start, time: float) -> float:
    return max(time - (start.since or start.time), 0.0)


def progress_lines(progress: Progress, time: float, folder: str | None = None) -> list[str]:
    """A headline, and a line for each running case.

    With the ``folder`` of the results, each case's logs follow its line.
    """
    several_hosts = len({start.ip for start in progress.running}) > 1
    blocks = []
    for start in progress.running:
        place = f"device {'+'.join(start.devices)}"
        if several_hosts:
            place = f"{start.ip} {place}"
        block = [f"{place}: {_age_in_words(start, time, progress.is_dead)} {start.nodeid}"]
        if folder is not None:
            block += [f"  log: {path}" for path in paths_of(start.logs, folder)]
        blocks.append(block)
    blocks.sort(key=lambda block: natural_order(block[0]))
    return [_headline(progress), *(one_line(f"  {line}") for block in blocks for line in block)]


def _headline(progress: Progress) -> str:
    if progress.total is None:
        parts = ["collecting"]
    else:
        parts = [f"{progress.done} of {progress.total} done"]
    if progress.failed:
        parts.append(f"{progress.failed} failed")
    if progress.seconds_left is not None and progress.seconds_left >= 1:
        parts.append(f"about {duration(progress.seconds_left)} left")
    return ", ".join(parts)


def _age_in_words(start: Start, time: float, is_dead: bool) -> str:
    age = age_of(start, time)
    text = f"at least {duration(age)}" if is_dead else duration(age)
    usual = start.usual
    if usual is not None and age >= max(SLOW * usual, usual + LEAST_DELAY):
        text += f" (slow: usually {duration(usual)})"
    return text

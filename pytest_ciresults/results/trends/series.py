"""A leg's history as numbers: for each case, a point for each time that it ran."""

from __future__ import annotations

from typing import NamedTuple

from .records import Moment

PASSED, RETRIED, FAILED, SKIPPED = b"prfs"
LASTING = 3  # runs in a row, for a change to count as one that has stayed

Place = tuple[int, ...]
"""The devices that an attempt had, each as its position in ``Archive.devices``."""


class Point(NamedTuple):
    """One case in one run."""

    round: int
    outcome: int
    seconds: float
    place: Place
    """Of its last attempt."""
    failed_at: tuple[Place, ...]
    """The places of its failed attempts."""

    @property
    def has_passed(self) -> bool:
        return self.outcome in (PASSED, RETRIED)


class LegSeries(NamedTuple):
    name: str
    rounds: list[Moment]
    """A round is one pass through the suite, which several shards or calls may share."""
    whole: list[int]
    """The rounds that were not cut short, and did not run just a few cases."""
    series: dict[str, list[Point]]


def file_of(test: str) -> str:
    return test.partition("::")[0]

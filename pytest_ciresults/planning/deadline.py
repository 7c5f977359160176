"""Holding back the cases that would not end in time."""

from __future__ import annotations

from collections.abc import Container
from itertools import accumulate
from typing import NamedTuple

from .batches import Batch
from .costs import Costs


class Division(NamedTuple):
    """The cases of a batch, by who has time for them."""

    in_time: list[int]
    """The worker that was to get the batch."""
    for_others: list[int]
    """Only a worker that does not have to run ``in_time`` first."""
    late: list[int]
    """Nobody."""


class Deadline:
    """Judges by history alone. ``held`` are the fixtures that the process has already."""

    def __init__(self, time: float, costs: Costs) -> None:
        self._time = time
        self._costs = costs

    def allows(self, case: int, now: float, held: Container[int] = ()) -> bool:
        return now + sum(self._costs.in_sequence([case], held)) <= self._time

    def divide(self, batch: Batch, now: float, held: Container[int]) -> Division:
        if batch.tied:
            # A group runs in order and in one worker, so it ends at the first case that is late.
            count = self._count_in_time(batch.cases, now, held)
            return Division(batch.cases[:count], [], batch.cases[count:])
        possible = [case for case in batch.cases if self.allows(case, now, held)]
        count = self._count_in_time(possible, now, held)
        late = sorted(set(batch.cases).difference(possible))
        return Division(possible[:count], possible[count:], late)

    def _count_in_time(self, cases: list[int], now: float, held: Container[int]) -> int:
        ends = accumulate(self._costs.in_sequence(cases, held))
        return sum(1 for end in ends if now + end <= self._time)

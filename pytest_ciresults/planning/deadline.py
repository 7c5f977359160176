"""Holding back the cases that would not end in time."""

from __future__ import annotations

import math
from collections.abc import Container
from itertools import accumulate
from typing import NamedTuple

from .batches import Batch
from .costs import Costs

NEAR = 60.0  # seconds to spare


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
        self._far_until = -math.inf
        self._cases_priced = 0
        self._is_near = False

    def is_far(self, now: float) -> bool:
        """Whether every case would end in time. It spares a look at each waiting one.

        Costs grow as fixtures are timed, so the answer holds only for half of the time to spare.
        """
        cases = len(self._costs.jobs)
        if not self._is_near and (now > self._far_until or cases != self._cases_priced):
            costs = (sum(self._costs.in_sequence([case], ())) for case in range(cases))
            to_spare = self._time - now - max(costs, default=0.0)
            self._is_near = to_spare < NEAR
            self._far_until = now + to_spare / 2
            self._cases_priced = cases
        return not self._is_near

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

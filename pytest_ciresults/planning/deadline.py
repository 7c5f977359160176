"""Holding back the cases that would not end in time."""

from __future__ import annotations

from collections.abc import Container
from itertools import accumulate

from .batches import Batch
from .costs import Costs


class Deadline:
    def __init__(self, time: float, costs: Costs) -> None:
        self._time = time
        self._costs = costs

    def allows(self, case: int, now: float, held: Container[int] = ()) -> bool:
        """``held`` are the fixtures that its process has already."""
        return now + sum(self._costs.in_sequence([case], held)) <= self._time

    def divide(
        self, batch: Batch, now: float, held: Container[int]
    ) -> tuple[list[int], list[int], list[int]]:
        """The cases that this worker has time for, those that only another worker may, and those that nobody has."""
        possible = [case for case in batch.cases if batch.tied or self.allows(case, now, held)]
        count = sum(
            now + end <= self._time for end in accumulate(self._costs.in_sequence(possible, held))
        )
        if batch.tied:
            return possible[:count], [], possible[count:]
        return possible[:count], possible[count:], sorted(set(batch.cases).difference(possible))

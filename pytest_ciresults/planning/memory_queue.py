"""The cases that wait for room on a shared device, in the order in which they should get it."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, groupby, islice

from .batches import Batch, batches_of, needed_everywhere
from .costs import Costs
from .device_memory import ALL, Demand
from .jobs import Device, Job, NextAttempt

MARGIN = 1.1  # on a measured peak
DEPTH = 48  # how many lines of about one need are looked at for a gap

Key = tuple[bool, int, bool, float, int]


def need_of(job: Job, size: int) -> int:
    """A declared figure stands until the case is seen to pass it. A case could not be retried out of its group."""
    if job.group is not None and job.needs_device:
        return ALL
    if job.memory is None:
        if not job.needs_device:
            return 0
        return ALL if job.peak is None else int(job.peak * MARGIN)
    declared = job.memory.of(size)
    return int(job.peak * MARGIN) if job.peak and job.peak > declared else declared


@dataclass(eq=False)
class Line:
    """Cases that one worker should run in turn: a single case, a group, or cases that share costly fixtures."""

    cases: list[int]
    """The last goes first."""
    tied: bool
    for_cpu: bool
    avoid: frozenset[Device] = frozenset()
    strict: bool = False
    key: Key = (False, 0, False, 0.0, 0)
    """The lowest goes first."""
    demands: dict[int, Demand] = field(default_factory=dict)
    """Of its next cases, by the size of the device."""

    @property
    def next_cases(self) -> list[int]:
        return self.cases[::-1] if self.tied else self.cases[-1:]

    def __lt__(self, other: Line) -> bool:
        return self.key < other.key


class Lines:
    """Retries go first, then cases whose need is unknown, and then whatever takes most memory times seconds.

    The unknown ones each need an empty device, which is cheapest before more workers have started on it.
    It offers the planner what ``Backlog`` does, apart from the choice of a batch.
    """

    urgent = 0

    def __init__(
        self, costs: Costs, workers: int, size: int, places: int, has_cpu_workers: bool
    ) -> None:
        """``size`` is that of the largest device, and ``places`` how many cases it may run at once."""
        self._costs, self._size, self._places = costs, size, places
        self._keeps_order, self._has_cpu_workers = workers == 1, has_cpu_workers
        self._order = count()
        self._everywhere = needed_everywhere(costs, workers)
        self._by_need: defaultdict[tuple[bool, int], list[Line]] = defaultdict(list)
        """Sorted. The needs in one list are within a fifth of each other."""
        self.owned: dict[int, Line] = {}
        """By slot: the line whose fixtures its worker holds."""
        self._retries: dict[int, NextAttempt] = {}
        self._stranded: set[int] = set()
        """The cases that need no device, but that a worker without one does not collect."""
        self.cases = 0
        for batch in sorted(batches_of(costs, workers), key=lambda batch: min(batch.cases)):
            self.put_back(batch.cases, tied=batch.tied)

    def __bool__(self) -> bool:
        return bool(self.cases)

    def put_back(self, cases: list[int], *, tied: bool = False, first: bool = False) -> None:
        jobs = self._costs.jobs
        if tied:
            parts: Iterable[list[int]] = [cases] if cases else []
        elif not (
            self._keeps_order
            or all(self._everywhere.issuperset(jobs[case].fixtures) for case in cases)
        ):
            parts = (
                list(same) for _, same in groupby(sorted(cases, key=self._kind), key=self._kind)
            )
        else:
            parts = ([case] for case in cases)
        for part in parts:
            line = Line(part[::-1], tied, all(map(self._is_for_cpu, part)))
            if len(part) == 1 and (attempt := self._retries.get(part[0])):
                line.avoid, line.strict = attempt.avoid, attempt.alone
            self._add(line)

    def retry(self, attempt: NextAttempt) -> None:
        self._retries[attempt.case] = attempt
        self.put_back([attempt.case])

    def _kind(self, case: int) -> tuple[bool, bool]:
        """A large case in a line of small ones would hold them all up."""
        return self._is_for_cpu(case), need_of(self._costs.jobs[case], self._size) > self._size / 2

    def _is_for_cpu(self, case: int) -> bool:
        return (
            self._has_cpu_workers
            and not self._costs.jobs[case].needs_device
            and case not in self._stranded
        )

    def _add(self, line: Line) -> None:
        jobs = [self._costs.jobs[case] for case in line.cases]
        needs = [min(need_of(job, self._size), self._size) for job in jobs]
        # A case takes a place as well as memory, so even the smallest weighs something.
        weight = sum(
            (job.seconds or 1.0) * max(need / self._size, 1 / self._places)
            for job, need in zip(jobs, needs)
        )
        is_retry, is_known = (
            bool(line.avoid or line.strict),
            self.demand(line, self._size).need < ALL,
        )
        if self._keeps_order:
            line.key = (not is_retry, min(line.cases), False, 0.0, next(self._order))
        else:
            line.key = (not is_retry, jobs[-1].rank, is_known, -weight, next(self._order))
        self.cases += len(line.cases)
        insort(self._shelf(line), line)

    def _shelf(self, line: Line) -> list[Line]:
        return self._by_need[
            line.for_cpu, int(4 * math.log2(self.demand(line, self._size).need + 1))
        ]

    def demand(self, line: Line, size: int) -> Demand:
        if size not in line.demands:
            costs, cases = self._costs, line.next_cases
            jobs = [costs.jobs[case] for case in cases]
            need = (
                0
                if line.for_cpu
                else ALL
                if line.strict
                else max(need_of(job, size) for job in jobs)
            )
            line.demands[size] = Demand(
                need,
                sum(costs.in_sequence(cases, ())) if costs.has_history else math.inf,
                {costs.fixtures[each].key for job in jobs for each in job.fixtures},
                bool(line.avoid) or any(job.is_isolated for job in jobs),
                line.strict or (bool(line.avoid) and need == ALL),
            )
        return line.demands[size]

    def declared(self, line: Line) -> int:
        """The least size of a device that can run its next cases."""
        return max(
            (memory.bytes for case in line.next_cases if (memory := self._costs.jobs[case].memory)),
            default=0,
        )

    def in_order(self, for_cpu: bool, most: int = ALL) -> Iterator[Line]:
        """The first few, and the last, of each need up to about ``most``. No worker has begun them."""
        limit = 4 * math.log2(max(most, 0) + 1) + 1
        shelves = (
            lines
            for (kind, need), lines in self._by_need.items()
            if kind == for_cpu and need <= limit
        )
        return heapq.merge(*(_ends_of(lines) for lines in shelves if lines))

    def smallest_need(self) -> int:
        waiting = (
            lines[0] for (for_cpu, _), lines in self._by_need.items() if lines and not for_cpu
        )
        return min(
            (self.demand(line, self._size).need for line in (*waiting, *self.owned.values())),
            default=ALL,
        )

    def take(self, line: Line, slot: int) -> Batch:
        """The worker keeps the line while it has cases."""
        if self.owned.get(slot) is not line:
            self.let_go(slot)
            self._remove(line)
        cases = line.next_cases
        del line.cases[-len(cases) :]
        line.demands.clear()
        self.cases -= len(cases)
        self.owned.pop(slot, None)
        self.owned.update({slot: line} if line.cases else {})
        return Batch(cases, 0.0, line.tied, line.avoid)

    def _remove(self, line: Line) -> None:
        shelf = self._shelf(line)
        del shelf[bisect_left(shelf, line)]

    def let_go(self, slot: int) -> None:
        if line := self.owned.pop(slot, None):
            insort(self._shelf(line), line)

    def split(self, for_cpu: bool, held: Sequence[int] = ()) -> bool:
        """Cut the end off the longest line that a worker has, if another worker would be done with it sooner."""
        costs, best = self._costs, None
        for line in (each for each in self.owned.values() if each.for_cpu == for_cpu):
            half = line.cases[: (len(line.cases) + 1) // 2]
            whole = sum((costs.jobs[case].seconds or 0.0) + costs.typical for case in line.cases)
            gain = whole - sum(costs.in_sequence(reversed(half), held)) - len(half) * costs.typical
            if gain >= 0 and (best is None or gain > best[0]):
                best = gain, line, half
        if best:
            _, line, half = best
            del line.cases[: len(half)]
            self.cases -= len(half)
            self.owned = {slot: each for slot, each in self.owned.items() if each.cases}
            self._add(Line(half, False, for_cpu))
        return bool(best)

    def need_devices(self, cases: Iterable[int] | None) -> None:
        """The workers without a device cannot run these cases, or with None any."""
        moved = None if cases is None else set(cases)
        self._stranded.update(moved or ())
        for slot in [slot for slot, line in self.owned.items() if line.for_cpu]:
            self.let_go(slot)
        for line in [
            line for (for_cpu, _), lines in self._by_need.items() if for_cpu for line in lines
        ]:
            if moved is None or not moved.isdisjoint(line.cases):
                self._remove(line)
                self.cases -= len(line.cases)
                self._add(Line(line.cases, line.tied, False, line.avoid))
        self._has_cpu_workers &= moved is not None


def _ends_of(lines: list[Line]) -> Iterator[Line]:
    yield from islice(lines, DEPTH)
    yield from lines[-1:] if len(lines) > DEPTH else ()

"""Grouping cases into the batches that travel to a worker together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from .costs import Costs
from .jobs import Device

SHORT = 0.03  # seconds; below this, asking for each case is a visible part of its cost
NEGLIGIBLE = 0.01  # a fixture is not worth staying with if it costs less than this part of a case
LARGEST_BATCH = 4000  # its tickets must fit the smallest pipe


class Batch(NamedTuple):
    cases: list[int]
    seconds: float
    """By history, with its fixtures."""
    tied: bool = False
    """A group, which is never split."""
    avoid: frozenset[Device] = frozenset()
    """Set for a retry: the devices on which its first case has failed."""
    promised_to: Device | None = None
    """The device whose worker has left so that a new one can run the retry there."""

    @property
    def is_short(self) -> bool:
        """Whether its cases are short even with their fixtures, so that it may travel with other batches."""
        return not self.tied and self.seconds < SHORT * len(self.cases)


def batch_of(cases: list[int], costs: Costs, tied: bool = False) -> Batch:
    lasting = {
        each for case in cases for each in costs.jobs[case].fixtures if costs.fixtures[each].lasting
    }
    return Batch(cases, sum(costs.in_sequence(cases, lasting)), tied)


def batches_of(costs: Costs, workers: int) -> Iterator[Batch]:
    """Every case that a warm worker can run, in one of four kinds of batch.

    A group is one batch. Cases that are linked by costly fixtures are one batch, in pytest's order, since
    that order needs the fewest set-ups. Of the rest, short cases travel by module, and a long one alone.
    """
    jobs, families = costs.jobs, _Families(costs, workers)
    together: defaultdict[Hashable, list[int]] = defaultdict(list)
    for case, job in enumerate(jobs):
        if job.devices:
            continue
        if job.group is not None:
            together["group", job.group].append(case)
        elif job.fixtures and (family := families.of(case)) is not None:
            together["family", family, job.rank].append(case)
        elif job.seconds and job.seconds >= SHORT:
            yield batch_of([case], costs) if job.fixtures else Batch([case], job.seconds)
        else:
            together["module", job.module, job.rank].append(case)
    for cases in together.values():
        if jobs[cases[0]].group is not None:
            yield batch_of(cases, costs, tied=True)
            continue
        ordered = list(_longest_first_among_equals(cases, costs))
        for start in range(0, len(ordered), LARGEST_BATCH):
            yield batch_of(ordered[start : start + LARGEST_BATCH], costs)


def in_pytest_order(costs: Costs) -> Iterator[Batch]:
    """For a single worker, where no other order could gain anything."""
    cases = [case for case, job in enumerate(costs.jobs) if not job.devices]
    for start in range(0, len(cases), LARGEST_BATCH):
        yield batch_of(cases[start : start + LARGEST_BATCH], costs)


def _longest_first_among_equals(cases: Sequence[int], costs: Costs) -> Iterator[int]:
    """Neighbours with the same fixtures can change places for free. Short ones keep pytest's order."""
    jobs = costs.jobs
    for _, neighbours in groupby(cases, key=lambda case: jobs[case].fixtures):
        yield from sorted(neighbours, key=lambda case: -max(jobs[case].seconds or 0.0, SHORT))


class _Families:
    """Two cases are of one family if a chain of shared, costly fixtures links them."""

    def __init__(self, costs: Costs, workers: int) -> None:
        self._costs = costs
        self._parent = list(range(len(costs.fixtures)))
        self._ignored = needed_everywhere(costs, workers)
        self._first_tie: dict[int, int] = {}
        for case, job in enumerate(costs.jobs):
            if (
                job.fixtures
                and not job.devices
                and job.group is None
                and (ties := self._ties(case))
            ):
                self._first_tie[case] = ties[0]
                for other in ties[1:]:
                    self._parent[self._root(other)] = self._root(ties[0])

    def of(self, case: int) -> int | None:
        return self._root(self._first_tie[case]) if case in self._first_tie else None

    def _ties(self, case: int) -> list[int]:
        """A fixture that has never been timed may be costly, so it ties its cases too."""
        job = self._costs.jobs[case]
        least = NEGLIGIBLE * max(job.seconds or 0.0, SHORT)
        priced = (
            (each, self._costs.known(each)) for each in job.fixtures if each not in self._ignored
        )
        return [each for each, seconds in priced if seconds is None or seconds > least]

    def _root(self, fixture: int) -> int:
        parent = self._parent
        while parent[fixture] != fixture:
            parent[fixture] = parent[parent[fixture]]
            fixture = parent[fixture]
        return fixture


def needed_everywhere(costs: Costs, workers: int) -> set[int]:
    """The lasting fixtures whose cases are so much of the run that every worker must set them up anyway."""
    lasting = {number for number, each in enumerate(costs.fixtures) if each.lasting}
    work: defaultdict[int, float] = defaultdict(float)
    total = 0.0
    for job in costs.jobs if lasting else ():
        seconds = (job.seconds or 0.0) + costs.typical
        total += seconds
        for fixture in lasting.intersection(job.fixtures):
            work[fixture] += seconds
    return {each for each, seconds in work.items() if seconds >= total * (workers - 1) / workers}

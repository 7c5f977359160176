"""Grouping cases into the batches that travel to a worker together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

ALL_DEVICES = -1
SHORT = 0.03  # seconds; below this, asking for each case is a visible part of its cost
LARGEST_BATCH = 2000  # its tickets must fit the smallest pipe


class Job(NamedTuple):
    module: str
    seconds: float | None = None
    """None where there is no history at all."""
    group: str | None = None
    devices: int = 0
    """How many it needs to itself, or ALL_DEVICES. 0 for a case that runs in any worker."""


class Batch(NamedTuple):
    seconds: float
    cases: list[int]
    """Positions in the collection."""
    tied: bool = False
    """By ``xdist_group``, so it is never split."""

    @property
    def is_short(self) -> bool:
        """Whether its cases are, with its module's fixtures, and may travel with others."""
        return not self.tied and self.seconds < SHORT * len(self.cases)


def batches_of(jobs: Sequence[Job], module_seconds: Mapping[str, float]) -> Iterator[Batch]:
    """A long case travels alone. One that costs less than its module's fixtures stays with its neighbours."""
    groups = defaultdict(list)
    for module, neighbours in groupby(range(len(jobs)), key=lambda case: jobs[case].module):
        fixtures, short = module_seconds.get(module, 0.0), []
        shortest_alone = max(SHORT, fixtures)
        for case in neighbours:
            job = jobs[case]
            if job.devices:
                continue
            if job.group is not None:
                groups[job.group].append(case)
            elif job.seconds and job.seconds >= shortest_alone:
                yield Batch(job.seconds + fixtures, [case])
            else:
                short.append(case)
        for start in range(0, len(short), LARGEST_BATCH):
            cases = short[start : start + LARGEST_BATCH]
            yield Batch(total_seconds(jobs, cases) + fixtures, cases)
    for cases in groups.values():
        yield Batch(total_seconds(jobs, cases), cases, tied=True)


def total_seconds(jobs: Sequence[Job], cases: Sequence[int]) -> float:
    return sum(jobs[case].seconds or 0.0 for case in cases)

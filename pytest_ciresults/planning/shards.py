"""Splitting a suite into parts of equal length, in the same way on every machine."""

from __future__ import annotations

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .batches import Batch, batches_of
from .costs import Costs
from .jobs import ALL_DEVICES, Fixture, Job

# The devices that "all" counts as, since a machine's own number must not change the split.
WHOLE_HOST = 8
LEAST_SECONDS = 0.001
PIECES_PER_PART = 50


class _Piece(NamedTuple):
    """Cases that go to the same part."""

    weight: float
    """In device-seconds, with their fixtures."""
    cases: list[int]


def split(
    nodeids: Sequence[str], jobs: Sequence[Job], fixtures: Sequence[Fixture], parts: int
) -> tuple[list[int], str]:
    """Each case's part, from 1, and a digest of the whole split.

    The suite is cut into pieces, and the heaviest piece that is left goes to the lightest part.
    The cases are sorted by node id first, so that nothing depends on the order of collection.
    """
    order = sorted(range(len(nodeids)), key=nodeids.__getitem__)
    costs = Costs(_without_order([jobs[case] for case in order], fixtures), fixtures)
    loads = [(0.0, part) for part in range(1, parts + 1)]
    part_of = [0] * len(order)
    for piece in sorted(_pieces(costs, parts), reverse=True):
        load, lightest = loads[0]
        heapq.heapreplace(loads, (load + piece.weight, lightest))
        for position in piece.cases:
            part_of[order[position]] = lightest
    listing = "".join(f"{part_of[case]} {nodeids[case]}\0" for case in order)
    digest = hashlib.sha256(f"{parts}\0{listing}".encode(errors="backslashreplace"))
    return part_of, digest.hexdigest()


def _without_order(jobs: Iterable[Job], fixtures: Sequence[Fixture]) -> list[Job]:
    """The jobs without their ranks, and with all set-ups of one fixture counted as one.

    How often a fixture is set up depends on the order of the cases.
    """
    first_with_key: dict[str, int] = {}
    for number, fixture in enumerate(fixtures):
        first_with_key.setdefault(fixture.key, number)
    first_setup = [first_with_key[fixture.key] for fixture in fixtures]
    return [
        job._replace(fixtures=tuple(first_setup[number] for number in job.fixtures), rank=0)
        for job in jobs
    ]


def _weight(job: Job) -> float:
    seconds = max(job.seconds or 0.0, LEAST_SECONDS)
    if job.devices == ALL_DEVICES:
        return seconds * WHOLE_HOST
    return seconds * (job.devices or 1)


def _pieces(costs: Costs, parts: int) -> Iterator[_Piece]:
    """One piece for each fresh process, and one or more for each batch."""
    weights = [_weight(job) for job in costs.jobs]
    by_process: defaultdict[object, list[int]] = defaultdict(list)
    for case, job in enumerate(costs.jobs):
        if job.devices:
            by_process[job.group if job.shares_process else case].append(case)
    for cases in by_process.values():
        yield _Piece(sum(weights[case] for case in cases), cases)
    largest = sum(weights) / parts / PIECES_PER_PART
    for batch in batches_of(costs, 1):
        yield from _cut(batch, costs, weights, largest)


def _cut(batch: Batch, costs: Costs, weights: Sequence[float], largest: float) -> Iterator[_Piece]:
    """Cut a batch that is so large that it would upset the balance.

    Each piece may have to set up the fixtures again, so its cases must weigh as much as those do.
    A group is never cut.
    """
    cases: list[int] = []
    paid: set[int] = set()
    weight = 0.0
    setups = 0.0
    for case in batch.cases:
        needed = set(costs.jobs[case].fixtures)
        if cases and not batch.tied:
            is_full = weight >= max(largest, setups)
            is_large = weight + setups >= largest
            if is_full or (is_large and _needs_mostly_new(needed, paid, costs)):
                yield _Piece(weight + setups, cases)
                cases = []
                paid = set()
                weight = 0.0
                setups = 0.0
        cases.append(case)
        weight += weights[case]
        setups += _setup_seconds(needed - paid, costs)
        paid |= needed
    yield _Piece(weight + setups, cases)


def _needs_mostly_new(needed: set[int], paid: set[int], costs: Costs) -> bool:
    """Whether a cut before this case repeats less than the case must set up anyway.

    That is so between two modules that only a cheap fixture links.
    """
    return _setup_seconds(needed - paid, costs) > _setup_seconds(needed & paid, costs)


def _setup_seconds(fixtures: Iterable[int], costs: Costs) -> float:
    # They are sorted because a sum of floats depends on its order.
    return sum(
        costs.known(fixture) or 0.0
        for fixture in sorted(fixtures)
        if not costs.fixtures[fixture].lasting
    )

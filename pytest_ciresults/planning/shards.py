"""Splitting a suite into parts of equal length, in the same way on every machine."""

from __future__ import annotations

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from .batches import batches_of
from .costs import Costs
from .jobs import ALL_DEVICES, Fixture, Job

WHOLE_HOST = (
    8  # the devices that "all" counts as, since a machine's own number must not change the split
)
LEAST_SECONDS = 0.001
PIECES_PER_PART = 50


def split(
    nodeids: Sequence[str], jobs: Sequence[Job], fixtures: Sequence[Fixture], parts: int
) -> tuple[list[int], str]:
    """Each case's part, from 1, and a digest of the whole split. Neither depends on collection order."""
    order = sorted(range(len(nodeids)), key=nodeids.__getitem__)
    # How often a fixture is set up depends on the order, so all its set-ups count as one here.
    first_with_key: dict[str, int] = {}
    same = [first_with_key.setdefault(each.key, number) for number, each in enumerate(fixtures)]
    ordered = [
        jobs[case]._replace(fixtures=tuple(same[each] for each in jobs[case].fixtures), rank=0)
        for case in order
    ]
    loads = [(0.0, part) for part in range(1, parts + 1)]
    assigned = [0] * len(order)
    for weight, cases in sorted(_pieces(Costs(ordered, fixtures), parts), reverse=True):
        load, part = loads[0]
        heapq.heapreplace(loads, (load + weight, part))
        for case in cases:
            assigned[order[case]] = part
    listing = "".join(f"{assigned[case]} {nodeids[case]}\0" for case in order)
    return assigned, hashlib.sha256(
        f"{parts}\0{listing}".encode(errors="backslashreplace")
    ).hexdigest()


def _pieces(costs: Costs, parts: int) -> Iterator[tuple[float, list[int]]]:
    """Batches, cut where one is so large that it would upset the balance, but not below its fixtures' cost."""
    jobs = costs.jobs
    weights = [
        max(job.seconds or 0.0, LEAST_SECONDS)
        * (WHOLE_HOST if job.devices == ALL_DEVICES else job.devices or 1)
        for job in jobs
    ]
    largest = sum(weights) / parts / PIECES_PER_PART
    wide: defaultdict[object, list[int]] = defaultdict(list)
    for case, job in enumerate(jobs):
        if job.devices:
            wide[job.group if job.shares_process else case].append(case)
    yield from ((sum(weights[case] for case in cases), cases) for cases in wide.values())

    def cost(fixtures: Iterable[int]) -> float:
        return sum(
            costs.known(each) or 0.0
            for each in sorted(fixtures)
            if not costs.fixtures[each].lasting
        )

    for batch in batches_of(costs, 1):
        weight, setups, piece, paid = 0.0, 0.0, list[int](), set[int]()
        for case in batch.cases:
            own = set(jobs[case].fixtures)
            # A cheap fixture can link many modules. Between two of them, a cut repeats less than it separates.
            turns_away = weight + setups >= largest and cost(own - paid) > cost(own & paid)
            if piece and not batch.tied and (weight >= max(largest, setups) or turns_away):
                yield weight + setups, piece
                weight, setups, piece, paid = 0.0, 0.0, [], set()
            weight, setups = weight + weights[case], setups + cost(own - paid)
            piece.append(case)
            paid |= own
        yield weight + setups, piece

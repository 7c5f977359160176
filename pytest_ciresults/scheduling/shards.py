"""Splitting a suite into parts of equal length, in the same way on every machine."""

from __future__ import annotations

import hashlib
import heapq
from collections.abc import Iterator, Mapping, Sequence

from .batches import ALL_DEVICES, Job, batches_of

WHOLE_HOST = 8  # the devices that "all" counts as, since a machine's own number must not change the split
LEAST_SECONDS = 0.001
PIECES_PER_PART = 50


def split(
    nodeids: Sequence[str], jobs: Sequence[Job], module_seconds: Mapping[str, float], parts: int
) -> tuple[list[int], str]:
    """Each case's part, from 1, and a digest of the whole split. Neither depends on collection order."""
    order = sorted(range(len(nodeids)), key=nodeids.__getitem__)
    ordered = [jobs[case] for case in order]
    weights = [
        max(job.seconds or 0.0, LEAST_SECONDS) * (WHOLE_HOST if job.devices == ALL_DEVICES else job.devices or 1)
        for job in ordered
    ]
    loads = [(0.0, part) for part in range(1, parts + 1)]
    assigned = [0] * len(order)
    for weight, cases in sorted(_pieces(ordered, weights, module_seconds, parts), reverse=True):
        load, part = loads[0]
        heapq.heapreplace(loads, (load + weight, part))
        for case in cases:
            assigned[order[case]] = part
    listing = "".join(f"{assigned[case]} {nodeids[case]}\0" for case in order)
    return assigned, hashlib.sha256(f"{parts}\0{listing}".encode(errors="backslashreplace")).hexdigest()


def _pieces(
    jobs: Sequence[Job], weights: Sequence[float], module_seconds: Mapping[str, float], parts: int
) -> Iterator[tuple[float, list[int]]]:
    """Batches, cut where one is so large that it would upset the balance."""
    largest = sum(weights) / parts / PIECES_PER_PART
    yield from ((weights[case], [case]) for case, job in enumerate(jobs) if job.devices)
    for batch in batches_of(jobs, module_seconds):
        fixtures = module_seconds.get(jobs[batch.cases[0]].module, 0.0)
        weight, piece = 0.0, []
        for case in batch.cases:
            weight += weights[case]
            piece.append(case)
            if case == batch.cases[-1] or (weight >= max(largest, fixtures) and not batch.tied):
                yield weight + fixtures, piece
                weight, piece = 0.0, []

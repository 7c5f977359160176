"""From watched tensors to hits: one pass over each tensor, on all cores, then each watchpoint's verdict."""

from __future__ import annotations

import math
import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Callable

import numpy as np

from ...util.errors import CiResultsError
from ..hits import Condition, ErrorFlag, Hit, HitParameter
from .statistics import Statistics, Wanted, measure
from .tensors import CHUNK, Piece, Tensor, pieces
from .verdict import Watcher, judge, wanted_by
from .watchpoint import Watchpoint

PIECES_PER_TASK = 16

Progress = Callable[[int, int], object]
"""Called with the elements done, and those of all tensors."""


@dataclass
class Watched:
    tensor: Tensor
    watchers: Sequence[Watcher]
    previous: Tensor | None = None
    slot: int = 0
    rank: int = 0
    graph: int = 0
    copies: int = 1
    overflowed: bool = False
    lacks_history: bool = False


def find_hits(
    watched: Sequence[Watched], error_on_no_value: bool, progress: Progress | None = None
) -> list[Hit]:
    for each in watched:
        if each.previous and each.previous.shape != each.tensor.shape:
            raise CiResultsError(
                f"{each.watchers[0][0]} has the shape {each.tensor.shape}, and had {each.previous.shape} before; "
                "a change condition needs both the same"
            )
    measured = _measure_all(watched, progress)
    hits = []
    for index, each in enumerate(watched):
        for name, number, watchpoint in each.watchers:
            if index in measured:
                fired, flags, parameters = _verdict(watchpoint, measured[index], each)
            else:
                fired, flags, parameters = False, ErrorFlag.EMPTY_TENSOR * error_on_no_value, ()
            if fired or flags:
                hit = Hit(
                    name,
                    each.slot,
                    int(watchpoint.condition),
                    number,
                    parameters,
                    flags,
                    each.rank,
                    each.graph,
                )
                hits += [hit] * each.copies
    return hits


def _verdict(
    watchpoint: Watchpoint, found: Statistics, of: Watched
) -> tuple[bool, int, tuple[HitParameter, ...]]:
    if watchpoint.condition is Condition.IS_OVERFLOW:
        return of.overflowed, 0, ()
    fired, flags, parameters = judge(watchpoint, found, of.previous is not None)
    return fired, int(ErrorFlag.NO_EXECUTION_ORDER) if of.lacks_history else flags, parameters


def _measure_all(watched: Sequence[Watched], progress: Progress | None) -> dict[int, Statistics]:
    """By position, for the tensors that are not empty. Joined in a fixed order, whatever the number of cores."""
    own = threading.local()

    def task(each: Watched, wanted: Wanted, some: list[Piece]) -> Statistics:
        if not hasattr(own, "spare"):
            own.spare = np.empty((2, CHUNK))
        tensor, previous = each.tensor, each.previous
        chunks = (
            measure(tensor.read(at), previous.read(at) if previous else None, wanted, own.spare)
            for at in some
        )
        return reduce(Statistics.join, chunks)

    def submitted(pool: ThreadPoolExecutor) -> Iterator[tuple[int, Future[Statistics]]]:
        for index, each in enumerate(watched):
            wanted, left = (
                wanted_by([watchpoint for _, _, watchpoint in each.watchers]),
                pieces(each.tensor, each.previous),
            )
            while math.prod(each.tensor.shape) and (some := list(islice(left, PIECES_PER_TASK))):
                yield index, pool.submit(task, each, wanted, some)

    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    measured: dict[int, Statistics] = {}
    done, total = 0, sum(math.prod(each.tensor.shape) for each in watched)
    with ThreadPoolExecutor(cores) as pool:
        tasks = submitted(pool)
        ahead = deque(islice(tasks, 4 * cores))
        while ahead:
            index, future = ahead.popleft()
            part = future.result()
            ahead.extend(islice(tasks, 1))
            measured[index] = measured[index].join(part) if index in measured else part
            done += part.count
            if progress:
                progress(done, total)
    return measured

"""From watched tensors to hits: one pass over each tensor, on all cores, then the verdicts."""

from __future__ import annotations

import math
import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from typing import Callable

import numpy as np

from ...util.errors import CiResultsError
from ..hits import Condition, ErrorFlag, Hit, HitParameter, Sketch
from .fingerprints import find_noise, size_of, sketch_of, with_stored_digits
from .sketching import project
from .statistics import Statistics, Wanted, measure
from .tensors import CHUNK, Piece, Tensor, pieces
from .verdict import Watcher, judge, wanted_by
from .watchpoint import Watchpoint

PIECES_PER_TASK = 16

Progress = Callable[[int, int], object]
"""Called with the elements done, and those of all tensors."""


@dataclass
class Watched:
    """A tensor, the watchpoints on it, and what its hits must say about it."""

    tensor: Tensor
    watchers: Sequence[Watcher]
    previous: Tensor | None = None
    slot: int = 0
    rank: int = 0
    graph: int = 0
    copies: int = 1
    """How many files a dump has of it. The debugger repeats a hit for each."""
    overflowed: bool = False
    """Whether the dump has a hardware overflow record of it."""
    lacks_history: bool = False
    """Whether the dump lacks the execution order of its graph."""
    wanted: Wanted | None = None
    """What to measure, if that is not just what its watchers need."""


def find_hits(
    watched: Sequence[Watched], error_on_no_value: bool, progress: Progress | None = None
) -> list[Hit]:
    for target in watched:
        if target.previous and target.previous.shape != target.tensor.shape:
            name, _, _ = target.watchers[0]
            raise CiResultsError(
                f"{name} has the shape {target.tensor.shape}, and had {target.previous.shape} "
                "before; a change condition needs both the same"
            )
    measured = measure_all(watched, progress)
    sketches = _sketches(watched, measured)
    hits = []
    for index, target in enumerate(watched):
        statistics = measured.get(index)
        for name, number, watchpoint in target.watchers:
            fired, flags, parameters = _verdict(watchpoint, statistics, target, error_on_no_value)
            if fired or flags:
                hit = Hit(
                    name=name,
                    slot=target.slot,
                    condition=int(watchpoint.condition),
                    watchpoint_id=number,
                    parameters=parameters,
                    error_code=flags,
                    rank_id=target.rank,
                    root_graph_id=target.graph,
                )
                if watchpoint.is_fingerprint and not flags:
                    stored = with_stored_digits(parameters)
                    hit = replace(hit, parameters=stored, sketch=sketches[index])
                hits += [hit] * target.copies
    return hits


def _sketches(watched: Sequence[Watched], measured: Mapping[int, Statistics]) -> dict[int, Sketch]:
    """Of the finite tensors that have a fingerprint, by position."""
    sketches = {}
    sizes = []
    for index, found in measured.items():
        target = watched[index]
        names = [name for name, _, watchpoint in target.watchers if watchpoint.is_fingerprint]
        if names and not (found.has_nan or found.has_inf):
            tensor = target.tensor
            sketches[index] = sketch_of(tensor.shape, tensor.dtype_name, project(tensor))
            sizes.append(size_of(names[0], found, tensor.dtype_name))
    for index, is_noise in zip(list(sketches), find_noise(sizes)):
        sketches[index] = replace(sketches[index], is_noise=is_noise)
    return sketches


def _verdict(
    watchpoint: Watchpoint, found: Statistics | None, target: Watched, error_on_no_value: bool
) -> tuple[bool, int, tuple[HitParameter, ...]]:
    if found is None:
        flags = int(ErrorFlag.EMPTY_TENSOR) if error_on_no_value else 0
        return False, flags, ()
    if watchpoint.condition is Condition.IS_OVERFLOW:
        return target.overflowed, 0, ()
    fired, flags, parameters = judge(watchpoint, found, target.previous is not None)
    if target.lacks_history:
        flags = int(ErrorFlag.NO_EXECUTION_ORDER)
    return fired, flags, parameters


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def measure_all(
    watched: Sequence[Watched], progress: Progress | None = None
) -> dict[int, Statistics]:
    """The statistics of the tensors that are not empty, by position.

    Threads measure a few pieces at a time. The results are joined in the order of submission, so
    that rounding does not depend on the number of cores.
    """
    per_thread = threading.local()

    def task(target: Watched, wanted: Wanted, batch: list[Piece]) -> Statistics:
        if not hasattr(per_thread, "spare"):
            per_thread.spare = np.empty((2, CHUNK))

        def measure_piece(piece: Piece) -> Statistics:
            values = target.tensor.read(piece)
            previous = target.previous.read(piece) if target.previous else None
            return measure(values, previous, wanted, per_thread.spare)

        return reduce(Statistics.join, map(measure_piece, batch))

    def submitted(pool: ThreadPoolExecutor) -> Iterator[tuple[int, Future[Statistics]]]:
        for index, target in enumerate(watched):
            if math.prod(target.tensor.shape) == 0:
                continue
            wanted = target.wanted or wanted_by(
                [watchpoint for _, _, watchpoint in target.watchers]
            )
            remaining = pieces(target.tensor, target.previous)
            while batch := list(islice(remaining, PIECES_PER_TASK)):
                yield index, pool.submit(task, target, wanted, batch)

    cores = _usable_cores()
    measured: dict[int, Statistics] = {}
    done = 0
    total = sum(math.prod(target.tensor.shape) for target in watched)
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

"""Finding the watched tensors in a MindSpore dump folder."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from ...util.errors import CiResultsError
from ...util.reading import MIB, PlacedError, read_text
from ..hits import Condition
from .engine import Watched
from .tensors import NpyFile
from .verdict import Watcher, needs_previous
from .watchpoint import Watchpoint, matching, nearest

INITIAL = -1

_TENSOR = re.compile(r"[^.]+\.(.+)\.(\d+\.\d+)\.(\d+)\.(input|output)\.(\d+)\.[^.]+\.npy", re.ASCII)
_OVERFLOW = re.compile(r"Opdebug\.Node_OpDebug\.(\d+\.\d+)\.", re.ASCII)


class _File(NamedTuple):
    time: str
    path: Path
    task_and_stream: str


class _Step:
    """The files of one graph in one iteration."""

    def __init__(self, folder: Path) -> None:
        self.tensors: defaultdict[str, defaultdict[tuple[bool, int], list[_File]]] = defaultdict(
            lambda: defaultdict(list)
        )
        """By leaf name, then by whether it is an output, and its slot."""
        self.overflows = set()
        if not folder.is_dir():
            return
        for path in sorted(folder.iterdir()):
            if overflow := _OVERFLOW.match(path.name):
                self.overflows.add(overflow[1])
            elif parts := _TENSOR.fullmatch(path.name):
                leaf, task_and_stream, time, side, slot = parts.groups()
                self.tensors[leaf][side == "output", int(slot)].append(
                    _File(time, path, task_and_stream)
                )

    def latest(self, leaf: str, place: tuple[bool, int]) -> _File | None:
        """The debugger compares times as text."""
        return max(self.tensors[leaf][place], default=None)


class Dump:
    """One net of a dump, whose tensors lie in ``rank_<rank>/<net>/<graph>/<iteration>/``.

    A file's name holds the last part of its node's name (the leaf), its task and stream, a time,
    its side (input or output) and its slot. For each iteration, the folders of the watched ranks
    and graphs are listed, and the watchpoints' patterns are matched with the leaves. Of several
    files of one tensor, the latest is read. A change condition also gets the tensor of the
    iteration in which the graph ran before, which ``execution_order/`` tells.

    Attributes:
        _root: The folder that holds ``rank_0``.
        _net: The name of the net.
        _is_sync_mode: Whether the dump is synchronous, in which case overflow records are ignored.
    """

    def __init__(self, root: Path, net_name: str | None, is_sync_mode: bool) -> None:
        self._root = root
        self._is_sync_mode = is_sync_mode
        folders = {path.name for path in root.glob("rank_*/*/") if path.is_dir()}
        folders -= {"execution_order", "graphs"}
        nets = sorted(name for name in folders if not name.startswith("."))
        if not nets:
            raise CiResultsError(f"{root} is no dump; give the folder that holds rank_0")
        if net_name not in nets and (net_name or len(nets) > 1):
            close = nearest(net_name or "", nets)
            raise CiResultsError(f"{root} has no net {net_name!r}; the nearest are: {close}")
        self._net = net_name or nets[0]

    def watched(
        self, watchpoints: Mapping[int, Watchpoint], iterations: Sequence[int]
    ) -> list[Watched]:
        """In the debugger's order: by iteration, then by the time in the file's name."""
        found: list[Watched] = []
        patterns: dict[tuple[int, str], bool] = {}
        leaves: set[str] = set()
        places = _places(watchpoints)
        self._check_places(places)
        for iteration in iterations:
            steps = {place: _Step(self._folder(*place, iteration)) for place in places}
            self._check_every_rank_ran(steps, iteration)
            timed: list[tuple[str, Watched]] = []
            for (rank, graph), step in steps.items():
                here = {
                    number: watchpoint
                    for number, watchpoint in watchpoints.items()
                    if rank in watchpoint.ranks and graph in watchpoint.graphs
                }
                watchers = _watchers(step, here, iteration, patterns)
                timed += self._in_step(step, watchers, rank, graph, iteration)
                leaves.update(step.tensors)
            found += [tensor for _, tensor in sorted(timed, key=lambda pair: pair[0])]
        _check_any_applies(watchpoints, iterations)
        for (number, pattern), matched in patterns.items():
            if not matched:
                side = "output" if watchpoints[number].is_output else "input"
                close = nearest(pattern.rpartition("/")[2], sorted(leaves))
                raise CiResultsError(
                    f"watchpoint {number}: no {side} of {pattern!r} is in the dump; "
                    f"the nearest nodes are: {close}"
                )
        return found

    def _in_step(
        self, step: _Step, watchers: Mapping[str, _Watchers], rank: int, graph: int, iteration: int
    ) -> Iterator[tuple[str, Watched]]:
        """Each watched tensor, with the time in its file's name."""
        history = self._history(rank, graph)
        wants_previous = any(
            needs_previous(own.of(is_output, iteration))
            for own in watchers.values()
            for is_output in (True, False)
        )
        before = None
        if wants_previous and history and iteration in history[1:]:
            previous_iteration = history[history.index(iteration) - 1]
            before = _Step(self._folder(rank, graph, previous_iteration))
        for leaf, own in watchers.items():
            for (is_output, slot), files in step.tensors[leaf].items():
                watching = own.of(is_output, iteration)
                if not watching:
                    continue
                file = max(files)
                earlier = None
                if before and needs_previous(watching):
                    earlier = before.latest(leaf, (is_output, slot))
                watched = Watched(
                    tensor=NpyFile(file.path),
                    watchers=watching,
                    previous=NpyFile(earlier.path) if earlier else None,
                    slot=slot,
                    rank=rank,
                    graph=graph,
                    copies=len(files),
                    overflowed=not self._is_sync_mode and file.task_and_stream in step.overflows,
                    lacks_history=history is None,
                )
                yield file.time, watched

    def _folder(self, rank: int, graph: int, iteration: int) -> Path:
        name = "init" if iteration == INITIAL else str(iteration)
        return self._root / f"rank_{rank}" / self._net / str(graph) / name

    def _check_every_rank_ran(self, steps: Mapping[tuple[int, int], _Step], iteration: int) -> None:
        """A graph may have no tensors in an iteration, but one graph of each rank must have."""
        for rank in sorted({rank for rank, _ in steps}):
            places = [place for place in steps if place[0] == rank]
            if not any(steps[place].tensors for place in places):
                raise self._no_iteration(iteration, places)

    def _check_places(self, places: Sequence[tuple[int, int]]) -> None:
        present = [
            (path.parts[-3].removeprefix("rank_"), path.name)
            for path in self._root.glob("rank_*/*/*")
            if path.parent.name == self._net
        ]
        for axis, noun in enumerate(("rank", "graph")):
            known = sorted({place[axis] for place in present})
            if absent := {str(place[axis]) for place in places} - set(known):
                raise CiResultsError(
                    f"{self._root} has no {noun} {min(absent)} of {self._net}; "
                    f"it has: {', '.join(known)}"
                )

    def _no_iteration(self, iteration: int, places: Sequence[tuple[int, int]]) -> CiResultsError:
        names = {path.name for place in places for path in self._folder(*place, 0).parent.glob("*")}
        numbers = {int(name) for name in names if name.isdecimal()}
        if "init" in names:
            numbers.add(INITIAL)
        by_distance = sorted(numbers - {iteration}, key=lambda number: abs(number - iteration))
        close = sorted(by_distance[:5])
        listed = ", ".join(map(str, close)) or "none"
        rank = self._root / f"rank_{places[0][0]}"
        return CiResultsError(
            f"{rank} has no tensors of iteration {iteration}; the nearest are: {listed}"
        )

    def _history(self, rank: int, graph: int) -> list[int] | None:
        """The iterations in which the graph ran."""
        folder = self._root / f"rank_{rank}" / "execution_order"
        path = folder / f"ms_global_execution_order_graph_{graph}.csv"
        if not path.exists():
            return None
        history = []
        for number, line in enumerate(read_text(path, 256 * MIB).splitlines(), 1):
            digits = line.replace(",", "").strip()  # MindSpore's own test helper writes 12 as 1,2
            if not digits:
                continue
            if not digits.isdecimal() or len(digits) >= 19:
                raise PlacedError(
                    path, f"expected the number of an iteration, found {line[:40]!r}", number
                )
            history.append(int(digits))
        return history


def _places(watchpoints: Mapping[int, Watchpoint]) -> list[tuple[int, int]]:
    """Each rank and graph that is watched."""
    places: set[tuple[int, int]] = set()
    for watchpoint in watchpoints.values():
        places.update(product(watchpoint.ranks, watchpoint.graphs))
    return sorted(places)


def _check_any_applies(watchpoints: Mapping[int, Watchpoint], iterations: Sequence[int]) -> None:
    pairs = product(watchpoints.values(), iterations)
    if not any(_applies(watchpoint, iteration) for watchpoint, iteration in pairs):
        raise CiResultsError(
            "no watchpoint applies: INIT is for iteration -1, and all other conditions for the rest"
        )


def _applies(watchpoint: Watchpoint, iteration: int) -> bool:
    return (watchpoint.condition is Condition.INIT) == (iteration == INITIAL)


class _Watchers(list[Watcher]):
    """The watchers of one leaf."""

    def of(self, is_output: bool, iteration: int) -> list[Watcher]:
        """Once one watchpoint asks for a side of a node, the debugger applies all of the node's."""
        asked = {name for name, _, watchpoint in self if watchpoint.is_output == is_output}
        return [
            watcher for watcher in self if watcher[0] in asked and _applies(watcher[2], iteration)
        ]


def _watchers(
    step: _Step,
    watchpoints: Mapping[int, Watchpoint],
    iteration: int,
    patterns: dict[tuple[int, str], bool],
) -> Mapping[str, _Watchers]:
    """By leaf name. Notes in ``patterns`` whether each has matched anything so far."""
    found: defaultdict[str, _Watchers] = defaultdict(_Watchers)
    for number, watchpoint in watchpoints.items():
        for pattern in watchpoint.patterns:
            # A file's name has no scope, so a hit gets the watchpoint's, unless that has wildcards.
            scope, slash, leaf_pattern = pattern.rpartition("/")
            prefix = "" if re.search(r"[*?]", scope) else scope + slash
            leaves = matching(leaf_pattern, step.tensors)
            if _applies(watchpoint, iteration):
                sides = {is_output for leaf in leaves for is_output, _ in step.tensors[leaf]}
                patterns.setdefault((number, pattern), False)
                if watchpoint.is_output in sides:
                    patterns[number, pattern] = True
            for leaf in leaves:
                if watchpoint.excludes(leaf) or watchpoint.excludes(prefix + leaf):
                    continue
                if not any(watcher[:2] == (prefix + leaf, number) for watcher in found[leaf]):
                    found[leaf].append((prefix + leaf, number, watchpoint))
    return found

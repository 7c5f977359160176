"""Finding the watched tensors in a MindSpore dump folder."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...util.errors import CiResultsError
from ...util.reading import MIB, PlacedError, read_text
from ..hits import Condition
from .engine import Watched
from .tensors import NpyFile
from .verdict import needs_previous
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
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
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
    def __init__(self, root: Path, net_name: str | None, is_sync_mode: bool) -> None:
        self._root = root
        self._is_sync_mode = is_sync_mode
        nets = sorted(
            {path.name for path in root.glob("rank_*/*/") if path.is_dir()}
            - {"execution_order", "graphs"}
        )
        nets = [name for name in nets if not name.startswith(".")]
        if not nets:
            raise CiResultsError(f"{root} is no dump; give the folder that holds rank_0")
        if net_name not in nets and (net_name or len(nets) > 1):
            raise CiResultsError(
                f"{root} has no net {net_name!r}; the nearest are: {nearest(net_name or '', nets)}"
            )
        self._net = net_name or nets[0]

    def watched(
        self, watchpoints: Mapping[int, Watchpoint], iterations: Sequence[int]
    ) -> list[Watched]:
        """In the debugger's order: by iteration, then by the time in the file's name."""
        found: list[Watched] = []
        patterns: dict[tuple[int, str], bool] = {}
        leaves: set[str] = set()
        places = sorted(
            {
                (rank, graph)
                for each in watchpoints.values()
                for rank in each.ranks
                for graph in each.graphs
            }
        )
        self._check_places(places)
        for iteration in iterations:
            steps = {place: _Step(self._folder(*place, iteration)) for place in places}
            for rank in sorted(
                {rank for rank, _ in places}
            ):  # a graph may sit an iteration out, and a rank may not
                own = [place for place in places if place[0] == rank]
                if not any(steps[place].tensors for place in own):
                    raise self._no_iteration(iteration, own)
            timed: list[tuple[str, Watched]] = []
            for (rank, graph), step in steps.items():
                here = {
                    n: each
                    for n, each in watchpoints.items()
                    if rank in each.ranks and graph in each.graphs
                }
                timed += self._in_step(
                    step, _watchers(step, here, iteration, patterns), rank, graph, iteration
                )
                leaves.update(step.tensors)
            found += [each for _, each in sorted(timed, key=lambda pair: pair[0])]
        if not any(
            _applies(each, iteration) for each in watchpoints.values() for iteration in iterations
        ):
            raise CiResultsError(
                "no watchpoint applies: INIT is for iteration -1, and all other conditions for the rest"
            )
        for (number, pattern), matched in patterns.items():
            if not matched:
                side = "output" if watchpoints[number].is_output else "input"
                close = nearest(pattern.rpartition("/")[2], sorted(leaves))
                raise CiResultsError(
                    f"watchpoint {number}: no {side} of {pattern!r} is in the dump; the nearest nodes are: {close}"
                )
        return found

    def _in_step(
        self, step: _Step, watchers: Mapping[str, _Watchers], rank: int, graph: int, iteration: int
    ) -> Iterator[tuple[str, Watched]]:
        history = self._history(rank, graph)
        before = None
        if (
            history
            and iteration in history[1:]
            and any(
                needs_previous(own.of(side, iteration))
                for own in watchers.values()
                for side in (True, False)
            )
        ):
            before = _Step(self._folder(rank, graph, history[history.index(iteration) - 1]))
        for leaf, own in watchers.items():
            for (is_output, slot), files in step.tensors[leaf].items():
                if watching := own.of(is_output, iteration):
                    file = max(files)
                    earlier = (
                        before.latest(leaf, (is_output, slot))
                        if before and needs_previous(watching)
                        else None
                    )
                    overflowed = not self._is_sync_mode and file.task_and_stream in step.overflows
                    yield file.time, Watched(
                        NpyFile(file.path), watching, earlier and NpyFile(earlier.path), slot, rank, graph,
                        len(files), overflowed, history is None,
                    )  # fmt: skip

    def _folder(self, rank: int, graph: int, iteration: int) -> Path:
        return (
            self._root
            / f"rank_{rank}"
            / self._net
            / str(graph)
            / ("init" if iteration == INITIAL else str(iteration))
        )

    def _check_places(self, places: Sequence[tuple[int, int]]) -> None:
        present = [
            (path.parts[-3][5:], path.name)
            for path in self._root.glob("rank_*/*/*")
            if path.parent.name == self._net
        ]
        for axis, noun in enumerate(("rank", "graph")):
            known = sorted({place[axis] for place in present})
            for number in {str(place[axis]) for place in places} - set(known):
                raise CiResultsError(
                    f"{self._root} has no {noun} {number} of {self._net}; it has: {', '.join(known)}"
                )

    def _no_iteration(self, iteration: int, places: Sequence[tuple[int, int]]) -> CiResultsError:
        names = {path.name for place in places for path in self._folder(*place, 0).parent.glob("*")}
        numbers = {
            INITIAL if name == "init" else int(name)
            for name in names
            if name == "init" or name.isdecimal()
        }
        close = sorted(
            sorted(numbers - {iteration}, key=lambda number: abs(number - iteration))[:5]
        )
        listed = ", ".join(map(str, close)) or "none"
        rank = self._root / f"rank_{places[0][0]}"
        return CiResultsError(
            f"{rank} has no tensors of iteration {iteration}; the nearest are: {listed}"
        )

    def _history(self, rank: int, graph: int) -> list[int] | None:
        """The iterations in which the graph ran."""
        path = (
            self._root
            / f"rank_{rank}"
            / "execution_order"
            / f"ms_global_execution_order_graph_{graph}.csv"
        )
        if not path.exists():
            return None
        history = []
        for number, line in enumerate(read_text(path, 256 * MIB).splitlines(), 1):
            digits = line.replace(",", "").strip()  # MindSpore's own test helper writes 12 as 1,2
            if digits and not (digits.isdecimal() and len(digits) < 19):
                raise PlacedError(
                    path, f"expected the number of an iteration, found {line[:40]!r}", number
                )
            history += [int(digits)] if digits else []
        return history


def _applies(watchpoint: Watchpoint, iteration: int) -> bool:
    return (watchpoint.condition is Condition.INIT) == (iteration == INITIAL)


class _Watchers(list[tuple[str, int, Watchpoint]]):
    def of(self, is_output: bool, iteration: int) -> list[tuple[str, int, Watchpoint]]:
        """Once any watchpoint asks for a side of a node, the debugger applies all of that node's to it."""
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
            # The scope is not on disk. A hit gets the one that was given, unless that is a pattern too.
            scope, slash, leaf_pattern = pattern.rpartition("/")
            prefix = "" if re.search(r"[*?]", scope) else scope + slash
            leaves = matching(leaf_pattern, step.tensors)
            if _applies(watchpoint, iteration):
                sides = {is_output for leaf in leaves for is_output, _ in step.tensors[leaf]}
                patterns[number, pattern] = (
                    patterns.get((number, pattern), False) or watchpoint.is_output in sides
                )
            for leaf in leaves:
                if watchpoint.excludes(leaf) or watchpoint.excludes(prefix + leaf):
                    continue
                if not any(watcher[:2] == (prefix + leaf, number) for watcher in found[leaf]):
                    found[leaf].append((prefix + leaf, number, watchpoint))
    return found

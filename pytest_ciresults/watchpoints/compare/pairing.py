"""Pairing as many points as possible with boxes that hold them.

A golden hit's actual values, each with its tolerance, span a box; an actual hit's are a point. Taking
the first box that fits can strand another point, so this is a maximum bipartite matching. It never
lists the edges, which are quadratic in number when many hits are alike.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter

Point = Sequence[float]
Box = Sequence[tuple[float, float]]
Cluster = tuple[list[int], list[int]]


def holds(box: Box, point: Point) -> bool:
    for (low, high), value in zip(box, point):  # noqa: SIM110 - a generator here doubles the time of a comparison
        if not low <= value <= high:
            return False
    return True


def pair_up(boxes: Mapping[int, Box], points: Mapping[int, Point]) -> dict[int, int]:
    """From box to point, by the callers' own numbers. All have the same number of axes."""
    in_order = list(
        zip(
            sorted(boxes, key=lambda n: tuple(boxes[n])),
            sorted(points, key=lambda n: tuple(points[n])),
        )
    )
    if all(holds(boxes[box], points[point]) for box, point in in_order):
        return dict(in_order)
    clusters = [(list(boxes), list(points))]
    for axis in range(len(points[in_order[0][1]])):
        clusters = [part for cluster in clusters for part in _split(cluster, axis, boxes, points)]
    pairs = {}
    for box_numbers, point_numbers in clusters:
        if len(box_numbers) == len(point_numbers) == 1:
            if holds(boxes[box_numbers[0]], points[point_numbers[0]]):
                pairs[box_numbers[0]] = point_numbers[0]
        else:
            pairs.update(
                _Matching(
                    {n: boxes[n] for n in box_numbers}, {n: points[n] for n in point_numbers}
                ).grow()
            )
    return pairs


def _split(
    cluster: Cluster, axis: int, boxes: Mapping[int, Box], points: Mapping[int, Point]
) -> Iterator[Cluster]:
    """Cut a cluster wherever no box spans a stretch of the axis."""
    stops = [(boxes[n][axis][0], 0, n) for n in cluster[0]] + [
        (points[n][axis], 1, n) for n in cluster[1]
    ]
    part: Cluster = ([], [])
    reach = float("-inf")
    for position, is_point, number in sorted(stops):
        if position > reach:
            if all(part):
                yield part
            part = ([], [])
        if not is_point:
            reach = max(reach, boxes[number][axis][1])
        part[is_point].append(number)
    if all(part):
        yield part


class _Remaining:
    """The numbers below ``count``, from which some are struck out, with a fast walk over the rest."""

    def __init__(self, count: int) -> None:
        self._next = list(range(count + 1))

    def strike(self, number: int) -> None:
        self._next[number] = number + 1

    def between(self, number: int, end: int) -> Iterator[int]:
        following = self._next
        while True:
            while following[number] != number:
                following[number] = following[following[number]]
                number = following[number]
            if number >= end:
                return
            yield number
            number += 1


class _Matching:
    """Greedy along the most telling axis, which is already best for one axis, then augmenting paths."""

    def __init__(self, boxes: Mapping[int, Box], points: Mapping[int, Point]) -> None:
        axes = sorted(
            range(len(next(iter(points.values())))), key=lambda axis: -_spread(axis, boxes, points)
        )
        along, across = axes[0], axes[:2][-1]
        # Points lie in strips about one box wide, so that a box need look at few besides its own.
        edges = _strip_edges(box[across] for box in boxes.values()) if across != along else []
        strip_of = {n: bisect_left(edges, point[across]) for n, point in points.items()}
        self._boxes = boxes
        self._numbers = sorted(
            sorted(points, key=lambda n: points[n][along]), key=strip_of.__getitem__
        )
        self._points = [points[n] for n in self._numbers]
        self._values = values = [point[along] for point in self._points]
        strips = sorted(strip_of.values())
        starts = [bisect_left(strips, strip) for strip in range(len(edges) + 2)]

        def windows(box: Box) -> list[tuple[int, int]]:
            (low, high), first, last = (
                box[along],
                bisect_left(edges, box[across][0]),
                bisect_left(edges, box[across][1]),
            )
            bounds = zip(starts[first : last + 1], starts[first + 1 : last + 2])
            return [
                (bisect_left(values, low, *each), bisect_right(values, high, *each))
                for each in bounds
            ]

        self._windows = {
            n: windows(boxes[n]) for n in sorted(boxes, key=lambda n: boxes[n][along][1])
        }
        self._free = _Remaining(len(values))
        self._box_of: dict[int, int] = {}
        self._point_of: dict[int, int] = {}

    def grow(self) -> dict[int, int]:
        waiting = [box for box in self._windows if not self._take_free(box, {})]
        while waiting and len(self._box_of) < len(self._points):
            unseen = _Remaining(len(self._points))
            still = [box for box in waiting if not self._augment(box, unseen)]
            if len(still) == len(waiting):
                break
            waiting = still
        return {box: self._numbers[point] for box, point in self._point_of.items()}

    def _within(
        self, box: int, among: _Remaining, *, first_per_strip: bool = False
    ) -> Iterator[int]:
        sides, points = self._boxes[box], self._points
        for start, end in self._windows[box]:
            for point in among.between(start, end):
                if holds(sides, points[point]):
                    yield point
                    if first_per_strip:
                        break

    def _take_free(self, box: int, wanted_by: Mapping[int, int]) -> bool:
        """Give the box a free point, and hand its old one to the box that wanted it, and so on back."""
        point = min(
            self._within(box, self._free, first_per_strip=True),
            key=self._values.__getitem__,
            default=None,
        )
        if point is None:
            return False
        self._free.strike(point)
        while point is not None:
            released = self._point_of.get(box)
            self._point_of[box], self._box_of[point] = point, box
            point, box = released, wanted_by.get(box, box)
        return True

    def _augment(self, start: int, unseen: _Remaining) -> bool:
        wanted_by: dict[int, int] = {}
        queue = [start]
        for box in queue:
            for point in self._within(box, unseen):
                unseen.strike(point)
                owner = self._box_of[point]  # the box has no free point, or it would not be here
                if owner in wanted_by:
                    continue
                wanted_by[owner] = box
                if self._take_free(owner, wanted_by):
                    return True
                queue.append(owner)
        return False


def _strip_edges(sides: Iterable[tuple[float, float]]) -> list[float]:
    """The upper ends of as many sides as fit next to each other."""
    edges: list[float] = []
    for low, high in sorted(sides, key=itemgetter(1)):
        if not edges or low > edges[-1]:
            edges.append(high)
    return edges


def _spread(axis: int, boxes: Mapping[int, Box], points: Mapping[int, Point]) -> float:
    """How many box widths the points cover."""
    values = [point[axis] for point in points.values()]
    low, high = next(iter(boxes.values()))[axis]
    return (max(values) - min(values)) / (high - low) if high > low else 0.0

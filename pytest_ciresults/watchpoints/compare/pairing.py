"""Pairing as many points as possible with boxes that hold them.

A golden hit's actual values, each with its tolerance, span a box; an actual hit's are a point.
Taking the first box that fits can strand another point, so this is a maximum bipartite matching.
It never lists the edges, which are quadratic in number when many hits are alike.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter

Point = Sequence[float]
Box = Sequence[tuple[float, float]]
Cluster = tuple[list[int], list[int]]
"""The numbers of some boxes and of some points, which can be paired only among themselves."""


def holds(box: Box, point: Point) -> bool:
    # all() over a generator would double the time of a comparison.
    for (low, high), value in zip(box, point):  # noqa: SIM110
        if not low <= value <= high:
            return False
    return True


def pair_up(boxes: Mapping[int, Box], points: Mapping[int, Point]) -> dict[int, int]:
    """From box to point, by the callers' own numbers. All have the same number of axes."""
    sorted_boxes = sorted(boxes, key=lambda n: tuple(boxes[n]))
    sorted_points = sorted(points, key=lambda n: tuple(points[n]))
    in_order = list(zip(sorted_boxes, sorted_points))
    if all(holds(boxes[box], points[point]) for box, point in in_order):
        return dict(in_order)
    clusters = [(list(boxes), list(points))]
    for axis in range(len(points[sorted_points[0]])):
        clusters = [part for cluster in clusters for part in _split(cluster, axis, boxes, points)]
    pairs = {}
    for box_numbers, point_numbers in clusters:
        if len(box_numbers) == len(point_numbers) == 1:
            if holds(boxes[box_numbers[0]], points[point_numbers[0]]):
                pairs[box_numbers[0]] = point_numbers[0]
        else:
            own_boxes = {n: boxes[n] for n in box_numbers}
            own_points = {n: points[n] for n in point_numbers}
            pairs.update(_Matching(own_boxes, own_points).grow())
    return pairs


def _split(
    cluster: Cluster, axis: int, boxes: Mapping[int, Box], points: Mapping[int, Point]
) -> Iterator[Cluster]:
    """Cut a cluster wherever no box spans a stretch of the axis."""
    box_numbers, point_numbers = cluster
    # At one position, the start of a box sorts before a point.
    stops = [(boxes[n][axis][0], False, n) for n in box_numbers]
    stops += [(points[n][axis], True, n) for n in point_numbers]
    part_boxes: list[int] = []
    part_points: list[int] = []
    reach = float("-inf")
    for position, is_point, number in sorted(stops):
        if position > reach:
            if part_boxes and part_points:
                yield part_boxes, part_points
            part_boxes = []
            part_points = []
        if is_point:
            part_points.append(number)
        else:
            part_boxes.append(number)
            reach = max(reach, boxes[number][axis][1])
    if part_boxes and part_points:
        yield part_boxes, part_points


class _Remaining:
    """The numbers below ``count``, of which some are struck out, with a fast walk over the rest.

    ``_next[n]`` is n while n remains, and otherwise a later number to try. A walk shortens the
    chains that it follows, as in a union-find.
    """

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
    """A maximum matching of the boxes and points of one cluster.

    First each box, in the order of their upper ends, takes the lowest free point that it holds.
    Both are measured along the axis on which the points are most spread out. With one axis, that
    is already a maximum. Then each box that is left searches, breadth first, for an augmenting
    path: a chain of boxes that can each give up their point for another. The search is repeated
    until it finds no more.

    So that a box need look at few points besides its own, the points are sorted into strips about
    one box wide on the second most spread axis, and within a strip along the first. A box's
    candidates are then one range of that order in each strip that it touches.

    Attributes:
        _boxes: The boxes, by the caller's numbers.
        _points: The points, sorted by strip. In this class a point is an index into this list.
        _numbers: The caller's number of each point.
        _values: The position of each point on the first axis.
        _windows: The ranges of candidates of each box, in the order in which the boxes choose.
        _free: The points that no box has.
        _box_of, _point_of: The matching so far, in both directions.
    """

    def __init__(self, boxes: Mapping[int, Box], points: Mapping[int, Point]) -> None:
        axis_count = len(next(iter(points.values())))
        axes = sorted(range(axis_count), key=lambda axis: -_spread(axis, boxes, points))
        along = axes[0]
        across = axes[1] if axis_count > 1 else along
        edges = _strip_edges(box[across] for box in boxes.values()) if axis_count > 1 else []
        strip_of = {n: bisect_left(edges, point[across]) for n, point in points.items()}
        self._boxes = boxes
        self._numbers = sorted(points, key=lambda n: (strip_of[n], points[n][along]))
        self._points = [points[n] for n in self._numbers]
        self._values = [point[along] for point in self._points]
        strips = sorted(strip_of.values())
        starts = [bisect_left(strips, strip) for strip in range(len(edges) + 2)]

        def windows(box: Box) -> list[tuple[int, int]]:
            low, high = box[along]
            first_strip = bisect_left(edges, box[across][0])
            last_strip = bisect_left(edges, box[across][1])
            ranges = []
            for strip in range(first_strip, last_strip + 1):
                start = bisect_left(self._values, low, starts[strip], starts[strip + 1])
                end = bisect_right(self._values, high, starts[strip], starts[strip + 1])
                ranges.append((start, end))
            return ranges

        by_upper_end = sorted(boxes, key=lambda n: boxes[n][along][1])
        self._windows = {n: windows(boxes[n]) for n in by_upper_end}
        self._free = _Remaining(len(self._points))
        self._box_of: dict[int, int] = {}
        self._point_of: dict[int, int] = {}

    def grow(self) -> dict[int, int]:
        waiting = [box for box in self._windows if not self._take_free(box, {})]
        while waiting and len(self._box_of) < len(self._points):
            unseen = _Remaining(len(self._points))
            still_waiting = [box for box in waiting if not self._augment(box, unseen)]
            if len(still_waiting) == len(waiting):
                break
            waiting = still_waiting
        return {box: self._numbers[point] for box, point in self._point_of.items()}

    def _within(
        self, box: int, among: _Remaining, *, first_per_strip: bool = False
    ) -> Iterator[int]:
        sides = self._boxes[box]
        points = self._points
        for start, end in self._windows[box]:
            for point in among.between(start, end):
                if holds(sides, points[point]):
                    yield point
                    if first_per_strip:
                        break

    def _take_free(self, box: int, wanted_by: Mapping[int, int]) -> bool:
        """Give the box a free point, if it holds one.

        Its old point goes to the box that wanted it, and so on back along the augmenting path.
        """
        candidates = self._within(box, self._free, first_per_strip=True)
        point = min(candidates, key=self._values.__getitem__, default=None)
        if point is None:
            return False
        self._free.strike(point)
        while point is not None:
            released = self._point_of.get(box)
            self._point_of[box] = point
            self._box_of[point] = box
            point = released
            box = wanted_by.get(box, box)
        return True

    def _augment(self, start: int, unseen: _Remaining) -> bool:
        wanted_by: dict[int, int] = {}
        queue = [start]
        for box in queue:
            for point in self._within(box, unseen):
                unseen.strike(point)
                # A box is queued only if it holds no free point, so this one has an owner.
                owner = self._box_of[point]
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

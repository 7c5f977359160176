"""Finding the devices that fail, or are slow, on cases that are fine on the others.

Each case is compared only with itself. So a device that merely gets the bad or the long cases is
not accused.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from statistics import median
from typing import Literal, NamedTuple

from .series import FAILED, PASSED, RETRIED, SEVERAL, SKIPPED, LegSeries, Point

CHANCE = 0.005  # that any sound device of a leg is accused of failing
LEAST_CASES_FAILING = 3
LEAST_CASES_SLOWER = 8
SLOWER_BY = 1.25
SHORTEST_SECONDS = 0.05
RECENT = 7  # rounds; a card that has only just become slow is lost in a longer history


class Accusation(NamedTuple):
    place: int
    symptom: Literal["fails", "slower"]
    factor: float
    tests: Sequence[str]


def failing_devices(leg: LegSeries, outages: Collection[int]) -> Iterator[Accusation]:
    """The devices with far more failures than chance would give them.

    Each failure of a case is shared out among the devices that ran the case, by how often they
    did. That is what each device would expect if failures fell at random. A Poisson test then
    sets this against the failures that the device has had.
    """
    series = {
        test: _without_breaks([point for point in points if point.round not in outages])
        for test, points in leg.series.items()
        if any(point.failed_at for point in points)
    }
    # The cases of a file that fail together, as through a fixture, count as one failure.
    together = Counter(
        (_file(test), point.round, place)
        for test, points in series.items()
        for point in points
        for place in point.failed_at
    )
    seen: defaultdict[int, float] = defaultdict(float)
    expected: defaultdict[int, float] = defaultdict(float)
    tests: defaultdict[int, dict[str, None]] = defaultdict(dict)
    for test, points in series.items():
        tries = Counter(place for point in points for place in _places_tried(point))
        for point in points:
            for place in point.failed_at:
                weight = 1 / together[_file(test), point.round, place]
                seen[place] += weight
                tests[place][test] = None
                for other, count in tries.items():
                    expected[other] += weight * count / sum(tries.values())
    for place, failures in seen.items():
        is_unlikely = _poisson_tail(round(failures), expected[place]) < CHANCE / len(expected)
        if place != SEVERAL and len(tests[place]) >= LEAST_CASES_FAILING and is_unlikely:
            yield Accusation(place, "fails", failures / expected[place], list(tests[place]))


def _file(test: str) -> str:
    return test.partition("::")[0]


def _places_tried(point: Point) -> tuple[int, ...]:
    return point.failed_at if point.outcome == FAILED else (*point.failed_at, point.place)


def _without_breaks(points: Sequence[Point]) -> list[Point]:
    """A stretch of failures on several devices is the case's own."""
    kept = []
    verdicts = (point for point in points if point.outcome != SKIPPED)
    for failed, same in groupby(verdicts, lambda point: point.outcome == FAILED):
        stretch = list(same)
        if not (failed and len({place for point in stretch for place in point.failed_at}) > 1):
            kept += stretch
    return kept


def _poisson_tail(count: int, mean: float) -> float:
    if count <= mean:
        return 1.0
    return sum(
        math.exp(n * math.log(mean) - mean - math.lgamma(n + 1))
        for n in range(count, 2 * count + 20)
    )


def slow_devices(leg: LegSeries) -> Iterator[Accusation]:
    """Those that are slow lately or over all rounds. If both, the longer history speaks."""
    found = {}
    for since in (len(leg.rounds) - RECENT, 0):
        for accusation in _slow_since(leg, since):
            found[accusation.place] = accusation
    return iter(found.values())


def _slow_since(leg: LegSeries, since: int) -> Iterator[Accusation]:
    ratios: defaultdict[int, dict[str, float]] = defaultdict(dict)
    for test, points in leg.series.items():
        by_place = defaultdict(list)
        for point in points:
            has_passed = point.outcome in (PASSED, RETRIED)
            if has_passed and point.round >= since and point.seconds >= SHORTEST_SECONDS:
                by_place[point.place].append(point.seconds)
        usual = {place: median(seconds) for place, seconds in by_place.items() if place != SEVERAL}
        if len(usual) < 2:
            continue
        for place, seconds in usual.items():
            elsewhere = median(usual[other] for other in usual if other != place)
            ratios[place][test] = seconds / elsewhere
    for place, by_test in ratios.items():
        slower = [test for test, ratio in by_test.items() if ratio > 1.1]
        slower.sort(key=lambda test: -by_test[test])
        factor = median(by_test.values())
        if factor >= SLOWER_BY and len(slower) >= max(LEAST_CASES_SLOWER, 0.8 * len(by_test)):
            yield Accusation(place, "slower", factor, slower)

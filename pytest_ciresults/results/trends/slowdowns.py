"""The cases and the devices that have become slower."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from statistics import median
from typing import NamedTuple

from .model import FEWEST_UNRELATED
from .proposals import best_window
from .records import Slower
from .series import LASTING, PASSED, LegSeries, Point, file_of

SLOWER_BY = 1.4
SLOWER_BY_SECONDS = 0.1
SIGMAS = 4.5

DEVICE_SLOWER_BY = 1.25
DEVICE_SIGMAS = 5.5
FEWEST_ON_A_SLOW_DEVICE = 8  # cases
SHORTEST_SECONDS = 0.05


class SlowDevice(NamedTuple):
    device: int
    first: int
    last: int
    factor: float
    tests: list[str]
    """The most slowed first."""

    def reaches(self, point: Point) -> bool:
        return self.device in point.place and self.first <= point.round <= self.last


def slow_devices(leg: LegSeries) -> Iterator[SlowDevice]:
    """A case is held against its own usual time, and a device against the others of that round."""
    usual = {}
    ratios: defaultdict[tuple[int, int], list[float]] = defaultdict(list)
    for test, points in leg.series.items():
        timed = _timed(points)
        if len(timed) < 2:
            continue
        seconds = [point.seconds for point in timed]
        # A device may have been slow for most of the history.
        usual[test] = own = min(median(seconds), median(seconds[:LASTING]))
        for point in timed:
            ratios[point.round, point.place[0]].append(point.seconds / own)
    paces: defaultdict[int, dict[int, float]] = defaultdict(dict)
    for (number, device), own_ratios in ratios.items():
        paces[number][device] = median(own_ratios)
    deviations = (
        abs(math.log(ratio / paces[number][device]))
        for (number, device), own_ratios in ratios.items()
        for ratio in own_ratios[:100]
        if len(own_ratios) > 2
    )
    noise = 1.48 * median([*deviations, 0.0])
    factors: defaultdict[int, dict[int, float]] = defaultdict(dict)
    for number, by_device in paces.items():
        in_order = sorted(by_device, key=by_device.__getitem__)
        for device, pace in by_device.items() if len(in_order) > 1 else ():
            others = [each for each in in_order[: len(in_order) // 2 + 1] if each != device]
            factors[device][number] = pace / by_device[others[(len(in_order) - 2) // 2]]
    for device, by_round in factors.items():
        if found := _slow_device(leg, device, by_round, usual, noise):
            yield found


def _timed(points: Sequence[Point]) -> list[Point]:
    return [
        point
        for point in points
        if point.outcome == PASSED and point.seconds >= SHORTEST_SECONDS and len(point.place) == 1
    ]


def _slow_device(
    leg: LegSeries, device: int, factors: dict[int, float], usual: dict[str, float], noise: float
) -> SlowDevice | None:
    limit = math.log(DEVICE_SLOWER_BY)
    # No one round counts for more than a clear yes or no.
    scores = [
        min(max(math.log(factors[number]) / limit - 0.7, -1.0), 1.0) if number in factors else 0.0
        for number in range(len(leg.rounds))
    ]
    _, first, last = best_window(scores, cost_of_an_end=0.5)
    inside = [factor for number, factor in factors.items() if first <= number <= last]
    if len(inside) < LASTING or median(inside) < DEVICE_SLOWER_BY:
        return None
    found = SlowDevice(device, first, last, median(inside), [])
    slowed = {}
    elsewhere = 0
    samples = 0
    for test, own in usual.items():
        timed = _timed(leg.series[test])
        seconds = [point.seconds for point in timed if found.reaches(point)]
        samples += len(seconds)
        if seconds and median(seconds) > 1.1 * own:
            slowed[test] = median(seconds) / own
            during = (point for point in timed if first <= point.round <= last)
            elsewhere += not all(map(found.reaches, during))
    # The cases of a file that never leave the device may have become slower by themselves.
    unrelated = max(len(set(map(file_of, slowed))), elsewhere)
    if len(slowed) < FEWEST_ON_A_SLOW_DEVICE or unrelated < FEWEST_UNRELATED:
        return None
    # The cases' usual times are uncertain too.
    error = noise * math.sqrt(2 / samples + 0.4 / len(slowed))
    if math.log(found.factor) < DEVICE_SIGMAS * error:
        return None
    return found._replace(tests=sorted(slowed, key=lambda test: -slowed[test]))


def slowdown(test: str, leg: LegSeries, points: Sequence[Point]) -> Slower | None:
    """Split its times where they rise most. It is slower if the rise is well beyond the noise."""
    passes = [point for point in points if point.outcome == PASSED]
    seconds = [point.seconds for point in passes]
    if len(seconds) < 2 * LASTING:
        return None
    if median(seconds[-LASTING:]) < SLOWER_BY * min(seconds) + SLOWER_BY_SECONDS / 2:
        return None
    logs = [math.log(max(time, 0.001)) for time in seconds]
    split = _best_split(logs)
    before = median(seconds[:split])
    after = median(seconds[split:])
    if after < SLOWER_BY * before or after - before < SLOWER_BY_SECONDS:
        return None
    if min(seconds[-LASTING:]) < math.sqrt(before * after):  # it has not stayed so
        return None
    log_before = median(logs[:split])
    log_after = median(logs[split:])
    deviations = [abs(log - log_before) for log in logs[:split]]
    deviations += [abs(log - log_after) for log in logs[split:]]
    noise = 1.48 * median(deviations)  # the standard deviation, if the noise is normal
    if log_after - log_before < SIGMAS * noise * math.sqrt(1 / split + 1 / (len(logs) - split)):
        return None
    return Slower(
        test, leg.name, leg.rounds[passes[split].round], round(before, 3), round(after, 3)
    )


def _best_split(values: Sequence[float]) -> int:
    count = len(values)
    # The median of three keeps a step where it is, and removes a lone outlier.
    window_starts = (max(min(index - 1, count - 3), 0) for index in range(count))
    smoothed = (median(values[start : start + 3]) for start in window_starts)
    sums = list(accumulate(smoothed))

    def step(split: int) -> float:
        rise = (sums[-1] - sums[split - 1]) / (count - split) - sums[split - 1] / split
        return rise * math.sqrt(split * (count - split))

    return max(range(LASTING, count - LASTING + 1), key=step)

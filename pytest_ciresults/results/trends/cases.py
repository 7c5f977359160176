"""What has become of one case, by its series."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, groupby, takewhile
from statistics import median

from .records import Broken, Flaky, Lapsed, Slower
from .series import FAILED, PASSED, RETRIED, SKIPPED, LegSeries, Point

LASTING = 3  # runs in a row, for a change to count as one that has stayed
BROKEN_THOUGH_FLAKY = 5  # failures in a row
SLOWER_BY = 1.4
SLOWER_BY_SECONDS = 0.1
SIGMAS = 5.0


def stability(test: str, leg: LegSeries, points: Sequence[Point]) -> Flaky | Broken | None:
    """One bad stretch is a break that was mended, unless the same commit has also passed."""
    verdicts = [point for point in points if point.outcome != SKIPPED]
    streak = sum(1 for _ in takewhile(lambda point: point.outcome == FAILED, reversed(verdicts)))
    before = verdicts[: len(verdicts) - streak]
    retried = sum(point.outcome == RETRIED for point in before)
    failures = sum(point.outcome == FAILED for point in before)
    stretches = [
        len(list(same))
        for failed, same in groupby(before, lambda point: point.outcome == FAILED)
        if failed
    ]
    is_flaky = bool(retried) or sum(length < LASTING for length in stretches) > 1
    if failures and not is_flaky:
        good = {leg.rounds[point.round].commit for point in before if point.outcome == PASSED}
        bad = {leg.rounds[point.round].commit for point in before if point.outcome == FAILED}
        is_flaky = any(commit is not None for commit in good & bad)
    if streak and points[-1].outcome == FAILED and (streak >= BROKEN_THOUGH_FLAKY or not is_flaky):
        last_good = leg.rounds[before[-1].round] if before else None
        first = verdicts[-streak].round
        runs = sum(point.round >= first and point.outcome == FAILED for point in leg.series[test])
        return Broken(test, leg.name, runs, leg.rounds[first], last_good)
    return Flaky(test, leg.name, len(verdicts), failures, retried) if is_flaky else None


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


def lapse(test: str, leg: LegSeries, points: Sequence[Point]) -> Lapsed | None:
    ran = [point for point in points if point.outcome != SKIPPED]
    if not ran:
        return None
    last_ran = leg.rounds[ran[-1].round]
    # A case of a weekly run is absent most nights.
    longest_gap = max(
        (later.round - earlier.round for earlier, later in zip(ran, ran[1:])), default=1
    )
    if sum(number > points[-1].round for number in leg.whole) >= max(LASTING, longest_gap):
        return Lapsed(test, leg.name, "stopped running", last_ran)
    if sum(point.round > ran[-1].round for point in points) >= max(LASTING, longest_gap):
        return Lapsed(test, leg.name, "began to skip", last_ran)
    return None

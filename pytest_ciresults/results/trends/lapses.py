"""The cases that no longer run, and those that only run under another name."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from statistics import median
from typing import Callable

from .records import Lapsed, Renamed
from .series import LASTING, SKIPPED, LegSeries, Point, file_of

LEAST_LIKENESS = 0.75
MOST_TO_COMPARE = 2500  # pairs of names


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


def join_renamed(leg: LegSeries) -> list[Renamed]:
    """Each renamed case gets the points of its old name, which is removed from the leg."""
    gone = defaultdict(list)
    new = defaultdict(list)
    for test, points in leg.series.items():
        new[points[0].round].append(test)
        following = next((number for number in leg.whole if number > points[-1].round), None)
        gone[following].append(test)
    renamed = []
    for number in leg.whole:
        for old, test in _pairs(leg, gone[number], new[number]):
            leg.series[test][:0] = leg.series.pop(old)
            renamed.append(Renamed(test, leg.name, old, leg.rounds[number]))
    return renamed


def _pairs(leg: LegSeries, gone: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    """A case has moved to another file, or has a like name in the same. Each has one match only."""
    keys: list[Callable[[str], object]] = [_name_of, _file_and_parameters]
    for key in keys:
        groups: defaultdict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, tests in enumerate((gone, new)):
            for test in tests:
                groups[key(test)][side].append(test)
        pairs = [
            (old, test)
            for before, after in groups.values()
            if len(before) * len(after) <= MOST_TO_COMPARE
            for old in before
            for test in after
            if _are_alike(leg, old, test)
        ]
        matches = Counter(test for pair in pairs for test in pair)
        yield from (pair for pair in pairs if matches[pair[0]] == matches[pair[1]] == 1)
        gone = [test for test in gone if test not in matches]
        new = [test for test in new if test not in matches]


def _name_of(test: str) -> str:
    return test.partition("::")[2] or test


def _file_and_parameters(test: str) -> tuple[str, str]:
    return file_of(test), test.partition("[")[2]


def _are_alike(leg: LegSeries, old: str, new: str) -> bool:
    before = median(point.seconds for point in leg.series[old][-LASTING:])
    after = median(point.seconds for point in leg.series[new][:LASTING])
    if max(before, after) > 1.5 * min(before, after) + 0.1:
        return False
    shorter, longer = sorted((_name_of(each).partition("[")[0] for each in (old, new)), key=len)
    return shorter in longer or SequenceMatcher(None, shorter, longer).ratio() >= LEAST_LIKENESS

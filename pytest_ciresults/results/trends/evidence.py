"""A leg's passes and failures, arranged for weighing their causes. Each attempt counts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple, Optional

from .series import FAILED, SKIPPED, LegSeries, Place, Point

Scope = Optional[int]
"""A device, or None for the whole leg."""


class Failure(NamedTuple):
    round: int
    place: Place

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return (None, *self.place)


class Stretch(NamedTuple):
    """Failures of one case with no pass between them."""

    failures: tuple[Failure, ...]
    runs: int
    is_standing: bool = False
    """Whether the case has not passed since."""
    is_from_the_start: bool = False
    has_passed_unchanged: bool = False
    """Whether it is of one run, and the case has passed on a retry or on the same commit."""

    @property
    def first(self) -> int:
        return self.failures[0].round

    @property
    def last(self) -> int:
        return self.failures[-1].round


class CaseEvidence(NamedTuple):
    test: str
    passes: list[Point]
    stretches: list[Stretch]

    @property
    def failures(self) -> Iterator[Failure]:
        return chain.from_iterable(stretch.failures for stretch in self.stretches)


class Evidence:
    """All of one leg.

    Attributes:
        cases: Those that have ever failed.
        passes, failures: By scope, the number of such attempts in each round.
        sizes: How many cases each round has had.
        _rounds_on: By device, a number for each case, with a bit for each round that it ran there.
    """

    def __init__(self, leg: LegSeries) -> None:
        self.leg = leg
        self.rounds = len(leg.rounds)
        self.cases = [
            _case_evidence(test, points, leg)
            for test, points in leg.series.items()
            if any(point.failed_at for point in points)
        ]
        self._rounds_on: defaultdict[int, list[int]] = defaultdict(list)
        for own in leg.series.values():
            for device, rounds in _rounds_by_device(own).items():
                self._rounds_on[device].append(rounds)
        points = chain.from_iterable(leg.series.values())
        outcomes = Counter(map(attrgetter("round", "place", "has_passed"), points))
        self.sizes = [0] * self.rounds
        self.passes: defaultdict[Scope, list[int]] = defaultdict(lambda: [0] * self.rounds)
        self.failures: defaultdict[Scope, list[int]] = defaultdict(lambda: [0] * self.rounds)
        for (number, place, has_passed), count in outcomes.items():
            self.sizes[number] += count
            for scope in (None, *place) if has_passed else ():
                self.passes[scope][number] += count
        for failure in chain.from_iterable(case.failures for case in self.cases):
            for scope in failure.scopes:
                self.failures[scope][failure.round] += 1

    def attempts(self, scope: Scope, number: int) -> int:
        return self.passes[scope][number] + self.failures[scope][number]

    def cases_on(self, device: int, first: int, last: int) -> int:
        """How many different ones have run there in those rounds."""
        window = (2 << last) - (1 << first)
        return sum(bool(rounds & window) for rounds in self._rounds_on[device])


def _rounds_by_device(points: Sequence[Point]) -> dict[int, int]:
    rounds: defaultdict[int, int] = defaultdict(int)
    for number, outcome, _, place, failed_at in points:
        if outcome != SKIPPED:
            for device in sum(failed_at, place):
                rounds[device] |= 1 << number
    return rounds


def _case_evidence(test: str, points: Sequence[Point], leg: LegSeries) -> CaseEvidence:
    """A bare CSV may have two cases under one name. The pass of one does not clear the other."""
    verdicts = [point for point in points if point.outcome != SKIPPED]
    failed_rounds = {point.round for point in verdicts if point.outcome == FAILED}
    passes = [point for point in verdicts if point.round not in failed_rounds]
    good_commits = {leg.rounds[point.round].commit for point in passes} - {None}
    stretches: list[Stretch] = []
    for has_failed, same in groupby(verdicts, lambda point: point.round in failed_rounds):
        if not has_failed:
            retried = (point for point in same if point.failed_at)
            stretches += (
                Stretch(_failures_in([point]), 1, has_passed_unchanged=True) for point in retried
            )
            continue
        own = list(same)
        runs = len({point.round for point in own})
        is_standing = own[-1] is verdicts[-1]
        is_on_good_commit = leg.rounds[own[0].round].commit in good_commits
        stretches.append(
            Stretch(
                _failures_in(own),
                runs,
                is_standing,
                is_from_the_start=own[0] is verdicts[0],
                has_passed_unchanged=runs == 1 and is_on_good_commit and not is_standing,
            )
        )
    return CaseEvidence(test, passes, stretches)


def _failures_in(points: Sequence[Point]) -> tuple[Failure, ...]:
    return tuple(Failure(point.round, place) for point in points for place in point.failed_at)

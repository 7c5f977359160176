"""A leg's passes and failures, arranged for weighing their causes. Each attempt counts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple, Union

from .series import FAILED, SKIPPED, LegSeries, Place, Point, file_of

Scope = Union[int, str, None]
"""A device by its number, a host by its address, or None for the whole leg."""


class Failure(NamedTuple):
    round: int
    scopes: tuple[Scope, ...]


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
        scopes_of: For each place, the scopes that it lies in.
        _rounds_in: By scope, a number for each case, with a bit for each round that it ran there.
    """

    def __init__(self, leg: LegSeries, device_names: Sequence[tuple[str, str]]) -> None:
        self.leg = leg
        self.rounds = len(leg.rounds)
        self.sizes = [0] * self.rounds
        self.file_sizes = Counter(map(file_of, leg.series))
        self.passes: defaultdict[Scope, list[int]] = defaultdict(lambda: [0] * self.rounds)
        self.failures: defaultdict[Scope, list[int]] = defaultdict(lambda: [0] * self.rounds)
        points = chain.from_iterable(leg.series.values())
        outcomes = Counter(map(attrgetter("round", "place", "has_passed", "failed_at"), points))
        places = {each for _, place, _, failed_at in outcomes for each in (place, *failed_at)}
        self.scopes_of = _scopes_of(places, device_names)
        for (number, place, has_passed, failed_at), count in outcomes.items():
            self.sizes[number] += count
            for scope in self.scopes_of[place] if has_passed else ():
                self.passes[scope][number] += count
            for scope in chain.from_iterable(map(self.scopes_of.__getitem__, failed_at)):
                self.failures[scope][number] += count
        self.cases = [
            self._case(test, points)
            for test, points in leg.series.items()
            if any(point.failed_at for point in points)
        ]
        self._rounds_in: defaultdict[Scope, list[int]] = defaultdict(list)
        for own in leg.series.values():
            for scope, rounds in self._rounds_by_scope(own).items():
                self._rounds_in[scope].append(rounds)

    def attempts(self, scope: Scope, number: int) -> int:
        return self.passes[scope][number] + self.failures[scope][number]

    def cases_in(self, scope: Scope, first: int, last: int) -> int:
        """How many different ones have run there in those rounds."""
        window = (2 << last) - (1 << first)
        return sum(bool(rounds & window) for rounds in self._rounds_in[scope])

    def _rounds_by_scope(self, points: Sequence[Point]) -> dict[Scope, int]:
        rounds: defaultdict[Scope, int] = defaultdict(int)
        for number, outcome, _, place, failed_at in points:
            if outcome != SKIPPED:
                for each in (place, *failed_at):
                    for scope in self.scopes_of[each]:
                        rounds[scope] |= 1 << number
        return rounds

    def _case(self, test: str, points: Sequence[Point]) -> CaseEvidence:
        """A bare CSV may have two cases under one name. One's pass does not clear the other."""
        verdicts = [point for point in points if point.outcome != SKIPPED]
        failed_rounds = {point.round for point in verdicts if point.outcome == FAILED}
        passes = [point for point in verdicts if point.round not in failed_rounds]
        good_commits = {self.leg.rounds[point.round].commit for point in passes} - {None}
        stretches: list[Stretch] = []
        for has_failed, same in groupby(verdicts, lambda point: point.round in failed_rounds):
            if not has_failed:
                retried = (point for point in same if point.failed_at)
                stretches += (
                    Stretch(self._failures_in([point]), 1, has_passed_unchanged=True)
                    for point in retried
                )
                continue
            own = list(same)
            runs = len({point.round for point in own})
            is_standing = own[-1] is verdicts[-1]
            is_on_good_commit = self.leg.rounds[own[0].round].commit in good_commits
            stretches.append(
                Stretch(
                    self._failures_in(own),
                    runs,
                    is_standing,
                    is_from_the_start=own[0] is verdicts[0],
                    has_passed_unchanged=runs == 1 and is_on_good_commit and not is_standing,
                )
            )
        return CaseEvidence(test, passes, stretches)

    def _failures_in(self, points: Sequence[Point]) -> tuple[Failure, ...]:
        return tuple(
            Failure(point.round, self.scopes_of[place])
            for point in points
            for place in point.failed_at
        )


def _scopes_of(
    places: Collection[Place], device_names: Sequence[tuple[str, str]]
) -> dict[Place, tuple[Scope, ...]]:
    """A host is a scope of its own only where it is neither the whole leg nor a single device."""
    sizes = Counter(device_names[device][0] for device in set(chain.from_iterable(places)))
    scopes: dict[Place, tuple[Scope, ...]] = {}
    for place in places:
        hosts = dict.fromkeys(device_names[device][0] for device in place)
        scopes[place] = (
            None,
            *place,
            *(host for host in hosts if min(sizes[host], len(sizes)) > 1),
        )
    return scopes

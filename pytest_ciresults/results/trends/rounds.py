"""Which pytest calls of a leg make one pass through its suite."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from ..ci_job import CiJob
from .records import Moment
from .series import LASTING, LegSeries, Place, Point

LONGEST_PAUSE = 12 * 3600  # seconds between the starts of two calls of one round


@dataclass
class Part:
    """The cases of one pytest call, or of one bare CSV, that are of one leg."""

    key: Hashable
    env_type: str
    start: float
    moment: Moment
    is_whole: bool
    job: CiJob | None
    """It tells the unlabelled legs of a matrix apart. None for a bare CSV."""
    tests: array[int] = field(default_factory=lambda: array("I"))
    outcomes: bytearray = field(default_factory=bytearray)
    seconds: array[float] = field(default_factory=lambda: array("f"))
    places: list[Place] = field(default_factory=list)
    failed_at: dict[int, tuple[Place, ...]] = field(default_factory=dict)
    by_file: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    by_level: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


def into_rounds(parts: Sequence[Part], test_names: Sequence[str]) -> list[list[Part]]:
    rounds: list[list[Part]] = []
    in_round: set[str] = set()
    for part in parts:
        tests = [test_names[test] for test in part.tests]
        repeated = len(in_round.intersection(tests))
        repeats_half = repeated > 0 and 2 * repeated >= min(len(tests), len(in_round))
        if not rounds or repeats_half or _are_apart(rounds[-1][-1], part):
            rounds.append([])
            in_round = set()
        rounds[-1].append(part)
        in_round.update(tests)
    return rounds


def whole_rounds(rounds: Sequence[Sequence[Part]]) -> list[int]:
    """A round of a few cases, as from ``--last-failed``, is whole only if that has become usual."""
    sizes = [sum(len(part.tests) for part in parts) for parts in rounds]
    return [
        number
        for number, parts in enumerate(rounds)
        if all(part.is_whole for part in parts)
        and 2 * sizes[number] >= max(sizes[max(number - LASTING, 0) : number + 1])
    ]


def series_of(name: str, rounds: Sequence[Sequence[Part]], test_names: Sequence[str]) -> LegSeries:
    series = defaultdict(list)
    for number, parts in enumerate(rounds):
        for part in parts:
            cases = zip(part.tests, part.outcomes, part.seconds, part.places)
            for index, (test, outcome, seconds, place) in enumerate(cases):
                failed_at = part.failed_at.get(index, ())
                series[test_names[test]].append(Point(number, outcome, seconds, place, failed_at))
    return LegSeries(name, [parts[0].moment for parts in rounds], whole_rounds(rounds), series)


def _are_apart(earlier: Part, later: Part) -> bool:
    commits = {earlier.moment.commit, later.moment.commit} - {None}
    return len(commits) > 1 or later.start - earlier.start > LONGEST_PAUSE

"""From a folder of result files to a series of outcomes for each case of each leg.

A year of nights does not fit in memory as records. So one file is read at a time, and only numbers are kept of it.
"""

from __future__ import annotations

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from ...util.errors import CiResultsError
from ..ci_job import CiJob
from ..csv.table import AmbiguousFile, Spelling
from ..load import Paths, find_csvs, read_files
from ..records import Case, Run
from ..result_file import describe_unfinished, identity
from .records import Moment

PASSED, RETRIED, FAILED, SKIPPED = b"prfs"
SEVERAL = 0
"""The place of a case with several devices, which says nothing of any one of them."""

_DATE = re.compile(
    r"[-_ ]?20\d\d[-_.]?[01]\d[-_.]?[0-3]\d"
    r"([-_T ]?[0-2]\d([-:.]?[0-5]\d){1,2}|T?[0-2]\d)?(\.\d+)?(Z|\+\d\d:?\d\d)?(?!\d)"  # a time, or a build's number
    r"([-_+.]g?[0-9a-f]{7,40}\b)?"  # a commit
)
LONGEST_PAUSE = 12 * 3600  # seconds between the starts of two calls of one round
MOST_NOTES = 20


class Point(NamedTuple):
    """One case in one run."""

    round: int
    outcome: int
    seconds: float
    place: int
    failed_at: tuple[int, ...]
    """The places of its failed attempts."""


@dataclass
class _Part:
    """The cases of one pytest call, or of one bare CSV, that are of one leg."""

    key: Hashable
    start: float
    moment: Moment
    is_whole: bool
    job: CiJob | None
    """It tells the unlabelled legs of a matrix apart. None for a bare CSV."""
    tests: array[int] = field(default_factory=lambda: array("I"))
    outcomes: bytearray = field(default_factory=bytearray)
    seconds: array[float] = field(default_factory=lambda: array("f"))
    places: array[int] = field(default_factory=lambda: array("I"))
    failed_at: dict[int, tuple[int, ...]] = field(default_factory=dict)
    by_file: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    by_level: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


class LegSeries(NamedTuple):
    name: str
    rounds: list[Moment]
    """A round is one pass through the suite, which several shards or calls may share."""
    whole: list[int]
    """The rounds in which no run was cut short."""
    series: dict[str, list[Point]]


class Archive:
    def __init__(self, paths: Paths, spelling: Spelling) -> None:
        self.notes: list[str] = []
        self.places: dict[tuple[str, str], int] = {("", ""): SEVERAL}
        self._tests: dict[str, int] = {}
        self._nodeids: defaultdict[str, set[str]] = defaultdict(set)
        """By the short name that a bare CSV has for them."""
        self._parts: defaultdict[str, dict[Hashable, _Part]] = defaultdict(dict)
        self._resumed: set[str] = set()
        unfinished = {}
        for path, named in find_csvs(paths):
            try:
                (file,) = read_files([path], spelling)
            except CiResultsError as error:
                if named or isinstance(error, AmbiguousFile):
                    raise
                self.notes.append(f"left out: {error}")
                continue
            self.notes += (
                f"{each.path}:{each.line}: {each.message}"
                for each in file.findings
                if each.is_damage
            )
            is_cut_short = any(each.kind == "bad-run" for each in file.findings)
            self._add(str(path), file.bare, None, is_whole=not is_cut_short)
            for run in file.runs:
                self._add(
                    str(path),
                    run.cases,
                    run,
                    is_whole=run.exit_status in (0, 1) and not run.unreached,
                )
                if run.exit_status is None:
                    unfinished[run.id] = f"{path}: {describe_unfinished(run)}"
        self.notes += (note for key, note in unfinished.items() if key not in self._resumed)
        if len(self.notes) > MOST_NOTES:
            self.notes[:-MOST_NOTES] = [
                f"{len(self.notes) - MOST_NOTES} more notes on files are not shown"
            ]
        if not self._parts:
            raise CiResultsError("there are no results to find trends in; check the paths")
        for leg in list(self._parts):
            self._split_matrix(leg)

    def _add(self, source: str, cases: Sequence[Case], run: Run | None, is_whole: bool) -> None:
        label = (
            _DATE.sub("", run.label).strip("-_ ")
            if run and run.label and not run.label.endswith(".csv")
            else ""
        )
        self._resumed.update(run.resumes if run else ())
        by_leg = defaultdict(list)
        for case in cases:
            by_leg[f"{label}, {case.env_type}" if label else case.env_type].append(case)
        for leg, own in by_leg.items():
            first = min(own, key=lambda case: case.start)
            moment = Moment(
                first.start_time.isoformat(timespec="seconds"), source, run.commit if run else None
            )
            key = run.id if run else hash(frozenset(map(identity, own)))
            part = _Part(
                key, first.start, moment, is_whole, CiJob.of(run).unnamed() if run else None
            )
            for case in own:
                self._add_case(part, case)
            if key not in self._parts[leg] or len(part.tests) > len(
                self._parts[leg][key].tests
            ):  # a later copy
                self._parts[leg][key] = part

    def _add_case(self, part: _Part, case: Case) -> None:
        hours = case.seconds * len(case.devices) / 3600
        part.by_file[case.file or case.stem] += hours
        part.by_level[case.level] += hours
        if case.result == "interrupted":
            return
        if case.test not in self._tests:
            self._tests[case.test] = len(self._tests)
            self._nodeids[case.short_name].update(filter(None, [case.nodeid]))
        place = self._place(case.ip, case.devices)
        if case.failed or case.flaky:
            stays = [stay for attempt, stay in zip(case.attempts, case.stays) if attempt.is_broken]
            part.failed_at[len(part.tests)] = tuple(
                self._place(each.ip, each.devices) for each in stays
            ) or (place,)
        ran = case.result in ("pass", "xpass")
        part.outcomes.append(
            FAILED if case.failed else RETRIED if case.flaky else PASSED if ran else SKIPPED
        )
        part.tests.append(self._tests[case.test])
        part.seconds.append(case.own_seconds)
        part.places.append(place)

    def _place(self, ip: str, devices: tuple[str, ...]) -> int:
        return (
            self.places.setdefault((ip, devices[0]), len(self.places))
            if len(devices) == 1
            else SEVERAL
        )

    def _split_matrix(self, leg: str) -> None:
        """Jobs that ran side by side are legs of their own. One that followed another is an upgrade."""
        parts = self._counted_parts(leg)
        options = _options_of_matrix([part.job for part in parts if part.job])
        variants = defaultdict(list)
        for part in parts:
            variants[_variant(part.job, options) if part.job else ""].append(part)
        if any(
            later[0].start < earlier[-1].start
            or (later[0].moment.commit and later[0].moment.commit == earlier[-1].moment.commit)
            for earlier, later in combinations([own for name, own in variants.items() if name], 2)
        ):
            del self._parts[leg]
            for name, own in variants.items():
                self._parts[f"{leg}, {name}" if name else leg] = {part.key: part for part in own}
        elif not variants:  # its only run was resumed under another name
            del self._parts[leg]

    def _counted_parts(self, leg: str) -> list[_Part]:
        return sorted(
            (each for each in self._parts[leg].values() if each.key not in self._resumed),
            key=lambda x: x.start,
        )

    def device_hours(self) -> tuple[Counter[str], Counter[str]]:
        """By file, and by level."""
        by_file: Counter[str] = Counter()
        by_level: Counter[str] = Counter()
        for part in (part for leg in self._parts for part in self._counted_parts(leg)):
            by_file.update(part.by_file)
            by_level.update(part.by_level)
        return by_file, by_level

    def legs(self) -> Iterator[LegSeries]:
        """One at a time, as each is large. A bare CSV's name for a case becomes its node id where only one fits."""
        names = [
            next(iter(ids)) if len(ids := self._nodeids.get(name, ())) == 1 else name
            for name in self._tests
        ]
        for name in sorted(self._parts):
            leg, seen, cut_short = LegSeries(name, [], [], defaultdict(list)), set[str](), set()
            previous = None
            for part in self._counted_parts(name):
                tests = [names[each] for each in part.tests]
                repeats = 2 * len(seen.intersection(tests)) >= max(min(len(tests), len(seen)), 1)
                if previous is None or repeats or _are_apart(previous, part):
                    leg.rounds.append(part.moment)
                    seen = set()
                previous = part
                seen.update(tests)
                number = len(leg.rounds) - 1
                cut_short.update([] if part.is_whole else [number])
                for index, (test, *facts) in enumerate(
                    zip(tests, part.outcomes, part.seconds, part.places)
                ):
                    leg.series[test].append(
                        Point._make((number, *facts, part.failed_at.get(index, ())))
                    )
            leg.whole.extend(number for number in range(len(leg.rounds)) if number not in cut_short)
            yield leg

    def latest_tests(self) -> set[str]:
        """The suite as it is now: what each leg has run since the start of its last whole round."""
        return {
            test
            for leg in self.legs()
            for test, points in leg.series.items()
            if points[-1].round >= max(leg.whole, default=0)
        }


def _options_of_matrix(jobs: Sequence[CiJob]) -> set[str]:
    """The options in which jobs differ. One that has a new value every night, such as a seed, names no leg."""
    values: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for job in jobs:
        for name, value in job.options:
            values[name][value] += 1
    differing = {name for name, times in values.items() if max(times.values()) < len(jobs)}
    return {
        name for name in differing if len(values[name]) <= max(sum(values[name].values()) // 2, 2)
    }


def _variant(job: CiJob, options: Container[str]) -> str:
    """Only digests of the options' values are known."""
    words = [f"Python {job.python}"] if job.python else []
    if job.rootdir.strip("."):
        words.append(job.rootdir)
    words += sorted(f"{name} #{value[:4]}" for name, value in job.options if name in options)
    return ", ".join(words)


def _are_apart(earlier: _Part, later: _Part) -> bool:
    commits = {earlier.moment.commit, later.moment.commit} - {None}
    return len(commits) > 1 or later.start - earlier.start > LONGEST_PAUSE

"""From a folder of result files to a series of outcomes for each case of each leg.

A year of nights does not fit in memory as records. So one file is read at a time, and only numbers
are kept of it.
"""

from __future__ import annotations

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations, groupby
from pathlib import Path
from typing import NamedTuple

from ...util.errors import CiResultsError
from ..ci_job import CiJob
from ..csv.table import AmbiguousFile, Spelling
from ..load import Paths, find_csvs, read_files
from ..records import NO_DEVICE, Case, Run, Stay, places_of
from ..result_file import describe_unfinished, identity
from .records import Moment
from .series import FAILED, LASTING, PASSED, RETRIED, SKIPPED, LegSeries, Place, Point

_DATE = re.compile(
    r"[-_ ]?20\d\d[-_.]?[01]\d[-_.]?[0-3]\d"
    r"([-_T ]?[0-2]\d([-:.]?[0-5]\d){1,2}|T?[0-2]\d)?"  # a time
    r"(\.\d+)?(Z|\+\d\d:?\d\d)?(?!\d)"  # its fraction or a build's number, and a zone
    r"([-_+.]g?[0-9a-f]{7,40}\b)?"  # a commit
)
LONGEST_PAUSE = 12 * 3600  # seconds between the starts of two calls of one round
MOST_NOTES = 20


@dataclass
class _Part:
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


class Recent(NamedTuple):
    """What a leg has run lately."""

    name: str
    cases: list[Case]
    """Of its last few rounds, the oldest first."""
    tests: set[str]
    """The suite as it is now: what has run since the start of the last whole round."""


class Archive:
    """The results of many runs, sorted into legs and rounds.

    Each file is read into parts: the cases of one run, or of one bare CSV, that have one Env Type.
    A part's leg is its label without any date, and that Env Type. Where the jobs of a matrix share
    such a leg, it is split by what they differ in. ``legs`` then goes through a leg's parts by
    time. A part begins a new round if it repeats much of the round so far, is of another commit,
    or follows a long pause.

    Attributes:
        notes: What was wrong with the files.
        devices: A number for each device, by host and device. Points hold these numbers.
        _places: One object for all equal places.
        _tests: A number for each test's name. Parts hold these numbers.
        _nodeids: The node ids for each short name, which is all that a bare CSV has.
        _parts: By leg, and then by run id or a hash of the bare rows, so that a copy counts once.
        _resumed: The ids of the runs that another has taken over. Their parts do not count.
        _unfinished: A note for each run that did not finish, by its id.
    """

    def __init__(self, paths: Paths, spelling: Spelling) -> None:
        self.notes: list[str] = []
        self.devices: dict[tuple[str, str], int] = {}
        self._places: dict[Hashable, Place] = {}
        self._spelling = spelling
        self._tests: dict[str, int] = {}
        self._nodeids: defaultdict[str, set[str]] = defaultdict(set)
        self._parts: defaultdict[str, dict[Hashable, _Part]] = defaultdict(dict)
        self._resumed: set[str] = set()
        self._unfinished: dict[str, str] = {}
        for path, named in find_csvs(paths):
            self._read(path, named)
        for run_id, note in self._unfinished.items():
            if run_id not in self._resumed:
                self.notes.append(note)
        hidden = len(self.notes) - MOST_NOTES
        if hidden > 0:
            self.notes[:hidden] = [f"{hidden} more notes on files are not shown"]
        for leg in list(self._parts):
            self._split_matrix(leg)

    def _read(self, path: Path, named: bool) -> None:
        try:
            (file,) = read_files([path], self._spelling)
        except CiResultsError as error:
            if named or isinstance(error, AmbiguousFile):
                raise
            self.notes.append(f"left out: {error}")
            return
        for finding in file.findings:
            if finding.is_damage:
                self.notes.append(f"{finding.path}:{finding.line}: {finding.message}")
        is_cut_short = any(finding.kind == "bad-run" for finding in file.findings)
        self._add(str(path), file.bare, None, is_whole=not is_cut_short)
        for run in file.runs:
            self._resumed.update(run.resumes)
            is_whole = run.exit_status in (0, 1) and not run.unreached
            self._add(str(path), run.cases, run, is_whole)
            if run.exit_status is None:
                self._unfinished[run.id] = f"{path}: {describe_unfinished(run)}"

    def _add(self, source: str, cases: Sequence[Case], run: Run | None, is_whole: bool) -> None:
        label = ""
        if run and run.label and not run.label.endswith(".csv"):  # merging labels by file name
            label = _DATE.sub("", run.label).strip("-_ ")
        by_leg = defaultdict(list)
        for case in cases:
            by_leg[f"{label}, {case.env_type}" if label else case.env_type].append(case)
        for leg, own in by_leg.items():
            first = min(own, key=lambda case: case.start)
            date = first.start_time.isoformat(timespec="seconds")
            part = _Part(
                key=run.id if run else hash(frozenset(map(identity, own))),
                env_type=first.env_type,
                start=first.start,
                moment=Moment(date, source, run.commit if run else None),
                is_whole=is_whole,
                job=CiJob.of(run).unnamed() if run else None,
            )
            for case in own:
                self._add_case(part, case)
            copy = self._parts[leg].get(part.key)
            if copy is None or len(part.tests) > len(copy.tests):
                self._parts[leg][part.key] = part

    def _add_case(self, part: _Part, case: Case) -> None:
        hours = case.seconds * len(places_of(case)) / 3600
        part.by_file[case.file or case.stem] += hours
        part.by_level[case.level] += hours
        if case.result == "interrupted":
            return
        if case.test not in self._tests:
            self._tests[case.test] = len(self._tests)
            if case.nodeid:
                self._nodeids[case.short_name].add(case.nodeid)
        place = self._place(case)
        outcome = _outcome_of(case)
        if outcome in (FAILED, RETRIED):
            stays = [stay for attempt, stay in zip(case.attempts, case.stays) if attempt.is_broken]
            failed_at = tuple(map(self._place, stays))
            part.failed_at[len(part.tests)] = failed_at or (place,)
        part.outcomes.append(outcome)
        part.tests.append(self._tests[case.test])
        part.seconds.append(case.own_seconds)
        part.places.append(place)

    def _place(self, holder: Case | Stay) -> Place:
        key = (holder.ip, holder.devices, holder.other_hosts)
        if key not in self._places:
            real = (each for each in places_of(holder) if each[1] != NO_DEVICE)
            devices = self.devices
            self._places[key] = tuple(devices.setdefault(each, len(devices)) for each in real)
        return self._places[key]

    def _split_matrix(self, leg: str) -> None:
        """Jobs that ran side by side are legs of their own. One after another is an upgrade."""
        parts = self._counted_parts(leg)
        options = _options_of_matrix([part.job for part in parts if part.job])
        variants = defaultdict(list)
        for part in parts:
            variants[_variant(part.job, options) if part.job else ""].append(part)
        named = [own for name, own in variants.items() if name]
        if any(_ran_side_by_side(earlier, later) for earlier, later in combinations(named, 2)):
            del self._parts[leg]
            for name, own in variants.items():
                self._parts[f"{leg}, {name}" if name else leg] = {part.key: part for part in own}
        elif not variants:  # its only run was resumed under another name
            del self._parts[leg]

    def _counted_parts(self, leg: str) -> list[_Part]:
        parts = [part for part in self._parts[leg].values() if part.key not in self._resumed]
        return sorted(parts, key=lambda part: part.start)

    def device_hours(self) -> tuple[Counter[str], Counter[str]]:
        """By file, and by level."""
        by_file: Counter[str] = Counter()
        by_level: Counter[str] = Counter()
        for leg in self._parts:
            for part in self._counted_parts(leg):
                by_file.update(part.by_file)
                by_level.update(part.by_level)
        return by_file, by_level

    def legs(self) -> Iterator[LegSeries]:
        """One at a time, as each is large."""
        test_names = self._test_names()
        for name in sorted(self._parts):
            yield _series_of(name, _into_rounds(self._counted_parts(name), test_names), test_names)

    def recent(self) -> Iterator[Recent]:
        """Each leg. The files of its last rounds are read again."""
        test_names = self._test_names()
        for name in sorted(self._parts):
            rounds = _into_rounds(self._counted_parts(name), test_names)
            whole = _whole_rounds(rounds) or [0]
            parts = chain.from_iterable(rounds[whole[-LASTING:][0] :])
            current = chain.from_iterable(rounds[whole[-1] :])
            tests = {test_names[test] for part in current for test in part.tests}
            yield Recent(name, self._cases_of(parts), tests)

    def _cases_of(self, parts: Iterable[_Part]) -> list[Case]:
        cases: list[Case] = []
        for source, same in groupby(parts, lambda part: part.moment.source):
            (file,) = read_files([Path(source)], self._spelling)
            by_run: dict[Hashable, Sequence[Case]] = {run.id: run.cases for run in file.runs}
            for part in same:
                own = by_run.get(part.key, file.bare)
                cases += (case for case in own if case.env_type == part.env_type)
        return cases

    def _test_names(self) -> list[str]:
        return [self._full_name(test) for test in self._tests]

    def _full_name(self, test: str) -> str:
        """A bare CSV's name for a case becomes its node id where only one fits."""
        nodeids = self._nodeids.get(test, ())
        return next(iter(nodeids)) if len(nodeids) == 1 else test


def _outcome_of(case: Case) -> int:
    if case.failed:
        return FAILED
    if case.flaky:
        return RETRIED
    return PASSED if case.result in ("pass", "xpass") else SKIPPED


def _into_rounds(parts: Sequence[_Part], test_names: Sequence[str]) -> list[list[_Part]]:
    rounds: list[list[_Part]] = []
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


def _whole_rounds(rounds: Sequence[Sequence[_Part]]) -> list[int]:
    """A round of a few cases, as from ``--last-failed``, is whole only if that has become usual."""
    sizes = [sum(len(part.tests) for part in parts) for parts in rounds]
    return [
        number
        for number, parts in enumerate(rounds)
        if all(part.is_whole for part in parts)
        and 2 * sizes[number] >= max(sizes[max(number - LASTING, 0) : number + 1])
    ]


def _series_of(
    name: str, rounds: Sequence[Sequence[_Part]], test_names: Sequence[str]
) -> LegSeries:
    series = defaultdict(list)
    for number, parts in enumerate(rounds):
        for part in parts:
            cases = zip(part.tests, part.outcomes, part.seconds, part.places)
            for index, (test, outcome, seconds, place) in enumerate(cases):
                failed_at = part.failed_at.get(index, ())
                series[test_names[test]].append(Point(number, outcome, seconds, place, failed_at))
    return LegSeries(name, [parts[0].moment for parts in rounds], _whole_rounds(rounds), series)


def _ran_side_by_side(earlier: Sequence[_Part], later: Sequence[_Part]) -> bool:
    """Whether one job began before another's last run, or on the same commit as that."""
    last = earlier[-1]
    first = later[0]
    is_same_commit = bool(first.moment.commit) and first.moment.commit == last.moment.commit
    return first.start < last.start or is_same_commit


def _options_of_matrix(jobs: Sequence[CiJob]) -> set[str]:
    """The options in which jobs differ, but not one with a new value every night, as a seed has."""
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

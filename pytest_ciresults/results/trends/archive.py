"""From a folder of result files to a series of outcomes for each case of each leg.

A year of nights does not fit in memory as records. So one file is read at a time, and only numbers
are kept of it.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

from ...util.errors import CiResultsError
from ..ci_job import CiJob
from ..csv.table import AmbiguousFile, Spelling
from ..load import Paths, find_csvs, read_files
from ..records import NO_DEVICE, Case, Run, Stay, places_of
from ..result_file import describe_unfinished, identity
from .matrix import split_matrix
from .records import Moment
from .rounds import Part, into_rounds, series_of, whole_rounds
from .series import FAILED, LASTING, PASSED, RETRIED, SKIPPED, LegSeries, Place

_DATE = re.compile(
    r"[-_ ]?20\d\d[-_.]?[01]\d[-_.]?[0-3]\d"
    r"([-_T ]?[0-2]\d([-:.]?[0-5]\d){1,2}|T?[0-2]\d)?"  # a time
    r"(\.\d+)?(Z|\+\d\d:?\d\d)?(?!\d)"  # its fraction or a build's number, and a zone
    r"([-_+.]g?[0-9a-f]{7,40}\b)?"  # a commit
)
MOST_NOTES = 20
FEWEST_ROUNDS_TO_MERGE = 5
PASSING = "changing hosts"


class Recent(NamedTuple):
    """What a leg has run lately."""

    name: str
    cases: list[Case]
    """Of its last few rounds, the oldest first."""
    tests: set[str]
    """The suite as it is now: what has run since the start of the last whole round."""
    size_before: int = 0
    """How many cases the whole round before that has had."""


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
        _legs: The parts that count, in order, once matrices have been split.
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
        self._parts: defaultdict[str, dict[Hashable, Part]] = defaultdict(dict)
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
        self._legs = {
            name: own
            for leg, parts in self._parts.items()
            for name, own in split_matrix(leg, self._counted(parts.values())).items()
        }
        for parts in self._legs.values():
            self._merge_passing_hosts(parts)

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
            part = Part(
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

    def _add_case(self, part: Part, case: Case) -> None:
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
            self._places[key] = self._numbered(real)
        return self._places[key]

    def _numbered(self, devices: Iterable[tuple[str, str]]) -> Place:
        known = self.devices
        return tuple({known.setdefault(each, len(known)): None for each in devices})

    def _counted(self, parts: Iterable[Part]) -> list[Part]:
        counted = (part for part in parts if part.key not in self._resumed)
        return sorted(counted, key=lambda part: part.start)

    def _merge_passing_hosts(self, parts: Sequence[Part]) -> None:
        """A container has a new address in each run, so only its devices' ids have a history."""
        names = list(self.devices)
        seen = Counter(
            host
            for part in parts
            for host in {names[device][0] for place in set(part.places) for device in place}
        )
        passing = {host for host, times in seen.items() if times == 1}
        # The shards of a few runs are each seen once too.
        rounds = len(into_rounds(parts, self._test_names())) if passing else 0
        if rounds < FEWEST_ROUNDS_TO_MERGE or 2 * len(passing) < rounds:
            return

        @cache
        def merged(place: Place) -> Place:
            pairs = (names[device] for device in place)
            return self._numbered((PASSING if host in passing else host, id) for host, id in pairs)

        for part in parts:
            part.places = list(map(merged, part.places))
            part.failed_at = {n: tuple(map(merged, each)) for n, each in part.failed_at.items()}

    def device_hours(self) -> tuple[Counter[str], Counter[str]]:
        """By file, and by level."""
        by_file: Counter[str] = Counter()
        by_level: Counter[str] = Counter()
        for parts in self._legs.values():
            for part in parts:
                by_file.update(part.by_file)
                by_level.update(part.by_level)
        return by_file, by_level

    def legs(self) -> Iterator[LegSeries]:
        """One at a time, as each is large."""
        test_names = self._test_names()
        for name in sorted(self._legs):
            yield series_of(name, into_rounds(self._legs[name], test_names), test_names)

    def recent(self) -> Iterator[Recent]:
        """Each leg. The files of its last rounds are read again."""
        test_names = self._test_names()
        for name in sorted(self._legs):
            rounds = into_rounds(self._legs[name], test_names)
            whole = whole_rounds(rounds) or [0]
            parts = chain.from_iterable(rounds[whole[-LASTING:][0] :])
            current = chain.from_iterable(rounds[whole[-1] :])
            tests = {test_names[test] for part in current for test in part.tests}
            sizes = [sum(len(part.tests) for part in rounds[number]) for number in whole[-2:]]
            yield Recent(name, self._cases_of(parts), tests, sizes[0])

    def _cases_of(self, parts: Iterable[Part]) -> list[Case]:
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

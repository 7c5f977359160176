"""The one model of a run that every output renders."""

from __future__ import annotations

import hashlib
import heapq
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Callable, Literal

from ..results.load import Leg, Paths, Results, as_paths
from ..results.records import NO_DEVICE, RESULTS, Case, Result, Run
from ..results.repeats import notes_on_repeats
from ..results.timeline import Stretch, Timeline
from ..util.errors import CiResultsError
from ..util.text import natural_order, one_line, storable
from . import gate
from .capacity import Load, loads_of, lower_bound
from .rerun import explain_command, hosts_of, logs_of, rerun_command

MOST_OFFERS = 3
TOP = 10  # entries in each ranking: the slowest cases, the highest peaks, the costliest fixtures
LEAST_WASTE = 0.1  # seconds that a fixture must have wasted to be named

Status = Literal["success", "failure"]
_CasesByLeg = Mapping[str, Sequence[Case]]


@dataclass(frozen=True)
class DeviceUse:
    host: str
    device: str
    cases: int
    busy_seconds: float


@dataclass(frozen=True)
class LegSummary:
    name: str
    status: Status
    counts: Mapping[Result, int]
    wall_seconds: float
    """From the first start of a case to the last end, without the pauses between pytest calls."""
    lower_bound_seconds: float
    """What no schedule on these devices could beat."""
    duration_seconds: float
    """With pytest's start-up and collection, where a journal knows them."""
    devices: tuple[DeviceUse, ...]


@dataclass(frozen=True)
class Incident:
    """A test that failed, passed only on a retry, or is quarantined."""

    test: str
    result: Result
    legs: tuple[str, ...]
    ran_in_legs: int
    message: str
    file: str | None
    """From the root of the repository."""
    line: int | None
    command: str = ""
    """Runs the case again, from the root of the repository."""
    logs: tuple[str, ...] = ()
    hosts: str = ""
    """Where it has failed, if its run had several."""


@dataclass(frozen=True)
class SlowCase:
    test: str
    seconds: float
    leg: str


@dataclass(frozen=True)
class FoldedWarning:
    category: str
    message: str
    legs: tuple[str, ...]
    file: str | None
    line: int | None


@dataclass(frozen=True)
class SkipReason:
    reason: str
    cases: int
    legs: tuple[str, ...]


@dataclass(frozen=True)
class RepeatedFixture:
    """A shared fixture that a leg set up more than once."""

    fixture: str
    leg: str
    setups: int
    seconds: float
    """Of all its set-ups and teardowns."""
    repeated_seconds: float
    """The part of ``seconds`` that one set-up and one teardown would have saved."""


@dataclass(frozen=True)
class MemoryUse:
    """In bytes."""

    test: str
    leg: str
    peak: int
    declared: int | None


@dataclass(frozen=True)
class Artifact:
    name: str
    size: int
    digest: str


@dataclass(frozen=True)
class Summary:
    status: Status
    counts: Mapping[Result, int]
    wall_seconds: float
    """That of the longest leg, as legs may have run at any time."""
    lower_bound_seconds: float
    duration_seconds: float
    device_count: int
    ci: Mapping[str, str]
    problems: tuple[str, ...]
    """Why the gate fails, besides ``failures``."""
    notes: tuple[str, ...]
    legs: tuple[LegSummary, ...]
    failures: tuple[Incident, ...]
    flaky: tuple[Incident, ...]
    slowest: tuple[SlowCase, ...]
    warnings: tuple[FoldedWarning, ...]
    artifacts: tuple[Artifact, ...]
    skips: tuple[SkipReason, ...] = ()
    fixtures: tuple[RepeatedFixture, ...] = ()
    quarantined: tuple[Incident, ...] = ()
    excused: int = 0
    """How many of the failing cases in ``counts`` are quarantined."""
    hungriest: tuple[MemoryUse, ...] = ()
    over_declared: tuple[MemoryUse, ...] = ()
    missing_legs: tuple[str, ...] = ()


def summarize(
    results: Results,
    *,
    artifacts: Paths = (),
    min_passed: int = 1,
    expect: Sequence[str] = (),
    max_skipped: int | str | None = None,
) -> Summary:
    """Tell the run, and judge it.

    ``expect`` names legs that must be there. ``max_skipped`` is a number of cases or a text such
    as ``"10%"``, and holds for each leg.
    """
    passed = sum(case.result == "pass" for leg in results.legs for case in leg.cases)
    labels = [expect] if isinstance(expect, str) else expect
    problems = list(gate.matrix_problems(results, passed, min_passed, labels))
    if max_skipped is not None:
        problems += gate.too_many_skips(results, max_skipped)
    summary = summarize_part(results, tuple(problems), tuple(_artifacts(artifacts)))
    return replace(summary, missing_legs=tuple(gate.missing_legs(results, labels)))


def summarize_part(
    results: Results, problems: Sequence[str] = (), artifacts: tuple[Artifact, ...] = ()
) -> Summary:
    """Without the checks that take a whole matrix."""
    runs = [run for leg in results.legs for run in leg.runs]
    timeline = Timeline(runs)
    # Most cases are plain passes, which the lists below need not look at again and again.
    notable = {leg.name: _notable_cases(leg) for leg in results.legs}
    fixtures = {
        leg.name: list(_repeated_fixtures(leg.name, notable[leg.name])) for leg in results.legs
    }
    stretches = {leg.name: timeline.stretches(leg.runs, leg.bare) for leg in results.legs}
    legs = tuple(
        _leg_summary(leg, notable[leg.name], fixtures[leg.name], stretches[leg.name])
        for leg in results.legs
    )
    problems = (*gate.incompleteness(results), *problems)
    failures = _incidents(results, notable, lambda case: case.fails_gate)
    wasteful = [
        fixture
        for fixture in chain.from_iterable(fixtures.values())
        if fixture.repeated_seconds >= LEAST_WASTE
    ]
    places = {(use.host, use.device) for leg in legs for use in leg.devices}
    notable_cases = chain.from_iterable(notable.values())
    slowest = (
        SlowCase(case.test, case.seconds, leg.name)
        for leg in results.legs
        for case in heapq.nlargest(TOP, leg.cases, key=attrgetter("seconds"))
    )
    duration = _duration(chain.from_iterable(stretches.values()), runs)
    warned = (str(finding) for finding in results.findings if finding.severity == "warning")
    return Summary(
        status="failure" if problems or failures else "success",
        counts={result: sum(leg.counts[result] for leg in legs) for result in RESULTS},
        wall_seconds=max((leg.wall_seconds for leg in legs), default=0.0),
        lower_bound_seconds=max((leg.lower_bound_seconds for leg in legs), default=0.0),
        duration_seconds=max([duration, *(leg.duration_seconds for leg in legs)]),
        device_count=sum(device != NO_DEVICE for _, device in places),
        # A re-run keeps the files of the legs that had passed, so the latest run speaks for all.
        ci=next((run.ci for run in sorted(runs, key=lambda run: -run.start) if run.ci), {}),
        problems=tuple(map(storable, problems)),
        notes=(*results.notes, *notes_on_repeats(results), *warned, *_offers_to_explain(results)),
        legs=legs,
        failures=failures,
        flaky=_incidents(results, notable, lambda case: case.flaky),
        slowest=tuple(heapq.nlargest(TOP, slowest, key=attrgetter("seconds"))),
        warnings=_warnings(results),
        artifacts=artifacts,
        skips=_skip_reasons(notable),
        fixtures=tuple(heapq.nlargest(TOP, wasteful, key=attrgetter("repeated_seconds"))),
        quarantined=_incidents(results, notable, lambda case: case.quarantined),
        excused=sum(case.quarantined and case.failed for case in notable_cases),
        hungriest=_memory_uses(notable, lambda case: True)[:TOP],
        over_declared=_memory_uses(notable, lambda case: case.is_over_declared),
    )


def _offers_to_explain(results: Results) -> list[str]:
    runs = (run for leg in results.legs for run in leg.runs)
    commands = (explain_command(case, run.folder) for run in runs for case in run.cases)
    first = list(dict.fromkeys(filter(None, commands)))[:MOST_OFFERS]
    return [one_line(f"to find out why it failed at first: {command}") for command in first]


def _notable_cases(leg: Leg) -> list[Case]:
    return [
        case
        for case in leg.cases
        if case.result != "pass"
        or len(case.attempts) > 1
        or case.quarantined
        or case.fixtures
        or case.peak_memory
    ]


def _duration(stretches: Iterable[Stretch], runs: Sequence[Run]) -> float:
    spans = [*stretches, *((run.start, run.end or run.start) for run in runs)]
    if not spans:
        return 0.0
    return round(max(end for _, end in spans) - min(start for start, _ in spans), 3)


def _leg_summary(
    leg: Leg,
    notable: Sequence[Case],
    fixtures: Sequence[RepeatedFixture],
    stretches: Sequence[Stretch],
) -> LegSummary:
    idle = {
        (host.ip, device): Load()
        for run in leg.runs
        for host in run.hosts
        for device in host.devices
    }
    loads = idle | loads_of(chain(leg.cases, *(run.unended for run in leg.runs)))
    wall = sum(end - start for start, end in stretches)
    if leg.bare:  # its times are cut to whole seconds, so it may have ended almost one later
        wall = max(wall, *(load.busy_seconds(wall) for load in loads.values()))
    wall = round(wall, 3)
    devices = tuple(
        DeviceUse(*place, len(loads[place].seconds), round(loads[place].busy_seconds(wall), 3))
        for place in sorted(loads, key=lambda place: natural_order(" ".join(place)))
    )
    bound = lower_bound(leg, loads, sum(fixture.repeated_seconds for fixture in fixtures))
    counts = Counter(map(attrgetter("result"), leg.cases))
    failed = (
        leg.is_damaged or any(case.fails_gate for case in notable) or any(gate.leg_problems(leg))
    )
    return LegSummary(
        name=leg.name,
        status="failure" if failed else "success",
        counts={result: counts[result] for result in RESULTS},
        wall_seconds=wall,
        lower_bound_seconds=min(round(bound, 3), wall),
        duration_seconds=max(_duration(stretches, leg.runs), wall),
        devices=devices,
    )


def _repeated_fixtures(leg: str, cases: Sequence[Case]) -> Iterator[RepeatedFixture]:
    uses: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        for key, phase, seconds in case.fixtures:
            uses[key][phase].append(seconds)
    for key, phases in uses.items():
        setups = len(phases.get("setup", ()))
        if setups > 1:
            total = sum(map(sum, phases.values()))
            once = sum(map(min, phases.values()))
            yield RepeatedFixture(
                fixture=key,
                leg=leg,
                setups=setups,
                seconds=round(total, 3),
                repeated_seconds=round(total - once, 3),
            )


def _skip_reasons(notable: _CasesByLeg) -> tuple[SkipReason, ...]:
    """The commonest first. A bare CSV has no reasons."""
    legs_by_reason: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for leg, cases in notable.items():
        for case in cases:
            if case.result == "skip" and case.attempts:
                legs_by_reason[case.message.strip().partition("\n")[0]][leg] += 1
    reasons = (
        SkipReason(reason, sum(legs.values()), tuple(legs))
        for reason, legs in legs_by_reason.items()
    )
    return tuple(sorted(reasons, key=lambda reason: -reason.cases))


def _memory_uses(
    notable: _CasesByLeg, is_chosen: Callable[[Case], object]
) -> tuple[MemoryUse, ...]:
    """The highest peaks first."""
    uses = (
        MemoryUse(case.test, leg, case.peak_memory, case.declared_memory)
        for leg, cases in notable.items()
        for case in cases
        if case.peak_memory and is_chosen(case)
    )
    return tuple(sorted(uses, key=lambda use: -use.peak))


def _incidents(
    results: Results, notable: _CasesByLeg, is_chosen: Callable[[Case], bool]
) -> tuple[Incident, ...]:
    """One for each test, by its first case that fails, or else by its first."""
    examples: dict[str, tuple[Case, Run | None]] = {}
    legs: defaultdict[str, list[str]] = defaultdict(list)
    for leg in results.legs:
        chosen = list(filter(is_chosen, notable[leg.name]))
        if not chosen:
            continue
        run_of = {id(case): run for run in leg.runs for case in filter(is_chosen, run.cases)}
        for case in chosen:
            legs[case.test].append(leg.name)
            example = examples.get(case.test)
            if example is None or (case.failed and not example[0].failed):
                examples[case.test] = (case, run_of.get(id(case)))
    if not examples:
        return ()
    ran_in_legs: Counter[str] = Counter()
    for leg in results.legs:
        ran_in_legs.update(examples.keys() & {case.test for case in leg.cases})
    return tuple(
        _incident(case, run, tuple(dict.fromkeys(legs[test])), ran_in_legs[test])
        for test, (case, run) in examples.items()
    )


def _incident(case: Case, run: Run | None, legs: tuple[str, ...], ran_in_legs: int) -> Incident:
    rootdir = run.rootdir if run else ""
    return Incident(
        test=case.test,
        result=case.result,
        legs=legs,
        ran_in_legs=ran_in_legs,
        message=case.first_failure if case.flaky else case.message,
        file=_in_repository(rootdir, case.file),
        line=case.failure_line or case.line,
        command=rerun_command(case, run, rootdir),
        logs=tuple(map(storable, logs_of(case, run.folder))) if run else (),
        hosts=hosts_of(case, run),
    )


def _in_repository(rootdir: str, file: str | None) -> str | None:
    if not file:
        return None
    path = posixpath.normpath(posixpath.join(rootdir, file))
    return None if path.startswith(("..", "/")) else path


def _warnings(results: Results) -> tuple[FoldedWarning, ...]:
    """One for each category and message, at the place where it first came up."""
    folded: dict[tuple[str, str], FoldedWarning] = {}
    for leg in results.legs:
        for run in leg.runs:
            for warning in run.warnings:
                key = (warning.category, warning.message)
                known = folded.get(key)
                if known is None:
                    file = _in_repository(run.rootdir, warning.file)
                    folded[key] = FoldedWarning(*key, (leg.name,), file, warning.line)
                elif leg.name not in known.legs:
                    folded[key] = replace(known, legs=(*known.legs, leg.name))
    return tuple(folded.values())


def _artifacts(paths: Paths) -> Iterator[Artifact]:
    """Named from the last part of the given path, or by all of it where two paths end alike."""
    given = dict.fromkeys(as_paths(paths))
    times_named = Counter(path.name for path in given)
    for path in given:
        for file in _files_at(path):
            name = file if times_named[path.name] > 1 else file.relative_to(path.parent)
            yield Artifact(storable(name.as_posix()), file.stat().st_size, _digest(file))


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(entry for entry in path.rglob("*") if entry.is_file())
    if path.is_file():
        return [path]
    raise CiResultsError(f"the artifact {path} is no file or folder; check the path")


def _digest(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as content:
        while chunk := content.read(2**20):
            digest.update(chunk)
    return f"sha256:{digest.hexdigest()}"

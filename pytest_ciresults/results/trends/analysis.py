"""Putting the trends of all legs together."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection, Sequence

from ...util.reading import collector_paused
from ..csv.cells import DateOrder, DecimalMark
from ..csv.table import Spelling
from ..load import Paths
from .cases import lapse, slowdown, stability
from .devices import Accusation, failing_devices, slow_devices
from .records import Broken, Flaky, History, Lapsed, LegRuns, SickDevice, Slower, Trends, Usage
from .series import FAILED, PASSED, RETRIED, Archive, LegSeries, Point

OUTAGE_SHARE = 0.5
OUTAGE_CASES = 10
MOST_HISTORIES = 2000  # of each leg; those of the longest cases fill what the named ones leave


def find_trends(
    paths: Paths,
    *,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
    encoding: str | None = None,
) -> Trends:
    """Read many runs, ours or bare CSVs, and tell what has changed over them."""
    archive = Archive(paths, Spelling(date_order, decimal_mark, encoding))
    places = list(archive.places)
    legs = []
    devices = []
    histories = []
    findings: list[Flaky | Broken | Slower | Lapsed] = []
    with collector_paused():
        for leg in archive.legs():
            legs.append(LegRuns(leg.name, tuple(leg.rounds)))
            outages = _outages(leg)
            accusations = [*failing_devices(leg, outages), *slow_devices(leg)]
            devices += [_sick_device(accusation, places) for accusation in accusations]
            for number in outages:
                archive.notes.append(
                    f"{leg.name}: most cases failed on {leg.rounds[number].date}, "
                    "so that run is held against no case"
                )
            own = _findings(leg, accusations, outages)
            findings += own
            histories += _histories(leg, {finding.test for finding in own})

    flaky = [finding for finding in findings if isinstance(finding, Flaky)]
    flaky.sort(key=lambda case: -(case.failures + case.passed_on_retry) / case.runs)
    broken = [finding for finding in findings if isinstance(finding, Broken)]
    broken.sort(key=lambda case: case.first_bad.date, reverse=True)
    slower = [finding for finding in findings if isinstance(finding, Slower)]
    slower.sort(key=lambda case: case.seconds_before - case.seconds_after)
    hours_by_file, hours_by_level = archive.device_hours()
    return Trends(
        legs=tuple(legs),
        flaky=tuple(flaky),
        broken=tuple(broken),
        slower=tuple(slower),
        devices=tuple(devices),
        lapsed=tuple(finding for finding in findings if isinstance(finding, Lapsed)),
        by_file=_usage(hours_by_file),
        by_level=_usage(hours_by_level),
        histories=tuple(histories),
        notes=tuple(archive.notes),
    )


def _sick_device(accusation: Accusation, places: Sequence[tuple[str, str]]) -> SickDevice:
    host, device = places[accusation.place]
    return SickDevice(
        host=host,
        device=device,
        symptom=accusation.symptom,
        cases=len(accusation.tests),
        factor=round(accusation.factor, 2),
        examples=tuple(accusation.tests[:3]),
    )


def _usage(hours_by_name: Counter[str]) -> tuple[Usage, ...]:
    return tuple(Usage(name, round(hours, 4)) for name, hours in hours_by_name.most_common())


def _outages(leg: LegSeries) -> list[int]:
    """The rounds in which most cases failed and later recovered: a host or the build was down."""
    cases: Counter[int] = Counter()
    failures: Counter[int] = Counter()
    for points in leg.series.values():
        cases.update(point.round for point in points)
        failures.update(point.round for point in points if point.outcome == FAILED)
    bad = {
        number
        for number, count in failures.items()
        if count >= max(OUTAGE_CASES, OUTAGE_SHARE * cases[number])
    }
    last_good = max(cases.keys() - bad, default=-1)
    return sorted(number for number in bad if number < last_good)


def _findings(
    leg: LegSeries, accusations: Sequence[Accusation], outages: Collection[int]
) -> list[Flaky | Broken | Slower | Lapsed]:
    """What a sick device has done to a case is not held against the case."""
    failing = {accused.place for accused in accusations if accused.symptom == "fails"}
    slow = {accused.place for accused in accusations if accused.symptom == "slower"}
    found: list[Flaky | Broken | Slower | Lapsed | None] = []
    for test, points in leg.series.items():
        if lapsed := lapse(test, leg, points):
            found.append(lapsed)
            continue
        if any(point.failed_at for point in points):
            found.append(stability(test, leg, _without_excused(points, failing, outages)))
        timed = [point for point in points if point.place not in slow] if slow else points
        found.append(slowdown(test, leg, timed))
    return [finding for finding in found if finding]


def _without_excused(
    points: Sequence[Point], failing_places: set[int], outages: Collection[int]
) -> list[Point]:
    """Without the failures that a sick device or an outage explains."""
    kept = []
    for point in points:
        is_by_device = failing_places.issuperset(point.failed_at)
        if point.outcome == FAILED and (is_by_device or point.round in outages):
            continue
        if point.outcome == RETRIED and is_by_device:
            point = point._replace(outcome=PASSED)
        kept.append(point)
    return kept


def _histories(leg: LegSeries, named: Collection[str]) -> list[History]:
    def weight(test: str) -> tuple[bool, float]:
        return test in named, leg.series[test][-1].seconds

    histories = []
    for test in heapq.nlargest(MOST_HISTORIES, leg.series, key=weight):
        by_round = {point.round: point for point in leg.series[test]}
        points = [by_round.get(number) for number in range(len(leg.rounds))]
        results = "".join(chr(point.outcome) if point else "-" for point in points)
        seconds = tuple(round(point.seconds, 3) if point else None for point in points)
        histories.append(History(test, leg.name, results, seconds))
    return histories

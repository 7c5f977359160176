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

OUTAGE_SHARE, OUTAGE_CASES = 0.5, 10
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
    legs, devices, histories = [], [], []
    findings: list[Flaky | Broken | Slower | Lapsed] = []
    with collector_paused():
        for leg in archive.legs():
            legs.append(LegRuns(leg.name, tuple(leg.rounds)))
            outages = _outages(leg)
            accusations = [*failing_devices(leg, outages), *slow_devices(leg)]
            devices += [
                SickDevice(
                    *places[each.place],
                    each.symptom,
                    len(each.tests),
                    round(each.factor, 2),
                    tuple(each.tests[:3]),
                )
                for each in accusations
            ]
            archive.notes += (
                f"{leg.name}: most cases failed on {leg.rounds[n].date}, so that run is held against no case"
                for n in outages
            )
            own = _findings(leg, accusations, outages)
            findings += own
            histories += _histories(leg, {each.test for each in own})
    by_file, by_level = (
        tuple(Usage(name, round(x, 4)) for name, x in each.most_common())
        for each in archive.device_hours()
    )
    flaky, slower = (
        [each for each in findings if isinstance(each, Flaky)],
        [x for x in findings if isinstance(x, Slower)],
    )
    return Trends(
        legs=tuple(legs),
        flaky=tuple(
            sorted(flaky, key=lambda each: -(each.failures + each.passed_on_retry) / each.runs)
        ),
        broken=tuple(
            sorted(
                (x for x in findings if isinstance(x, Broken)),
                key=lambda x: x.first_bad.date,
                reverse=True,
            )
        ),
        slower=tuple(sorted(slower, key=lambda each: each.seconds_before - each.seconds_after)),
        devices=tuple(devices),
        lapsed=tuple(each for each in findings if isinstance(each, Lapsed)),
        by_file=by_file,
        by_level=by_level,
        histories=tuple(histories),
        notes=tuple(archive.notes),
    )


def _outages(leg: LegSeries) -> list[int]:
    """The rounds in which most cases failed, and after which they recovered: the machine or the build was down."""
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
    failing, slow = (
        {each.place for each in accusations if each.symptom == kind} for kind in ("fails", "slower")
    )

    def as_evidence(point: Point) -> Point | None:
        if point.outcome == FAILED and (
            point.round in outages or failing.issuperset(point.failed_at)
        ):
            return None
        return (
            point._replace(outcome=PASSED)
            if point.outcome == RETRIED and failing.issuperset(point.failed_at)
            else point
        )

    found: list[Flaky | Broken | Slower | Lapsed | None] = []
    for test, points in leg.series.items():
        found.append(lapsed := lapse(test, leg, points))
        if lapsed is None:
            if any(point.failed_at for point in points):
                found.append(stability(test, leg, list(filter(None, map(as_evidence, points)))))
            found.append(
                slowdown(
                    test,
                    leg,
                    [point for point in points if point.place not in slow] if slow else points,
                )
            )
    return list(filter(None, found))


def _histories(leg: LegSeries, named: Collection[str]) -> list[History]:
    def weight(test: str) -> tuple[bool, float]:
        return test in named, leg.series[test][-1].seconds

    histories = []
    for test in heapq.nlargest(MOST_HISTORIES, leg.series, key=weight):
        by_round = {point.round: point for point in leg.series[test]}
        points = [by_round.get(number) for number in range(len(leg.rounds))]
        results = "".join(chr(point.outcome) if point else "-" for point in points)
        histories.append(
            History(
                test,
                leg.name,
                results,
                tuple(point and round(point.seconds, 3) for point in points),
            )
        )
    return histories

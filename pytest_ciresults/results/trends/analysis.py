"""Putting the trends of all legs together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TypeVar

from ...util.errors import CiResultsError
from ...util.reading import collector_paused
from ..csv.cells import DateOrder, DecimalMark
from ..csv.table import Spelling
from ..load import Paths
from . import records
from .archive import Archive
from .findings import Finding, LegFindings
from .records import DeviceHistory, History, LegRuns, Trends, Usage
from .withholding import Failing

RETIRED_AFTER = timedelta(days=8)

Kind = TypeVar("Kind")
Dated = TypeVar(
    "Dated", records.Broken, records.SickDevice, records.BadRuns, records.Mended, records.Unclear
)


def find_trends(
    paths: Paths,
    *,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
    encoding: str | None = None,
) -> Trends:
    """Read many runs, ours or bare CSVs, and tell what has changed over them."""
    archive = Archive(paths, Spelling(date_order, decimal_mark, encoding))
    device_names = tuple(archive.devices)
    legs = []
    findings: list[Finding] = []
    histories: list[History] = []
    device_histories: list[DeviceHistory] = []
    failing_by_leg = {}
    with collector_paused():
        for leg in archive.legs():
            own = LegFindings(leg, device_names)
            legs.append(LegRuns(leg.name, tuple(leg.rounds)))
            findings += own
            histories += own.histories()
            device_histories += own.device_histories()
            failing_by_leg[leg.name] = own.failing

    if not legs:
        why = "; ".join(archive.notes[:3]) or "check the paths"
        raise CiResultsError(f"there are no results to find trends in: {why}")

    legs = list(_with_retired(legs))
    failing = Failing()
    for runs in legs:
        failing.add(runs.name, () if runs.is_retired else failing_by_leg[runs.name])

    def all_of(kind: type[Kind]) -> list[Kind]:
        return [finding for finding in findings if isinstance(finding, kind)]

    flaky = list(map(failing.withhold, all_of(records.Flaky)))
    flaky.sort(key=lambda case: -(case.failures + case.passed_on_retry) / case.runs)
    slower = sorted(
        all_of(records.Slower), key=lambda case: case.seconds_before - case.seconds_after
    )
    hours_by_file, hours_by_level = archive.device_hours()
    return Trends(
        legs=tuple(legs),
        flaky=tuple(flaky),
        broken=_latest_first(all_of(records.Broken)),
        slower=tuple(slower),
        devices=_latest_first(all_of(records.SickDevice)),
        lapsed=tuple(all_of(records.Lapsed)),
        by_file=_usage(hours_by_file),
        by_level=_usage(hours_by_level),
        histories=tuple(histories),
        notes=tuple(archive.notes),
        bad_runs=_latest_first(all_of(records.BadRuns)),
        mended=_latest_first(all_of(records.Mended)),
        unclear=_latest_first(all_of(records.Unclear)),
        renamed=tuple(all_of(records.Renamed)),
        device_histories=tuple(device_histories),
        device_names=device_names,
    )


def _with_retired(legs: Sequence[LegRuns]) -> Iterator[LegRuns]:
    """A leg is retired once others have gone on for far longer than it has ever paused."""
    times = [[datetime.fromisoformat(run.date) for run in leg.runs] for leg in legs]
    latest = max(own[-1] for own in times)
    for leg, own in zip(legs, times):
        pause = max((later - earlier for earlier, later in zip(own, own[1:])), default=timedelta())
        yield replace(leg, is_retired=latest - own[-1] > max(2 * pause, RETIRED_AFTER))


def _latest_first(findings: Iterable[Dated]) -> tuple[Dated, ...]:
    return tuple(sorted(findings, key=lambda finding: finding.first_bad.date, reverse=True))


def _usage(hours_by_name: Counter[str]) -> tuple[Usage, ...]:
    return tuple(Usage(name, round(hours, 4)) for name, hours in hours_by_name.most_common())

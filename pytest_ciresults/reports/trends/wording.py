"""The findings of trends in tables, as every output for people has them."""

from __future__ import annotations

from collections.abc import Sequence

from ...results.trends.records import BadRuns, Moment, SickDevice, Trends, Unclear, Usage
from ...util.text import counted
from ..tables import Link, Seconds, Table, UsersText, table

MOST_USAGE_ROWS = 15


def headline(trends: Trends) -> str:
    dates = sorted(run.date[:10] for leg in trends.legs for run in leg.runs)
    runs = counted(len(dates), "run")
    legs = counted(len(trends.legs), "leg")
    return f"{runs} of {legs}, from {dates[0]} to {dates[-1]}"


def when(moment: Moment | None, with_time: bool = False) -> UsersText:
    if moment is None:
        return UsersText("never")
    commit = moment.commit or ""
    date = run_name(moment) if with_time else moment.date[:10]
    return UsersText(f"{date} {commit[:10]}".strip())


def run_name(moment: Moment) -> str:
    return moment.date[:16].replace("T", " ")


def device_name(host: str | None, device: str | None) -> str:
    return f"{device or 'all'} of {host}"


def machine(host: str | None, device: str | None) -> str:
    return f"device {device_name(host, device)}" if device else f"host {host}"


def symptom(sick: SickDevice) -> str:
    if sick.share is None:
        return f"takes {sick.factor:.1f} times as long"
    return f"fails {100 * sick.share:.3g}% of its attempts"


def to_case(text: str, test: str, leg: str) -> Link:
    return Link(text, **{"case": test, "in": leg})


def to_device(text: str, sick: SickDevice) -> Link:
    name = device_name(sick.host, sick.device)
    if sick.symptom == "slower":
        return Link(text, finding="slow device", device=name, leg=sick.leg)
    return Link(text, finding="sick device", device=name, leg=sick.leg)


def to_runs(text: str, runs: BadRuns) -> Link:
    only = {"run": run_name(runs.first_bad)} if runs.first_bad == runs.last_bad else {}
    return Link(text, finding="bad run", leg=runs.leg, **only)


def to_unclear(text: str, unclear: Unclear) -> Link:
    if unclear.test:
        return to_case(text, unclear.test, unclear.leg)
    return Link(text, device=device_name(unclear.host, unclear.device), leg=unclear.leg)


def tables(trends: Trends) -> list[Table]:
    """Those that have rows."""
    every = (
        _devices_table(trends),
        _bad_runs_table(trends),
        _broken_table(trends),
        _flaky_table(trends),
        _slower_table(trends),
        _lapsed_table(trends),
        _mended_table(trends),
        _unclear_table(trends),
        _renamed_table(trends),
        _usage_table("Device-hours by file", "File", trends.by_file),
        _usage_table("Device-hours by level", "Level", trends.by_level),
    )
    return [each for each in every if each.rows]


def _case_cells(leg: str, test: str) -> tuple[str, str]:
    return UsersText(leg), to_case(test, test, leg)


def _until(finding: SickDevice | BadRuns) -> str:
    return when(finding.last_bad) if finding.is_over else "now"


def _devices_table(trends: Trends) -> Table:
    rows = [
        (
            UsersText(sick.leg),
            to_device(device_name(sick.host, sick.device), sick),
            symptom(sick),
            when(sick.first_bad),
            _until(sick),
            str(sick.cases),
        )
        for sick in trends.devices
    ]
    return table("Sick devices", "Leg|Device|It|From|To|Cases", rows, numeric=(5,))


def _bad_runs_table(trends: Trends) -> Table:
    rows = [
        (
            UsersText(runs.leg),
            to_runs(when(runs.first_bad), runs),
            _until(runs),
            f"{runs.share:.0%}",
            str(runs.cases),
        )
        for runs in trends.bad_runs
    ]
    return table("Bad runs", "Leg|From|To|Failed|Cases", rows, numeric=(3, 4))


def _broken_table(trends: Trends) -> Table:
    rows = [
        (
            *_case_cells(case.leg, case.test),
            str(case.runs),
            when(case.last_good, with_time=True),
            when(case.first_bad, with_time=True),
            UsersText(case.first_bad.source),
        )
        for case in trends.broken
    ]
    return table("Broken", "Leg|Test|Failed runs|Last good|First bad|In", rows, numeric=(2,))


def _flaky_table(trends: Trends) -> Table:
    rows = [
        (
            *_case_cells(case.leg, case.test),
            *map(str, (case.runs, case.failures, case.passed_on_retry, case.with_other_cause)),
            UsersText(f"no: {case.withheld}" if case.withheld else "yes"),
        )
        for case in trends.flaky
    ]
    header = "Leg|Test|Runs|Failed|Passed on a retry|With another cause|Quarantine"
    return table("Flaky", header, rows, numeric=(2, 3, 4, 5))


def _slower_table(trends: Trends) -> Table:
    rows = [
        (
            *_case_cells(case.leg, case.test),
            when(case.since),
            Seconds(case.seconds_before, 2),
            Seconds(case.seconds_after, 2),
        )
        for case in trends.slower
    ]
    return table("Slower", "Leg|Test|Since|Before|After", rows, numeric=(3, 4))


def _lapsed_table(trends: Trends) -> Table:
    rows = [
        (*_case_cells(case.leg, case.test), case.how, when(case.last_ran)) for case in trends.lapsed
    ]
    return table("No longer run", "Leg|Test|What|Last ran", rows)


def _mended_table(trends: Trends) -> Table:
    rows = [
        (
            *_case_cells(case.leg, case.test),
            str(case.runs),
            when(case.first_bad),
            when(case.last_bad),
        )
        for case in trends.mended
    ]
    return table("Broken, and mended", "Leg|Test|Failed runs|From|To", rows, numeric=(2,))


def _unclear_table(trends: Trends) -> Table:
    rows = [
        (
            UsersText(each.leg),
            to_unclear(each.test or machine(each.host, each.device), each),
            "flaky, or broken for a moment"
            if each.test
            else f"it, or {counted(each.cases, 'case')}",
            when(each.first_bad),
            when(each.last_bad),
        )
        for each in sorted(trends.unclear, key=lambda each: bool(each.test))
    ]
    return table("Unclear", "Leg|Failures of|Either|From|To", rows)


def _renamed_table(trends: Trends) -> Table:
    rows = [
        (*_case_cells(case.leg, case.test), UsersText(case.was), when(case.since))
        for case in trends.renamed
    ]
    return table("Renamed", "Leg|Test|Was|Since", rows)


def _usage_table(title: str, name: str, usages: Sequence[Usage]) -> Table:
    rows = [
        (UsersText(usage.name or "(none)"), f"{usage.device_hours:.2f}")
        for usage in usages[:MOST_USAGE_ROWS]
    ]
    shown = table(title, f"{name}|Hours", rows, numeric=(1,))
    return shown._replace(left_out=len(usages) - len(rows))

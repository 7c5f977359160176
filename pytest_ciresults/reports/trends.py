"""Trends as text, Markdown, JSON, a page, and a list for ``--ci-quarantine``."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict

from ..results.trends.records import History, Moment, SickDevice, Trends, Usage
from ..util.text import counted, inert, inert_json, one_line
from . import markdown, plain
from .html import render_page
from .tables import Table, UsersText, table

JSON_VERSION = 1
MOST_USAGE_ROWS = 15


def _headline(trends: Trends) -> str:
    dates = sorted(run.date[:10] for leg in trends.legs for run in leg.runs)
    runs = counted(len(dates), "run")
    legs = counted(len(trends.legs), "leg")
    return f"{runs} of {legs}, from {dates[0]} to {dates[-1]}"


def _when(moment: Moment | None) -> UsersText:
    if moment is None:
        return UsersText("never")
    commit = moment.commit or ""
    return UsersText(f"{moment.date[:10]} {commit[:10]}".strip())


def _symptom(device: SickDevice) -> str:
    what = "the failures" if device.symptom == "fails" else "the time"
    return f"{device.factor:.1f} times {what}"


def _tables(trends: Trends) -> list[Table]:
    """Those that have rows."""
    tables = (
        _devices_table(trends),
        _broken_table(trends),
        _flaky_table(trends),
        _slower_table(trends),
        _lapsed_table(trends),
        _usage_table("Device-hours by file", "File", trends.by_file),
        _usage_table("Device-hours by level", "Level", trends.by_level),
    )
    return [table for table in tables if table.rows]


def _devices_table(trends: Trends) -> Table:
    rows = [
        (
            UsersText(sick.host),
            UsersText(sick.device),
            _symptom(sick),
            str(sick.cases),
            UsersText(sick.examples[0]),
        )
        for sick in trends.devices
    ]
    return table("Sick devices", "Host|Device|Has|Cases|Such as", rows, numeric=(3,))


def _broken_table(trends: Trends) -> Table:
    rows = [
        (
            UsersText(case.leg),
            UsersText(case.test),
            str(case.runs),
            _when(case.last_good),
            _when(case.first_bad),
            UsersText(case.first_bad.source),
        )
        for case in trends.broken
    ]
    return table("Broken", "Leg|Test|Failed runs|Last good|First bad|In", rows, numeric=(2,))


def _flaky_table(trends: Trends) -> Table:
    rows = [
        (
            UsersText(case.leg),
            UsersText(case.test),
            str(case.runs),
            str(case.failures),
            str(case.passed_on_retry),
        )
        for case in trends.flaky
    ]
    return table("Flaky", "Leg|Test|Runs|Failed|Passed on a retry", rows, numeric=(2, 3, 4))


def _slower_table(trends: Trends) -> Table:
    rows = [
        (
            UsersText(case.leg),
            UsersText(case.test),
            _when(case.since),
            f"{case.seconds_before:.2f} s",
            f"{case.seconds_after:.2f} s",
        )
        for case in trends.slower
    ]
    return table("Slower", "Leg|Test|Since|Before|After", rows, numeric=(3, 4))


def _lapsed_table(trends: Trends) -> Table:
    rows = [
        (UsersText(case.leg), UsersText(case.test), case.how, _when(case.last_ran))
        for case in trends.lapsed
    ]
    return table("No longer run", "Leg|Test|What|Last ran", rows)


def _usage_table(title: str, name: str, usages: Sequence[Usage]) -> Table:
    rows = [
        (UsersText(usage.name or "(none)"), f"{usage.device_hours:.2f}")
        for usage in usages[:MOST_USAGE_ROWS]
    ]
    shown = table(title, f"{name}|Hours", rows, numeric=(1,))
    return shown._replace(left_out=len(usages) - len(rows))


def _verdict(trends: Trends) -> list[str]:
    found = trends.devices or trends.broken or trends.flaky or trends.slower or trends.lapsed
    return [] if found else ["Nothing is flaky, broken or slower, and no device is sick."]


def trends_as_text(trends: Trends) -> str:
    lines = [_headline(trends), *_verdict(trends)]
    for shown in _tables(trends):
        lines += plain.table_lines(shown)
    lines += [f"\n{one_line(note)}" for note in trends.notes]
    return inert("\n".join(lines))


def trends_as_markdown(trends: Trends) -> str:
    parts = [f"## Trends: {_headline(trends)}\n"]
    parts += [f"\n{sentence}\n" for sentence in _verdict(trends)]
    parts += map(markdown.as_table, _tables(trends))
    parts += [f"\nNote: {markdown.literally(note)}\n" for note in trends.notes]
    return "".join(parts)


def trends_as_json(trends: Trends) -> str:
    fields = asdict(trends)
    del fields["histories"]
    return inert_json({"version": JSON_VERSION, **fields})


def trends_as_html(trends: Trends) -> str:
    dates = {leg.name: [_when(run) for run in leg.runs] for leg in trends.legs}
    data = {"dates": dates, "histories": list(map(_compact, trends.histories))}
    facts = {
        "headline": _headline(trends),
        "notes": [*_verdict(trends), *trends.notes],
        "tables": _tables(trends),
    }
    return render_page("trends", ("trends",), data=data, **facts)


def _compact(history: History) -> list[object]:
    return [history.test, history.leg, history.results, history.seconds]


def as_quarantine(trends: Trends) -> str:
    reasons: dict[str, str] = {}
    for case in trends.flaky:
        reason = f"failed first in {case.failures + case.passed_on_retry} of {case.runs} runs"
        for entry in _quarantine_entries(one_line(case.test)):
            reasons.setdefault(entry, reason)
    lines = [f"{entry}  # {reason}\n" for entry, reason in sorted(reasons.items())]
    return "".join([f"# Flaky in {_headline(trends)}\n", *lines])


def _quarantine_entries(test: str) -> list[str]:
    """No entry may excuse another case.

    A bare CSV has only the stem of a case's file, which may lie in any folder.
    """
    file, separator, name = test.partition("::")
    if not separator:
        return []  # a file that could not be collected; its name would excuse all its cases
    if "." in file:
        return [f'"{test}"' if re.search(r"[*?#]", test) else test]
    return [f"{folder}{file}.py::{name.replace('*', '?')}" for folder in ("", "*/")]

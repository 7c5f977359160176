"""Trends as text, Markdown, JSON, a page, and a list for ``--ci-quarantine``."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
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
    return f"{counted(len(dates), 'run')} of {counted(len(trends.legs), 'leg')}, from {dates[0]} to {dates[-1]}"


def _when(moment: Moment | None) -> UsersText:
    return UsersText(
        f"{moment.date[:10]} {(moment.commit or '')[:10]}".strip() if moment else "never"
    )


def _symptom(device: SickDevice) -> str:
    return (
        f"{device.factor:.1f} times {'the failures' if device.symptom == 'fails' else 'the time'}"
    )


def _tables(trends: Trends) -> Iterator[Table]:
    text = UsersText
    devices = [
        (text(x.host), text(x.device), _symptom(x), str(x.cases), text(x.examples[0]))
        for x in trends.devices
    ]
    broken = [
        (
            text(x.leg),
            text(x.test),
            str(x.runs),
            _when(x.last_good),
            _when(x.first_bad),
            text(x.first_bad.source),
        )
        for x in trends.broken
    ]
    flaky = [
        (text(x.leg), text(x.test), str(x.runs), str(x.failures), str(x.passed_on_retry))
        for x in trends.flaky
    ]
    slower = [
        (
            text(x.leg),
            text(x.test),
            _when(x.since),
            f"{x.seconds_before:.2f} s",
            f"{x.seconds_after:.2f} s",
        )
        for x in trends.slower
    ]
    lapsed = [(text(x.leg), text(x.test), x.how, _when(x.last_ran)) for x in trends.lapsed]
    tables = (
        table("Sick devices", "Host|Device|Has|Cases|Such as", devices, 3),
        table("Broken", "Leg|Test|Failed runs|Last good|First bad|In", broken, 2),
        table("Flaky", "Leg|Test|Runs|Failed|Passed on a retry", flaky, 2, 3, 4),
        table("Slower", "Leg|Test|Since|Before|After", slower, 3, 4),
        table("No longer run", "Leg|Test|What|Last ran", lapsed),
        _usage("Device-hours by file", "File", trends.by_file),
        _usage("Device-hours by level", "Level", trends.by_level),
    )
    return (each for each in tables if each.rows)


def _usage(title: str, name: str, usage: Sequence[Usage]) -> Table:
    rows = [
        (UsersText(each.name or "(none)"), f"{each.device_hours:.2f}")
        for each in usage[:MOST_USAGE_ROWS]
    ]
    return table(title, f"{name}|Hours", rows, 1)._replace(left_out=len(usage) - len(rows))


def _verdict(trends: Trends) -> list[str]:
    found = trends.devices or trends.broken or trends.flaky or trends.slower or trends.lapsed
    return [] if found else ["Nothing is flaky, broken or slower, and no device is sick."]


def trends_as_text(trends: Trends) -> str:
    lines = [
        _headline(trends),
        *_verdict(trends),
        *(line for each in _tables(trends) for line in plain.table_lines(each)),
    ]
    return inert("\n".join([*lines, *(f"\n{one_line(note)}" for note in trends.notes)]))


def trends_as_markdown(trends: Trends) -> str:
    parts = [f"## Trends: {_headline(trends)}\n", *(f"\n{each}\n" for each in _verdict(trends))]
    parts += map(markdown.as_table, _tables(trends))
    return "".join([*parts, *(f"\nNote: {markdown.literally(note)}\n" for note in trends.notes)])


def trends_as_json(trends: Trends) -> str:
    return inert_json(
        {
            "version": JSON_VERSION,
            **{key: value for key, value in asdict(trends).items() if key != "histories"},
        }
    )


def trends_as_html(trends: Trends) -> str:
    dates = {leg.name: [_when(run) for run in leg.runs] for leg in trends.legs}
    data = {"dates": dates, "histories": list(map(_compact, trends.histories))}
    facts = {
        "headline": _headline(trends),
        "notes": [*_verdict(trends), *trends.notes],
        "tables": list(_tables(trends)),
    }
    return render_page("trends", ("trends",), data=data, **facts)


def _compact(history: History) -> list[object]:
    return [history.test, history.leg, history.results, history.seconds]


def as_quarantine(trends: Trends) -> str:
    lines = {
        entry: f"failed first in {each.failures + each.passed_on_retry} of {each.runs} runs"
        for each in reversed(trends.flaky)
        for entry in _quarantine_entries(one_line(each.test))
    }
    return f"# Flaky in {_headline(trends)}\n" + "".join(
        f"{entry}  # {why}\n" for entry, why in sorted(lines.items())
    )


def _quarantine_entries(test: str) -> list[str]:
    """No entry may excuse another case. A bare CSV has only the stem of a case's file, which may lie in any folder."""
    file, separator, name = test.partition("::")
    if not separator:
        return []  # a file that could not be collected; its name would excuse all its cases
    if "." in file:
        return [f'"{test}"' if re.search(r"[*?#]", test) else test]
    return [f"{folder}{file}.py::{name.replace('*', '?')}" for folder in ("", "*/")]

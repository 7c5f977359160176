"""Trends as text, Markdown and JSON."""

from __future__ import annotations

from dataclasses import asdict, replace

from ...results.trends.records import Trends
from ...util.text import inert, inert_json, one_line
from .. import markdown, plain
from .wording import headline, tables

JSON_VERSION = 1
_ONLY_FOR_THE_PAGE = ("histories", "device_histories", "device_names")


def _verdict(trends: Trends) -> list[str]:
    of_cases = trends.broken or trends.flaky or trends.slower or trends.lapsed
    found = of_cases or trends.devices or trends.bad_runs or trends.unclear
    return [] if found else ["Nothing is flaky, broken or slower, and no device is sick."]


def trends_as_text(trends: Trends) -> str:
    lines = [headline(trends), *_verdict(trends)]
    for shown in tables(trends):
        lines += plain.table_lines(shown)
    lines += [f"\n{one_line(note)}" for note in trends.notes]
    return inert("\n".join(lines))


def trends_as_markdown(trends: Trends) -> str:
    parts = [f"## Trends: {headline(trends)}\n"]
    parts += [f"\n{sentence}\n" for sentence in _verdict(trends)]
    parts += map(markdown.as_table, tables(trends))
    parts += [f"\nNote: {markdown.literally(note)}\n" for note in trends.notes]
    return "".join(parts)


def trends_as_json(trends: Trends) -> str:
    fields = asdict(replace(trends, histories=()))
    kept = {name: value for name, value in fields.items() if name not in _ONLY_FOR_THE_PAGE}
    return inert_json({"version": JSON_VERSION, **kept})

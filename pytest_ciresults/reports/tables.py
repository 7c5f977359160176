"""The summary's sentences and tables, as every output for people has them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..results.records import NO_DEVICE
from ..util.amounts import in_binary_units
from ..util.text import counted
from .formatting import duration, size, tally
from .summary import Incident, LegSummary, MemoryUse, Summary

MOST_ROWS = 200


def headline(summary: Summary) -> str:
    excused = summary.excused
    return tally(summary.counts) + (
        f" ({counted(excused, 'failure')} in quarantine)" if excused else ""
    )


def against_bound(of: Summary) -> str:
    ratio = (
        f" ({of.wall_seconds / of.lower_bound_seconds:.2f}x)"
        if of.lower_bound_seconds >= 0.1
        else ""
    )
    which = " of the longest leg" * (len(of.legs) > 1)
    return f"wall time{which} {of.wall_seconds:.3f} s, lower bound {of.lower_bound_seconds:.3f} s{ratio}"


def run_title(ci: Mapping[str, str]) -> str:
    """Such as ``Tests #176, attempt 2, on push, branch main``. Empty outside CI."""
    name = " ".join(
        filter(None, [ci.get("workflow"), ci.get("run_number") and f"#{ci['run_number']}"])
    )
    details = (
        f"{word} {ci[key]}"
        for word, key in [("attempt", "attempt"), ("on", "trigger"), ("branch", "branch")]
        if key in ci
    )
    return ", ".join(filter(None, [name, *details]))


def where(incident: Incident, summary: Summary) -> str:
    """Empty where there is only one leg."""
    if len(summary.legs) < 2:
        return ""
    return f"in {len(incident.legs)} of {incident.ran_in_legs}: {'; '.join(incident.legs)}"


class UsersText(str):
    """A cell that came from a test or a label, and must stay text."""


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left_out: int
    numeric: frozenset[int]


def table(title: str, header: str, rows: Sequence[Sequence[str]], *numeric: int) -> Table:
    return Table(
        title,
        header.split("|"),
        rows[:MOST_ROWS],
        max(len(rows) - MOST_ROWS, 0),
        frozenset(numeric),
    )


def legs_table(summary: Summary) -> Table:
    rows = [
        (UsersText(leg.name), leg.status, tally(leg.counts), str(_devices(leg)), duration(leg.duration_seconds),
         f"{leg.wall_seconds:.1f} s", f"{leg.lower_bound_seconds:.1f} s")
        for leg in summary.legs
    ]  # fmt: skip
    return table(
        "Legs", "Leg|Status|Cases|Devices|Duration|Wall time|Lower bound", rows, 3, 4, 5, 6
    )


def detail_tables(summary: Summary) -> Iterator[Table]:
    """Those that have rows. The Leg column is left out where there is only one."""
    flaky = [
        (UsersText("; ".join(each.legs)), UsersText(each.test), first_line(each.message))
        for each in summary.flaky
    ]
    quarantined = [
        (
            UsersText("; ".join(each.legs)),
            UsersText(each.test),
            each.result,
            first_line(each.message),
        )
        for each in summary.quarantined
    ]
    slowest = [
        (UsersText(each.leg), UsersText(each.test), f"{each.seconds:.3f} s")
        for each in summary.slowest
    ]
    devices = [
        (UsersText(leg.name), UsersText(use.host), UsersText(use.device), str(use.cases), f"{use.busy_seconds:.3f} s",
         f"{min(use.busy_seconds / leg.wall_seconds, 1):.0%}" if leg.wall_seconds else "")
        for leg in summary.legs
        for use in leg.devices
    ]  # fmt: skip
    skips = [
        (
            UsersText("; ".join(each.legs)),
            str(each.cases),
            first_line(each.reason or "(no reason given)"),
        )
        for each in summary.skips
    ]
    fixtures = [
        (UsersText(each.leg), UsersText(each.fixture), str(each.setups), f"{each.seconds:.1f} s")
        for each in summary.fixtures
    ]
    for each_table in (
        table("Flaky", "Leg|Test|First attempt", flaky),
        table("Quarantined", "Leg|Test|Result|Message", quarantined),
        table("Skipped", "Leg|Cases|Reason", skips, 1),
        table("Slowest", "Leg|Test|Time", slowest, 2),
        table("Most memory", "Leg|Test|Peak|Declared", _memory_rows(summary.hungriest), 2, 3),
        table(
            "More memory than declared",
            "Leg|Test|Peak|Declared",
            _memory_rows(summary.over_declared),
            2,
            3,
        ),
        table("Fixtures set up more than once", "Leg|Fixture|Set-ups|Time", fixtures, 2, 3),
        table("Devices", "Leg|Host|Device|Cases|Busy|Of wall time", devices, 3, 4, 5),
    ):
        if each_table.rows:
            yield each_table if len(summary.legs) > 1 else _without_first_column(each_table)
    if warnings := [
        (first_line(f"{w.category}: {w.message}"), UsersText("; ".join(w.legs)))
        for w in summary.warnings
    ]:
        yield table("Warnings", "Warning|Legs", warnings)
    if artifacts := [
        (UsersText(each.name), size(each.size), UsersText(each.digest))
        for each in summary.artifacts
    ]:
        yield table("Artifacts", "Name|Size|Digest", artifacts, 1)


def _memory_rows(uses: Sequence[MemoryUse]) -> list[Sequence[str]]:
    return [
        (
            UsersText(use.leg),
            UsersText(use.test),
            in_binary_units(use.peak),
            "" if use.declared is None else in_binary_units(use.declared),
        )
        for use in uses
    ]


def _without_first_column(table: Table) -> Table:
    numeric = frozenset(column - 1 for column in table.numeric)
    return table._replace(
        header=table.header[1:], rows=[row[1:] for row in table.rows], numeric=numeric
    )


def _devices(leg: LegSummary) -> int:
    return sum(use.device != NO_DEVICE for use in leg.devices)


def first_line(message: str) -> UsersText:
    line = message.strip().partition("\n")[0]
    return UsersText(line if len(line) <= 300 else line[:297] + "...")

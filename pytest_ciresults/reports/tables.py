"""The summary's sentences and tables, as every output for people has them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..results.records import NO_DEVICE
from ..util.amounts import in_binary_units
from ..util.text import counted
from .formatting import duration, size, tally
from .summary import Incident, LegSummary, MemoryUse, Summary

MOST_ROWS = 200


def headline(summary: Summary) -> str:
    text = tally(summary.counts)
    if summary.excused:
        text += f" ({counted(summary.excused, 'failure')} in quarantine)"
    return text


def against_bound(summary: Summary) -> str:
    wall = summary.wall_seconds
    bound = summary.lower_bound_seconds
    which = " of the longest leg" if len(summary.legs) > 1 else ""
    ratio = f" ({wall / bound:.2f}x)" if bound >= 0.1 else ""
    return f"wall time{which} {wall:.3f} s, lower bound {bound:.3f} s{ratio}"


def run_title(ci: Mapping[str, str]) -> str:
    """Such as ``Tests #176, attempt 2, on push, branch main``. Empty outside CI."""
    number = f"#{ci['run_number']}" if ci.get("run_number") else ""
    name = " ".join(filter(None, [ci.get("workflow"), number]))
    words = {"attempt": "attempt", "trigger": "on", "branch": "branch"}
    details = [f"{word} {ci[key]}" for key, word in words.items() if key in ci]
    return ", ".join(filter(None, [name, *details]))


def where(incident: Incident, summary: Summary) -> str:
    """Empty where there is only one leg."""
    if len(summary.legs) < 2:
        return ""
    return f"in {len(incident.legs)} of {incident.ran_in_legs}: {'; '.join(incident.legs)}"


class UsersText(str):
    """A cell that came from a test or a label, and must stay text."""


class Link(UsersText):
    """On a page it leads to a view of the table of cases."""

    view: Mapping[str, str]

    def __new__(cls, text: str, **view: str) -> Link:
        link = super().__new__(cls, text)
        link.view = view
        return link


class Seconds(str):
    """A page shows it in the units of its other times."""

    seconds: float

    def __new__(cls, seconds: float, decimals: int) -> Seconds:
        cell = super().__new__(cls, f"{seconds:.{decimals}f} s")
        cell.seconds = seconds
        return cell


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left_out: int
    numeric: frozenset[int]


def table(
    title: str, header: str, rows: Sequence[Sequence[str]], *, numeric: Sequence[int] = ()
) -> Table:
    """``header`` has a ``|`` between its titles. The ``numeric`` columns are aligned right."""
    return Table(
        title=title,
        header=header.split("|"),
        rows=rows[:MOST_ROWS],
        left_out=max(len(rows) - MOST_ROWS, 0),
        numeric=frozenset(numeric),
    )


def legs_table(summary: Summary) -> Table:
    rows = [
        (
            UsersText(leg.name),
            leg.status,
            tally(leg.counts),
            str(_device_count(leg)),
            duration(leg.duration_seconds),
            f"{leg.wall_seconds:.1f} s",
            f"{leg.lower_bound_seconds:.1f} s",
        )
        for leg in summary.legs
    ]
    header = "Leg|Status|Cases|Devices|Duration|Wall time|Lower bound"
    return table("Legs", header, rows, numeric=(3, 4, 5, 6))


def detail_tables(summary: Summary) -> list[Table]:
    """Those that have rows. The Leg column is left out where there is only one leg."""
    by_leg = [
        _flaky_table(summary),
        _quarantined_table(summary),
        _skipped_table(summary),
        _slowest_table(summary),
        _memory_table("Most memory", summary.hungriest),
        _memory_table("More memory than declared", summary.over_declared),
        _fixtures_table(summary),
        _devices_table(summary),
    ]
    if len(summary.legs) < 2:
        by_leg = list(map(_without_first_column, by_leg))
    tables = [*by_leg, _warnings_table(summary), _artifacts_table(summary)]
    return [table for table in tables if table.rows]


def _flaky_table(summary: Summary) -> Table:
    rows = [
        (_legs_cell(case.legs), UsersText(case.test), first_line(case.message))
        for case in summary.flaky
    ]
    return table("Flaky", "Leg|Test|First attempt", rows)


def _quarantined_table(summary: Summary) -> Table:
    rows = [
        (_legs_cell(case.legs), UsersText(case.test), case.result, first_line(case.message))
        for case in summary.quarantined
    ]
    return table("Quarantined", "Leg|Test|Result|Message", rows)


def _skipped_table(summary: Summary) -> Table:
    rows = [
        (_legs_cell(skip.legs), str(skip.cases), first_line(skip.reason or "(no reason given)"))
        for skip in summary.skips
    ]
    return table("Skipped", "Leg|Cases|Reason", rows, numeric=(1,))


def _slowest_table(summary: Summary) -> Table:
    rows = [
        (UsersText(case.leg), UsersText(case.test), Seconds(case.seconds, 3))
        for case in summary.slowest
    ]
    return table("Slowest", "Leg|Test|Time", rows, numeric=(2,))


def _memory_table(title: str, uses: Sequence[MemoryUse]) -> Table:
    rows = []
    for use in uses:
        declared = "" if use.declared is None else in_binary_units(use.declared)
        rows.append((UsersText(use.leg), UsersText(use.test), in_binary_units(use.peak), declared))
    return table(title, "Leg|Test|Peak|Declared", rows, numeric=(2, 3))


def _fixtures_table(summary: Summary) -> Table:
    rows = [
        (UsersText(use.leg), UsersText(use.fixture), str(use.setups), Seconds(use.seconds, 1))
        for use in summary.fixtures
    ]
    return table("Fixtures set up more than once", "Leg|Fixture|Set-ups|Time", rows, numeric=(2, 3))


def _devices_table(summary: Summary) -> Table:
    rows = [
        (
            UsersText(leg.name),
            UsersText(use.host),
            UsersText(use.device),
            str(use.cases),
            Seconds(use.busy_seconds, 3),
            f"{min(use.busy_seconds / leg.wall_seconds, 1):.0%}" if leg.wall_seconds else "",
        )
        for leg in summary.legs
        for use in leg.devices
    ]
    return table("Devices", "Leg|Host|Device|Cases|Busy|Of wall time", rows, numeric=(3, 4, 5))


def _warnings_table(summary: Summary) -> Table:
    rows = [
        (first_line(f"{warning.category}: {warning.message}"), _legs_cell(warning.legs))
        for warning in summary.warnings
    ]
    return table("Warnings", "Warning|Legs", rows)


def _artifacts_table(summary: Summary) -> Table:
    rows = [
        (UsersText(artifact.name), size(artifact.size), UsersText(artifact.digest))
        for artifact in summary.artifacts
    ]
    return table("Artifacts", "Name|Size|Digest", rows, numeric=(1,))


def _legs_cell(legs: Sequence[str]) -> UsersText:
    return UsersText("; ".join(legs))


def _without_first_column(table: Table) -> Table:
    numeric = frozenset(column - 1 for column in table.numeric)
    return table._replace(
        header=table.header[1:], rows=[row[1:] for row in table.rows], numeric=numeric
    )


def _device_count(leg: LegSummary) -> int:
    return sum(use.device != NO_DEVICE for use in leg.devices)


def first_line(message: str) -> UsersText:
    line = message.strip().partition("\n")[0]
    return UsersText(line if len(line) <= 300 else line[:297] + "...")

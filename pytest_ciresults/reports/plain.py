"""The summary for a terminal, and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from ..util.text import counted, inert, inert_json, one_line
from .formatting import duration
from .summary import Incident, Summary
from .tables import (
    MOST_ROWS,
    Table,
    against_bound,
    detail_tables,
    headline,
    legs_table,
    run_title,
    where,
)

JSON_VERSION = 1
MESSAGE_LINES = 4
WIDEST_CELL = 90
WIDEST_NAME = 400
WIDEST_COMMAND = 4000


def as_json(summary: Summary) -> str:
    return inert_json({"version": JSON_VERSION, **asdict(summary)})


def as_text(summary: Summary) -> str:
    return inert("\n".join(_lines(summary)))


def _lines(summary: Summary) -> Iterator[str]:
    if summary.ci:
        yield one_line(run_title(summary.ci))
    total = duration(summary.duration_seconds)
    yield f"{summary.status.capitalize()}: {headline(summary)}; total duration {total}"
    yield f"{counted(summary.device_count, 'device')}, {against_bound(summary)}"
    if summary.problems:
        yield "\nProblems"
        yield from (f"  {one_line(problem)}" for problem in summary.problems)
    if summary.failures:
        yield "\nFailures"
    for failure in summary.failures[:MOST_ROWS]:
        yield from _failure_lines(failure, summary)
    if len(summary.failures) > MOST_ROWS:
        yield f"  ... and {len(summary.failures) - MOST_ROWS} more"
    for table in (legs_table(summary), *detail_tables(summary)):
        if table.rows:
            yield from table_lines(table)
    if summary.notes:
        yield "\nNotes"
        yield from (f"  {note}" for note in summary.notes)


def _failure_lines(failure: Incident, summary: Summary) -> Iterator[str]:
    name = _fitted(failure.test, WIDEST_NAME)
    yield one_line(f"  {failure.result}  {name}  {where(failure, summary)}").rstrip()
    for line in _first_lines(failure.message):
        yield f"      {one_line(line)[:200]}"
    if failure.hosts:
        yield one_line(f"      on: {failure.hosts}")
    for path in failure.logs:
        yield one_line(f"      log: {path}")
    if len(failure.command) < WIDEST_COMMAND:
        yield one_line(f"      rerun: {failure.command}")


def _first_lines(message: str) -> list[str]:
    lines = [line for line in message.splitlines() if line.strip()]
    if len(lines) <= MESSAGE_LINES:
        return lines
    shown = lines[:MESSAGE_LINES]
    if shown[-1].endswith(":"):  # a heading whose text would be cut off
        shown.pop()
    return [*shown, "..."]


def _fitted(text: str, width: int = WIDEST_CELL) -> str:
    """The end of a name, with its parameters, says more than its middle."""
    if len(text) <= width:
        return text
    head = width // 3
    tail = width - head - len("...")
    return f"{text[:head]}...{text[-tail:]}"


def table_lines(table: Table) -> Iterator[str]:
    rows = [[_fitted(one_line(cell)) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    yield f"\n{table.title}"
    for row in rows:
        cells = (
            cell.rjust(width) if column in table.numeric else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths))
        )
        yield f"  {'  '.join(cells)}".rstrip()
    if table.left_out:
        yield f"  ... and {table.left_out} more"

"""The summary for a terminal, and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from ..util.text import counted, inert, inert_json, one_line
from .formatting import duration
from .summary import Summary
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


def as_json(summary: Summary) -> str:
    return inert_json({"version": JSON_VERSION, **asdict(summary)})


def as_text(summary: Summary) -> str:
    return inert("\n".join(_lines(summary)))


def _lines(summary: Summary) -> Iterator[str]:
    if summary.ci:
        yield one_line(run_title(summary.ci))
    yield f"{summary.status.capitalize()}: {headline(summary)}; total duration {duration(summary.duration_seconds)}"
    yield f"{counted(summary.device_count, 'device')}, {against_bound(summary)}"
    if summary.problems:
        yield "\nProblems"
        yield from (f"  {one_line(problem)}" for problem in summary.problems)
    if summary.failures:
        yield "\nFailures"
    for failure in summary.failures[:MOST_ROWS]:
        yield one_line(
            f"  {failure.result}  {_fitted(failure.test, WIDEST_NAME)}  {where(failure, summary)}"
        ).rstrip()
        lines = [line for line in failure.message.splitlines() if line.strip()]
        if len(lines) > MESSAGE_LINES:
            lines[MESSAGE_LINES - lines[MESSAGE_LINES - 1].endswith(":") :] = [
                "..."
            ]  # no heading without its text
        yield from (f"      {one_line(line)[:200]}" for line in lines)
        yield from (one_line(f"      log: {path}") for path in failure.logs)
        yield from [one_line(f"      rerun: {failure.command}")] * (
            len(failure.command) < 10 * WIDEST_NAME
        )
    if len(summary.failures) > MOST_ROWS:
        yield f"  ... and {len(summary.failures) - MOST_ROWS} more"
    for table in (legs_table(summary), *detail_tables(summary)):
        yield from table_lines(table) if table.rows else ()
    if summary.notes:
        yield "\nNotes"
        yield from (f"  {note}" for note in summary.notes)


def _fitted(text: str, width: int = WIDEST_CELL) -> str:
    """The end of a name, with its parameters, says more than its middle."""
    return (
        text if len(text) <= width else f"{text[: width // 3]}...{text[width // 3 + 3 - width :]}"
    )


def table_lines(table: Table) -> Iterator[str]:
    rows = [[_fitted(one_line(cell)) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    yield f"\n{table.title}"
    for row in rows:
        cells = (
            c.rjust(width) if n in table.numeric else c.ljust(width)
            for n, (c, width) in enumerate(zip(row, widths))
        )
        yield f"  {'  '.join(cells)}".rstrip()
    if table.left_out:
        yield f"  ... and {table.left_out} more"

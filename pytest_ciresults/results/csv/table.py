"""The one reader of result CSVs: from cells to typed columns, with what is wrong on the way.

It works column by column and parses each distinct cell once, which is what makes it fast.
"""

from __future__ import annotations

import reprlib
from collections import defaultdict
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from statistics import median
from typing import Any, Callable, get_args
from unicodedata import normalize

from ...util.errors import CiResultsError
from ...util.reading import PlacedError, check_encoding
from ..findings import Findings
from ..records import Case
from . import cells, run_row
from .grid import Grid, read_grid, report_torn
from .layout import (
    COLUMNS,
    DEVICES,
    END,
    ENV_TYPE,
    IP,
    LEVEL,
    NAME,
    RESULT,
    SECONDS,
    SEQUENCE,
    START,
    STEM,
)


class AmbiguousFile(PlacedError):
    """The file may be right, but only the user can say how to read it."""


@dataclass(frozen=True)
class Spelling:
    """The user's word on what a file leaves open."""

    date_order: cells.DateOrder | None = None
    decimal_mark: cells.DecimalMark | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, kind in (("date_order", cells.DateOrder), ("decimal_mark", cells.DecimalMark)):
            value = getattr(self, name)
            if value not in (None, *get_args(kind)):
                raise CiResultsError(f"{name}={value!r}: choose from {get_args(kind)}")
        check_encoding(self.encoding)


@dataclass
class Table:
    """The rows that could be read. ``columns`` are in the order of the layout and of ``Case``."""

    columns: list[list[Any]]
    lines: list[int]
    positions: list[int]
    resolution: int
    """Of its times, in seconds."""
    complete: bool
    """False if a row was left out as unreadable."""
    run_rows: dict[int, str]
    """The Module cells of the rows that stand for runs, by line. They are not in ``columns``."""

    def cases(self) -> list[Case]:
        return list(map(Case, *self.columns))


def read_table(path: Path, spelling: Spelling, findings: Findings) -> Table:
    grid = read_grid(path, spelling.encoding, findings)
    distinct = [known.keys() for known in grid.distinct]
    try:
        moments = cells.Moments(distinct[START] | distinct[END], spelling.date_order)
        seconds = cells.seconds(distinct[SECONDS], spelling.decimal_mark, grid.delimiter)
    except cells.Ambiguous as doubt:
        index = next(index for index in (SECONDS, START, END) if doubt.cell in distinct[index])
        line = grid.lines[grid.columns[index].index(doubt.cell)]
        raise AmbiguousFile(
            path, f"{COLUMNS[index]}: {doubt}", line, grid.positions[index] + 1
        ) from None
    on_intel = any("XPU" in cell.upper() for cell in distinct[ENV_TYPE])
    parsers: dict[int, Callable[[str], Any]] = {
        IP: cells.required_text,
        ENV_TYPE: cells.required_text,
        DEVICES: cells.devices(distinct[DEVICES], on_intel),
        STEM: cells.required_text,
        NAME: cells.text,
        SEQUENCE: cells.sequence(distinct[SEQUENCE]),
        RESULT: cells.result,
        SECONDS: seconds,
        START: moments,
        END: moments,
        LEVEL: cells.text,
    }
    unreadable: set[int] = set()
    columns = [
        _parsed(grid, index, parsers[index], findings, unreadable) for index in range(len(COLUMNS))
    ]
    if grid.ends_abruptly and grid.lines:
        last_column = grid.positions.index(max(grid.positions))
        if columns[last_column][-1] is None or _ends_mid_level(grid):
            report_torn(findings, grid.lines[-1])
            unreadable.add(len(grid.lines) - 1)
    complete = not any(
        finding.is_damage and finding.kind != "torn" for finding in findings.folded()
    )
    lines = grid.lines
    of_runs = _rows_of_runs(columns[STEM])
    run_rows = {lines[row]: columns[NAME][row] for row in of_runs}
    if left_out := unreadable.union(of_runs):
        keep = [row not in left_out for row in range(len(lines))]
        columns = [list(compress(column, keep)) for column in columns]
        lines = list(compress(lines, keep))
    resolution = 60 if moments.lack_seconds else 1
    table = Table(columns, lines, grid.positions, resolution, complete, run_rows)
    if moments.lack_seconds and lines:
        message = "the times have lost their seconds, so wall times are only good to a minute"
        findings.add("warning", "no-seconds", lines[0], grid.positions[START] + 1, message)
    _mend_end_times(table, findings)
    return table


def _rows_of_runs(stems: list[str]) -> list[int]:
    if run_row.STEM not in stems:
        return []
    return [row for row, stem in enumerate(stems) if stem == run_row.STEM]


_TYPED = (SEQUENCE, RESULT, SECONDS, START, END)


def _parsed(
    grid: Grid, index: int, parse: Callable[[str], Any], findings: Findings, unreadable: set[int]
) -> list[Any]:
    """The values of a column. A bad cell is None, and its row is added to ``unreadable``."""
    values = {}
    expected = {}
    for cell in grid.distinct[index]:
        # A Chinese keyboard types full-width digits and letters. Names stay as they are.
        plain = cell if cell.isascii() or index not in _TYPED else normalize("NFKC", cell)
        try:
            values[cell] = parse(plain)
        except ValueError as error:
            expected[cell] = error
    column = grid.columns[index]
    if len(values) == len(column):  # all differ, as names do, so they are in order already
        return list(values.values())
    if expected:
        title = COLUMNS[index]
        position = grid.positions[index]
        may_end_torn = grid.ends_abruptly and position == max(grid.positions)
        for row, cell in enumerate(column):
            if cell not in expected:
                continue
            unreadable.add(row)
            if not (may_end_torn and row == len(column) - 1):
                message = f"{title} is {reprlib.repr(cell)}; expected {expected[cell]}"
                findings.add("error", f"bad {title}", grid.lines[row], position + 1, message)
    return list(map(values.get, column))


def _ends_mid_level(grid: Grid) -> bool:
    last = grid.columns[LEVEL][-1]
    return grid.positions[LEVEL] == max(grid.positions) and last != "" and "level".startswith(last)


def _mend_end_times(table: Table, findings: Findings) -> None:
    """MindSpore's runner writes the start as the end. A host's long cases give that away."""
    ips, seconds, starts, ends = (table.columns[index] for index in (IP, SECONDS, START, END))
    long_enough = table.resolution + 1
    suspects = {
        ip
        for ip, cost, start, end in zip(ips, seconds, starts, ends)
        if start == end and cost >= long_enough
    }
    if not suspects:
        return
    rows = defaultdict(list)
    for row, host in enumerate(zip(ips, table.columns[ENV_TYPE])):
        rows[host].append(row)
    for (ip, _), own in rows.items():
        if ip in suspects and all(starts[row] == ends[row] for row in own):
            message = (
                "End time equals Start Time, even for long cases; "
                "the end is taken as start + TimeCost"
            )
            line = table.lines[own[0]]
            column = table.positions[END] + 1
            findings.add("warning", "end-is-start", line, column, message, count=len(own))
            for row in own:
                ends[row] = starts[row] + seconds[row]
            _doubt_costs(table, own, findings)


def _doubt_costs(table: Table, rows: list[int], findings: Findings) -> None:
    """Without end times, only the starts can show that a spreadsheet took 56.060 for 56,060."""
    seconds = [table.columns[SECONDS][row] for row in rows]
    starts = [table.columns[START][row] for row in rows]
    span = max(starts) - min(starts)
    if (
        span
        and all(cost.is_integer() for cost in seconds)
        and median(seconds) > 10 * (span + table.resolution)
    ):
        message = (
            "TimeCost is whole numbers far beyond the span of Start Time; "
            "was its decimal point lost?"
        )
        findings.add(
            "warning", "lost-point", table.lines[rows[0]], table.positions[SECONDS] + 1, message
        )

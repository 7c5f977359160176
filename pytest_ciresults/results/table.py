"""The one reader of result CSVs: from cells to typed columns, with what is wrong on the way.

It works column by column and parses each distinct cell once, which is what makes it fast.
"""

from __future__ import annotations

import reprlib
from collections import defaultdict
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Callable, NamedTuple

from ..reading import PlacedError
from . import cells
from .findings import Findings
from .grid import Grid, read_grid, report_torn
from .layout import COLUMNS
from .records import Case

IP, ENV_TYPE, DEVICES, STEM, NAME, SEQUENCE, RESULT, SECONDS, START, END, LEVEL = range(len(COLUMNS))


class AmbiguousFile(PlacedError):
    """The file may be right, but only the user can say how to read it."""


class Spelling(NamedTuple):
    """The user's word on what a file leaves open."""

    date_order: cells.DateOrder | None = None
    decimal_mark: cells.DecimalMark | None = None


@dataclass
class Table:
    """The rows that could be read. ``columns`` are in the order of the layout, and of ``Case``'s fields."""

    columns: list[list[Any]]
    lines: list[int]
    positions: list[int]
    resolution: int
    """Of its times, in seconds."""
    complete: bool
    """False if a row was left out as unreadable."""

    def cases(self) -> list[Case]:
        return list(map(Case, *self.columns))


def read_table(path: Path, spelling: Spelling, findings: Findings) -> Table:
    grid = read_grid(path, findings)
    distinct = [set(column) for column in grid.columns]
    try:
        moments = cells.Moments(distinct[START] | distinct[END], spelling.date_order)
        seconds = cells.seconds(distinct[SECONDS], spelling.decimal_mark, grid.delimiter)
    except cells.Ambiguous as doubt:
        index = next(index for index in (SECONDS, START, END) if doubt.cell in distinct[index])
        line = grid.lines[grid.columns[index].index(doubt.cell)]
        raise AmbiguousFile(path, f"{COLUMNS[index]}: {doubt}", line, grid.positions[index] + 1) from None
    on_intel = any("XPU" in cell.upper() for cell in distinct[ENV_TYPE])
    parsers: list[Callable[[str], Any]] = [
        cells.required_text, cells.required_text, cells.devices(distinct[DEVICES], on_intel), cells.required_text,
        cells.text, cells.sequence(distinct[SEQUENCE]), cells.result, seconds, moments, moments, cells.text,
    ]  # fmt: skip
    unreadable: set[int] = set()
    columns = [
        _parsed(grid, index, distinct[index], parse, findings, unreadable) for index, parse in enumerate(parsers)
    ]
    last_column = grid.positions.index(max(grid.positions))
    if grid.ends_abruptly and grid.lines and (columns[last_column][-1] is None or _ends_mid_level(grid)):
        report_torn(findings, grid.lines[-1])
        unreadable.add(len(grid.lines) - 1)
    complete = not any(finding.kind != "torn" for finding in findings.folded())
    lines = grid.lines
    if unreadable:
        keep = [row not in unreadable for row in range(len(lines))]
        columns, lines = [list(compress(column, keep)) for column in columns], list(compress(lines, keep))
    table = Table(columns, lines, grid.positions, 60 if moments.lack_seconds else 1, complete)
    if moments.lack_seconds and lines:
        message = "the times have lost their seconds, so wall times are only good to a minute"
        findings.add("warning", "no-seconds", lines[0], grid.positions[START] + 1, message)
    _mend_end_times(table, findings)
    return table


def _parsed(
    grid: Grid, index: int, distinct: set[str], parse: Callable[[str], Any], findings: Findings, unreadable: set[int]
) -> list[Any]:
    values, expected = {}, {}
    for cell in distinct:
        try:
            values[cell] = parse(cell)
        except ValueError as error:
            expected[cell] = error
    column = grid.columns[index]
    if expected:
        may_be_torn = len(column) - 1 if grid.ends_abruptly and grid.positions[index] == max(grid.positions) else None
        for row in compress(range(len(column)), map(expected.__contains__, column)):
            unreadable.add(row)
            if row != may_be_torn:
                message = f"{COLUMNS[index]} is {reprlib.repr(column[row])}; expected {expected[column[row]]}"
                findings.add("error", f"bad {COLUMNS[index]}", grid.lines[row], grid.positions[index] + 1, message)
    return list(map(values.get, column))


def _ends_mid_level(grid: Grid) -> bool:
    last = grid.columns[LEVEL][-1]
    return grid.positions[LEVEL] == max(grid.positions) and last != "" and "level".startswith(last)


def _mend_end_times(table: Table, findings: Findings) -> None:
    """MindSpore's runner writes the start as the end. It shows where all of a host's long cases have it."""
    ips, seconds, starts, ends = (table.columns[index] for index in (IP, SECONDS, START, END))
    long_enough = table.resolution + 1
    suspects = {ip for ip, cost, start, end in zip(ips, seconds, starts, ends) if start == end and cost >= long_enough}
    if not suspects:
        return
    rows = defaultdict(list)
    for row, host in enumerate(zip(ips, table.columns[ENV_TYPE])):
        rows[host].append(row)
    for (ip, _), own in rows.items():
        if ip in suspects and all(starts[row] == ends[row] for row in own):
            message = "End time equals Start Time, even for long cases; the end is taken as start + TimeCost"
            findings.add("warning", "end-is-start", table.lines[own[0]], table.positions[END] + 1, message, len(own))
            for row in own:
                ends[row] = starts[row] + seconds[row]

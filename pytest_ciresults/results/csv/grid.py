"""Finding the result table in a file, whatever its delimiter, titles and order of columns."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from ...util.errors import CiResultsError
from ...util.reading import MIB, PlacedError, read_start, read_text
from ..findings import Findings
from .layout import COLUMNS, HEADER, LEVEL, NAME, RESULT, SEQUENCE, STEM

MAX_BYTES = 1024 * MIB
MAX_ROWS = 5_000_000
MAX_CELL = MIB
HEADER_SEARCH_BYTES = 64 * 1024

_ENCODING_ADVICE = "save the file as UTF-8, or pass --encoding with a name such as gbk or cp1252"
_DELIMITERS = ",;\t|"
_CHUNK = 500  # rows; they are turned into columns while still in the processor's cache
_A_ROW = re.compile(r".*[,;\t]\d+[,;\t][A-Za-z]+[,;\t][\d.,]+[,;\t]\d{4}-\d\d-\d\d ")


class NotAResultFile(PlacedError):
    """The file has no header that resembles the layout's."""


class LostHeader(NotAResultFile):
    """It may have been one: it is empty, ends within the header, or has rows of results."""


class BadHeader(PlacedError):
    """The file is meant as a result file, and its header is damaged."""


@dataclass
class Grid:
    """The cells of the layout's eleven columns, as they stand in the file."""

    delimiter: str
    positions: list[int]
    """Where each of the layout's columns stands in the file, from 0."""
    columns: list[list[str]] = field(default_factory=lambda: [[] for _ in COLUMNS])
    distinct: list[dict[str, str]] = field(default_factory=lambda: [{} for _ in COLUMNS])
    """Each column's cells, once. Equal cells share one string, which saves most of the memory."""
    lines: list[int] = field(default_factory=list)
    """The line on which each row begins."""
    ends_abruptly: bool = False
    """Whether the last row has no line end."""


class _Misshapen(NamedTuple):
    """A row with too few or too many cells."""

    line: int
    cells: int


def _simplified(title: str) -> str:
    """Without case, spacing, punctuation and a unit of seconds."""
    return re.sub(r"[(\[]s(ec(ond)?s?)?[)\]]|[\W_]", "", normalize("NFKC", title).lower())


_TITLES = [_simplified(title) for title in COLUMNS]


def find_header(path: Path, encoding: str | None = None) -> tuple[int, str, list[str]]:
    """How many lines the header and all before it take, the delimiter, and the titles."""
    try:
        start = read_start(path, MAX_BYTES, HEADER_SEARCH_BYTES, encoding)
    except PlacedError as error:
        if error.line:
            raise BadHeader(path, error.cause, error.line) from error
        raise NotAResultFile(path, error.cause) from error
    number, delimiter, titles = _likeliest_header(start)
    if _count_known(titles) <= len(COLUMNS) // 2:
        if not start.strip():
            raise LostHeader(path, "not a result file: it is empty", 1, 1)
        cause = f"not a result file: it has no header with {COLUMNS[0]}, {COLUMNS[1]} and so on"
        if HEADER.startswith(start.strip()) or _A_ROW.match(start):
            raise LostHeader(path, cause, 1, 1)
        raise NotAResultFile(path, cause, 1, 1)
    for title, simple in zip(COLUMNS, _TITLES):
        if titles.count(simple) != 1:
            fault = "appears twice; remove one" if simple in titles else "is missing; restore it"
            raise BadHeader(path, f"the column {title!r} {fault}", number, 1)
    return number, delimiter, titles


def _likeliest_header(start: str) -> tuple[int, str, list[str]]:
    """The first line and delimiter that give the most of the layout's titles, and those titles."""
    best: tuple[int, str, list[str]] = (0, ",", [])
    most_known = 0
    for number, line in enumerate(islice(io.StringIO(start, newline=""), 100), 1):
        for delimiter in _DELIMITERS:
            rows = csv.reader([line.replace("\0", "")], delimiter=delimiter, skipinitialspace=True)
            titles = [_simplified(cell) for cell in next(rows, [])]
            known = _count_known(titles)
            if known > most_known:
                most_known = known
                best = (number, delimiter, titles)
    return best


def _count_known(titles: list[str]) -> int:
    return len(set(titles) & set(_TITLES))


def is_result_file(path: Path) -> bool:
    """Damaged or not."""
    try:
        return path.is_file() and bool(find_header(path))
    except PlacedError as error:
        return isinstance(error, BadHeader)


def read_grid(path: Path, encoding: str | None, findings: Findings) -> Grid:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    skipped, delimiter, titles = find_header(path, encoding)
    text = read_text(path, MAX_BYTES, encoding, _ENCODING_ADVICE)
    if text.count("\n") > MAX_ROWS + skipped:
        raise CiResultsError(f"{path}: over the limit of {MAX_ROWS:,} rows; split the file")
    if "\0" in text:  # a power cut leaves these at the end, and csv refuses them before Python 3.11
        text = text.rstrip("\0").replace("\0", "\\x00")
    positions = [titles.index(title) for title in _TITLES]
    grid = Grid(delimiter, positions, ends_abruptly=text[-1] not in "\r\n")
    unended_line = None
    if grid.ends_abruptly:
        unended_line = text.count("\n") + text.count("\r") - text.count("\r\n") + 1
    # A StringIO would take four bytes for each character.
    source = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline="")
    del text
    reader = csv.reader(islice(source, skipped, None), delimiter=delimiter, skipinitialspace=True)
    width = len(titles)
    sequence = positions[SEQUENCE]
    result = positions[RESULT]
    rows = []
    line = skipped + 1
    # A row of the wrong width is reported once it is known whether it is the last, and so torn.
    misshapen: _Misshapen | None = None
    try:
        for row in reader:
            if misshapen and any(row):
                _report_width(findings, misshapen, width)
                misshapen = None
            if len(row) == width and row[sequence].isdigit() and row[result]:
                rows.append(row)
                grid.lines.append(line)
            elif not _is_decoration(row, titles, positions):
                # Some programs leave out an empty last cell. So does a kill, but with no line end.
                lacks_level = len(row) == positions[LEVEL] == width - 1
                if lacks_level and skipped + reader.line_num != unended_line:
                    row.append("")
                if max(positions) < len(row) and not any(map(str.strip, row[width:])):
                    rows.append(row)
                    grid.lines.append(line)
                else:
                    misshapen = _Misshapen(line, len(row))
            if len(rows) == _CHUNK:
                _store(rows, grid)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise PlacedError(
            path, f"{error}; look for a quote that is never closed", line, 1
        ) from error
    _store(rows, grid)
    if misshapen and grid.ends_abruptly and misshapen.cells < width:
        report_torn(findings, misshapen.line)
        grid.ends_abruptly = False
    elif misshapen:
        _report_width(findings, misshapen, width)
    return grid


def report_torn(findings: Findings, line: int) -> None:
    message = "the last line is cut short, as by a kill; the rows before it are read"
    findings.add("error", "torn", line, 1, message)


def _report_width(findings: Findings, row: _Misshapen, width: int) -> None:
    message = (
        f"the row has {row.cells} cells, and the header {width}; check its delimiters and quotes"
    )
    findings.add("error", "cell-count", row.line, 1, message)


def _is_decoration(row: list[str], titles: list[str], positions: list[int]) -> bool:
    """An empty row, a line of prose, a row of totals, or the header of a file joined to this."""
    filled = [cell.strip() for cell in row if cell.strip(" \t\x1a")]
    if len(filled) == 1 and (filled[0].startswith(("#", "```")) or _is_prose(filled[0])):
        return True
    if len(row) == len(titles):
        naming_cells = [row[positions[column]] for column in (STEM, NAME, RESULT)]
        if not any(map(str.strip, naming_cells)):
            return True
    return not filled or list(map(_simplified, row)) == titles


def _is_prose(cell: str) -> bool:
    """Neither the start of a torn row, nor a whole one with another delimiter."""
    return " " in cell and len(re.split(rf"[\s{_DELIMITERS}]+", cell)) < len(COLUMNS)


def _store(rows: list[list[str]], grid: Grid) -> None:
    if rows:
        by_position = list(zip(*rows))
        for column, position, known in zip(grid.columns, grid.positions, grid.distinct):
            column += map(known.setdefault, by_position[position], by_position[position])
        rows.clear()

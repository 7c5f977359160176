"""Reading a column's cells as spreadsheets and people spell them.

Each function takes a column's distinct cells, since one cell often settles how to read another, and
returns a parser for one cell. A parser raises ValueError with what it expected.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from datetime import datetime
from typing import Callable, Literal

from .layout import from_text
from .records import EPOCH, RESULTS, Result

DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal[".", ","]


class Ambiguous(Exception):
    def __init__(self, cell: str, message: str) -> None:
        super().__init__(message)
        self.cell = cell


def text(cell: str) -> str:
    return from_text(cell.strip())


def required_text(cell: str) -> str:
    if not (value := text(cell)):
        raise ValueError("some text")
    return value


_RESULT_WORDS: dict[str, Result] = {
    **{result: result for result in RESULTS},
    "passed": "pass", "failed": "fail", "failure": "fail", "errored": "error", "skipped": "skip",
    "xfailed": "xfail", "xpassed": "xpass", "crashed": "crash", "timedout": "timeout",
}  # fmt: skip


def result(cell: str) -> Result:
    try:
        return _RESULT_WORDS[re.sub(r"[\s_-]", "", cell.lower())]
    except KeyError:
        raise ValueError(f"one of {', '.join(RESULTS)}") from None


def devices(cells: Collection[str], has_subdevices: bool) -> Callable[[str], tuple[str, ...]]:
    # A numeric column may come back as 4.0, which only Intel's naming could mean literally.
    as_floats = not has_subdevices and all(re.fullmatch(r"\s*\d+[.,]0+\s*", cell) for cell in cells)

    def parse(cell: str) -> tuple[str, ...]:
        ids = tuple(part.strip() for part in text(cell).split("+"))
        if not all(len(each.split()) == 1 for each in ids):
            raise ValueError("a device such as 4, or several such as 0+1")
        return (re.split("[.,]", ids[0])[0],) if as_floats else ids

    return parse


_SPACING = re.compile(r"[\s'\u2019]")


def sequence(cells: Collection[str]) -> Callable[[str], int]:
    as_floats = all(re.search(r"[.,]0+\s*$", cell) for cell in cells)

    def parse(cell: str) -> int:
        if not cell.isdigit():
            cell = _SPACING.sub("", cell)
            cell = re.sub(r"[.,]0+$" if as_floats else r"[.,]00?$", "", cell)
            cell = re.sub(r"[.,](?=\d{3}(\D|$))", "", cell)
        if not (cell.isascii() and cell.isdigit() and len(cell) <= 12):
            raise ValueError("a whole number from 0")
        return int(cell)

    return parse


_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def seconds(cells: Collection[str], mark: DecimalMark | None, delimiter: str) -> Callable[[str], float]:
    decimal = _decimal_mark(cells, delimiter, mark)
    grouping = "," if decimal == "." else "."

    def parse(cell: str) -> float:
        if decimal == "," or not _NUMBER.fullmatch(cell):
            whole, point, fraction = _SPACING.sub("", cell).removesuffix("s").partition(decimal)
            if _GROUPED[grouping].fullmatch(whole):
                whole = whole.replace(grouping, "")
            cell = f"{whole}.{fraction}" if point else whole
            if grouping in whole or not _NUMBER.fullmatch(cell):
                raise ValueError(f"seconds, such as 56{decimal}060")
        if (value := float(cell)) >= 1e9:
            raise ValueError("fewer than 1,000,000,000 seconds")
        return value

    return parse


def _decimal_mark(cells: Collection[str], delimiter: str, if_open: DecimalMark | None) -> DecimalMark:
    with_comma = sorted(cell for cell in cells if "," in cell)
    dotted = [cell.strip() for cell in cells if "." in cell] if with_comma else []
    if not with_comma or any(cell.rfind(".") > cell.rfind(",") for cell in with_comma):
        return "."
    could_be_thousands = all(_GROUPED[","].fullmatch(cell.strip()) for cell in with_comma)
    if any("," not in cell and not _GROUPED["."].fullmatch(cell) for cell in dotted):
        if not could_be_thousands:
            return "."  # the cells with commas are then reported as they stand
    elif not could_be_thousands or (not dotted and (len(with_comma) == len(cells) or delimiter == ";")):
        return ","
    if if_open:
        return if_open
    cell = with_comma[0]
    raise Ambiguous(cell, f"the comma in {cell!r} may mark decimals or thousands; pass --decimal-mark=, or =.")


_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MOMENT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
    r"(?P<a>\d{4}|\d\d?|[a-z]{3,9})(?P<mark>[-/.年\s]{0,2})(?P<b>\d\d?|[a-z]{3,9})[-/.,月\s]{0,2}(?P<c>\d{4}|\d\d?)"
    r"[日t_,\s]+(?P<before>上午|下午)?\s*(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,]\d+)?)?"
    r"\s*(?P<after>[ap])?\.?m?\.?\s*(?:z|utc|[+-]\d\d:?\d\d)?",
    re.ASCII,
)
_STANDARD = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", re.ASCII)
_SPREADSHEET_DAYS = re.compile(r"\d{5}([.,]\d+)?", re.ASCII)
_DAYS_TO_1970 = 25569


def _match(cell: str) -> re.Match[str] | None:
    return _MOMENT.fullmatch(" ".join(cell.lower().split()).lstrip("'"))


class Moments:
    """Local times, as seconds since 1970."""

    def __init__(self, cells: Collection[str], order: DateOrder | None) -> None:
        unusual = [(cell, match) for cell in cells if not _STANDARD.fullmatch(cell) and (match := _match(cell))]
        self.lack_seconds = any(match["second"] is None for _, match in unusual)
        self._order = _date_order(unusual, order)

    def __call__(self, cell: str) -> float:
        try:
            if _STANDARD.fullmatch(cell):
                return _since_1970(datetime.fromisoformat(cell))
            if _SPREADSHEET_DAYS.fullmatch(cell.strip()):
                return round((float(cell.replace(",", ".")) - _DAYS_TO_1970) * 86400)
            if match := _match(cell):
                return _since_1970(self._moment(match))
        except ValueError:
            pass
        raise ValueError("a time such as 2025-01-07 00:52:56")

    def _moment(self, match: re.Match[str]) -> datetime:
        a, b, c = match["a"], match["b"], match["c"]
        if len(a) == 4 and a.isdigit():
            year, month, day = a, b, c
        elif a.isalpha() or (b.isdigit() and self._order == "mdy"):
            month, day, year = a, b, c
        else:
            day, month, year = a, b, c
        hour, half = int(match["hour"]), match["before"] or match["after"]
        if half:
            hour = hour % 12 + (12 if half in ("p", "下午") else 0)
        return datetime(
            int(year) + (2000 if len(year) <= 2 else 0),
            int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1,
            int(day), hour, int(match["minute"]), int(match["second"] or 0),
        )  # fmt: skip


def _since_1970(moment: datetime) -> float:
    if not 1970 <= moment.year < 5000:
        raise ValueError(moment)
    return (moment - EPOCH).total_seconds()


def _date_order(unusual: list[tuple[str, re.Match[str]]], if_open: DateOrder | None) -> DateOrder:
    open_dates = [
        (cell, int(match["a"]), int(match["b"]), match["mark"])
        for cell, match in unusual
        if len(match["a"]) < 3 and match["b"].isdigit() and match["a"].isdigit()
    ]
    if any(first > 12 for _, first, _, _ in open_dates):
        return "dmy"
    if any(second > 12 for _, _, second, _ in open_dates):
        return "mdy"
    if if_open:
        return if_open
    # Where dates are written with dots, the day comes first.
    for cell in sorted(cell for cell, first, second, mark in open_dates if first != second and "." not in mark):
        raise Ambiguous(cell, f"{cell!r} may have the day or the month first; pass --date-order=dmy or =mdy")
    return "dmy"

"""Reading a column's cells as spreadsheets and people spell them.

Most functions take a column's distinct cells, since one cell often settles how to read another,
and return a parser for one cell. A parser raises ValueError with what it expected.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from datetime import datetime
from itertools import filterfalse
from typing import Callable, Literal, get_args
from unicodedata import normalize

from ..records import EPOCH, RESULTS, Result
from .layout import from_text

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]


class Ambiguous(Exception):
    def __init__(self, cell: str, message: str) -> None:
        super().__init__(message)
        self.cell = cell


def text(cell: str) -> str:
    return from_text(cell.strip()) if "'" in cell else cell.strip()


def required_text(cell: str) -> str:
    value = text(cell)
    if not value:
        raise ValueError("some text")
    return value


_RESULT_WORDS: dict[str, Result] = {
    **{result: result for result in RESULTS},
    "passed": "pass",
    "failed": "fail",
    "failure": "fail",
    "errored": "error",
    "skipped": "skip",
    "xfailed": "xfail",
    "xpassed": "xpass",
    "crashed": "crash",
    "timedout": "timeout",
}


def result(cell: str) -> Result:
    try:
        return _RESULT_WORDS[re.sub(r"[\s_-]", "", cell.lower())]
    except KeyError:
        raise ValueError(f"one of {', '.join(RESULTS)}") from None


_FULL_WIDTH = {ord(char) + 0xFEE0: char for char in "0123456789+"}


def devices(cells: Collection[str], has_subdevices: bool) -> Callable[[str], tuple[str, ...]]:
    # A numeric column may come back as 4.0, which only Intel's naming could mean literally.
    as_floats = not has_subdevices and all(
        re.fullmatch(r"[\d\s+]+([.,]0+)?\s*", cell) for cell in cells
    )

    def parse(cell: str) -> tuple[str, ...]:
        ids = tuple(part.strip() for part in text(cell).translate(_FULL_WIDTH).split("+"))
        if not all(len(device.split()) == 1 for device in ids):
            raise ValueError("a device such as 4, or several such as 0+1")
        return tuple(re.split("[.,]", device)[0] for device in ids) if as_floats else ids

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


def seconds(
    cells: Collection[str], mark: DecimalMark | None, delimiter: str
) -> Callable[[str], float]:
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
        value = float(cell)
        if value >= 1e9:
            raise ValueError("fewer than 1,000,000,000 seconds")
        return value

    return parse


def _decimal_mark(
    cells: Collection[str], delimiter: str, if_open: DecimalMark | None
) -> DecimalMark:
    """The mark that the column's cells show. If they fit both, only the user knows."""
    with_comma = sorted(cell for cell in cells if "," in cell)
    if not with_comma or any(cell.rfind(".") > cell.rfind(",") for cell in with_comma):
        return "."
    dotted = [cell.strip() for cell in cells if "." in cell]
    has_decimal_point = any(
        "," not in cell and not _GROUPED["."].fullmatch(cell) for cell in dotted
    )
    could_be_thousands = all(_GROUPED[","].fullmatch(cell.strip()) for cell in with_comma)
    if not could_be_thousands:
        # Beside a decimal point, the cells with commas are reported as they stand.
        return "." if has_decimal_point else ","
    # Spreadsheets use semicolons where the comma marks decimals.
    if not dotted and (len(with_comma) == len(cells) or delimiter == ";"):
        return ","
    if if_open:
        return if_open
    cell = with_comma[0]
    raise Ambiguous(
        cell, f"the comma in {cell!r} may mark decimals or thousands; pass --decimal-mark=, or =."
    )


_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MOMENT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
    # The date's three parts, whose order is settled later.
    r"(?P<a>\d{4}|\d\d?|[a-z]{3,9})(?P<mark>[-/.年\s]{0,2})"
    r"(?P<b>\d\d?|[a-z]{3,9})[-/.,月\s]{0,2}"
    r"(?P<c>\d{4}|\d\d?)"
    r"[日t_,\s]+(?P<before>上午|下午)?\s*(?P<hour>\d\d?)[:.时](?P<minute>\d\d)"
    r"(?:[:.分](?P<second>\d\d)(?:[.,]\d+)?)?[分秒]?"
    r"\s*(?P<after>[ap])?\.?m?\.?\s*(?:z|utc|gmt)?(?:[+-]\d\d?(?::?\d\d)?)?",
    re.ASCII,
)
_STANDARD = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", re.ASCII)
_SPREADSHEET_DAYS = re.compile(r"\d{5}([.,]\d+)?", re.ASCII)
_DAYS_TO_1970 = 25569
_UNDELIMITED = re.compile(r"^(\d{4})(\d\d)(\d\d)[t _-]?(\d\d)(\d\d)(\d\d)", re.ASCII)
# As `date` prints it.
_YEAR_LAST = re.compile(r"^(.*?) (\d\d:\d\d:\d\d) (?:[a-z]{3,4} )?(\d{4})$", re.ASCII)
_OLDEST_SHORT_YEAR = 15  # no result file is older, so 25/01/07 is not a day in 2007


def _match(cell: str) -> re.Match[str] | None:
    plain = " ".join(normalize("NFKC", cell).lower().split()).lstrip("'")
    if match := _MOMENT.fullmatch(plain):
        return match
    plain = _YEAR_LAST.sub(r"\1 \3 \2", plain)
    plain = _UNDELIMITED.sub(r"\1-\2-\3 \4:\5:\6", plain)
    return _MOMENT.fullmatch(plain)


class Moments:
    """Parses local times into seconds since 1970.

    A cell is in our own form, a spreadsheet's count of days, or any date and time that ``_MOMENT``
    matches. The order of day, month and year is settled once, from all cells of the file.

    Attributes:
        lack_seconds: Whether a cell has only hours and minutes.
    """

    def __init__(self, cells: Collection[str], order: DateOrder | None) -> None:
        unusual = []
        for cell in sorted(filterfalse(_STANDARD.fullmatch, cells)):
            if match := _match(cell):
                unusual.append((cell, match))
        self.lack_seconds = any(match["second"] is None for _, match in unusual)
        self._order = _date_order(unusual, order)

    def __call__(self, cell: str) -> float:
        try:
            if _STANDARD.fullmatch(cell):
                return _since_1970(datetime.fromisoformat(cell))
            if _SPREADSHEET_DAYS.fullmatch(cell.strip()):
                return round((float(cell.replace(",", ".")) - _DAYS_TO_1970) * 86400, 0)
            if match := _match(cell):
                return _since_1970(self._moment(match))
        except ValueError:
            pass
        raise ValueError("a time such as 2025-01-07 00:52:56")

    def _moment(self, match: re.Match[str]) -> datetime:
        parts = match.group("a", "b", "c")
        first, second, _ = parts
        starts_with_year = (len(first) == 4 and first.isdigit()) or match["mark"] == "年"
        if starts_with_year or (_is_open(match) and self._order == "ymd"):
            year, month, day = parts
        elif first.isalpha() or (second.isdigit() and self._order == "mdy"):
            month, day, year = parts
        else:
            day, month, year = parts
        hour = int(match["hour"])
        if half := match["before"] or match["after"]:
            hour %= 12
            if half in ("p", "下午"):
                hour += 12
        return datetime(
            year=int(year) + 2000 if len(year) <= 2 else int(year),
            month=int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1,
            day=int(day),
            hour=hour,
            minute=int(match["minute"]),
            second=int(match["second"] or 0),
        )


def _since_1970(moment: datetime) -> float:
    if not 1970 <= moment.year < 5000:
        raise ValueError(moment)
    return (moment - EPOCH).total_seconds()


def _is_open(match: re.Match[str]) -> bool:
    """Whether the date's form leaves the order of its parts open."""
    return (
        len(match["a"]) < 3
        and match["a"].isdigit()
        and match["b"].isdigit()
        and match["mark"] != "年"
    )


def _date_order(unusual: list[tuple[str, re.Match[str]]], if_open: DateOrder | None) -> DateOrder:
    """The order that makes a date of every cell. If several do and differ, only the user knows."""
    dates = {match.group("a", "mark", "b", "c"): cell for cell, match in unusual if _is_open(match)}
    readings = {
        order: [_read_as(order, a, b, c) for a, _, b, c in dates] for order in get_args(DateOrder)
    }
    fewest_faults = min(own.count(None) for own in readings.values())
    orders: list[DateOrder] = [
        order for order, own in readings.items() if own.count(None) == fewest_faults
    ]
    if if_open and (if_open in orders or any(len(c) <= 2 for *_, c in dates)):
        return if_open
    for index, ((_, mark, _, _), cell) in enumerate(dates.items()):
        # Where dates are written with dots, the day comes first.
        if "." not in mark and len({readings[order][index] for order in orders} - {None}) > 1:
            choices = " or =".join(orders)
            raise Ambiguous(
                cell, f"{cell!r} can be read as more than one date; pass --date-order={choices}"
            )
    return orders[0]


def _read_as(order: DateOrder, *parts: str) -> tuple[int, int, int] | None:
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    is_a_date = int(year) >= _OLDEST_SHORT_YEAR and 1 <= int(month) <= 12 and 1 <= int(day) <= 31
    return (int(year), int(month), int(day)) if is_a_date else None

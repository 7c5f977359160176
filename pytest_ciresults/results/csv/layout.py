"""The layout of the result CSV, which is that of MindSpore's CI."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import timedelta
from functools import lru_cache

from ..records import EPOCH, Case

COLUMNS = (
    "Environment IP",
    "Env Type",
    "Device ID",
    "Case Name",
    "Module",
    "Sequence",
    "Result",
    "TimeCost",
    "Start Time",
    "End time",
    "Case Level",
)
HEADER = ",".join(COLUMNS) + "\n"
IP, ENV_TYPE, DEVICES, STEM, NAME, SEQUENCE, RESULT, SECONDS, START, END, LEVEL = range(
    len(COLUMNS)
)

# Apostrophes already in front get one more, so that reading can always take exactly one away.
_FORMULA = re.compile(r"'*[ ]*[=+\-@\t\r\n]")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')


def format_row(case: Case, sequence: int | None = None) -> str:
    """The case's line of the CSV, under its own Sequence or another."""
    if sequence is None:
        sequence = case.sequence
    offset = case.utc_offset or 0
    level = _text_cell(case.level) if case.level else ""
    devices = case.devices[:1] if case.lists_first_device else case.devices
    return (
        f"{_leading_cells(case.ip, case.env_type, devices, case.stem)},{_text_cell(case.name)},"
        f"{sequence},{case.result},{case.seconds:.3f},{_time_cell(int(case.start + offset))},"
        f"{_time_cell(int(case.end + offset))},{level}\n"
    )


def join_cells(cells: Iterable[str]) -> str:
    """A line from cells that were read from a result file."""
    return ",".join(map(_quoted, cells)) + "\n"


def as_text(value: str) -> str:
    """Keep a spreadsheet from running ``value`` as a formula."""
    return "'" + value if _FORMULA.match(value) else value


def from_text(cell: str) -> str:
    """Undo ``as_text``."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _quoted(cell: str) -> str:
    # Before Python 3.13, the csv module leaves a carriage return bare in a file with LF line ends.
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def _text_cell(value: str) -> str:
    return value if value.isidentifier() else _quoted(as_text(value))


@lru_cache(maxsize=1024)
def _leading_cells(ip: str, env_type: str, devices: tuple[str, ...], stem: str) -> str:
    return ",".join(map(_text_cell, (ip, env_type, "+".join(devices), stem)))


@lru_cache(maxsize=1024)
def _time_cell(second: int) -> str:
    return (EPOCH + timedelta(seconds=second)).isoformat(" ")

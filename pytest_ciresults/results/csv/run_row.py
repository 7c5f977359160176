"""The row that stands for a whole run, so that a bad run shows in a CSV without its journal.

It is the file's last row from the run's first moment to its last write. It stays for good only
where the run was bad and no other row shows that. Readers of this package never take it for a case.
"""

from __future__ import annotations

import codecs
import io
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Callable

from ..records import Case, Result, Run
from .layout import HEADER, format_row

STEM = "(ciresults)"  # no test file can be imported under this name
NOTHING = "none"  # for the cells that may not be empty

_GOOD_STATUSES = (0, 5)  # pytest exits with 5 if it has selected no test
_LONGEST_ROW = 200  # bytes


def run_row(run: Run, sequence: int, has_failing_row: bool) -> str:
    """The run's row as it should stand now. Empty if the run needs none."""
    if has_failing_row and run.exit_status is not None:
        return ""
    if run.exit_status is None or run.unreached:
        return _row(run, sequence, "interrupted", "did not finish")
    if run.exit_status not in _GOOD_STATUSES:
        return _row(run, sequence, "error", f"ended with exit status {run.exit_status}")
    return ""


def run_row_of(run: Run, sequence: int) -> str:
    """For a run whose record has its cases."""
    return run_row(run, sequence, has_failing_row=any(case.failed for case in run.cases))


def row_of_run_without_cases(run: Run, sequence: int) -> str:
    """For a run that ends beside an earlier run's rows, which must never pass for its own."""
    return _row(
        run, sequence, "error", f"had no case, and ended with exit status {run.exit_status}"
    )


def _row(run: Run, sequence: int, result: Result, text: str) -> str:
    time = run.start + run.utc_offset
    before, after = _around_sequence(f"run {run.id} {text}", result, time)
    return f"{before},{sequence},{after}"


@lru_cache(maxsize=8)
def _around_sequence(name: str, result: Result, time: float) -> tuple[str, str]:
    """The row is written anew after every case, and only its Sequence changes."""
    as_case = Case(
        ip=NOTHING,
        env_type=NOTHING,
        devices=(NOTHING,),
        stem=STEM,
        name=name,
        sequence=-1,
        result=result,
        seconds=0.0,
        start=time,
        end=time,
    )
    before, _, after = format_row(as_case).rpartition(",-1,")
    return before, after


def run_id_in(name: str) -> str:
    """``name`` is the Module cell of a run's row."""
    return name.removeprefix("run ").partition(" ")[0]


def _is_row_of(run_id: str, line: bytes) -> bool:
    return f",{STEM},run {run_id} ".encode() in line


def replace_run_row(file: io.FileIO, run_id: str, rows: str) -> None:
    """Write ``rows`` over the run's row if the file ends in it, and else after the end.

    It takes one write, so a kill finds the old rows or the new. On a full disk, the old ones stay.
    """
    size = file.seek(0, os.SEEK_END)
    tail = os.pread(file.fileno(), _LONGEST_ROW, max(size - _LONGEST_ROW, 0))
    last_row = tail[tail.rfind(b"\n", 0, -1) + 1 :]
    replaced = last_row if _is_row_of(run_id, last_row) else b""
    start = file.seek(size - len(replaced))
    data = rows.encode()
    try:
        while data:
            data = data[file.write(data) :]
    except OSError:
        with suppress(OSError):
            file.truncate(size)
            os.pwrite(file.fileno(), replaced, start)
        raise
    if file.tell() < size:
        file.truncate()


def add_to_earlier_rows(
    csv_path: Path, run: Run, row_of: Callable[[Run, int], str] = run_row_of
) -> None:
    """Add the run's row, so that an earlier run's rows do not speak for it until it has a case.

    A file of another layout is left as it is, since one of our rows would damage it.
    """
    with io.FileIO(csv_path, "r+") as file:
        content = file.readall()
        lines = content.removeprefix(codecs.BOM_UTF8).splitlines()
        if lines[:1] == HEADER.encode().splitlines():
            line_break = "" if content.endswith(b"\n") else "\n"
            sequence = sum(not _is_row_of(run.id, line) for line in lines[1:])
            replace_run_row(file, run.id, line_break + row_of(run, sequence))

"""What a schema cannot see in a result CSV: its numbering, and times that contradict each other."""

from __future__ import annotations

from collections.abc import Container

from ..findings import Findings, Severity
from .layout import END, SECONDS, SEQUENCE, START
from .table import Table

# Between phases, pytest formats tracebacks and waits for reruns, which TimeCost leaves out.
ODD_GAP = 5.0
IMPOSSIBLE_GAP = 60.0


def check_sequence(table: Table, findings: Findings, severity: Severity = "error") -> None:
    if not table.complete:  # the gap of an unreadable row has been reported with that row
        return
    numbers = table.columns[SEQUENCE]
    if numbers == list(range(len(numbers))):
        return
    column = table.positions[SEQUENCE] + 1
    expected = 0
    for number, line in sorted(zip(numbers, table.lines)):
        if number < expected:
            message = f"Sequence {number} is repeated"
            findings.add(severity, "sequence-repeat", line, column, message)
        elif number > expected:
            message = f"Sequence has a gap: {expected} is missing before {number}"
            findings.add(severity, "sequence-gap", line, column, message)
        expected = number + 1


def check_times(table: Table, findings: Findings, confirmed: Container[int]) -> None:
    """``confirmed`` has the Sequence of each row that a journal vouches for."""
    slack = table.resolution + 0.5
    end_column = table.positions[END] + 1
    seconds_column = table.positions[SECONDS] + 1
    columns = (table.columns[index] for index in (SEQUENCE, SECONDS, START, END))
    for line, number, seconds, start, end in zip(table.lines, *columns):
        gap = end - start - seconds
        if end < start:
            message = "End time is before Start Time"
            findings.add("error", "end-before-start", line, end_column, message)
        elif not -slack < gap < slack + ODD_GAP and number not in confirmed:
            message = (
                f"TimeCost is {seconds:.3f} s, "
                f"but Start Time and End time are {end - start:.0f} s apart"
            )
            if 0 < gap < slack + IMPOSSIBLE_GAP:
                findings.add("warning", "long-gap", line, seconds_column, message)
            else:
                findings.add("error", "time-contradiction", line, seconds_column, message)

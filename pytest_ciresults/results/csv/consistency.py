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
    numbers, column = table.columns[SEQUENCE], table.positions[SEQUENCE] + 1
    if (
        numbers == list(range(len(numbers))) or not table.complete
    ):  # an unreadable row has been told already
        return
    expected = 0
    for number, line in sorted(zip(numbers, table.lines)):
        if number < expected:
            findings.add(
                severity, "sequence-repeat", line, column, f"Sequence {number} is repeated"
            )
        elif number > expected:
            message = f"Sequence has a gap: {expected} is missing before {number}"
            findings.add(severity, "sequence-gap", line, column, message)
        expected = number + 1


def check_times(table: Table, findings: Findings, confirmed: Container[int]) -> None:
    """``confirmed`` has the Sequence of each row that a journal vouches for."""
    slack, end_column = table.resolution + 0.5, table.positions[END] + 1
    columns = (table.columns[index] for index in (SEQUENCE, SECONDS, START, END))
    for line, number, seconds, start, end in zip(table.lines, *columns):
        gap = end - start - seconds
        if end < start:
            findings.add(
                "error", "end-before-start", line, end_column, "End time is before Start Time"
            )
        elif not -slack < gap < slack + ODD_GAP and number not in confirmed:
            message = f"TimeCost is {seconds:.3f} s, but Start Time and End time are {end - start:.0f} s apart"
            if 0 < gap < slack + IMPOSSIBLE_GAP:
                findings.add("warning", "long-gap", line, table.positions[SECONDS] + 1, message)
            else:
                findings.add(
                    "error", "time-contradiction", line, table.positions[SECONDS] + 1, message
                )

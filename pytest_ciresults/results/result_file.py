"""A result CSV together with its journal, once the two are known to belong together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from ..util.text import counted
from .csv.consistency import check_sequence, check_times
from .csv.grid import find_header
from .csv.layout import HEADER, format_row
from .csv.run_row import run_id_in, run_row_of
from .csv.table import Spelling, Table, read_table
from .findings import Finding, Findings
from .journal.lines import journal_path
from .journal.reader import read_journal
from .records import Case, Run

_CHUNK = 1000  # rows


@dataclass(frozen=True)
class ResultFile:
    path: Path
    runs: tuple[Run, ...]
    """Their cases have the file's Sequence."""
    bare: tuple[Case, ...]
    """The rows that no journal tells of."""
    findings: tuple[Finding, ...]
    is_a_leg: bool = True
    """True even without a row. False for a foreign file, and for a copy of another's rows."""
    is_complete: bool = True
    """False if a row was left out as unreadable."""

    @property
    def cases(self) -> list[Case]:
        return [*self.bare, *(case for run in self.runs for case in run.cases)]


def read_result_file(path: Path, spelling: Spelling, strictly: bool = False) -> ResultFile:
    """``strictly`` also holds the rows to each other, as `ciresults validate` does."""
    findings = Findings(path)
    journal = journal_path(path)
    about_journal = Findings(journal)
    find_header(path, spelling.encoding)  # a wrong file is refused before its journal is read
    numbered = read_journal(journal, about_journal) if journal.exists() else []
    runs = [replace(run, folder=str(journal.parent)) for _, run in numbered]
    bare: list[Case] = []
    is_complete = True
    if not (runs and _is_as_written(path, runs)):
        table = read_table(path, spelling, findings)
        check_sequence(table, findings, "error" if strictly else "warning")
        runs, bare = _confirmed(runs, table, about_journal)
        _report_runs_without_journal(table, runs, findings)
        if strictly:
            check_times(table, findings, {case.sequence for run in runs for case in run.cases})
        is_complete = table.complete
    if runs:
        report_unfinished(numbered, about_journal)
    return ResultFile(
        path,
        runs=tuple(runs),
        bare=tuple(bare),
        findings=(*findings.folded(), *about_journal.folded()),
        is_complete=is_complete,
    )


def _is_as_written(path: Path, runs: Sequence[Run]) -> bool:
    """Whether the CSV is, byte for byte, what one run left. It then needs no parsing."""
    cases = runs[0].cases
    if len(runs) > 1 or runs[0].foreign_rows or (cases and cases[-1].sequence != len(cases) - 1):
        return False
    chunks = (
        "".join(map(format_row, cases[first : first + _CHUNK]))
        for first in range(0, len(cases), _CHUNK)
    )
    with path.open("rb") as file:
        wanted = (text.encode(errors="replace") for text in chain([HEADER], chunks))
        return all(file.read(len(chunk)) == chunk for chunk in wanted) and not file.read(1)


def _confirmed(runs: list[Run], table: Table, findings: Findings) -> tuple[list[Run], list[Case]]:
    """The runs with those of their cases that have a row, and the rows that are left over.

    If the journal does not fit the CSV, there are no runs, and all rows are left over.
    """
    rows = table.cases()
    if not runs:
        return [], rows
    unclaimed: defaultdict[Hashable, list[Case]] = defaultdict(list)
    for row in reversed(rows):
        unclaimed[identity(row, table.resolution)].append(row)
    confirmed = []
    absent = 0
    for run in runs:
        cases = []
        for case in run.cases:
            if same := unclaimed.get(identity(case, table.resolution)):
                sequence = same.pop().sequence
                cases.append(
                    case if case.sequence == sequence else replace(case, sequence=sequence)
                )
        # A kill can come between a case's line in the journal and its row.
        excused = 1 if run.exit_status is None else 0
        absent += max(len(run.cases) - len(cases) - excused, 0)
        confirmed.append(replace(run, cases=tuple(cases)))
    bare = sorted(
        (row for same in unclaimed.values() for row in same), key=lambda row: row.sequence
    )
    if _is_taking_over(runs[-1], table):
        bare = []
    strangers = abs(len(bare) - sum(run.foreign_rows for run in runs))
    if (absent or strangers) and table.complete:
        message = (
            f"this journal does not belong to its CSV (cases without a row: {absent}, "
            f"rows without a case: {strangers}), so it is not used; "
            "restore the pair, or delete the journal"
        )
        findings.add("error", "foreign-journal", 1, 1, message)
        return [], rows
    return confirmed, bare


def _is_taking_over(run: Run, table: Table) -> bool:
    """Whether a run that resumes was killed between replacing the journal and the CSV.

    The CSV then still has rows that the run has dropped.
    """
    return (
        bool(run.resumes)
        and run.exit_status is None
        and run.id in map(run_id_in, table.run_rows.values())
    )


def _report_runs_without_journal(table: Table, runs: Sequence[Run], findings: Findings) -> None:
    """Where the journal tells of the same bad run, it has more to say than the row."""
    told = {run.id for run in runs if run_row_of(run, 0)}
    told.update(earlier for run in runs for earlier in run.resumes)
    for line, name in table.run_rows.items():
        if run_id_in(name) not in told:
            findings.add(
                "error", "bad-run", line, 1, f"{name}, so these rows are not those of a good run"
            )


def report_unfinished(runs: Sequence[tuple[int, Run]], findings: Findings) -> None:
    for line, run in runs:
        if run.exit_status is None:
            findings.add("error", "unfinished", line, 1, describe_unfinished(run))


def describe_unfinished(run: Run) -> str:
    text = "the run did not finish"
    if run.never_began:
        text += f": {counted(run.never_began, 'selected case')} never began"
    names = [start.nodeid for start in run.running if not start.is_waiting]
    if len(names) > 8:
        names[8:] = ["..."]
    return f"{text}; still running: {', '.join(names)}" if names else text


def identity(case: Case, resolution: int = 1) -> Hashable:
    """What a row says, but for its Sequence, in a form that survives a spreadsheet."""
    start = int(case.start + (case.utc_offset or 0)) // resolution
    name = case.name if case.name.isidentifier() else " ".join(case.name.split())
    devices = case.devices[:1] if case.lists_first_device else case.devices
    return (
        case.ip,
        case.env_type,
        devices,
        case.stem.strip(),
        name,
        case.result,
        case.seconds,
        start,
        case.level,
    )

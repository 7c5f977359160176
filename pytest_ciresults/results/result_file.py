"""A result CSV together with its journal, once the two are known to belong together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..util.text import counted
from .csv.consistency import check_sequence
from .csv.table import Spelling, Table, read_table
from .findings import Finding, Findings
from .journal.lines import journal_path
from .journal.reader import read_journal
from .records import Case, Run


@dataclass(frozen=True)
class ResultFile:
    path: Path
    runs: tuple[Run, ...]
    """Their cases have the file's Sequence."""
    bare: tuple[Case, ...]
    """The rows that no journal tells of."""
    findings: tuple[Finding, ...]
    is_a_leg: bool = True
    """Even without a row. False for a foreign file, and where rows were left out as another file has them."""

    @property
    def cases(self) -> list[Case]:
        return [*self.bare, *(case for run in self.runs for case in run.cases)]


def read_result_file(path: Path, spelling: Spelling) -> tuple[ResultFile, Table]:
    findings = Findings(path)
    table = read_table(path, spelling, findings)
    check_sequence(table, findings, "warning")
    journal, bare = journal_path(path), table.cases()
    runs: list[Run] = []
    about_journal = Findings(journal)
    if journal.exists():
        runs, bare = with_journal(table, bare, journal, about_journal)
    return ResultFile(path, tuple(runs), tuple(bare), (*findings.folded(), *about_journal.folded())), table


def with_journal(table: Table, rows: list[Case], journal: Path, findings: Findings) -> tuple[list[Run], list[Case]]:
    """The journal's runs, and the rows left over. A journal that does not fit gives no runs."""
    numbered = read_journal(journal, findings)
    runs = [run for _, run in numbered]
    unclaimed: defaultdict[Hashable, list[Case]] = defaultdict(list)
    for row in reversed(rows):
        unclaimed[identity(row, table.resolution)].append(row)
    confirmed, absent = [], 0
    for run in runs:
        cases = []
        for case in run.cases:
            if same := unclaimed.get(identity(case, table.resolution)):
                sequence = same.pop().sequence
                cases.append(case if case.sequence == sequence else replace(case, sequence=sequence))
        # A kill can come between a case's line in the journal and its row.
        absent += max(len(run.cases) - len(cases) - (run.exit_status is None), 0)
        confirmed.append(replace(run, cases=tuple(cases), folder=str(journal.parent)))
    bare = sorted((row for same in unclaimed.values() for row in same), key=lambda row: row.sequence)
    strangers = abs(len(bare) - sum(run.foreign_rows for run in runs))
    if (absent or strangers) and runs and table.complete:
        message = (
            f"this journal does not belong to its CSV (cases without a row: {absent}, rows without a case: "
            f"{strangers}), so it is not used; restore the pair, or delete the journal"
        )
        findings.add("error", "foreign-journal", 1, 1, message)
        return [], rows
    report_unfinished(numbered, findings)
    return confirmed, bare


def report_unfinished(runs: Sequence[tuple[int, Run]], findings: Findings) -> None:
    for line, run in runs:
        if run.exit_status is None:
            findings.add("error", "unfinished", line, 1, describe_unfinished(run))


def describe_unfinished(run: Run) -> str:
    if run.unreached:
        return f"the run did not finish: {counted(run.unreached, 'selected case')} never began"
    names = [start.nodeid for start in run.running if not start.is_waiting]
    running = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
    return "the run did not finish" + (f"; still running: {running}" if running else "")


def identity(case: Case, resolution: int = 1) -> Hashable:
    """What a row says, but for its Sequence, in a form that survives a spreadsheet."""
    start = int(case.start + (case.utc_offset or 0)) // resolution
    name = case.name if case.name.isidentifier() else " ".join(case.name.split())
    return case.ip, case.env_type, case.devices, case.stem.strip(), name, case.result, case.seconds, start, case.level

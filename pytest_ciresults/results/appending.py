"""Many runs adding to one CSV and one journal, in turn or at once."""

from __future__ import annotations

import csv
import io
import os
import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from ..util.atomic import write_atomically
from ..util.errors import CiResultsError
from .csv import run_row
from .csv.layout import COLUMNS, HEADER, NAME, SEQUENCE, STEM, format_row, join_cells
from .journal.builder import RunBuilder
from .journal.decoding import decode_line
from .journal.lines import JournalLines, journal_path
from .records import Case, Run
from .writer import Claim, ResultWriter, count_rows, drop_cut_line, has_content

LOCK_PATIENCE = 60.0
INTERRUPTED = 2  # pytest's exit status

Row = list[str]


class AppendedFiles(ResultWriter):
    """The files of a run that shares them with other runs, under ``--ci-csv-append``.

    Every write happens under a lock file, and opens the CSV anew, as another run may have replaced
    it. A row is added at the end, numbered after the rows that were there when this run began.
    ``put_in_order`` then numbers the rows of all runs by their start times in the journal.

    Attributes:
        _patience: The seconds to wait for the lock. It is 0 once a wait was in vain.
        _rows_before: How many cases the CSV had when this run began.
    """

    _patience = LOCK_PATIENCE

    def _take_claim(self) -> Claim:
        return Claim(self.csv_path, shared=True)

    def _open(self) -> None:
        self._early_lines = None
        self._csv = None
        self._lock = lock_of(self.csv_path)
        read_runs(self.journal_path)  # refuses a journal of a later release
        with self._locked():
            rows = read_rows(self.csv_path)
            if rows is None:
                write_atomically(self.journal_path, b"")  # it told of rows that are gone
            is_first = not drop_cut_line(self.journal_path)
            rows = rows or []
            write_rows(self.csv_path, rows, self._run_row(len(rows)))
            self._rows_before = sum(not _run_id_of(row) for row in rows)
            self._journal = io.FileIO(self.journal_path, "a+")
            lines = self.lines.run(self._run)
            if self._rows_before and is_first:
                lines += self.lines.foreign(self._rows_before)
            self.note(lines)

    def note(self, line: str) -> None:
        with self._keeping_errors(), self._locked():
            self._restore_if_gone()
            self._append(self._journal, line)

    def ended(self, case: Case) -> None:
        if case.failed:
            self._has_failing_row = True
        with self._keeping_errors(), self._locked():
            self.note(self.lines.end(case))
            if self.csv_path.exists():
                self._add_row(case)
            else:
                self._renumber(None)

    def _add_row(self, case: Case) -> None:
        sequence = self._rows_before + case.sequence
        under_way = run_row.run_row(
            replace(self._run, id=self.run_id), sequence + 1, has_failing_row=False
        )
        with io.FileIO(self.csv_path, "r+") as file:
            run_row.replace_run_row(file, self.run_id, format_row(case, sequence) + under_way)

    def _settle_run_row(self) -> None:
        with self._locked(), _as_write_errors():
            rows = [row for row in read_rows(self.csv_path) or [] if _run_id_of(row) != self.run_id]
            write_rows(self.csv_path, rows, self._run_row(len(rows)))

    def put_in_order(self) -> None:
        with self._keeping_errors(), self._locked():
            self._restore_if_gone()
            self._renumber({self._run.id} if self.csv_path.exists() else None)

    def _restore_if_gone(self) -> None:
        """If a test has cleaned the folder, the open journal still has every run up to then."""
        if not self._journal_is_gone():
            return
        self._journal.seek(0)
        earlier = self._journal.readall().splitlines(keepends=True)
        # Another run may have restored some runs already.
        restored = [_mark_of(run) for run in read_runs(self.journal_path)]
        lost = [line for line in earlier if not any(mark in line for mark in restored)]
        self._journal.close()
        self._journal = io.FileIO(self.journal_path, "a+")
        self._append(self._journal, b"".join(lost).decode())
        self._renumber(None)

    def _renumber(self, run_ids: Container[str] | None) -> None:
        with _as_write_errors():
            renumber(self.csv_path, run_ids)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self._lock.acquire(self._patience, poll_interval=0.005)
        except Timeout as error:
            self._patience = 0  # do not stall again for each later case
            raise OSError(
                0, f"another process has held {self._lock.lock_file} for too long"
            ) from error
        try:
            yield
        finally:
            self._lock.release()


@contextmanager
def _as_write_errors() -> Iterator[None]:
    """A file that someone has spoilt meanwhile must not end the run."""
    try:
        yield
    except CiResultsError as error:
        raise OSError(0, str(error)) from error


def lock_of(csv_path: Path) -> BaseFileLock:
    real = Path(os.path.realpath(csv_path))
    return FileLock(real.with_name(f".{real.name}.lock"))


def read_rows(path: Path) -> list[Row] | None:
    """The rows of a file in exactly our layout, less a torn last one. None for an empty file."""
    content = path.read_bytes() if path.exists() else b""
    if not content:
        return None
    advice = "give --ci-csv a new file, or rewrite this one with `ciresults merge`"
    if not (content + b"\n").startswith(HEADER.encode()):
        raise CiResultsError(
            f"cannot append to {path}: its header is not the result layout; {advice}"
        )
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))
    try:
        rows = [row for row in csv.reader(io.StringIO(content.decode(), newline="")) if row][1:]
    except (UnicodeDecodeError, csv.Error) as error:
        raise CiResultsError(f"cannot append to {path}: {error}; {advice}") from error
    if rows and len(rows[-1]) < len(COLUMNS) and not content.endswith(b"\n"):
        rows.pop()
    for number, row in enumerate(rows, 1):
        if len(row) != len(COLUMNS):
            raise CiResultsError(
                f"cannot append to {path}: row {number} has {len(row)} cells; {advice}"
            )
    return rows


def write_rows(path: Path, rows: list[Row], last_row: str = "") -> None:
    write_atomically(path, "".join([HEADER, *map(join_cells, rows), last_row]).encode())


def read_runs(path: Path) -> list[Run]:
    """The runs of a journal. Damaged lines are passed over; `ciresults validate` reports them."""
    builder = RunBuilder()
    with suppress(FileNotFoundError), path.open("rb") as journal:
        for line in journal:
            with suppress(KeyError, ValueError, RecursionError):
                builder.add(decode_line(line))
    return builder.runs()


def renumber(csv_path: Path, run_ids: Container[str] | None) -> None:
    """Put the rows in start order, which the journal knows to the millisecond.

    Rows that the journal does not know come first, as they stand. For the runs ``run_ids``, or for
    all if that is None, the rows are made anew from the journal. That mends a row that an
    interrupt kept from the CSV or wrote twice. The rows that stand for whole runs come last.
    """
    rows = read_rows(csv_path) or []
    case_rows = []
    run_rows = {}
    for row in rows:
        if run_id := _run_id_of(row):
            run_rows[run_id] = _identity(row)
        else:
            case_rows.append(_identity(row))

    starts: defaultdict[tuple[str, ...], list[tuple[float, int, int]]] = defaultdict(list)
    remade = set()
    for position, run in enumerate(read_runs(journal_path(csv_path))):
        is_remade = run_ids is None or run.id in run_ids
        if is_remade:
            run_rows.pop(run.id, None)
            if text := run_row.run_row_of(run, 0):
                run_rows[run.id] = _identity(next(csv.reader([text])))
        for case, key in zip(run.cases, _identities(run)):
            starts[key].append((case.start, position, case.sequence))
            if is_remade:
                remade.add(key)

    timed = [(start, key) for key in remade for start in starts[key]]
    unknown = []
    for key in case_rows:
        if key in remade:
            continue
        if starts[key]:
            timed.append((starts[key].pop(), key))
        else:
            unknown.append(key)
    ordered = unknown + [key for _, key in sorted(timed)] + list(run_rows.values())
    numbered = [[*key[:SEQUENCE], str(n), *key[SEQUENCE:]] for n, key in enumerate(ordered)]
    write_rows(csv_path, numbered)


def replace_run(csv_path: Path, run: Run, keep_others: bool) -> int:
    """Replace what the files say of ``run``. Returns how many rows the other runs have."""
    journal = journal_path(csv_path)
    lines = JournalLines(run.id)
    if not (keep_others and has_content(csv_path)):
        write_atomically(journal, lines.whole(run).encode())
        rows = [*map(format_row, run.cases), run_row.run_row_of(run, len(run.cases))]
        write_atomically(csv_path, "".join([HEADER, *rows]).encode())
        return 0

    earlier = journal.read_bytes().splitlines(keepends=True) if drop_cut_line(journal) else []
    own_mark = _mark_of(run)
    others = b"".join(line for line in earlier if own_mark not in line)
    stored = next((other for other in read_runs(journal) if other.id == run.id), None)
    foreign_rows = (stored or run).foreign_rows if earlier else count_rows(csv_path)
    own = lines.whole(replace(run, foreign_rows=foreign_rows))
    write_atomically(journal, others + own.encode())

    outdated = Counter(_identities(stored) if stored else ())
    if not (run.cases or outdated):
        # The file may be of any layout, if this run is going to replace it.
        run_row.add_to_earlier_rows(csv_path, run)
        return count_rows(csv_path)
    kept = []
    for row in read_rows(csv_path) or []:
        if outdated[_identity(row)]:
            outdated[_identity(row)] -= 1
        else:
            kept.append(row)
    write_rows(csv_path, kept)
    renumber(csv_path, {run.id})
    return sum(not _run_id_of(row) for row in kept)


def close_for_stuck_run(csv_path: Path, run_id: str, appending: bool, message: str) -> int:
    """End a stuck run's files from another process. Returns how many cases never began."""
    journal = journal_path(csv_path)
    run = next((run for run in read_runs(journal) if run.id == run_id), None)
    if run is None or run.exit_status is not None:
        return 0
    lines = JournalLines(run_id)
    now = round(time.time(), 3)
    closing = [lines.end(start.cut_short(now, run.utc_offset, message)) for start in run.running]
    unreached = max((run.selected or 0) - len(run.cases) - len(run.running), 0)
    closing.append(lines.finish(now, INTERRUPTED, unreached))
    with ExitStack() as locks:
        if appending:
            locks.enter_context(lock_of(csv_path).acquire(timeout=2))
        with journal.open("a", encoding="utf-8") as file:
            file.writelines(closing)
        renumber(csv_path, {run_id})
    return unreached


def _run_id_of(row: Row) -> str | None:
    """None for the row of a case."""
    return run_row.run_id_in(row[NAME]) if row[STEM] == run_row.STEM else None


def _mark_of(run: Run) -> bytes:
    """What each of its lines in the journal contains."""
    return f'"run":"{run.id}"'.encode()


def _identities(run: Run) -> Iterator[tuple[str, ...]]:
    return map(_identity, csv.reader(map(format_row, run.cases)))


def _identity(row: Row) -> tuple[str, ...]:
    """The row without its Sequence."""
    return (*row[:SEQUENCE], *row[SEQUENCE + 1 :])

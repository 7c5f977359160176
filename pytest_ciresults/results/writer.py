"""Writing a run's CSV and journal while it runs, so that a kill at any moment loses nothing."""

from __future__ import annotations

import csv
import errno
import fcntl
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Callable

from ..util.atomic import write_atomically
from ..util.errors import CiResultsError
from .csv import run_row
from .csv.layout import HEADER, STEM, format_row
from .journal.lines import JournalLines, journal_path
from .records import Case, Host, Run, Shard, Start


class ResultWriter:
    """The CSV and the journal of a run that has them to itself.

    Each event is added to the journal at once. The row of a case that ends is written over the
    CSV's last row, which stands for the unfinished run (see ``run_row``), and a new such row
    follows in the same write. So rows arrive in the order in which cases end, and
    ``put_in_order`` rewrites the file in the order in which they began.

    An earlier run's rows stay until this run has a case of its own. Until then this run is added
    to the earlier CSV and journal, so the earlier rows cannot pass the gate for it.

    Attributes:
        lines: Formats the journal lines that ``note`` takes.
        error: The first write that failed once the files were open. It does not end the run.
        _rows: The rows written so far, by Sequence.
        _early_lines: This run's journal lines while the earlier results are there, then None.
        _csv: The open CSV, or None while it holds the earlier results.
    """

    speaks = True
    """Whether this process is the one to tell GitHub of the run."""

    def __init__(self, csv_path: Path, run: Run) -> None:
        self.csv_path = csv_path
        self.journal_path = journal_path(csv_path)
        self.lines = JournalLines(run.id)
        self.error: OSError | None = None
        self.run_id = run.id
        self._run = run
        self._rows: dict[int, str] = {}
        self._has_failing_row = False
        self._has_taken_over = False
        self._early_lines: list[str] | None = []
        for path in (self.csv_path, self.journal_path):
            with _refusing(path):
                _check_writable(path)
        with _refusing(self.csv_path):
            self._refuse_to_destroy()
            self._claim = self._take_claim()
            try:
                self._open()
            except BaseException:
                self._claim.release()
                raise

    @property
    def own_place(self) -> tuple[Path, str]:
        """The CSV whose journal has this process's own lines, and the id of the run in them."""
        return self.csv_path, self.run_id

    @property
    def has_company(self) -> bool:
        """Whether other ranks write the same run."""
        return False

    def _refuse_to_destroy(self) -> None:
        """``--ci-csv test_ops.py``, with the option's value forgotten, must not cost that file."""
        if self.journal_path.exists() or not has_content(self.csv_path):
            return
        from .csv.grid import is_result_file

        if not is_result_file(self.csv_path):
            raise CiResultsError(
                f"{self.csv_path} is not a result file, so it is left alone; "
                "give --ci-csv another path"
            )

    def _take_claim(self) -> Claim:
        return Claim(self.csv_path, shared=False)

    def _open(self) -> None:
        has_rows = has_content(self.csv_path)
        has_journal = drop_cut_line(self.journal_path)
        self._journal = io.FileIO(self.journal_path, "a+")
        self._csv: io.FileIO | None = None
        self.note(self.lines.run(self._run))
        if not has_rows:
            self.replace_earlier()
        else:
            if not has_journal:
                self._append(self._journal, self.lines.foreign(count_rows(self.csv_path)))
            run_row.add_to_earlier_rows(self.csv_path, self._run)
        if self.error:
            raise self.error

    def replace_earlier(self) -> None:
        if self._early_lines is None:
            return
        with self._keeping_errors():
            # The journal goes first: from then on, no earlier CSV can pass for this run's.
            write_atomically(self.journal_path, "".join(self._early_lines).encode())
            self._journal.close()
            self._journal = io.FileIO(self.journal_path, "a+")
            self._write_rows_in_order()
        self._early_lines = None

    def _write_rows_in_order(self) -> None:
        rows = [self._rows[sequence] for sequence in sorted(self._rows)]
        write_atomically(self.csv_path, "".join([HEADER, *rows, self._run_row(len(rows))]).encode())
        if self._csv:
            self._csv.close()
        self._csv = io.FileIO(self.csv_path, "r+")

    def _run_row(self, sequence: int) -> str:
        return run_row.run_row(self._run, sequence, self._has_failing_row)

    def take_over(self, inherited: Run) -> None:
        """Replace the earlier results with this run's, beginning with the inherited cases.

        After an interrupt it may be called again.
        """
        if self._early_lines is None:
            return
        lines = [
            self.lines.run(replace(self._run, resumes=inherited.resumes)),
            *self._early_lines[1:],
            *map(self.lines.host, inherited.hosts),
            self.lines.cases(inherited),
        ]
        self._rows = {case.sequence: format_row(case) for case in inherited.cases}
        self._has_failing_row = any(case.failed for case in inherited.cases)
        if not self._has_taken_over:
            self._early_lines = lines
            self._has_taken_over = True
        self.replace_earlier()

    def note(self, line: str) -> None:
        """Add a line to the journal."""
        if self._early_lines is not None:
            self._early_lines.append(line)
        self._append(self._journal, line)

    def host(self, host: Host) -> None:
        self.note(self.lines.host(host))

    def selected(self, count: int, shard: Shard | None) -> None:
        self.note(self.lines.selected(count, shard))

    def started(self, start: Start) -> None:
        if self._early_lines is not None:
            self.replace_earlier()
        self.note(self.lines.start(start))

    def waits(self, start: Start) -> None:
        self.note(self.lines.retry(start))

    def ended(self, case: Case) -> None:
        row = format_row(case)
        self._rows[case.sequence] = row
        if case.failed:
            self._has_failing_row = True
        self._append(self._journal, self.lines.end(case))
        if self._csv:
            rows = row + self._run_row(len(self._rows))
            with self._keeping_errors():
                run_row.replace_run_row(self._csv, self.run_id, rows)

    def put_in_order(self) -> None:
        if not self._csv:
            return
        with self._keeping_errors():
            self._write_rows_in_order()
            if self._journal_is_gone():  # a test cleaned the folder; the open file still has it all
                self._journal.seek(0)
                write_atomically(self.journal_path, self._journal.readall())
                self._journal.close()
                self._journal = io.FileIO(self.journal_path, "a+")

    def finish(self, time: float, status: int, unreached: int) -> int:
        """Returns the status to exit with."""
        self._run = replace(self._run, exit_status=status, unreached=unreached)
        with self._keeping_errors():
            self._settle_run_row()
        self.note(self.lines.finish(time, status, unreached))
        return status

    def _settle_run_row(self) -> None:
        if self._csv:
            run_row.replace_run_row(self._csv, self.run_id, self._run_row(len(self._rows)))
        else:
            run_row.add_to_earlier_rows(self.csv_path, self._run, run_row.row_of_run_without_cases)

    def lines_after_exit(
        self, status: int, line_of: Callable[[JournalLines], str]
    ) -> dict[str, str]:
        """What another process must add to which file, if this run ends with ``status``."""
        additions = {str(self.journal_path): line_of(self.lines)}
        if self._run.exit_status == 0:
            crashed = replace(self._run, id=self.run_id, exit_status=status)
            additions[str(self.csv_path)] = run_row.run_row(
                crashed, len(self._rows), self._has_failing_row
            )
        return additions

    def close(self) -> None:
        for file in filter(None, (self._csv, self._journal)):
            with suppress(OSError):
                file.close()
        self._claim.release()

    def _journal_is_gone(self) -> bool:
        return not is_at(self._journal.fileno(), self.journal_path)

    def _append(self, file: io.FileIO, line: str) -> None:
        """Write a whole line or none of it."""
        data = line.encode()
        written = 0
        try:
            written = file.write(data)
            while written < len(data):
                written += file.write(data[written:])
        except OSError as error:
            self.error = self.error or error
            with suppress(OSError):
                file.truncate(file.seek(0, os.SEEK_END) - written)

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error


class Claim:
    """Keeps a second run from writing the same files, unless both append.

    It is a POSIX lock on a file beside the CSV, which a fork does not inherit and a kill frees.
    The last holder removes the file. So whoever gets the lock checks that the file is still the
    one at that path, and tries again if it is not.
    """

    def __init__(self, csv_path: Path, shared: bool) -> None:
        real = Path(os.path.realpath(csv_path))
        self._path = real.with_name(f".{real.name[:200]}.in-use")
        while True:
            self._fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            if not self._lock(fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
                os.close(self._fd)
                raise CiResultsError(
                    f"another pytest is writing {csv_path}; "
                    "give --ci-csv another path, or both calls --ci-csv-append"
                )
            if is_at(self._fd, self._path):
                return
            os.close(self._fd)  # the run before us has just removed the file

    def _lock(self, kind: int) -> bool:
        try:
            fcntl.lockf(self._fd, kind | fcntl.LOCK_NB)
        except OSError as error:
            # Other errors mean a file system without locks, which is no reason to stop.
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True

    def share(self) -> None:
        self._lock(fcntl.LOCK_SH)

    def release(self) -> None:
        with suppress(OSError):
            if self._lock(fcntl.LOCK_EX) and is_at(self._fd, self._path):
                self._path.unlink()
            os.close(self._fd)


def has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def drop_cut_line(journal: Path) -> bool:
    """Remove a last line that a kill has cut off. Returns whether any line is left."""
    with suppress(FileNotFoundError), journal.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
        return bool(file.seek(0, os.SEEK_END))
    return False


def is_at(fd: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(fd), os.stat(path))
    except FileNotFoundError:
        return False


def count_rows(path: Path) -> int:
    """The rows of cases: neither the header, nor empty rows, nor those that stand for runs."""
    with suppress(csv.Error), path.open(encoding="utf-8", errors="replace", newline="") as file:
        filled = (row for row in csv.reader(file) if any(row))
        with_header = sum(1 for row in filled if row[STEM : STEM + 1] != [run_row.STEM])
        return max(with_header - 1, 0)
    return 0


def _check_writable(path: Path) -> None:
    if path.is_dir():
        raise OSError(0, "it is a folder")
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise OSError(0, "it is not a writable file")
    Path(os.path.realpath(path)).parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        in_the_way = isinstance(error, (FileExistsError, NotADirectoryError))
        cause = "a file stands where its folder should be" if in_the_way else error.strerror
        raise CiResultsError(f"cannot write {path}: {cause}; give --ci-csv another path") from error

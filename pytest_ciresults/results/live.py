"""Writing a run's CSV and journal while it runs, so that a kill at any moment loses nothing."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..util.atomic import write_atomically
from ..util.errors import CiResultsError
from .csv.layout import HEADER, format_row
from .journal.lines import JournalLines, journal_path
from .records import Case, Run


class LiveFiles:
    """The files of a run that has them to itself. A failed write never raises: it is kept in ``error``."""

    def __init__(self, csv_path: Path, run: Run) -> None:
        self.csv_path = csv_path
        self.journal_path = journal_path(csv_path)
        self.lines = JournalLines(run.id)
        self.error: OSError | None = None
        self._run = run
        self._rows: dict[int, str] = {}

    def check(self) -> None:
        """Refuse paths that cannot be written, and leave earlier results as they are."""
        for path in (self.csv_path, self.journal_path):
            with self._refusing(path):
                if path.is_dir():
                    raise OSError(0, "it is a folder")
                if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
                    raise OSError(0, "it is not a writable file")
                folder = Path(os.path.realpath(path)).parent
                folder.mkdir(parents=True, exist_ok=True)
                probe = folder / f".{self._run.id}.tmp"
                probe.touch()
                probe.unlink()

    def open(self) -> None:
        with self._refusing(self.csv_path):
            # The journal goes first: from then on, no earlier CSV can pass for this run's.
            write_atomically(self.journal_path, self.lines.run(self._run).encode())
            write_atomically(self.csv_path, HEADER.encode())
            self._journal = io.FileIO(self.journal_path, "a+")
            self._csv = io.FileIO(self.csv_path, "a")

    def note(self, line: str) -> None:
        """Add a line to the journal."""
        self._append(self._journal, line)

    def add(self, case: Case) -> None:
        self._rows[case.sequence] = row = format_row(case)
        self._append(self._journal, self.lines.end(case))
        self._append(self._csv, row)

    def put_in_order(self) -> None:
        self._csv.close()
        rows = "".join(self._rows[sequence] for sequence in sorted(self._rows))
        with self._keeping_errors():
            write_atomically(self.csv_path, (HEADER + rows).encode())
            if not self.journal_path.exists():  # a test cleaned the folder; the open file still has it all
                self._journal.seek(0)
                write_atomically(self.journal_path, self._journal.readall())
                self._journal.close()
                self._journal = io.FileIO(self.journal_path, "a")

    def close(self) -> None:
        self._csv.close()
        self._journal.close()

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

    @staticmethod
    @contextmanager
    def _refusing(path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            in_the_way = isinstance(error, (FileExistsError, NotADirectoryError))
            cause = "a file stands where its folder should be" if in_the_way else error.strerror
            raise CiResultsError(f"cannot write {path}: {cause}; give --ci-csv another path") from error

"""The life of a run's files within the pytest session."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Generator
from pathlib import Path

import pytest

from ..config.settings import Settings
from ..results.live import LiveFiles
from ..results.records import Case, Host, Run, RunWarning, Shard, Start
from ..util.errors import CiResultsError
from ..util.text import storable
from .messages import keepable
from .recorder import Recorder

MAX_WARNINGS = 1000


def files_for(settings: Settings, csv_path: Path, run: Run) -> LiveFiles:
    """Checked, and not yet opened."""
    if settings.parent and os.path.realpath(csv_path) in settings.parent["files"]:
        raise CiResultsError(f"the pytest that started this one writes {csv_path}; give --ci-csv another path")
    if settings.ci_csv_append:
        from ..results.appending import AppendedFiles

        files: LiveFiles = AppendedFiles(csv_path, run)
    else:
        files = LiveFiles(csv_path, run)
    files.check()
    return files


class FileOutput:
    def __init__(self, config: pytest.Config, files: LiveFiles, recorder: Recorder) -> None:
        self._rootdir = config.rootpath
        self._files = files
        self._lines = files.lines
        self._recorder = recorder
        self._session: pytest.Session | None = None
        self._early_lines: list[str] = []
        self._warned: set[tuple[str, str, str, int]] = set()

    def host(self, host: Host) -> None:
        self._note(self._lines.host(host))

    def selected(self, count: int, shard: Shard | None) -> None:
        self._note(self._lines.selected(count, shard))

    def started(self, start: Start) -> None:
        self._files.note(self._lines.start(start))

    def ended(self, case: Case) -> None:
        self._files.add(case)

    def _note(self, line: str) -> None:
        if self._session:
            self._files.note(line)
        else:
            self._early_lines.append(line)

    def open(self, session: pytest.Session) -> None:
        self._files.open()
        self._session = session
        for line in self._early_lines:
            self._files.note(line)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, nodeid: str) -> None:
        category = getattr(warning_message.category, "__name__", "Warning")
        key = (category, str(warning_message.message), warning_message.filename, warning_message.lineno)
        if key in self._warned or len(self._warned) >= MAX_WARNINGS:
            return
        self._warned.add(key)
        file = Path(str(warning_message.filename))
        shown = file.relative_to(self._rootdir) if file.is_relative_to(self._rootdir) else file
        line = warning_message.lineno if (warning_message.lineno or 0) > 0 else None
        warning = RunWarning(category, keepable(key[1]), storable(str(shown)), line, storable(nodeid))
        self._note(self._lines.warning(warning))

    # The innermost wrapper: after the last case's record, and before the terminal's summary.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            if self._session:
                self._files.put_in_order()

    def finish(self) -> bool:
        """Comes last of all, as other plugins change the exit status until then. False if there are no files."""
        if not self._session:
            return False
        if self._files.error:
            self._fail(self._session)
        status = int(self._session.exitstatus)
        self._files.note(self._lines.finish(self._recorder.clock(), status, self._recorder.unreached))
        self._files.close()
        if error := self._files.error:
            self._fail(self._session)
            sys.stderr.write(
                f"ERROR: ciresults could not write all results to {self._files.csv_path} and its journal: "
                f"{error.strerror or error}. What was written is readable; fix the cause and run again.\n"
            )
        return True

    @staticmethod
    def _fail(session: pytest.Session) -> None:
        session.exitstatus = session.exitstatus or pytest.ExitCode.INTERNAL_ERROR

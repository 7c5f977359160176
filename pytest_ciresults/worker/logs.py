"""``--ci-logs``: telling the log writer which attempt runs, and what to add to its log."""

from __future__ import annotations

import os
import re
import traceback
from contextlib import suppress
from pathlib import Path

import pytest

from ..compat.pytest import read_capture_with, warn
from ..protocol.reports import has_failed
from ..protocol.watchdog import REPORT_BYTES, Drain, KeepLog
from ..watchdog.handles import LogWriter

LONGEST_NAME = 150

_PLUMBING = re.compile(r"/(_pytest|pluggy|xdist|execnet|pytest_ciresults)/|^<")
_UNSAFE = re.compile(r"[^A-Za-z0-9_.]+")
_LINE_BUFFERED = 1  # _IOLBF of stdio.h


class Logs:
    """Gives each attempt that runs in this process a log, and decides whether the log stays.

    The log writer copies the output while the attempt runs. When the attempt ends, its log is
    either dropped, or kept with the tracebacks and the records of ``logging`` at its end.

    Attributes:
        _token, _count: They make each log's name unique among processes and attempts.
        _writer: Started with the first attempt.
        _reports: Those of the attempt under way. None between attempts.
        _interruption: Where the run was interrupted, for the end of the last log.
    """

    def __init__(
        self, config: pytest.Config, folder: Path, keeps_all: bool, rank: int | None
    ) -> None:
        self._config = config
        self._folder = str(folder)
        # Only the controller knows how the other ranks did, so it deletes a rank's log.
        self._keeps_all = keeps_all or rank is not None
        self._token = os.urandom(4).hex()
        if rank is not None:
            self._token = f"rank{rank}.{self._token}"
        self._count = 0
        self._writer: LogWriter | None = None
        self._reports: list[pytest.TestReport] | None = None
        self._interruption = ""
        self._has_warned = False

    def begin(self, nodeid: str) -> str:
        """Returns the path of the new attempt's log."""
        self.end()
        if self._writer is None:
            self._writer = LogWriter(read_capture_with(self._config, self._take_output))
            _buffer_native_output_by_line()
        self._count += 1
        name = _UNSAFE.sub("-", nodeid[-LONGEST_NAME:]).strip("-.")
        path = f"{self._folder}/{name or 'case'}.{self._token}-{self._count}.log"
        self._writer.set_attempt(path, nodeid)
        self._reports = []
        return path

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._reports is not None:
            self._reports.append(report)

    def end(self) -> None:
        reports = self._reports
        self._reports = None
        if reports is None or self._writer is None:
            return
        failures = list(filter(has_failed, reports))
        if not (failures or self._keeps_all):
            self._writer.set_attempt()
            return
        sections = []
        if reports:
            # pytest keeps the records of `logging` apart from the output. The last report has
            # those of every phase.
            for title, text in reports[-1].sections:
                if title.startswith("Captured log"):
                    sections.append(_section(title, text))
        for report in failures:
            sections.append(_section(f"Failed in {report.when}", report.longreprtext))
        self._ask(KeepLog("".join(sections)))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """Where the case was when the run ended it, as at the deadline."""
        frames = traceback.extract_tb(excinfo.tb)
        users_frames = [frame for frame in frames if not _PLUMBING.search(frame.filename)]
        stack = "".join(traceback.format_list(users_frames))
        self._interruption = f"\n---- Interrupted ----\n{stack}"

    def pytest_sessionfinish(self) -> None:
        """Once pytest has ended, every log is complete and those of passed cases are gone."""
        if self._writer:
            self._reports = None
            self._ask(KeepLog(self._interruption))

    def _ask(self, message: Drain | KeepLog) -> bool:
        """False if the log writer is gone."""
        assert self._writer
        trouble = self._writer.ask(message)
        if trouble != "" and not self._has_warned:
            self._has_warned = True
            cause = trouble or "their writer is gone"
            warn(self._config, f"the logs in {self._folder} are incomplete: {cause}")
        return trouble is not None

    def _take_output(self, stream: int, fd: int) -> str:
        """In place of pytest's reading of a capture file, which would load gigabytes whole."""
        size = os.fstat(fd).st_size
        if not size:
            return ""
        if size <= 2 * REPORT_BYTES:
            output = os.pread(fd, size, 0)
        else:
            head = os.pread(fd, REPORT_BYTES, 0)
            gap = f"\n[... {size - 2 * REPORT_BYTES} bytes left out ...]\n".encode()
            tail = os.pread(fd, REPORT_BYTES, size - REPORT_BYTES)
            output = head + gap + tail
        if not self._ask(Drain(stream)):
            os.lseek(fd, 0, os.SEEK_SET)
            os.ftruncate(fd, 0)
        return output.decode(errors="replace")


def _section(title: str, text: str) -> str:
    return f"\n---- {title} ----\n{text}\n"


def _buffer_native_output_by_line() -> None:
    """C buffers output to a file by the block. A crash would lose it, or a later case get it."""
    with suppress(ImportError, OSError, ValueError):
        import ctypes

        libc = ctypes.CDLL(None)
        libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _LINE_BUFFERED, 0)

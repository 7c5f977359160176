"""``--ci-logs``: telling the scribe which attempt runs, and what to add to its log."""

from __future__ import annotations

import os
import re
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from ..compat.pytest import read_capture_with, warn
from ..protocol.watchdog import REPORT_BYTES, Drain, KeepLog
from ..recording.execution import has_failed
from ..watchdog.guards import Scribe

LONGEST_NAME = 150

_PLUMBING = re.compile(r"/(_pytest|pluggy|xdist|execnet|pytest_ciresults)/|^<")
_UNSAFE = re.compile(r"[^A-Za-z0-9_.]+")


class Logs:
    def __init__(
        self, config: pytest.Config, folder: Path, keeps_all: bool, rank: int | None
    ) -> None:
        self._config = config
        self._folder = str(folder)
        self._keeps_all = (
            keeps_all or rank is not None
        )  # only the controller knows how the other ranks did
        self._epilogue = ""
        self._token, self._count = (
            os.urandom(4).hex() if rank is None else f"rank{rank}.{os.urandom(4).hex()}",
            0,
        )
        self._scribe: Scribe | None = None
        self._reports: list[pytest.TestReport] | None = None
        """Those of the attempt under way."""
        self._has_warned = False

    def begin(self, nodeid: str) -> str:
        """Returns the path of the new attempt's log."""
        self.end()
        if self._scribe is None:
            self._scribe = Scribe(read_capture_with(self._config, self._take_output))
            _buffer_native_output_by_line()
        self._count += 1
        name = _UNSAFE.sub("-", nodeid[-LONGEST_NAME:]).strip("-.")
        path = f"{self._folder}/{name or 'case'}.{self._token}-{self._count}.log"
        self._scribe.post(path, nodeid)
        self._reports = []
        return path

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._reports is not None:
            self._reports.append(report)

    def end(self) -> None:
        reports, self._reports = self._reports, None
        if reports is None or self._scribe is None:
            return
        failures = list(filter(has_failed, reports))
        if not (failures or self._keeps_all):
            self._scribe.post()
            return
        # pytest keeps what goes through `logging` apart from the output. The last report has it of every phase.
        parts = [
            each
            for report in reports[-1:]
            for each in report.sections
            if each[0].startswith("Captured log")
        ]
        parts += [(f"Failed in {report.when}", report.longreprtext) for report in failures]
        self._ask(KeepLog("".join(f"\n---- {title} ----\n{text}\n" for title, text in parts)))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """Where the case was when the run ended it, as at the deadline."""
        frames = [
            each for each in traceback.extract_tb(excinfo.tb) if not _PLUMBING.search(each.filename)
        ]
        self._epilogue = f"\n---- Interrupted ----\n{''.join(traceback.format_list(frames))}"

    def pytest_sessionfinish(self) -> None:
        """Once pytest has ended, every log is complete and those of passed cases are gone."""
        if self._scribe:
            self._reports = None
            self._ask(KeepLog(self._epilogue))

    def _ask(self, message: Drain | KeepLog) -> bool:
        """False if the scribe is gone."""
        assert self._scribe
        trouble = self._scribe.ask(message)
        if trouble != "" and not self._has_warned:
            self._has_warned = True
            warn(
                self._config,
                f"the logs in {self._folder} are incomplete: {trouble or 'their writer is gone'}",
            )
        return trouble is not None

    def _take_output(self, stream: int, fd: int) -> str:
        """In place of pytest's reading of a capture file, which would load gigabytes whole."""
        if not (size := os.fstat(fd).st_size):
            return ""
        read = partial(os.pread, fd)
        if size <= 2 * REPORT_BYTES:
            output = read(size, 0)
        else:
            gap = f"\n[... {size - 2 * REPORT_BYTES} bytes left out ...]\n".encode()
            output = read(REPORT_BYTES, 0) + gap + read(REPORT_BYTES, size - REPORT_BYTES)
        if not self._ask(Drain(stream)):
            os.lseek(fd, 0, os.SEEK_SET)
            os.ftruncate(fd, 0)
        return output.decode(errors="replace")


def _buffer_native_output_by_line() -> None:
    """C holds back output to a file by the block. A crash would lose it, or a later case would get it."""
    with suppress(ImportError, OSError, ValueError):
        import ctypes

        libc, by_line = ctypes.CDLL(None), 1
        libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, by_line, 0)

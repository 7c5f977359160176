"""Folding the reports of one running case into its record."""

from __future__ import annotations

import re

import pytest

from ..internals import crash_message, traceback_places
from ..results.records import FAILING, Attempt, Case, Result, Start
from .messages import keepable

# Set on a report that stands for a process's death: "crash", "timeout", "interrupted" or "error".
ENDING = "ciresults_ending"

_PYTEST_TIMEOUT = re.compile(r"Failed: Timeout \(?>")


class Execution:
    """A case from its first start to its last teardown, over all its attempts."""

    def __init__(self, start: Start) -> None:
        self.start = start
        self.module_fixture_seconds = self.session_fixture_seconds = 0.0
        self._attempts: tuple[Attempt, ...] = ()
        self._seconds = 0.0
        self._record: Case | None = None
        self._begin_attempt(start.time)

    def _begin_attempt(self, time: float) -> None:
        self._since = time
        self._phases: dict[str, float] = {}
        self._result: Result | None = None
        self._message = ""
        self._failure_line: int | None = None

    def retry(self, time: float) -> None:
        if self._phases or self._result:
            self._end_attempt()
            self._begin_attempt(time)

    def add(self, report: pytest.TestReport) -> None:
        when = report.when or "call"
        is_subtest = hasattr(report, "context")
        if not is_subtest:
            if when in self._phases:  # a retry by a plugin that does not announce it
                self.retry(self._since + sum(self._phases.values()))
            self._phases[when] = report.duration
        if report.outcome == "passed":
            if when == "call" and not (is_subtest or self._result):
                self._result = "xpass" if hasattr(report, "wasxfail") else "pass"
        elif report.outcome != "skipped":  # "failed", or "rerun" for a failure that will be retried
            self._fail(report)
        elif not is_subtest and self._result not in FAILING:
            self._result = "xfail" if hasattr(report, "wasxfail") else "skip"
            self._message = keepable(getattr(report, "wasxfail", None) or skip_reason(report))

    def _fail(self, report: pytest.TestReport) -> None:
        message = crash_message(report) if report.longrepr else ""
        if self._result in FAILING:  # the first failure decides
            self._message = keepable(f"{self._message}\nalso in {report.when}: {message}")
            return
        if _PYTEST_TIMEOUT.match(message):
            self._result = "timeout"
        else:
            self._result = "fail" if report.when == "call" else "error"
        self._message = keepable(message)
        name = self.start.file.rpartition("/")[2]
        lines = [line for path, line in traceback_places(report) if path.rpartition("/")[2] == name]
        self._failure_line = lines[-1] if lines else None

    def cut(self, result: Result, message: str, time: float) -> None:
        """End the attempt with no report from its process. The phase under way gets the time since."""
        if self._record:
            return  # it had ended, and the interrupt came while its row was being written
        if "setup" not in self._phases:
            phase = "setup"
        else:
            phase = "call" if "call" not in self._phases and not self._result else "teardown"
        unaccounted = max(time - self._since - sum(self._phases.values()), 0.0)
        self._phases[phase] = self._phases.get(phase, 0.0) + unaccounted
        earlier = f"\n\nBefore that: {self._message}" if self._result in FAILING else ""
        self._result, self._message = result, keepable(message + earlier)

    def record(self, time: float, utc_offset: int) -> Case:
        if self._record is None:
            self._end_attempt()
            self._record = self.start.ended(
                time, self._attempts, round(self._seconds, 3), utc_offset,
                self._failure_line, self.module_fixture_seconds, self.session_fixture_seconds,
            )  # fmt: skip
        return self._record

    def _end_attempt(self) -> None:
        if not (self._phases or self._result) and self._attempts:
            return
        phases = self._phases
        setup, call, teardown = phases.get("setup", 0.0), phases.get("call", 0.0), phases.get("teardown", 0.0)
        # A case whose body never ran has not passed.
        self._attempts += (Attempt(self._result or "skip", setup, call, teardown, self._message),)
        self._seconds += setup + call + teardown
        self._phases, self._result = {}, None


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    where_and_why = report.longrepr
    return str(where_and_why[2]).removeprefix("Skipped: ") if isinstance(where_and_why, (tuple, list)) else ""

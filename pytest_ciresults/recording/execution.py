"""Folding the reports of one running case into its record."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import pytest

from ..compat.pytest import crash_message, is_subtest, skip_reason, subtest_name, traceback_places
from ..protocol.messages import SHARED_TEARDOWNS, FixtureTimed
from ..results.records import (
    BROKEN,
    FAILING,
    Attempt,
    Case,
    FixtureUse,
    Result,
    Start,
    Stay,
    make_attempt,
)
from ..util.clock import wall_time
from ..util.secrets import keepable
from ..util.text import storable

PHASES = ("setup", "call", "teardown")
MOST_PROPERTIES = 100
CLOCK_SLACK = (
    0.05  # seconds by which pytest's duration of a phase may pass our own of the whole case
)
QUARANTINED = (
    "ciresults_quarantined"  # set on a report that had failed before the quarantine excused it
)

_VERDICTS = BROKEN | {"pass", "xpass", "xfail"}
_PYTEST_TIMEOUT = re.compile(r"(rank \d+: )?Failed: Timeout \(?>")


def has_failed(report: pytest.TestReport) -> bool:
    """Also true of a "rerun", which is a failure that another plugin will retry."""
    return report.outcome != "passed" and (
        report.outcome != "skipped" or hasattr(report, QUARANTINED)
    )


class Execution:
    """A case from its first start to its last teardown, over all its attempts."""

    def __init__(self, start: Start, keeps_all_logs: bool = False) -> None:
        self.start = start
        """With the place of the latest attempt."""
        self._keeps_all_logs = keeps_all_logs
        self._attempts = [replace(each, stay=None) for each in start.earlier]
        self._stays = [
            each.stay or Stay(start.ip, start.devices, start.time, start.time)
            for each in start.earlier
        ]
        self.peak_memory: int | None = None
        self.is_crowded_out = False
        """Set if the attempt under way has failed beside other cases."""
        self.failures = 0
        """How many attempts have failed in this run."""
        self._fixtures: list[FixtureTimed] = []
        self._record: Case | None = None
        self._first_attempt_here = 0
        self._begin_attempt(start.time)

    def _begin_attempt(self, time: float) -> None:
        self._since = time
        self._phases: dict[str, float] = {}
        self._result: Result | None = None
        self._message = ""
        self._failure_line: int | None = None
        self._place = ""
        self._shared_teardowns: tuple[str, ...] = ()
        self._properties: Sequence[tuple[str, object]] = ()
        self._ended_at: float | None = None

    @property
    def is_complete(self) -> bool:
        """Whether the latest attempt has told of its teardown."""
        return "teardown" in self._phases

    @property
    def has_left_call(self) -> bool:
        """Whether only the teardown of the latest attempt is left."""
        return "call" in self._phases or self._result is not None

    @property
    def last_attempt(self) -> Attempt:
        """Of those that have ended."""
        return self._attempts[-1]

    @property
    def open_failure(self) -> Attempt | None:
        """The last failure in an earlier process, if the case has not passed since."""
        verdicts = (
            each
            for each in reversed(self._attempts[: self._first_attempt_here])
            if each.result in _VERDICTS
        )
        last = next(verdicts, None)
        return last if last and last.result in BROKEN else None

    def saw_peak(self, peak: int | None) -> None:
        if peak is not None:
            self.peak_memory = max(self.peak_memory or 0, peak)

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """Those that have ended."""
        return tuple(
            replace(attempt, stay=stay) for attempt, stay in zip(self._attempts, self._stays)
        )

    def retry(self, time: float, start: Start | None = None) -> None:
        """Begin another attempt, in a new process if there is a ``start``."""
        if self._phases or self._result:
            if self._result is None:
                self._result, self._message = (
                    "fail",
                    "another plugin ran the case again, and did not tell why",
                )
            self._end_attempt(time)
        self._begin_attempt(time)
        if start:
            self.start, self._first_attempt_here = start, len(self._attempts)

    def leave_process(self, time: float, seconds: float | None) -> None:
        """``seconds`` is how long the process had the case, by our own clock there."""
        self._end_attempt(time)
        if seconds is not None:
            self._attempts[self._first_attempt_here :] = _checked(
                self._attempts[self._first_attempt_here :], seconds
            )

    def add(self, report: pytest.TestReport) -> None:
        when, subtest = report.when or "call", is_subtest(report)
        if not subtest:
            if (
                when in self._phases and when != "teardown"
            ):  # a retry by a plugin that does not announce it
                self.retry(wall_time())
            self._phases[when] = self._phases.get(when, 0.0) + report.duration
        if report.user_properties:
            self._properties = report.user_properties
        if report.outcome == "passed":
            if when == "call" and not (subtest or self._result):
                self._result = "xpass" if hasattr(report, "wasxfail") else "pass"
        elif has_failed(report):
            self._fail(report, f"{subtest_name(report)} " if subtest else "")
        elif not subtest and self._result not in FAILING:
            self._result = "xfail" if hasattr(report, "wasxfail") else "skip"
            self._message = keepable(getattr(report, "wasxfail", None) or skip_reason(report))

    def _fail(self, report: pytest.TestReport, prefix: str) -> None:
        message = crash_message(report)
        self._shared_teardowns += tuple(map(storable, getattr(report, SHARED_TEARDOWNS, ())))
        if self._result in FAILING:  # the first failure decides
            self._message = keepable(f"{self._message}\nalso in {report.when}: {prefix}{message}")
            return
        if _PYTEST_TIMEOUT.match(message):
            self._result = "timeout"
        else:
            self._result = "fail" if report.when == "call" else "error"
        self._message = keepable(prefix + message)
        name = self.start.file.rpartition("/")[2]
        places = list(traceback_places(report))
        lines = [line for path, line in places if path.rpartition("/")[2] == name and line > 0]
        self._failure_line = lines[-1] if lines else None
        # pytest names the last place twice, the first time by a shorter path.
        last = next((f", {path}:{line}" for path, line in places[-2:] if line == places[-1][1]), "")
        self._place = keepable(f"{report.when}{last}")

    def add_fixture(self, timed: FixtureTimed) -> None:
        self._fixtures.append(timed)

    def unreported_seconds(self, time: float) -> float:
        """How long the latest attempt has run since its last report."""
        span = time - self._since
        return max(
            span - sum(each for each in self._phases.values() if 0 < each <= span + CLOCK_SLACK),
            0.0,
        )

    def cut(self, result: Result, message: str, time: float) -> None:
        """End the attempt with no report from its process. The phase under way gets the time since."""
        if self._record:
            return  # it had ended, and the interrupt came while its row was being written
        if "setup" not in self._phases:
            phase = "setup"
        else:
            phase = "call" if "call" not in self._phases and not self._result else "teardown"
        unreported, span = self.unreported_seconds(time), time - self._since + CLOCK_SLACK
        self._phases = {
            name: each if 0 < each <= span else 0.0 for name, each in self._phases.items()
        }
        self._phases[phase] = self._phases.get(phase, 0.0) + unreported
        earlier = f"\n\nBefore that: {self._message}" if self._result in FAILING else ""
        self._result, self._message, self._ended_at = result, keepable(message + earlier), time
        self._place = phase if self._phases[phase] and result in FAILING else ""

    def record(self, time: float, utc_offset: int, seconds: float | None = None) -> Case:
        if self._record is None:
            self.leave_process(time, seconds)
            attempts = self.attempts if len(self._attempts) > 1 else tuple(self._attempts)
            properties = tuple(
                (keepable(str(name)), keepable(str(value)))
                for name, value in self._properties[:MOST_PROPERTIES]
            )
            total = round(sum([attempt.seconds for attempt in attempts]), 3)
            self._record = self.start.ended(
                time,
                attempts,
                total,
                utc_offset,
                self._failure_line,
                *self._fixture_fields(),
                self.peak_memory,
                properties,
            )
        return self._record

    def _fixture_fields(self) -> tuple[float, float, tuple[FixtureUse, ...]]:
        if not self._fixtures:
            return 0.0, 0.0, ()
        session = sum(each.seconds for each in self._fixtures if each.scope == "session")
        narrower = sum(each.seconds for each in self._fixtures if each.scope != "session")
        uses = tuple(
            FixtureUse(storable(each.key), each.phase, each.seconds) for each in self._fixtures
        )
        return round(narrower, 3), round(session, 3), uses

    def _end_attempt(self, time: float) -> None:
        if not (self._phases or self._result) and len(self._attempts) > self._first_attempt_here:
            return
        phases = self._phases
        setup, call, teardown = (
            phases.get("setup", 0.0),
            phases.get("call", 0.0),
            phases.get("teardown", 0.0),
        )
        if not (phases or self._result):
            self._result, self._message = "error", "the case ended without any report"
        # A case whose body never ran has not passed.
        logs = self.start.logs if self._keeps_all_logs or self._result in FAILING else ()
        self._attempts.append(
            make_attempt(
                self._result or "skip",
                setup,
                call,
                teardown,
                self._message,
                None,
                logs,
                self.is_crowded_out,
                self._shared_teardowns,
                self._place,
            )
        )
        self.failures += self._attempts[-1].is_broken
        self.is_crowded_out = False
        since, until = round(self._since, 3), round(self._ended_at or time, 3)
        self._stays.append(Stay(self.start.ip, self.start.devices, since, max(since, until)))
        self._phases, self._result = {}, None


def _checked(attempts: list[Attempt], seconds: float) -> list[Attempt]:
    """pytest's durations, unless a test has faked its clock: a real phase neither takes no time nor outlasts its case.

    The time that the believable phases leave over then goes to the call.
    """
    most = seconds + CLOCK_SLACK
    if all(
        0 < each.setup <= most and 0 <= each.call <= most and 0 < each.teardown <= most
        for each in attempts
    ):
        frozen_call = any(each.call == 0 and each.result in ("pass", "fail") for each in attempts)
        if not frozen_call:
            return attempts

    def believed(duration: float) -> float:
        return duration if 0 < duration <= most else 0.0

    kept = [
        replace(
            each,
            setup=believed(each.setup),
            call=believed(each.call),
            teardown=believed(each.teardown),
        )
        for each in attempts
    ]
    left_over = max(seconds - sum(each.seconds for each in kept), 0.0) / len(kept)
    return [replace(each, call=each.call + left_over) for each in kept]

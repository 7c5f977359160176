"""Turning a test's reports into the records of the journal and the CSV."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import Struct

from ...results import records
from ...results.records import FAILING, Case, FixtureUse, Result, Start, Stay, recordable
from ...util.text import storable
from .decide import Decision

if TYPE_CHECKING:
    from ...protocol.messages import Started
    from .report import Report
    from .setup import Setup
    from .table import Attempt, Test
    from .workers import Worker

NEVER_AGAIN = "the run ended before this case could run again"
MOST_PROPERTIES = 100
CLOCK_SLACK = 0.05  # seconds by which pytest's duration of a phase may pass ours of the whole case

_PYTEST_TIMEOUT = re.compile(r"(rank \d+: )?Failed: Timeout \(?>")


class PastAttempt(Struct):
    record: records.Attempt
    """Without its stay, which only a case with several attempts shows."""
    stay: Stay
    is_first_in_process: bool = True
    failure_line: int | None = None
    properties: Sequence[tuple[str, object]] = ()


def start_of(
    setup: Setup,
    started: Started,
    worker: Worker,
    sequence: int,
    time: float,
    since: float | None = None,
    usual: float | None = None,
    logs: Sequence[str] = (),
) -> Start:
    placed = worker.placed
    # In the order of Start's fields. This runs for every case, and keywords are slower.
    return Start(
        sequence,
        time,
        recordable(started.nodeid),
        storable(started.file),
        started.line,
        recordable(started.level),
        placed.ip,
        placed.env_type,
        started.devices or placed.devices,
        worker.name,
        started.quarantined,
        started.memory,
        usual,
        in_log_folder(setup, logs) if logs else (),
        (),
        since,
        setup.lists_first_device,
        "",
        () if worker.rank is None else _other_hosts(worker),
    )


def _other_hosts(rank_0: Worker) -> tuple[records.OtherHost, ...]:
    others = (worker.placed for worker in rank_0.one_for_each_host[1:])
    return tuple(records.OtherHost(placed.ip, placed.devices) for placed in others)


def in_log_folder(setup: Setup, paths: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{setup.log_folder}/{path.rpartition('/')[2]}" for path in paths)


def history_of(start: Start) -> list[PastAttempt]:
    """The attempts that a case has had in a resumed run."""
    unknown = start.stay(start.time, start.time)
    return [
        PastAttempt(replace(attempt, stay=None), attempt.stay or unknown)
        for attempt in start.earlier
    ]


def with_stays(history: Sequence[PastAttempt]) -> tuple[records.Attempt, ...]:
    return tuple(replace(past.record, stay=past.stay) for past in history)


def unreported_seconds(phases: dict[str, float], span: float) -> float:
    """How much of an attempt's ``span`` its reports leave over."""
    believable = (_believed(seconds, span) for seconds in phases.values())
    return max(span - sum(believable), 0.0)


class _Verdict:
    """Reads the reports of one attempt in order.

    The first failure decides the result, and later ones only add to the message. A subtest can
    fail its case, but neither pass nor skip it. The end of the process overrides all.
    """

    result: Result | None = None
    message = ""
    place = ""
    failure_line: int | None = None
    properties: Sequence[tuple[str, object]] = ()
    shared_teardowns: tuple[str, ...] = ()
    cut_at: float | None = None

    def __init__(self, file: str, since: float) -> None:
        self._file = file
        self._since = since
        self.phases: dict[str, float] = {}

    def add(self, report: Report) -> None:
        if report.cut:
            self._cut(report.cut, report.message, report.time)
            return
        is_subtest = report.subtest is not None
        if not is_subtest:
            self.phases[report.when] = self.phases.get(report.when, 0.0) + report.duration
        if report.properties:
            self.properties = report.properties
        if report.outcome == "passed":
            if report.when == "call" and not (is_subtest or self.result):
                self.result = "pass" if report.xfail is None else "xpass"
        elif report.has_failed:
            self._fail(report)
        elif not is_subtest and self.result not in FAILING:
            self.result = "skip" if report.xfail is None else "xfail"
            self.message = report.message if report.xfail is None else report.xfail

    def _fail(self, report: Report) -> None:
        message = report.message
        if report.subtest is not None:
            message = f"{report.subtest} {message}"
        self.shared_teardowns += tuple(map(storable, report.shared_teardowns))
        if self.result in FAILING:
            self.message += f"\nalso in {report.when}: {message}"
            return
        if _PYTEST_TIMEOUT.match(report.message):
            self.result = "timeout"
        else:
            self.result = "fail" if report.when == "call" else "error"
        self.message = message
        self.place = report.when
        file_name = self._file.rpartition("/")[2]
        for path, line in report.places:
            if path.rpartition("/")[2] == file_name and line > 0:
                self.failure_line = line
        # pytest names the last place twice, the first time by a shorter path.
        for path, line in report.places[-2:]:
            if line == report.places[-1][1]:
                self.place += f", {path}:{line}"
                break

    def _cut(self, result: Result, message: str, time: float) -> None:
        """The phase that was under way gets the time since the last report."""
        if "setup" not in self.phases:
            phase = "setup"
        elif "call" in self.phases or self.result:
            phase = "teardown"
        else:
            phase = "call"
        span = time - self._since
        unreported = unreported_seconds(self.phases, span)
        for name, seconds in self.phases.items():
            self.phases[name] = _believed(seconds, span)
        self.phases[phase] = self.phases.get(phase, 0.0) + unreported
        if self.result in FAILING:
            message += f"\n\nBefore that: {self.message}"
        self.result = result
        self.message = message
        self.place = phase if self.phases[phase] and result in FAILING else ""
        self.cut_at = time


def fold(setup: Setup, attempt: Attempt) -> PastAttempt:
    start = attempt.test.start
    assert start
    assert attempt.until is not None
    verdict = _Verdict(start.file, attempt.since)
    for report in attempt.reports:
        verdict.add(report)
    if not attempt.reports:
        verdict.result = "error"
        verdict.message = "the case ended without any report"
    elif verdict.result is None and attempt.was_restarted:
        verdict.result = "fail"
        verdict.message = "another plugin ran the case again, and did not tell why"
    result = verdict.result or "skip"  # a case whose body never ran has not passed
    keeps_logs = attempt.logs and (setup.keeps_all_logs or result in FAILING)
    phases = verdict.phases
    record = records.make_attempt(
        result,
        phases.get("setup", 0.0),
        phases.get("call", 0.0),
        phases.get("teardown", 0.0),
        setup.keepable(verdict.message) if verdict.message else "",
        None,
        in_log_folder(setup, attempt.logs) if keeps_logs else (),
        attempt.decision is Decision.ALONE,
        verdict.shared_teardowns,
        setup.keepable(verdict.place) if verdict.place else "",
        attempt.peak_memory,
        min(attempt.startup, phases.get("setup", 0.0)),
    )
    until = max(attempt.since, verdict.cut_at or attempt.until)
    stay = start.stay(attempt.since, until)
    return PastAttempt(
        record, stay, attempt.is_first_in_process, verdict.failure_line, verdict.properties
    )


def never_again(last: PastAttempt) -> PastAttempt:
    """What stands for the attempt that a case without a verdict was waiting for."""
    how = "alone" if last.record.crowded_out else "with all devices"
    record = records.Attempt("interrupted", message=f"{NEVER_AGAIN} {how}")
    return PastAttempt(record, last.stay._replace(start=last.stay.end))


def check_durations(history: list[PastAttempt], measured: float) -> None:
    """Mend the attempts of the latest process, if a test has faked pytest's clock.

    A real phase neither takes no time nor outlasts its case. The time that the believable phases
    leave of ``measured`` then goes to the call.
    """
    last = history[-1]
    if last.is_first_in_process and _is_believable(last.record, measured):
        return
    first = len(history) - 1
    while first > 0 and not history[first].is_first_in_process:
        first -= 1
    if all(_is_believable(past.record, measured) for past in history[first:]):
        return
    mended = [
        replace(
            past.record,
            setup=_believed(past.record.setup, measured),
            call=_believed(past.record.call, measured),
            teardown=_believed(past.record.teardown, measured),
        )
        for past in history[first:]
    ]
    left_over = max(measured - sum(record.seconds for record in mended), 0.0) / len(mended)
    for position, record in enumerate(mended, first):
        record = replace(record, call=record.call + left_over)
        history[position].record = record


def _is_believable(record: records.Attempt, measured: float) -> bool:
    most = measured + CLOCK_SLACK
    if record.call == 0 and record.result in ("pass", "fail"):
        return False
    return 0 < record.setup <= most and 0 <= record.call <= most and 0 < record.teardown <= most


def _believed(seconds: float, measured: float) -> float:
    return seconds if 0 < seconds <= measured + CLOCK_SLACK else 0.0


def case_of(setup: Setup, test: Test, time: float) -> Case:
    start = test.start
    assert start
    last = test.history[-1]
    attempts = with_stays(test.history) if len(test.history) > 1 else (last.record,)
    seconds = round(sum([attempt.seconds for attempt in attempts]), 3)
    peak = max(
        [each.peak_memory for each in attempts if each.peak_memory is not None], default=None
    )
    time = max(time, start.time)
    if not (test.fixtures or last.properties):
        return start.ended(
            time,
            attempts,
            seconds,
            setup.utc_offset,
            last.failure_line,
            peak_memory=peak,
        )
    of_session = sum(use.seconds for use in test.fixtures if use.scope == "session")
    narrower = sum(use.seconds for use in test.fixtures if use.scope != "session")
    uses = (FixtureUse(storable(use.key), use.phase, use.seconds) for use in test.fixtures)
    properties = (
        (setup.keepable(str(name)), setup.keepable(str(value)))
        for name, value in last.properties[:MOST_PROPERTIES]
    )
    return start.ended(
        time,
        attempts,
        seconds,
        setup.utc_offset,
        last.failure_line,
        module_fixture_seconds=round(narrower, 3),
        session_fixture_seconds=round(of_session, 3),
        fixtures=tuple(uses),
        peak_memory=peak,
        properties=tuple(properties),
    )

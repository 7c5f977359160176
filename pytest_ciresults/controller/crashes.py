"""Telling pytest, and the user, of a process that has died."""

from __future__ import annotations

import copy
from contextlib import suppress
from typing import Callable, Literal

import pytest

from ..compat.pytest import warn
from ..recording.execution import Execution
from ..recording.recorder import RESULT_OF_DEATH
from ..util.clock import wall_time
from ..util.text import inert
from .executors.base import Executor
from .postmortem import Postmortem
from .terminal import say
from .workers import Worker


def warn_of_death(config: pytest.Config, worker: Worker, postmortem: Postmortem) -> None:
    """For one outside any case."""
    if worker.briefing.only:
        who = f"after {worker.briefing.only[-1].nodeid} had ended"
    else:
        who = f"worker {worker.name}, {'after its last case' if worker.finishing else 'outside any case'}"
    warn(config, f"{who}: {postmortem.cause}")
    if not worker.finishing or postmortem.timed_out:
        say(config, inert(f"[{worker.name}] {postmortem.describe()}"))


def report_of_death(
    executor: Executor, execution: Execution, postmortem: Postmortem
) -> pytest.TestReport:
    start = execution.start
    name = start.nodeid.partition("::")[2].replace("::", ".")
    location = (start.file, start.line and start.line - 1, name or start.nodeid)
    where = "" if executor.caller else f"worker {executor.worker.name!r}"
    if where and not postmortem.timed_out:
        where += f" crashed while running {start.nodeid!r}"  # xdist's words, which people search their logs for
    when: Literal["call", "teardown"] = "teardown" if execution.has_left_call else "call"
    seconds = execution.unreported_seconds(wall_time())
    report = pytest.TestReport(
        start.nodeid, location, {}, "failed", postmortem.describe(where), when, duration=seconds
    )
    setattr(report, RESULT_OF_DEATH, postmortem.result)
    if executor.node is not None:
        vars(report)["node"] = executor.node
    return report


def with_teardown(report: pytest.TestReport) -> list[pytest.TestReport]:
    """The reports to log for a death. Many reporters write a case only once they have heard of its teardown."""
    if report.when == "teardown" or not report.failed:  # a "rerun" has its teardown still to come
        return [report]
    teardown = copy.copy(report)
    teardown.when = "teardown"
    teardown.outcome = "passed"
    teardown.longrepr = None
    teardown.duration = 0.0
    return [report, teardown]


def offer_to_plugins(
    config: pytest.Config, report: pytest.TestReport, run_again: Callable[[], None] | None
) -> bool:
    """Whether a plugin has asked for another attempt, and got it. With no ``run_again``, none may."""
    request = _RetryRequest(config, run_again)
    config.hook.pytest_handlecrashitem(crashitem=report.nodeid, report=report, sched=request)
    if report.outcome == "rerun" and not request.was_made:  # type: ignore[comparison-overlap]
        report.outcome = "failed"
    return request.was_made


class _RetryRequest:
    """What ``pytest_handlecrashitem`` takes for a scheduler. pytest-rerunfailures asks it for a crashed case again."""

    def __init__(self, config: pytest.Config, run_again: Callable[[], None] | None) -> None:
        self.config = config
        self.was_made = False
        self._run_again = run_again

    def mark_test_pending(self, nodeid: str) -> None:
        with suppress(
            NotImplementedError
        ):  # older releases of pytest-rerunfailures let it end the run
            if self._run_again:
                self._run_again()
                self.was_made = True

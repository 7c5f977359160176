"""A skip that only the plugin has caused is no skip."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, Protocol

import pytest

from ..compat.pytest import crash_message, is_subtest, skip_reason
from ..compat.xdist import Relayed
from ..protocol import messages
from ..recording.execution import QUARANTINED
from .dispatcher import Dispatcher
from .executors.base import Executor
from .workers import ExecutorEvent, Gone

_OF_A_CASE = ("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish")
# How CUDA, HIP and PyTorch refuse a device that the process does not see.
_NO_SUCH_DEVICE = (
    r"[Ii]nvalid device (ordinal|id)|Attempting to deserialize object on \w+ device [1-9]"
)
# A case with an xfail mark may still call pytest.xfail, or fail for want of a device.
_NOT_AS_MARKED = re.compile(rf"\bXFailed\b|{_NO_SUCH_DEVICE}")


class Cases(Protocol):
    def could_get_more(self, executor: Executor, case: int) -> bool:
        """Whether the case could have more devices or memory than in the executor that has begun it."""

    def is_marked_xfail(self, case: int) -> bool: ...

    def earlier_in_group(self, case: int) -> list[int]: ...

    def run_again(self, executor: Executor, case: int, after_group: bool) -> None: ...


class DoubtfulSkips:
    """Stands before the dispatcher, and keeps an attempt from pytest if the case has given up by itself.

    A case that calls ``pytest.skip`` or ``pytest.xfail`` may have seen too few devices, or too little free memory.
    So the reports of each attempt are held until it has passed or failed. If it gives up instead, the attempt goes
    into the journal alone, and the case runs again where it has all that plain pytest would give it.
    A case that fails for want of a second device is taken to have given up too.

    A case of a group may need what the earlier ones have left in its process. To run them all again would double the
    time of many suites, so it is first tried without them. That attempt stands if the case passes, or gives up for the
    same reason. If not, the case runs a third time, after the earlier cases of its group.
    """

    def __init__(self, dispatcher: Dispatcher, cases: Cases) -> None:
        self._dispatcher = dispatcher
        self._cases = cases
        self._held: dict[Executor, list[tuple[Executor, Relayed]]] = {}
        """What is known of each running case that may yet skip, by the executor that began it."""
        self._left_group_for: dict[int, list[str]] = {}
        """For each case that is to be tried without its group: the reasons with which it gave up there."""

    def take_note(self, executor: Executor, event: ExecutorEvent) -> None:
        owner = executor.owner
        begins = isinstance(event, messages.Started) and executor is owner
        if not begins and owner in self._held and self._holds_back(owner, executor, event):
            return
        self._dispatcher.take_note(executor, event)
        # Another plugin's rerun may skip too.
        if (begins or isinstance(event, messages.Restarted)) and owner.running:
            case = owner.running.case
            if case in self._left_group_for or self._cases.could_get_more(owner, case):
                self._held[owner] = []

    def _holds_back(self, owner: Executor, executor: Executor, event: ExecutorEvent) -> bool:
        assert owner.latest
        held, case = self._held[owner], owner.latest.case
        # Lazy, as a case may have thousands of subtests.
        reports = (each.arguments["report"] for _, each in held if "report" in each.arguments)
        if isinstance(event, Relayed) and event.hook in _OF_A_CASE:
            report: Any = event.arguments.get("report")
            if report and owner.worker.briefing.view == "narrow" and _lacks_a_device(report):
                _turn_into_skip(report)
            is_open = report is None or (
                report.passed and (report.when != "call" or is_subtest(report))
            )
            is_open |= case in self._left_group_for
            if is_open or (
                _is_no_failure(report)
                and self._reasons_for_giving_up(case, chain([report], reports))
            ):
                held.append((executor, event))
                return True
        elif isinstance(event, messages.Ended) and executor is owner:
            if owner.running and self._puts_off(owner, case, list(reports), event):
                del self._held[owner]
                return True
        elif not isinstance(event, messages.Restarted) and not (
            isinstance(event, Gone) and executor.running
        ):
            return False
        for source, earlier in self._held.pop(owner):
            self._dispatcher.take_note(source, earlier)
        return False

    def _puts_off(
        self, owner: Executor, case: int, reports: list[pytest.TestReport], ended: messages.Ended
    ) -> bool:
        """Have the case run again, unless this attempt gives its verdict."""
        reasons = self._reasons_for_giving_up(case, reports)
        in_group = self._left_group_for.pop(case, None)
        if in_group is None:
            if not reasons:
                return False
            if self._cases.earlier_in_group(case):
                self._left_group_for[case] = reasons
        else:
            failures = [each for each in reports if not _is_no_failure(each)]
            if not failures and reasons in ([], in_group):
                return False
            for failure in failures:
                _turn_into_skip(failure)
        self._dispatcher.postpone(owner, reports, ended)
        self._cases.run_again(owner, case, after_group=in_group is not None)
        return True

    def _reasons_for_giving_up(self, case: int, reports: Iterable[pytest.TestReport]) -> list[str]:
        """One for each time that the case, or a subtest of it, has called ``pytest.skip`` or ``pytest.xfail``."""
        reasons = []
        for report in reports:
            if not report.skipped or hasattr(report, messages.ORDINARY_SKIP):
                continue
            if not hasattr(report, "wasxfail"):
                reasons.append(skip_reason(report))
            elif not self._cases.is_marked_xfail(case) or _NOT_AS_MARKED.search(
                crash_message(report)
            ):
                reasons.append(report.wasxfail)
        return reasons


def _lacks_a_device(report: pytest.TestReport) -> bool:
    return (
        report.failed
        and report.when in ("setup", "call")
        and bool(re.search(_NO_SUCH_DEVICE, crash_message(report)))
    )


def _turn_into_skip(report: pytest.TestReport) -> None:
    """So that the attempt does not make its case flaky."""
    report.longrepr = (report.location[0], report.location[1] or 0, crash_message(report))
    report.outcome = "skipped"
    vars(report).pop(QUARANTINED, None)


def _is_no_failure(report: pytest.TestReport) -> bool:
    """The quarantine makes a failure look like an xfail."""
    return report.outcome in ("passed", "skipped") and not hasattr(report, QUARANTINED)

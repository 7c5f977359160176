"""``--ci-retries``: which failures get another attempt, and keeping those from pytest."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Callable

import pytest

from ..compat.pytest import is_subtest
from ..compat.xdist import Relayed
from ..protocol.messages import SHARED_TEARDOWNS, Started
from ..recording.execution import Execution
from ..recording.recorder import Recorder
from ..results.records import BROKEN, Case
from .executors.base import Executor

LEAST_FAILURES_TO_GIVE_UP = 10
SHARE_TO_GIVE_UP = 0.02


@dataclass
class _Attempt:
    started: Started
    execution: Execution
    has_retries: bool
    events: list[Relayed] = field(default_factory=list)
    has_failed: bool = False
    is_crowded_out: bool = False


class Retries:
    """pytest hears of one attempt at a case, the last, so ``-x``, ``--lf`` and ``--junitxml`` need no help.

    The reports of an attempt that may be retried are held until it has passed, and then published. If it
    fails they go to the recorder alone. They are published after all if the run ends before the retry does.

    Failed attempts that another plugin has made count as retries, so attempts never multiply.
    A case that fails on a shared device runs again alone, whatever its retries.
    """

    def __init__(
        self,
        recorder: Recorder,
        publish: Callable[[Relayed], None],
        remark: Callable[[str], None],
        is_crowded_out: Callable[[Executor], bool],
    ) -> None:
        self._recorder = recorder
        self._publish = publish
        self._remark = remark
        self._is_crowded_out = is_crowded_out
        self._held: dict[Executor, _Attempt] = {}
        """By the executor that began the case."""
        self._owed: dict[int, _Attempt] = {}
        """The failed attempts whose retry has no verdict yet, by case."""
        self._failed_for_good = 0
        self._has_given_up = False
        recorder.listeners.append(self._count)

    def _count(self, case: Case) -> None:
        self._failed_for_good += case.result in BROKEN and not case.quarantined

    def watch(self, owner: Executor, started: Started, may_share: bool) -> None:
        """An attempt begins."""
        self.release(owner)
        if execution := self._recorder.running(owner.node):
            has_retries = execution.failures < started.retries and not self._has_given_up
            if has_retries or (may_share and not started.quarantined):
                self._held[owner] = _Attempt(started, execution, has_retries)

    def is_ours(self, owner: Executor, started: Started) -> bool:
        """Whether we have retried the case or will, so that no other plugin should."""
        return started.case in self._owed or (owner in self._held and self._held[owner].has_failed)

    def holds(self, owner: Executor, event: Relayed) -> bool:
        """Whether to keep a report, or the end of a case, from pytest."""
        report: pytest.TestReport | None = event.arguments.get("report")
        if (attempt := self._held.get(owner)) is None:
            return False
        attempt.events.append(event)
        if attempt.has_failed:
            self._record([event])
        elif report and report.failed and self._grants_another(owner, attempt, report):
            attempt.has_failed = True
            self._record(attempt.events)
        elif report and (report.outcome not in ("passed", "skipped") or _is_last(report)):
            self.release(owner)
        return True

    def _record(self, events: list[Relayed]) -> None:
        for event in events:
            if report := event.arguments.get("report"):
                self._recorder.add_ahead_of_pytest(report)

    def _grants_another(
        self, owner: Executor, attempt: _Attempt, report: pytest.TestReport
    ) -> bool:
        # If a fixture of earlier cases is to blame, the case alone would pass, and the fixture's error be gone.
        if hasattr(report, SHARED_TEARDOWNS):
            return False
        if self._is_crowded_out(owner):
            attempt.is_crowded_out = attempt.execution.is_crowded_out = True
            return True
        return attempt.has_retries and self._grants_more()

    def _grants_more(self) -> bool:
        limit = max(LEAST_FAILURES_TO_GIVE_UP, SHARE_TO_GIVE_UP * (self._recorder.selected or 0))
        if self._failed_for_good >= limit and not self._has_given_up:
            self._has_given_up = True
            self._remark(
                f"{self._failed_for_good} cases have failed for good, so no more failures were retried"
            )
        return not self._has_given_up

    def release(self, owner: Executor) -> None:
        attempt = self._held.pop(owner, None)
        for event in attempt.events if attempt and not attempt.has_failed else ():
            self._publish(event)

    def settle(self, owner: Executor, started: Started) -> bool:
        """The attempt has ended. Returns whether the case must run again."""
        attempt = self._held.get(owner)
        self.release(owner)
        self._owed.pop(started.case, None)
        if attempt and attempt.has_failed:
            self._owed[started.case] = attempt
        return started.case in self._owed

    def publish_the_rest(self) -> None:
        """The run is ending."""
        held, self._held = self._held, {}
        failed = {each.started.case: each for each in held.values() if each.has_failed}
        owed, self._owed = {**self._owed, **failed}, {}
        real = (each for each in owed.values() if not each.is_crowded_out)
        for attempt in (*(each for each in held.values() if not each.has_failed), *real):
            for event in attempt.events:
                self._publish(event)


def _is_last(report: pytest.TestReport) -> bool:
    return report.when == "teardown" and not is_subtest(report)

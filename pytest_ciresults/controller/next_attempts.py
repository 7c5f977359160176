"""The dispatcher's questions about retries, answered for a run that our planner schedules."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Callable

from ..planning import events
from ..planning.jobs import Device, Job, NextAttempt
from ..protocol.messages import Started
from ..results.records import Attempt
from .executors.base import Executor


class NextAttempts:
    """The planner hears of a retry only with the end of the case or of its process, which frees the device."""

    def __init__(
        self, tell: Callable[[events.Event], None], jobs: Callable[[], Sequence[Job]]
    ) -> None:
        self._tell = tell
        self._jobs = jobs
        self.has_shared: Callable[[Executor], bool] | None = None
        """Set in a run that shares devices."""
        self.retried: set[int] = set()
        """The cases whose next attempts are retries of ours, and not another plugin's."""
        self._untold: dict[Executor, NextAttempt] = {}
        self._failures: Counter[int] = Counter()
        self._failed_on: defaultdict[int, set[Device]] = defaultdict(set)
        self._crowded_out: set[int] = set()

    def take(self, executor: Executor) -> NextAttempt | None:
        return self._untold.pop(executor, None)

    def is_in_a_chain(self, started: Started | None) -> bool:
        return started is not None and self._jobs()[started.case].shares_process

    def can_retry(self, started: Started) -> bool:
        """Alone in a new process, a case of a chain would skip, and so hide its failure."""
        return started.case >= 0 and not self.is_in_a_chain(started)

    def run_again(self, executor: Executor, started: Started) -> None:
        self._failures[started.case] += 1
        self._failed_on[started.case].update(executor.devices)
        avoid = frozenset(self._failed_on[started.case])
        self._untold[executor] = NextAttempt(started.case, self._failures[started.case] + 1, avoid)

    def is_crowded_out(self, executor: Executor) -> bool:
        """Frameworks have too many ways to say that memory was short, so any failure beside others counts, once."""
        if not (self.has_shared and executor.latest and self.has_shared(executor)):
            return False
        return executor.latest.case not in self._crowded_out

    def after_attempt(
        self, executor: Executor, started: Started, last: Attempt, retry: bool
    ) -> None:
        case = started.case
        if retry:
            self.retried.add(case)
        if retry and last.crowded_out:  # no device is to blame
            self._crowded_out.add(case)
            self._untold[executor] = NextAttempt(case, self._failures[case] + 1, alone=True)
            return
        if retry:
            self.run_again(executor, started)
        if self._failures and len(executor.worker.briefing.devices) == 1:
            outcome: Any = (
                "passed"
                if last.result in ("pass", "xpass")
                else "will be retried"
                if retry
                else "other"
            )
            self._tell(events.Tried(case, executor.devices[0], executor.worker.name, outcome))

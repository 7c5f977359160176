"""``--ci-widen``: giving each case the verdict that it has under plain pytest, which sees all of a host's devices.

One process, the census, collects the suite with all devices in view. Its collection is the run's. A pinned
worker has a narrow view, and its own collection. A case is widened, and runs with all devices, if

- a pinned worker does not collect it,
- its skip or xfail marks give another verdict there,
- an order or a dependency ties it to other cases, since all of them must run in one process, or
- it skips or xfails itself on fewer devices. That attempt stays in the journal, and pytest never hears of it.

All widened cases share one process, at the end of the run.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, Callable

import pytest

from ..compat.pytest import is_subtest
from ..compat.xdist import Relayed
from ..planning.jobs import Job
from ..protocol import messages
from .dispatcher import Dispatcher
from .executors.base import Executor
from .numbering import Identity, Numbering, identities
from .workers import ExecutorEvent, Gone

_OF_A_CASE = ("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish")


class Widening:
    """Stands before the dispatcher, which then sees only the census's collection, and only final verdicts."""

    def __init__(self, dispatcher: Dispatcher, widen: Callable[[int], None]) -> None:
        self._dispatcher = dispatcher
        self._widen = widen
        self._collections: dict[Executor, messages.Collected] = {}
        """Of the pinned workers, until the census's is known too."""
        self._narrow: dict[Identity, int] = {}
        """The position of each case that pinned workers may run, by its node id and occurrence."""
        self._marks: Mapping[int, str] = {}
        self._settled: set[int] = set()
        """The cases whose skip says nothing of the devices in view."""
        self._held: dict[Executor, list[tuple[Executor, Relayed]]] = {}
        """What is known of each running case that may yet skip, by the executor that began it."""

    def accepts(self, executor: Executor, collected: messages.Collected) -> bool:
        """Note a pinned worker's collection. False if it lacks a case that the plan may give it.

        Pinned workers may differ from each other, as where a device's id is a parameter.
        """
        self._collections[executor] = collected
        return not self._narrow or self._number(executor)

    def compare(self, whole: messages.Collected, jobs: list[Job], devices: int) -> None:
        """Mark the jobs that no pinned worker may run."""
        self._marks, known = whole.marks, list(identities(whole.nodeids))
        views = [
            {identity: each.marks.get(case) for case, identity in enumerate(identities(each.nodeids))}
            for each in self._collections.values()
        ]
        differs = [
            job.shares_process or any(view.get(identity, "absent") != whole.marks.get(case) for view in views)
            for case, (job, identity) in enumerate(zip(jobs, known))
        ]
        groups = {job.group for job, own in zip(jobs, differs) if own and not job.devices} - {None}
        for case, job in enumerate(jobs):
            if differs[case] or (job.group in groups and not job.devices):  # a group stays together
                jobs[case] = job.widened(whole.addresses[case].isolated, keep_devices=not job.shares_process)
            else:
                self._narrow[known[case]] = case
            if whole.marks.get(case) == "skip" or job.devices > devices:
                self._settled.add(case)
        for executor in list(self._collections):
            self._number(executor)

    def _number(self, executor: Executor) -> bool:
        executor.numbering = Numbering.among(self._collections.pop(executor).nodeids, self._narrow)
        return len(executor.numbering.to_run) == len(self._narrow)

    def sift(self, executor: Executor, event: ExecutorEvent) -> None:
        briefing, owner = executor.worker.briefing, executor.owner
        if briefing.view == "narrow" and not briefing.only:
            if isinstance(event, messages.Collected):
                assert self._dispatcher.scheduling
                if not self._dispatcher.is_ending:
                    self._dispatcher.scheduling.follow(executor, event)
                return
            if isinstance(event, messages.NotCollected) or getattr(event, "hook", "") == "pytest_collectreport":
                return
            if isinstance(event, messages.Started):
                assert executor.numbering
                event = event._replace(case=executor.numbering.to_run[event.case])
        begins = isinstance(event, messages.Started) and executor is owner
        if not begins and owner in self._held and self._holds_back(owner, executor, event):
            return
        self._dispatcher.handle(executor, event)
        # Another plugin's rerun may skip too.
        may_skip = (begins or isinstance(event, messages.Restarted)) and owner.worker.briefing.view == "narrow"
        if may_skip and owner.running and owner.running.case not in self._settled:
            self._held[owner] = []

    def _holds_back(self, owner: Executor, executor: Executor, event: ExecutorEvent) -> bool:
        held = self._held[owner]
        # Lazy, as a case may have thousands of subtests.
        reports = (each.arguments["report"] for _, each in held if "report" in each.arguments)
        if isinstance(event, Relayed) and event.hook in _OF_A_CASE:
            report: Any = event.arguments.get("report")
            is_open = report is None or (report.passed and (report.when != "call" or is_subtest(report)))
            if is_open or (report.outcome in ("passed", "skipped") and self._gave_way(owner, chain([report], reports))):
                held.append((executor, event))
                return True
        elif isinstance(event, messages.Ended) and executor is owner:
            if owner.running and self._gave_way(owner, attempt := list(reports)):
                case = owner.running.case
                del self._held[owner]
                self._dispatcher.postpone(owner, attempt, event)
                self._widen(case)
                return True
        elif not isinstance(event, messages.Restarted) and not (isinstance(event, Gone) and executor.running):
            return False
        for source, earlier in self._held.pop(owner):
            self._dispatcher.handle(source, earlier)
        return False

    def _gave_way(self, owner: Executor, reports: Iterable[pytest.TestReport]) -> bool:
        """Whether the case, or a subtest of it, has called ``pytest.skip`` or ``pytest.xfail``."""
        is_marked = owner.running is not None and self._marks.get(owner.running.case) == "xfail"
        return any(each.skipped and not (is_marked and hasattr(each, "wasxfail")) for each in reports)

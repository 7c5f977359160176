"""A worker's loop under our scheduler.

xdist's own loop starts a case only once it holds the next, which binds that one too early. The next
case matters only at teardown, where it decides which fixtures stay. So this loop asks for it then, and
claims it only when that teardown is over.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator
from queue import SimpleQueue
from typing import Any

import pytest

from ..internals import WorkerLink, has_fixtures_up, late_nextitem, tear_down_for
from ..workers.worker import WorkerSide
from .demands import Demands
from .fresh import RELAYED, sole_case
from .tickets import Tickets


class Feed:
    def __init__(self, config: pytest.Config, worker: WorkerSide, demands: Demands) -> None:
        self._worker = worker
        self._demands = demands
        self._tickets = Tickets(worker.briefing.scratch)
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._items: list[pytest.Item] = []
        self._batch: deque[int] = deque()
        self._needs_tickets = False
        self._running: int | None = None
        self._claimed: int | None = None
        self._prepared_for: pytest.Item | None = None
        self._sent_away = False
        self.failed = False
        self._tells_failures = worker.input["tell_failures"]
        if self._tells_failures:  # the controller then decides how to go on after each
            config.pluginmanager.register(_FailureWatch(self))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        demands = self._demands
        special = [
            [case, needs.group, needs.devices, needs.devices and sole_case(item, demands.timeout_of(needs))]
            for case, item in enumerate(session.items)
            if (needs := demands.needs.get(item))
        ]
        self._worker.tell("needs", special)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._items = session.items
        link = WorkerLink(session.config, self._answers.put, self._shut_down)
        if self._demands.runner:
            self._demands.runner.tear_down = lambda item, _: self._settle(item)
        try:
            with late_nextitem(self._expected_item):
                while not (session.shouldfail or session.shouldstop) and (case := self._claim()) is not None:
                    self._running, self._claimed = case, None
                    # Until its teardown, any item will do as the next.
                    link.run(case, self._items[self._batch[0] if self._batch else case])
                    self._running = None
        finally:
            self._tickets.close()
        return True

    def _shut_down(self) -> None:
        self._sent_away = True
        self._answers.put(None)

    def _expected(self) -> int | None:
        """The case that comes next, unless the controller takes it back first."""
        failed, self.failed = self.failed and self._tells_failures, False
        if failed:
            self._batch.clear()
            self._claimed = None
        if self._claimed is None and not self._batch and (failed or not self._sent_away):
            self._worker.tell("ask", self._running, failed)
            with self._worker.guard.clock_stopped():
                answer = None if self._sent_away else self._answers.get()
            self._sent_away |= answer is None
            if answer:
                self._batch.extend(answer["cases"])
                self._needs_tickets = answer["tickets"]
        if self._sent_away:
            return None
        return self._batch[0] if self._claimed is None else self._claimed

    def _expected_item(self) -> pytest.Item | None:
        case = self._expected()
        self._prepared_for = None if case is None else self._items[case]
        return self._prepared_for

    def _try_claim(self) -> bool:
        if self._claimed is None and self._batch and not self._sent_away:
            if self._needs_tickets and not self._tickets.take():
                self._batch.clear()
                return False
            self._claimed = self._batch.popleft()
        return True

    def _claim(self) -> int | None:
        while self._expected() is not None:
            if self._try_claim():
                return self._claimed
        return None

    def _settle(self, item: pytest.Item) -> None:
        """Claim the next case, with the fixtures torn down that it does not share."""
        errors = []
        # With nothing up, as before a rerun, the choice can wait.
        while has_fixtures_up(item):
            try:
                tear_down_for(item, self._expected_item())
            except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
                errors.append(error)
                self.failed = True
            else:
                if self._try_claim():
                    break
        if errors:
            raise errors[0]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            yield
        except (Exception, pytest.fail.Exception, pytest.skip.Exception):
            self.failed = True
            self._settle(item)
            raise
        self._settle(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item is not self._prepared_for:  # a rerun plugin finished the last teardown by itself
            self._prepared_for = item
            tear_down_for(item, item)


class _FailureWatch:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    # Rerun plugins log their reports late, and a fresh process's are not made here.

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._feed.failed |= report.failed and report.when != "teardown"  # the feed sees those itself
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._feed.failed |= report.failed and hasattr(report, RELAYED)

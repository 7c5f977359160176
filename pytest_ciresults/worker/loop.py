"""The loop of a worker that asks our dispatcher for its cases.

xdist's own loop starts a case only once it holds the next, which binds that next case to a device too
early. The next case matters only at teardown, where it decides which fixtures stay. So this loop asks for
it then, and claims it only when that teardown is over.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator

import pytest

from ..compat.plugins import cancel_pytest_timeout
from ..compat.pytest import has_fixtures_up, late_nextitem, tear_down_for, warn
from ..compat.xdist import announce_case, interactor_of
from ..protocol.messages import Ask, RunCases
from ..protocol.worker_config import Connection, Role
from .cases import Cases

_TEARDOWN_ERRORS = (Exception, pytest.fail.Exception, pytest.skip.Exception)


class AskingLoop:
    def __init__(self, connection: Connection, cases: Cases) -> None:
        self._link = connection.link
        self._cases = cases
        self._items: list[pytest.Item] = []
        self._batch: deque[int] = deque()
        self._needs_tickets = False
        self._claimed: int | None = None
        self._prepared_for: pytest.Item | None = None
        self._tells_failures = (
            connection.config.run.tells_failures and connection.config.role is Role.WARM
        )
        self._is_paused = False
        """Set for the rest of a teardown, if no case fits on the device yet."""
        self._shares, self._is_alone = (
            connection.config.run.shares and not connection.config.is_fresh,
            False,
        )
        self._is_rank = connection.config.rank is not None
        self._is_narrow = connection.config.has_own_collection and not connection.config.is_fresh
        self._last: pytest.Item | None = None
        self.failed = False
        cases.after_fresh = self._after_fresh

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config, self._items = session.config, session.items
        may_run_again = self._shares or any(plan.retries for plan in self._cases.plans.all)
        if may_run_again or (self._is_narrow and config.option.maxfail):
            # Only the controller knows which failures count for -x.
            self._tells_failures = True
            config.option.maxfail = 0
        if self._tells_failures:
            config.pluginmanager.register(_FailureWatch(self))
        interactor, protocol = interactor_of(config), config.hook.pytest_runtest_protocol
        with self._cases.waiting():
            threading.Event().wait(
                vars(config)["workerinput"].get("rampdelay", 0)
            )  # xdist's --ramp
        with late_nextitem(config, self._expected_item):
            while (
                not (session.shouldfail or session.shouldstop)
                and (case := self._claim()) is not None
            ):
                self._claimed = None
                announce_case(interactor, case)
                if self._cases.meter and self._shares:
                    self._cases.meter.is_alone = self._is_alone
                # Until its teardown, any item will do as the next.
                self._last = self._items[case]
                protocol(
                    item=self._last, nextitem=self._items[self._batch[0] if self._batch else case]
                )
                if (
                    self._shares and self._cases.meter and self._cases.meter.has_grown
                ):  # the planner did not know that
                    self._batch.clear()
                    self._claimed = None
        self._tear_down_the_rest()
        return True

    def _tear_down_the_rest(self) -> None:
        """A worker that was sent away while it waited. pytest would do this later, and tell nobody of an error."""
        if (item := self._last) and has_fixtures_up(item):
            call = pytest.CallInfo.from_call(
                lambda: tear_down_for(item, None), "teardown", reraise=KeyboardInterrupt
            )
            if call.excinfo:
                item.ihook.pytest_runtest_logreport(
                    report=pytest.TestReport.from_item_and_call(item, call)
                )
                warn(
                    item.config,
                    f"a session fixture failed in its teardown: {call.excinfo.exconly()}",
                )

    def _expected(self, can_wait: bool = False) -> int | None:
        """The case that comes next, unless the controller takes it back first."""
        failed, self.failed = self.failed and self._tells_failures, False
        if failed:
            self._batch.clear()
            self._claimed = None
        if (
            self._claimed is None
            and not self._batch
            and (failed or not (self._link.told_to_leave or self._is_paused))
        ):
            self._ask(failed, can_wait)
        if self._link.told_to_leave:
            return None
        return self._claimed if self._claimed is not None or not self._batch else self._batch[0]

    def _ask(self, after_failure: bool, can_wait: bool) -> None:
        if self._is_rank and self._last:  # its wait for the other ranks is not its own time
            cancel_pytest_timeout(self._last)
        self._link.send(Ask(after_failure, can_wait))
        if not self._link.told_to_leave:
            with self._cases.waiting():
                answer = self._link.receive()
            if isinstance(answer, RunCases):
                self._batch.extend(answer.cases)
                self._needs_tickets, self._is_paused = answer.with_tickets, not answer.cases
                self._is_alone = answer.alone
                self._cases.plans.retried.update(self._items[case] for case in answer.retried)

    def _expected_item(self) -> pytest.Item | None:
        case = self._expected()
        self._prepared_for = None if case is None else self._items[case]
        if self._is_paused and self._last and not self._link.told_to_leave:
            self._prepared_for = self._farthest_from(self._last)
        return self._prepared_for

    def _farthest_from(self, item: pytest.Item) -> pytest.Item | None:
        """A next case for which pytest keeps the session's fixtures, and as few others as possible."""
        ends = [each for each in (self._items[0], self._items[-1]) if each is not item]
        return min(
            ends, key=lambda each: len(set(each.listchain()) & set(item.listchain())), default=None
        )

    def _try_claim(self) -> bool:
        if self._claimed is None and self._batch and not self._link.told_to_leave:
            if self._needs_tickets and not self._link.take_ticket():
                self._batch.clear()
                return False
            self._claimed = self._batch.popleft()
        return True

    def _claim(self) -> int | None:
        self._is_paused = False
        while self._expected(can_wait=True) is not None:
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
            except _TEARDOWN_ERRORS as error:
                errors.append(error)
                self.failed = True
            else:
                if self._try_claim():
                    break
        if errors:
            raise errors[0]

    def _after_fresh(self, item: pytest.Item, nextitem: pytest.Item | None, failed: bool) -> None:
        self.failed |= failed
        self._settle(item)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            yield
        except _TEARDOWN_ERRORS:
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
    def __init__(self, loop: AskingLoop) -> None:
        self._loop = loop

    # Not logreport, as rerun plugins log their reports only after the teardown.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._loop.failed |= (
            report.failed and report.when != "teardown"
        )  # the loop sees those itself
        return report

"""The loop of a worker that asks our scheduler for its cases."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator
from typing import TYPE_CHECKING, Callable

import pytest

from ..compat.plugins import cancel_pytest_timeout
from ..compat.pytest import has_fixtures_up, late_nextitem, tear_down_for, warn
from ..compat.xdist import announce_case, interactor_of
from ..protocol.messages import Ask, RunCases
from ..protocol.worker_config import Connection, Role
from .cases import Cases
from .collection import Collection

if TYPE_CHECKING:
    from .memory import MemoryMeter

_TEARDOWN_ERRORS = (Exception, pytest.fail.Exception, pytest.skip.Exception)


class AskingLoop:
    """Takes the place of xdist's loop, and binds each case to a device as late as possible.

    xdist's loop starts a case only once it holds the next, which then waits behind it while other
    devices may be idle. But the next case matters only at teardown, where it decides which fixtures
    stay. So a case goes through three steps here:

    1. It is *expected*: it is the first of the batch. If the batch is empty when a teardown begins,
       the loop sends ``Ask``, and ``RunCases`` brings another. pytest tears down for that case.
    2. It is *claimed* when that teardown is over. Until then the controller may steal the batch,
       by taking its tickets. If the loop gets no ticket it asks again, and tears down further for
       the case that it gets in its place.
    3. It runs.

    An empty answer in a teardown means that no case fits on the device yet. The loop then keeps
    little more than the session's fixtures, lets the case end, and asks again, ready to wait.

    The loop drops its batch if the controller must plan again: after a failure, or after a case
    has left memory behind on a shared device. It ends when the controller shuts the worker down.

    Attributes:
        _batch: The positions of the cases that it has been sent, and has not claimed.
        _needs_tickets: Whether the controller may steal that batch.
        _is_alone: Whether no other case runs on the shared device beside that batch.
        _claimed: The case that runs next, which can no longer be stolen.
        _last: The case that is running, or else the one that ran last.
        _prepared_for: The case for which pytest's fixtures were last torn down.
        _is_paused: Set for the rest of a teardown, after an empty answer.
        _has_failed: Whether a case has failed since the loop last looked.
        _tells_failures: Whether a failure drops the batch, and is told in the next ``Ask``.
    """

    def __init__(
        self,
        connection: Connection,
        collection: Collection,
        cases: Cases,
        meter: MemoryMeter | None,
    ) -> None:
        worker_config = connection.config
        self._link = connection.link
        self._collection = collection
        self._cases = cases
        self._shares = worker_config.run.shares and not worker_config.is_fresh
        self._meter_of_shared_device = meter if self._shares else None
        self._is_rank = worker_config.rank is not None
        self._is_narrow = worker_config.has_own_collection and not worker_config.is_fresh
        self._tells_failures = worker_config.run.tells_failures and worker_config.role is Role.WARM
        self._items: list[pytest.Item] = []
        self._batch: deque[int] = deque()
        self._needs_tickets = False
        self._is_alone = False
        self._claimed: int | None = None
        self._last: pytest.Item | None = None
        self._prepared_for: pytest.Item | None = None
        self._is_paused = False
        self._has_failed = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config = session.config
        self._items = session.items
        self._watch_for_failures(config)
        interactor = interactor_of(config)
        ramp_delay = vars(config)["workerinput"].get("rampdelay", 0)  # xdist's --ramp
        with self._cases.waiting():
            threading.Event().wait(ramp_delay)
        with late_nextitem(config, self._expected_item):
            while not (session.shouldfail or session.shouldstop):
                case = self._claim()
                if case is None:
                    break
                self._claimed = None
                announce_case(interactor, case)
                self._run(config, case)
        self._tear_down_the_rest()
        return True

    def _watch_for_failures(self, config: pytest.Config) -> None:
        if self._collection.plans.may_run_again or (self._is_narrow and config.option.maxfail):
            # Only the controller knows which failures count for -x.
            self._tells_failures = True
            config.option.maxfail = 0
        if self._tells_failures:
            config.pluginmanager.register(_FailureWatch(self._note_failure))

    def _note_failure(self) -> None:
        self._has_failed = True

    def _run(self, config: pytest.Config, case: int) -> None:
        meter = self._meter_of_shared_device
        if meter:
            meter.is_alone = self._is_alone
        self._last = self._items[case]
        # The real next case is chosen at teardown. Until then, any item will do.
        placeholder = self._items[self._batch[0] if self._batch else case]
        config.hook.pytest_runtest_protocol(item=self._last, nextitem=placeholder)
        if meter and meter.has_grown:  # the planner has not allowed for that memory
            self._drop_batch()

    def _tear_down_the_rest(self) -> None:
        """For a worker that was shut down while it waited. pytest would drop an error in this."""
        item = self._last
        if not (item and has_fixtures_up(item)):
            return
        call = pytest.CallInfo.from_call(
            lambda: tear_down_for(item, None), "teardown", reraise=KeyboardInterrupt
        )
        if call.excinfo:
            report = pytest.TestReport.from_item_and_call(item, call)
            item.ihook.pytest_runtest_logreport(report=report)
            warn(item.config, f"a session fixture failed in its teardown: {call.excinfo.exconly()}")

    # ---- The next case ----

    def _drop_batch(self) -> None:
        self._batch.clear()
        self._claimed = None

    def _expected(self, can_wait: bool = False) -> int | None:
        """The case that comes next, unless the controller steals it first."""
        after_failure = self._has_failed and self._tells_failures
        self._has_failed = False
        if after_failure:
            self._drop_batch()
        if self._claimed is None and not self._batch:
            may_get_more = not (self._link.told_to_shut_down or self._is_paused)
            if after_failure or may_get_more:
                self._ask(after_failure, can_wait)
        if self._link.told_to_shut_down:
            return None
        if self._claimed is not None:
            return self._claimed
        return self._batch[0] if self._batch else None

    def _ask(self, after_failure: bool, can_wait: bool) -> None:
        if self._is_rank and self._last:  # its wait for the other ranks is not its own time
            cancel_pytest_timeout(self._last)
        self._link.send(Ask(after_failure, can_wait))
        if self._link.told_to_shut_down:
            return
        with self._cases.waiting():
            answer = self._link.receive()
        if isinstance(answer, RunCases):
            self._batch.extend(answer.cases)
            self._needs_tickets = answer.with_tickets
            self._is_paused = not answer.cases
            self._is_alone = answer.alone
            self._collection.plans.retried.update(self._items[case] for case in answer.retried)

    def _expected_item(self) -> pytest.Item | None:
        """The ``nextitem`` for a teardown."""
        case = self._expected()
        self._prepared_for = None if case is None else self._items[case]
        if self._is_paused and self._last and not self._link.told_to_shut_down:
            self._prepared_for = self._farthest_from(self._last)
        return self._prepared_for

    def _farthest_from(self, item: pytest.Item) -> pytest.Item | None:
        """A next case for which pytest keeps the session's fixtures, and the fewest others."""
        parents = set(item.listchain())
        ends = [end for end in (self._items[0], self._items[-1]) if end is not item]
        return min(ends, key=lambda end: len(parents.intersection(end.listchain())), default=None)

    def _try_claim(self) -> bool:
        """False if the expected case has been stolen."""
        if self._claimed is None and self._batch and not self._link.told_to_shut_down:
            if self._needs_tickets and not self._link.take_ticket():
                self._batch.clear()
                return False
            self._claimed = self._batch.popleft()
        return True

    def _claim(self) -> int | None:
        """Between cases. Waits for one, and returns None if there will be no more."""
        self._is_paused = False
        while self._expected(can_wait=True) is not None:
            if self._try_claim():
                return self._claimed
        return None

    # ---- Teardown ----

    def _tear_down_and_claim(self, item: pytest.Item) -> None:
        """Claim the next case, with the fixtures torn down that it does not share."""
        errors = []
        # With nothing up, as before a rerun, the choice can wait.
        while has_fixtures_up(item):
            try:
                tear_down_for(item, self._expected_item())
            except _TEARDOWN_ERRORS as error:
                errors.append(error)
                self._note_failure()
            else:
                if self._try_claim():
                    break
        if errors:
            raise errors[0]

    def tear_down_after_one_shot(
        self, item: pytest.Item, nextitem: pytest.Item | None, failed: bool
    ) -> None:
        if failed:
            self._note_failure()
        self._tear_down_and_claim(item)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            yield
        except _TEARDOWN_ERRORS:
            self._note_failure()
            self._tear_down_and_claim(item)
            raise
        self._tear_down_and_claim(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item is not self._prepared_for:  # a rerun plugin finished the last teardown by itself
            self._prepared_for = item
            tear_down_for(item, item)


class _FailureWatch:
    """Tells of failures in set-up and call. The loop sees those in a teardown by itself."""

    def __init__(self, on_failure: Callable[[], None]) -> None:
        self._on_failure = on_failure

    # Not logreport, as rerun plugins log their reports only after the teardown.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and report.when != "teardown":
            self._on_failure()
        return report

"""Having a case run in a one-shot worker, while this process waits."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Protocol

import pytest

from ..compat.plugins import cancel_pytest_timeout
from ..compat.pytest import run_only_once, tear_down_for
from ..protocol import messages
from ..protocol.watchdog import PROCESS_TREE_VARIABLE
from ..protocol.worker_config import Connection
from .cases import Cases
from .collection import Collection

if TYPE_CHECKING:
    from .clocks import Clocks
    from .memory import MemoryMeter


class TearDown(Protocol):
    def __call__(self, item: pytest.Item, nextitem: pytest.Item | None, failed: bool) -> None:
        """Leave the waiting worker's own fixtures ready for the next case."""


def tear_down_for_next(item: pytest.Item, nextitem: pytest.Item | None, failed: bool) -> None:
    """For pytest's and xdist's loops, which know the next case beforehand."""
    tear_down_for(item, nextitem)


class OneShotCases:
    """Takes over pytest's protocol for a case whose plan asks for a fresh process.

    This process sends ``StartOneShot`` and waits. The controller starts the one-shot worker, hears
    its reports, and answers ``OneShotEnded``. Earlier cases may have left fixtures here that end
    with this case, so this process then tears those down, and reports an error in doing so.
    """

    def __init__(
        self,
        connection: Connection,
        collection: Collection,
        cases: Cases,
        *,
        meter: MemoryMeter | None,
        clocks: Clocks | None,
        tear_down: TearDown,
    ) -> None:
        self._link = connection.link
        self._is_rank = connection.config.rank is not None
        self._first_environment = connection.environment
        self._collection = collection
        self._cases = cases
        self._meter = meter
        self._clocks = clocks
        self._tear_down = tear_down

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if not self._first_environment:
            self._first_environment = dict(os.environ)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if self._cases.plan.fresh:
            self._run_in_one_shot_worker(item, nextitem)
            return True
        # No rerun plugin may repeat these. A rank would be alone in its second attempt, and
        # retries must not multiply.
        if self._is_rank or item in self._collection.plans.retried:
            return run_only_once(item, nextitem)
        return None

    def _run_in_one_shot_worker(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        cancel_pytest_timeout(item)  # the one-shot worker keeps that time itself
        self._link.send(self._request(item))
        answer = self._wait_for_end()
        if answer.interruption:
            raise _as_exception(answer.interruption)
        if answer.stop:
            item.session.shouldfail = item.session.shouldfail or answer.stop
            nextitem = None
        if self._clocks:
            self._clocks.begin_attempt(self._cases.plan.timeout)
        teardown = pytest.CallInfo.from_call(
            lambda: self._tear_down(item, nextitem, answer.failed),
            "teardown",
            reraise=(KeyboardInterrupt, pytest.exit.Exception),
        )
        if teardown.excinfo:
            report = pytest.TestReport.from_item_and_call(item, teardown)
            item.ihook.pytest_runtest_logreport(report=self._cases.with_shared_teardowns(report))

    def _request(self, item: pytest.Item) -> messages.StartOneShot:
        # None unsets a variable. So whatever imports and earlier cases have set is undone.
        environment: dict[str, str | None] = dict.fromkeys(os.environ)
        environment.update(self._first_environment or {})
        # Or else our watchdog would take the one-shot worker's for a part of our process tree.
        environment.pop(PROCESS_TREE_VARIABLE, None)
        is_alone = self._meter is None or self._meter.is_alone
        address = self._collection.plans.address(item)._replace(is_alone=is_alone)
        return messages.StartOneShot(address, environment, str(item.config.invocation_params.dir))

    def _wait_for_end(self) -> messages.OneShotEnded:
        """A ``Shutdown`` that comes meanwhile takes effect after this case."""
        with self._cases.waiting():
            while True:
                answer = self._link.receive()
                if isinstance(answer, messages.OneShotEnded):
                    return answer


def _as_exception(interruption: messages.Finishing) -> BaseException:
    if interruption.cause == "exit":
        return pytest.exit.Exception(interruption.details, interruption.status)
    return KeyboardInterrupt()

"""A run that xdist schedules: following its workers through public hooks, for the dispatcher."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator
from functools import partial
from typing import Any

import pytest

from ..compat.execnet import Gateway, Spec, is_from_connection
from ..compat.xdist import Node, XdistLoop, mend_scope_scheduler, mend_sending
from ..protocol import messages
from ..util.clock import wall_time
from ..util.errors import usage_errors
from .dispatcher import RELAYED, Dispatcher
from .executors.base import Executor
from .executors.warm import WarmExecutor
from .hosts import cannot_reach, is_remote
from .workers import ExecutorEvent, Gone, State

TICK = 0.5  # seconds


class _Followed(WarmExecutor):
    """A warm worker that xdist has started.

    Its reports reach the main thread through xdist's queue, and our messages do not. So each message says
    how many reports came before it, and waits here until those have been logged.
    """

    def __init__(self, run: XdistRun, dispatcher: Dispatcher, slot: int) -> None:
        super().__init__(dispatcher.fleet, run.hold_death, slot)
        self.mail: deque[tuple[int, messages.FromWorker, float]] = deque()
        self.reports = 0
        self.last_ended = ""
        self.death: Gone | None = None
        self.has_crashed = False
        self.may_hold_cases = False
        """xdist hands out cases once it has the collection, which may be before our own ``Collected`` arrives."""

    def on_message(self, reports: int, message: messages.FromWorker) -> None:
        """Called from another thread."""
        self.mail.append((reports, message, wall_time()))
        if type(message) is not messages.Started:  # xdist's logstart follows at once
            self._fleet.inbox.post(self.deliver)

    def deliver(self, everything: bool = False) -> None:
        while self.mail and (everything or self.mail[0][0] <= self.reports):
            _, message, time = self.mail.popleft()
            if type(message) is messages.Ended and self.running:
                self.last_ended = self.running.nodeid
            self._fleet.deliver(self.worker, message, time)


class XdistRun:
    """Every row needs only public hooks. ``XdistLoop`` adds promptness, and spares some needless restarts."""

    def __init__(self, config: pytest.Config, dispatcher: Dispatcher) -> None:
        self._config = config
        self._dispatcher = dispatcher
        self._fleet = dispatcher.fleet
        self._followed: dict[str, _Followed] = {}
        """By the id of its gateway."""
        self._scheduler: Any = None
        self._crashed_item: str | None = None
        self._ended = threading.Event()
        dispatcher.scheduling = self

    def _of(self, node: Node) -> _Followed | None:
        return self._followed.get(node.gateway.id) if node is not None else None

    # ---- Starting ----

    def pytest_xdist_setupnodes(self) -> None:
        fleet = self._fleet
        self._loop = XdistLoop(self._config)
        self._loop.tell_of_failed_starts(self._on_failed_start)
        self._loop.mend_replacing(self._needs_replacing, self._has_collected, self._on_unreachable)
        fleet.inbox.wake = self._loop.waker(fleet.inbox.drain)
        fleet.inbox.tickers.append(self._leave_lost_hosts)
        if self._config.getoption("dist") == "each":
            self._dispatcher.expect_collections(len(fleet.slots))
        if fleet.locks:
            with usage_errors(pytest.UsageError):
                fleet.locks.wait_for(
                    [(fleet.hosts[slot.device[0]], slot.device[1]) for slot in fleet.slots]
                )
        threading.Thread(target=self._tick, name="ciresults-ticker", daemon=True).start()

    def _on_failed_start(self, spec: Spec, error: Exception) -> None:
        if is_remote(spec) and is_from_connection(error):
            raise pytest.UsageError(cannot_reach(spec, error)) from error

    def _tick(self) -> None:
        while not self._ended.wait(TICK):
            self._fleet.inbox.wake()

    def pytest_xdist_newgateway(self, gateway: Gateway) -> None:
        if self._fleet.worker_behind(gateway):  # a fresh process, which the fleet has started
            return
        followed = _Followed(self, self._dispatcher, self._fleet.slots.of(gateway.spec))
        self._followed[gateway.id] = followed
        self._fleet.add(followed.worker, gateway.id)
        self._fleet.brief(followed.worker, gateway, followed.on_message)

    def pytest_configure_node(self, node: Node) -> None:
        if followed := self._of(node):
            followed.worker.node = node
            mend_sending(node)

    def pytest_xdist_node_collection_finished(self, node: Node) -> None:
        if followed := self._of(node):
            followed.may_hold_cases = True

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self) -> Generator[None, Any, Any]:
        self._scheduler = scheduler = yield
        mend_scope_scheduler(scheduler)
        scheduler.remove_node = partial(self._remove_node, scheduler.remove_node)
        return scheduler

    # ---- Keeping messages in order with reports ----

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        for followed in self._followed.values():
            if followed.mail:
                followed.deliver()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        followed = None if hasattr(report, RELAYED) else self._of(getattr(report, "node", None))
        if followed is None:
            return (yield)
        followed.deliver()
        try:
            yield
        finally:
            followed.reports += 1
        followed.deliver()  # a message may have waited for this report, and its worker for the answer
        return None

    def pytest_keyboard_interrupt(self) -> None:
        self._dispatcher.is_ending = True
        self._loop.deliver_waiting_results()

    # ---- Ending ----

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodedown(self, node: Node, error: object) -> None:
        followed = self._of(node)
        if followed is None or error == "keyboard-interrupt":
            return
        followed.deliver(everything=True)
        if error is not None:
            followed.has_crashed = self._dispatcher.record.must_reach_every_case = True
            self._fleet.went_down(followed.worker, error)
            self._fleet.inbox.run_until(lambda: followed.death)
            assert followed.death
            postmortem = followed.death.postmortem
            is_timeout = postmortem.timed_out and postmortem.findings.state == "in a case"
            if (
                followed.worker.finishing
                or is_timeout
                or (followed.running and followed.running.quarantined)
            ):
                self._loop.forgive_crash()
        else:
            if self._fleet.locks:  # its device goes back once its process is gone
                self._fleet.went_down(followed.worker, None)
            if (
                self._dispatcher.record.must_reach_every_case
            ):  # it may have left before a lost host's cases came back
                self._loop.end_if_last()
        self._fleet.inbox.post(partial(self._loop.end_without, self._is_dispensable))

    def hold_death(self, executor: Executor, event: ExecutorEvent) -> None:
        """A crash is handled only when xdist's scheduler has let go of the worker, and can take a case again."""
        assert isinstance(executor, _Followed)
        if isinstance(event, Gone) and executor.has_crashed:
            executor.death = event
        else:
            self._dispatcher.handle(executor, event)

    def _remove_node(self, remove_node: Any, node: Node) -> str | None:
        """Returns no case, since the dispatcher and not xdist reports a crash."""
        followed, self._crashed_item = self._of(node), None
        try:
            self._crashed_item = remove_node(node)
        finally:
            if followed and followed.death:
                if self._crashed_item and not followed.running:
                    self._spare(followed, self._crashed_item)
                self._dispatcher.handle(followed, followed.death)
        return None

    def _spare(self, followed: _Followed, item: str) -> None:
        """xdist blames a death between cases on the case before or after it."""
        if followed.last_ended and item.partition("@")[0] == followed.last_ended.partition("@")[0]:
            return
        try:
            self._scheduler.mark_test_pending(item)
        except NotImplementedError:  # the case must not vanish, so it gets the crash after all
            followed.worker.heard_at = wall_time()
            self._dispatcher.handle(
                followed, messages.Started(-1, item, item.partition("::")[0], None, "")
            )

    def run_again(self, executor: Executor, started: messages.Started) -> None:
        self._scheduler.mark_test_pending(self._crashed_item or started.nodeid)

    def follow(self, executor: Executor, event: ExecutorEvent) -> None:
        fleet, worker = self._fleet, executor.worker
        if isinstance(event, Gone) and fleet.locks and not self._needs_replacing(executor.node):
            in_use = {
                (each.host, device) for each in fleet.workers for device in each.briefing.devices
            }
            fleet.locks.release({(worker.host, each) for each in worker.briefing.devices} - in_use)

    def _needs_replacing(self, node: Node) -> bool:
        followed = self._of(node)
        return followed is None or not (followed.worker.finishing or followed.worker.host.is_lost)

    def _has_collected(self, node: Node) -> bool:
        followed = self._of(node)
        return followed is not None and followed.may_hold_cases

    def _on_unreachable(self, node: Node, error: Exception) -> None:
        if followed := self._of(node):
            self._fleet.tell_of_no_way_to(followed.worker.host, error)

    def _is_dispensable(self, node: Node) -> bool:
        followed = self._of(node)
        return (
            followed is not None
            and followed.worker.state is State.STARTING
            and not followed.may_hold_cases
        )

    def _leave_lost_hosts(self) -> None:
        """Their locks are gone. xdist cannot take cases back from their workers, so the whole run stops."""
        for host in self._fleet.newly_lost_hosts() if self._fleet.locks else ():
            self._dispatcher.record.remark(
                f"lost the connection to {host.facts.name}; its devices are no longer used"
            )
            for followed in self._followed.values():
                if followed.worker.host is host:
                    followed.worker.send(messages.Leave())

    def pytest_sessionfinish(self) -> None:
        self._ended.set()

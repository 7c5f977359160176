"""A run that one of xdist's schedulers hands out. We follow its workers through public hooks."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING, Any, Callable

import pytest
from msgspec import Struct, field

from ...compat.execnet import Gateway, Spec, is_from_connection
from ...compat.xdist import Node, XdistLoop, mend_scope_scheduler, mend_sending
from ...protocol import messages
from ...protocol.worker_config import Role
from ...util.clock import wall_time
from ..event_queue import EventQueue
from ..hosts import cannot_reach, is_remote
from ..progress import ProgressWatch
from ..state import actions, events
from ..state.exits import ExitKind
from ..state.workers import Worker, new_worker
from .base import Driver, RunParts

if TYPE_CHECKING:
    from ..cluster import Cluster
    from ..worker_start import Process

WAKE_EVERY = 0.5  # seconds


class _Followed(Struct, eq=False):
    """A worker that xdist has started."""

    worker: Worker
    mail: deque[tuple[int, messages.FromWorker, float]] = field(default_factory=deque)
    """Each message with the number of reports before it, and the time at which it came."""
    reports: int = 0
    """How many xdist has logged."""
    may_hold_cases: bool = False
    """xdist hands out cases once it has the collection, which may be before we have."""
    has_crashed: bool = False
    tell_xdist: Callable[[], None] | None = None
    """Set while xdist is kept from hearing of the crash."""
    exited: events.Exited | None = None


class XdistDriver(Driver):
    """xdist's loop has the main thread, and wakes us for our own queue.

    A worker's reports come through xdist's queue, and our messages do not. So each message says how
    many reports came before it, and waits until those have been logged.

    A crash must be reported at the moment when xdist's scheduler has let go of the worker, since a
    plugin may then hand the case back to it. How the process ended must be known by then. So xdist
    hears of a crash only once the process has exited, and the state machine hears of the exit only
    at that moment.

    Every row needs only public hooks. ``XdistLoop`` adds promptness, and spares needless restarts.
    """

    def __init__(self, parts: RunParts, cluster: Cluster) -> None:
        self._loop = XdistLoop(parts.config)
        super().__init__(parts, cluster, EventQueue(self._loop.wake), parts.run)
        self._locks = parts.launch.locks
        self._followed: dict[str, _Followed] = {}
        self._scheduler: Any = None
        self._crashed_item: str | None = None
        self._has_ended = threading.Event()
        self._progress = ProgressWatch(self.config, self.state, self.record, by_default=False)
        self.config.pluginmanager.register(self._progress)
        self._loop.call_when_woken(self.run_waiting_tasks)
        self._loop.tell_of_failed_starts(self._on_failed_start)
        self._loop.mend_replacing(self._needs_replacing, self._has_collected, self._on_unreachable)
        if self._locks:
            devices = (slot.device for slot in cluster.slots)
            self._locks.wait_for([(cluster.hosts[host], name) for host, name in devices])
        threading.Thread(target=self._keep_waking, name="ciresults-ticker", daemon=True).start()

    def _keep_waking(self) -> None:
        while not self._has_ended.wait(WAKE_EVERY):
            self._loop.wake()

    def tick(self) -> None:
        super().tick()
        self._progress.tick()

    def on_host_lost(self, host: int) -> None:
        if self._locks:  # without locks, its workers can go on for as long as they last
            super().on_host_lost(host)

    def _of(self, node: Node) -> _Followed | None:
        return None if node is None else self._followed.get(node.gateway.id)

    def _process_of(self, followed: _Followed) -> Process:
        process = self.pool.process_of(followed.worker)
        assert process
        return process

    def worker_behind(self, node: Node) -> Worker | None:
        followed = self._of(node)
        return followed.worker if followed else None

    # ---- Starting ----

    def pytest_xdist_newgateway(self, gateway: Gateway) -> None:
        if self.pool.behind(gateway):  # a one-shot worker, which we have started
            return
        slot = self.cluster.slot_of(gateway.spec)
        followed = _Followed(new_worker(self.state.setup, Role.XDIST, slot, name=gateway.id))
        self._followed[gateway.id] = followed
        self.handle(events.Joined(followed.worker))
        self.pool.adopt(followed.worker, gateway, partial(self._post_mail, followed))

    @pytest.hookimpl(specname="pytest_configure_node")
    def pytest_configure_followed_node(self, node: Node) -> None:
        if followed := self._of(node):
            mend_sending(node)
            self._loop.delay_crash(node, partial(self._on_crash, followed))

    def pytest_xdist_node_collection_finished(self, node: Node) -> None:
        if followed := self._of(node):
            followed.may_hold_cases = True

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self) -> Generator[None, Any, Any]:
        self._scheduler = yield
        mend_scope_scheduler(self._scheduler)
        self._scheduler.remove_node = partial(self._remove_node, self._scheduler.remove_node)
        return self._scheduler

    def _on_failed_start(self, spec: Spec, error: Exception) -> None:
        if is_remote(spec) and is_from_connection(error):
            raise pytest.UsageError(cannot_reach(spec, error)) from error

    # ---- Keeping messages in order with reports ----

    def _post_mail(self, followed: _Followed, reports: int, message: messages.FromWorker) -> None:
        """Called from one of execnet's threads."""
        followed.mail.append((reports, message, wall_time()))
        if not isinstance(message, messages.Started):  # xdist's logstart follows that at once
            self.queue.post(partial(self._deliver, followed))

    def _deliver(self, followed: _Followed, everything: bool = False) -> None:
        mail = followed.mail
        while mail and (everything or mail[0][0] <= followed.reports):
            _, message, time = mail.popleft()
            if heard := self.pool.hear(self._process_of(followed), message, time):
                self.handle(heard)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        for followed in self._followed.values():
            self._deliver(followed)

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_logreport")
    def pytest_around_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        followed = self._of(getattr(report, "node", None))
        if followed is None or report is self._being_logged:
            return (yield)
        self._deliver(followed)
        try:
            yield
        finally:
            followed.reports += 1
        self._deliver(followed)  # a message may have waited for this report
        return None

    def take_last_results(self) -> None:
        self._loop.deliver_waiting_results()
        super().take_last_results()

    # ---- Exits ----

    def _on_crash(self, followed: _Followed, error: object, tell: Callable[[], None]) -> None:
        followed.tell_xdist = tell
        followed.has_crashed = True
        self._take_down(followed, error)

    def _take_down(self, followed: _Followed, error: object) -> None:
        self._deliver(followed, everything=True)
        if went_down := self.pool.take_down(self._process_of(followed), error):
            self.handle(went_down)

    def handle(self, event: events.Event) -> None:
        if not isinstance(event, events.Exited) or event.worker.role is not Role.XDIST:
            super().handle(event)
            return
        followed = self._followed[event.worker.name]
        followed.exited = event
        if followed.tell_xdist and not self._has_ended.is_set():
            followed.tell_xdist()
        else:
            self._report_exit(followed)

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodedown(self, node: Node, error: object) -> None:
        followed = self._of(node)
        if followed is None or error == "keyboard-interrupt":
            return
        if error is None:
            self._on_finished(followed)
        elif not followed.has_crashed:  # this xdist cannot be kept waiting, so we wait
            followed.has_crashed = True
            self._take_down(followed, error)
            exited = self.pool.wait_for_exit(self._process_of(followed))
            followed.exited = exited if isinstance(exited, events.Exited) else None
        self.queue.post(partial(self._loop.end_without, self._is_dispensable))

    def _on_finished(self, followed: _Followed) -> None:
        self._deliver(followed, everything=True)
        finishing = followed.worker.finishing
        if finishing and finishing.cause == "usage error":  # xdist before 3.9 drops it
            raise pytest.UsageError(finishing.details)
        if self._locks:  # its device goes back once its process is gone
            self._take_down(followed, None)
        # It may have left before the cases of a lost host came back.
        if any(other.has_crashed for other in self._followed.values()):
            self._loop.end_if_last()

    def _remove_node(self, remove_node: Callable[[Node], str | None], node: Node) -> None:
        """Returns no case, since we report a crash, and not xdist."""
        followed = self._of(node)
        self._crashed_item = None
        try:
            self._crashed_item = remove_node(node)
        finally:
            if followed and followed.exited:
                self._report_crash(followed)

    def _report_crash(self, followed: _Followed) -> None:
        worker = followed.worker
        is_quarantined = worker.test is not None and worker.test.started.quarantined
        if self._crashed_item and worker.test is None:
            self._spare(worker, self._crashed_item)
        self._report_exit(followed)
        has_timed_out = worker.exit is not None and worker.exit.kind is ExitKind.CASE_TIMED_OUT
        if worker.finishing or has_timed_out or is_quarantined:
            self._loop.forgive_crash()

    def _spare(self, worker: Worker, item: str) -> None:
        """xdist blames a death between cases on the case before or after it."""
        last = worker.latest.started.nodeid if worker.latest else None
        if last and item.partition("@")[0] == last.partition("@")[0]:
            return
        try:
            self._scheduler.mark_test_pending(item)
        except NotImplementedError:  # the case must not vanish, so it gets the crash after all
            started = messages.Started(-1, item, item.partition("::")[0], None, "")
            self.handle(events.Heard(worker, started, wall_time()))

    def _report_exit(self, followed: _Followed) -> None:
        exited = followed.exited
        followed.exited = None
        if exited is None:
            return
        super().handle(exited)
        process = self._process_of(followed)
        if self._locks and not self._needs_replacing(process.node):
            others = (other for other in self.pool.alive if other.host is process.host)
            in_use = {device for other in others for device in other.worker.devices}
            unused = set(followed.worker.devices) - in_use
            self._locks.release([(process.host, device) for device in unused])

    def hand_out_again(self, offer: actions.OfferCrash) -> None:
        if offer.worker.exit:  # or else it lives on, and gets another one-shot worker
            self._scheduler.mark_test_pending(self._crashed_item or offer.nodeid)

    def _needs_replacing(self, node: Node) -> bool:
        followed = self._of(node)
        if followed is None:
            return True
        return not (followed.worker.finishing or self._process_of(followed).host.is_lost)

    def _has_collected(self, node: Node) -> bool:
        followed = self._of(node)
        return followed is not None and followed.may_hold_cases

    def _on_unreachable(self, node: Node, error: Exception) -> None:
        if followed := self._of(node):
            self.pool.tell_of_no_way_to(self._process_of(followed).host, error)

    def _is_dispensable(self, node: Node) -> bool:
        followed = self._of(node)
        return followed is not None and followed.worker.is_starting and not followed.may_hold_cases

    @pytest.hookimpl(wrapper=True, specname="pytest_runtestloop")
    def pytest_around_xdists_loop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._has_ended.set()

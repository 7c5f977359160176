"""The processes behind the state machine's workers: starting each, hearing it, seeing it end."""

from __future__ import annotations

import copy
import re
import threading
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Callable

import pytest

from ..compat import execnet
from ..compat.plugins import coverage_allows_fresh_processes
from ..compat.pytest import warn
from ..compat.xdist import (
    Down,
    Node,
    Nodes,
    Relayed,
    call_node_hook,
    disconnect,
    tell_of_withdrawal,
)
from ..protocol import messages, scratch
from ..protocol.watchdog import Findings
from ..util.clock import now, wall_time
from ..util.threads import side_by_side
from .hosts import HostLink, why_unreachable
from .other_plugins import OtherPlugins
from .pytest_reports import facts_of
from .state import events
from .state.exits import Postmortem
from .state.report import HookCall
from .state.workers import OF_THE_PROCESS
from .terminal import say

if TYPE_CHECKING:
    from .cluster import Cluster
    from .event_queue import EventQueue, Task
    from .state.workers import Worker
    from .worker_start import Process, WorkerStarter

CHECK_HOSTS_EVERY = 2.0  # seconds


class WorkerPool:
    """Turns what becomes of processes into events. It knows nothing of tests.

    Whatever may take long, such as connecting or waiting for an exit, happens in a thread. The
    thread posts the next step to the queue, so all methods here run in the main thread. A process
    passes through these, and each may return an event:

    ``start`` -> ``_configure`` -> ``_run_pytest`` -> ``hear`` ... -> ``take_down`` -> ``_finish``

    A fork with preloaded libraries may withdraw until it has collected. So its news is held until
    then. If it ends before, for any reason, the news is dropped and its worker gets a new process.
    """

    def __init__(
        self,
        config: pytest.Config,
        cluster: Cluster,
        queue: EventQueue,
        starter: WorkerStarter,
        other_plugins: OtherPlugins,
    ) -> None:
        self._config = config
        self._cluster = cluster
        self._queue = queue
        self._starter = starter
        self._other_plugins = other_plugins
        self._processes: dict[Worker, Process] = {}
        self.alive: list[Process] = []
        self._next_host_check = now() + CHECK_HOSTS_EVERY
        self._hosts_being_checked: set[HostLink] = set()
        self._known_lost: set[HostLink] = set()

    @cached_property
    def nodes(self) -> Nodes:
        """Made on first use, as most runs without workers start no process."""
        coverage_allows_fresh_processes(self._config)
        return Nodes(self._config)

    def process_of(self, worker: Worker) -> Process | None:
        """None for the main process."""
        return self._processes.get(worker)

    def node_of(self, worker: Worker) -> Node:
        process = self.process_of(worker)
        return process.node if process else None

    def behind(self, gateway: execnet.Gateway) -> Process | None:
        return next((process for process in self.alive if process.gateway is gateway), None)

    # ---- Starting ----

    def start(self, worker: Worker) -> str:
        """Returns the worker's name."""
        waiting = self._processes.get(worker.waiting_worker) if worker.waiting_worker else None
        process = self._starter.new_process(worker, copy.copy(self._spec_of(worker)), waiting)
        self._launch(process)
        return process.name

    def _launch(self, process: Process) -> None:
        self._add(process)
        self._in_thread(process, partial(self._starter.connect, process), self._configure)

    def _in_thread(
        self,
        process: Process,
        work: Callable[[], None],
        then: Callable[[Process], events.Event | None],
    ) -> None:
        """One step of a start. The main thread goes on with ``then``, unless the start is over."""

        def go_on(error: Exception | None) -> events.Event | None:
            if process.is_down:
                return None
            is_cancelled = process.is_cancelled.is_set()
            if error and process.gateway is None and not is_cancelled:
                self.tell_of_no_way_to(process.host, error)
                process.is_unreachable = True
                return self.take_down(process)
            if error or is_cancelled:
                return self.take_down(process, None if is_cancelled else error)
            try:
                return then(process)
            except execnet.connection_errors() as lost:
                return self.take_down(process, lost)

        def work_and_post() -> None:
            failure = None
            try:
                work()
            except Exception as error:
                failure = error
            process.is_in_thread = False
            self._queue.post(partial(go_on, failure))

        thread = threading.Thread(target=work_and_post, name="ciresults-starter", daemon=True)
        process.is_in_thread = True
        thread.start()

    def _configure(self, process: Process) -> None:
        # This comes first, so that our variables win over any that a user's hook sets.
        call_node_hook(self._config, "pytest_xdist_newgateway", gateway=process.gateway)
        on_message = partial(self._post_message, process)
        configure = partial(self._starter.configure, process, on_message)
        self._in_thread(process, configure, self._run_pytest)

    def _run_pytest(self, process: Process) -> events.Event:
        process.node = self.nodes.start(process.gateway, partial(self._post_from_node, process))
        return events.Connected(process.worker)

    def _spec_of(self, worker: Worker) -> execnet.Spec:
        return self._cluster.specs[worker.slot] or self.nodes.specs[0]

    def adopt(
        self,
        worker: Worker,
        gateway: execnet.Gateway,
        on_message: Callable[[int, messages.FromWorker], None],
    ) -> None:
        """For a worker that xdist is starting."""
        process = self._starter.adopted_process(worker, gateway)
        self._add(process)
        self._starter.configure(process, on_message)

    def _add(self, process: Process) -> None:
        """Suites share out ports and databases by a worker's number, so it is the lowest free."""
        if re.fullmatch(r"gw\d+", process.name):  # any other is the user's choice, made with --tx
            taken = {other.number for other in self.alive}
            lowest = len(self._cluster.slots) if process.worker.role.only_collects else 0
            process.number = next(number for number in count(lowest) if number not in taken)
        self._processes[process.worker] = process
        self.alive.append(process)

    def tell_of_no_way_to(self, host: HostLink, error: Exception) -> None:
        why = why_unreachable(error)
        say(self._config, f"ciresults: cannot start a worker on {host.facts.name}: {why}")

    def configure_node(self, node: Node) -> None:
        if process := self.behind(node.gateway):
            process.node = node
            slots = len(self._cluster.slots)
            node.workerinput["workerid"] = process.worker_id
            node.workerinput["workercount"] = max(slots, (process.number or 0) + 1)
            self._other_plugins.prepare(node, process.worker.role, process.host, slots)
            if not process.scratch:
                warn(self._config, _NO_SCRATCH.format(host=process.host.facts.name))

    # ---- Talking. The two methods that post are called from execnet's threads. ----

    def _post_message(self, process: Process, _: int, message: messages.FromWorker) -> None:
        probation = process.probation
        if probation and isinstance(message, messages.Withdrawn):
            probation.withdrawn = message
            return
        if probation and isinstance(message, messages.Collected):
            process.probation = None
            for task in probation.news:
                self._queue.post(task)
        self._post(process, partial(self.hear, process, message, wall_time()))

    def _post_from_node(self, process: Process, news: Relayed | Down) -> None:
        if isinstance(news, Down):
            self._queue.post(partial(self._on_down, process, news.error))
        else:
            self._post(process, partial(self._relay, process, news, wall_time()))

    def _post(self, process: Process, task: Task) -> None:
        if process.probation:
            process.probation.news.append(task)
        else:
            self._queue.post(task)

    def hear(
        self, process: Process, message: messages.FromWorker, time: float
    ) -> events.Event | None:
        if process.is_down:
            return None
        if type(message) in OF_THE_PROCESS:
            self._starter.note(process.worker, process, message)
        return events.Heard(process.worker, message, time)

    def _relay(self, process: Process, relayed: Relayed, time: float) -> events.Event | None:
        if process.is_down:
            return None
        if relayed.hook == "pytest_runtest_logreport":
            return events.Heard(process.worker, facts_of(relayed.arguments["report"], time), time)
        if relayed.hook == "pytest_testnodeready":
            call_node_hook(self._config, relayed.hook, **relayed.arguments)
            return None
        return events.Heard(process.worker, HookCall(relayed.hook, relayed.arguments), time)

    def send(self, worker: Worker, message: messages.ToWorker) -> None:
        process = self._processes[worker]
        if process.node is None:  # pytest has not started, so it can only be told to leave
            process.is_cancelled.set()
        else:
            process.send(message)

    # ---- Ending ----

    def _on_down(self, process: Process, error: object) -> events.Event | None:
        if process.is_down:
            return None
        went_down = self.take_down(process, error)
        if process.probation:
            tell_of_withdrawal(self._config, process.node)
        elif error is None or process.worker.leave_by is None:
            call_node_hook(self._config, "pytest_testnodedown", node=process.node, error=error)
        return went_down

    def dismiss(self, worker: Worker) -> events.Event | None:
        process = self._processes.get(worker)
        if process is None:
            return None
        process.is_cancelled.set()
        return None if process.is_in_thread else self.take_down(process)

    def cut_off(self, worker: Worker) -> None:
        if node := self.node_of(worker):
            disconnect(node)

    def take_down(self, process: Process, error: object = None) -> events.Event | None:
        """Its pytest has ended, or must. The process is told to exit."""
        if process.is_down:
            return None
        process.is_down = True
        process.host.end_agent_in(process.gateway)
        # xdist gives a string of its own where it knows nothing.
        text = "" if error is None or isinstance(error, str) else str(error)
        group = self._starter.group

        def reap() -> None:
            postmortem = Postmortem(error=text)
            try:
                if process.gateway is not None:
                    status = execnet.dismiss(group, process.gateway)
                    findings = process.host.call(scratch.detach, process.scratch) or Findings()
                    postmortem = Postmortem(findings, status, text)
            finally:  # the run cannot end without this
                process.postmortem = postmortem
                process.is_reaped.set()
                self._queue.post(partial(self._finish, process))

        threading.Thread(target=reap, name="ciresults-reaper", daemon=True).start()
        if _needs_successor(process):
            return events.Reconnecting(process.worker)
        return events.WentDown(process.worker)

    def wait_for_exit(self, process: Process) -> events.Event | None:
        """For a process that is down, where the loop is not ours. The reaper's time is limited."""
        process.is_reaped.wait()
        return self._finish(process)

    def _finish(self, process: Process) -> events.Event | None:
        has_one_shot_workers = any(other.waiting is process for other in self.alive)
        if process not in self.alive or process.postmortem is None or has_one_shot_workers:
            return None
        self.alive.remove(process)
        if _needs_successor(process):
            self._launch(
                self._starter.successor_of(process, copy.copy(self._spec_of(process.worker)))
            )
            return None
        self._starter.note_exit(process)
        if process.waiting:
            self._queue.post(partial(self._finish, process.waiting))
        is_unreachable = process.is_unreachable or process.host.is_lost
        return events.Exited(process.worker, process.postmortem, wall_time(), is_unreachable)

    def close(self) -> None:
        """Once every process has exited."""
        self._starter.close()
        remote = [host for host in self._cluster.hosts if host.agent_gateways]
        side_by_side(self._leave, remote)

    def _leave(self, host: HostLink) -> None:
        """xdist would end the agents too, but waits with no limit for one whose proxy is silent."""
        host.call(int)  # it comes after the calls that are waiting, such as those for logs
        while host.agent_gateways:
            gateway = host.agent_gateways.pop()
            host.end_agent_in(gateway)
            execnet.dismiss(self._starter.group, gateway)

    # ---- Hosts ----

    def check_hosts(self) -> list[int]:
        """Returns those that have been lost since the last call."""
        hosts = self._cluster.hosts
        if now() >= self._next_host_check:
            for process in self.alive:
                if process.is_reaped.is_set():  # an interrupt may have cut its last step short
                    self._queue.post(partial(self._finish, process))
            self._next_host_check = now() + CHECK_HOSTS_EVERY
            for host in set(hosts) - self._hosts_being_checked:
                self._hosts_being_checked.add(host)
                host.submit(self._queue, scratch.with_findings, partial(self._end_lingering, host))
        lost = [host for host in hosts if host.is_lost and host not in self._known_lost]
        self._known_lost.update(lost)
        for host in lost:
            if host.fell_silent:
                self._break_connections_to(host)
        return [hosts.index(host) for host in lost]

    def _end_lingering(self, host: HostLink, ended: set[str] | None) -> None:
        """A connection can outlive its worker, as when a stray process holds it open."""
        self._hosts_being_checked.discard(host)
        for process in self.alive:
            if process.host is host and not process.is_down and process.scratch in (ended or ()):
                if process.is_lingering:
                    self.cut_off(process.worker)
                process.is_lingering = True

    def _break_connections_to(self, host: HostLink) -> None:
        of_workers = [process.gateway for process in self.alive if process.host is host]
        for gateway in filter(None, [*host.agent_gateways, *of_workers]):
            execnet.break_connection(self._starter.group, gateway)


def _needs_successor(process: Process) -> bool:
    """Whether it is a fork that has ended before it had collected, and its worker is wanted."""
    worker = process.worker
    is_unwanted = process.is_cancelled.is_set() or worker.was_shut_down or worker.overdue
    return process.probation is not None and not (is_unwanted or process.host.is_lost)


_NO_SCRATCH = (
    "a worker's temp folder cannot be seen from outside on {host}, so a timeout there is recorded "
    "as a crash, and no other worker can take over its cases; set TMPDIR to a shared folder"
)

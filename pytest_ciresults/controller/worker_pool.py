"""The worker processes of a run: starting each on its devices, and seeing it end."""

from __future__ import annotations

import copy
import pickle
import re
from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, Callable

import pytest

from ..compat import execnet
from ..compat.plugins import coverage_allows_fresh_processes, measures_coverage
from ..compat.xdist import Down, Node, Nodes, Relayed, call_node_hook, disconnect
from ..config.settings import settings_of
from ..protocol import scratch
from ..protocol.messages import (
    PICKLE_PROTOCOL,
    Collected,
    Finishing,
    FromWorker,
    Placed,
    Receipt,
    RunFresh,
    Started,
)
from ..protocol.watchdog import Findings
from ..protocol.worker_config import WorkerConfig
from ..results.records import NO_DEVICE
from ..util.clock import now, wall_time
from ..util.environment import Variables
from ..util.errors import CiResultsError, usage_errors
from ..util.open_files import allow_open_files
from .event_queue import Inbox
from .hosts import HostLink, Hosts, connect, is_remote, why_unreachable
from .launch import Launch, Mode
from .other_plugins import OtherPlugins
from .pinning import variables_for
from .postmortem import Postmortem
from .slots import Slots
from .startups import Startups
from .terminal import say
from .workers import ExecutorEvent, Gone, State, Worker

if TYPE_CHECKING:
    from .fork_servers import Templates

CHECK_HOSTS_EVERY = 2.0
TIME_TO_START = 5.0  # on top of a case's time limit, and of three times the slowest start so far
TIME_TO_START_UNLIMITED = 300.0  # the same for a warm worker, where cases have no time limit


class Fleet:
    def __init__(self, config: pytest.Config, launch: Launch, briefing: WorkerConfig) -> None:
        self._config = config
        self._launch = launch
        self.briefing = briefing
        """What all workers are told alike."""
        self._hosts_checked_at = now()
        self._used_slots: set[int] = set()
        self._known_lost: set[HostLink] = set()
        # Both are made on first use, as most runs without workers need neither.
        self._nodes: Nodes | None = None
        self._known_group: execnet.Group = None
        self._lingering: set[str] = set()
        self.inbox = Inbox()
        self.locks = launch.locks
        self.slots = Slots(config)
        self.hosts = self.slots.hosts
        self.workers: list[Worker] = []
        """Those that are not gone."""
        self.startup: float | None = None
        """The longest that a worker has taken to start and collect the whole suite."""
        self.inbox.tickers.append(self._check)
        self.startups = Startups(settings_of(config).ci_preload)
        self._other_plugins = OtherPlugins(config, briefing, is_serial=launch.mode is Mode.SERIAL)
        self._templates: Templates | None = None
        if settings_of(config).ci_preload:
            from .fork_servers import Templates

            self._templates = Templates(config)
            self.inbox.tickers.append(self._templates.check)
            config.add_cleanup(self._templates.stop_all)
        if launch.mode is Mode.SERIAL:
            assert launch.local
            self.slots.add(launch.local, None)

    # ---- Slots ----

    def nodes(self) -> Nodes:
        if self._nodes is None:
            coverage_allows_fresh_processes(self._config)
            self._nodes = Nodes(self._config)
        return self._nodes

    def _group(self) -> execnet.Group:
        if self._known_group is None:
            self._known_group = execnet.group_of(self._config)
        return self._known_group

    # A wrapper, as a proxy of --px is connected before any hook of xdist's.
    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Any:
        try:
            return (yield)
        except Exception as error:
            proxies = self._config.getoption("px", None)
            if proxies and not self.slots and execnet.is_from_connection(error):
                raise pytest.UsageError(
                    f"cannot reach {' or '.join(proxies)}: {why_unreachable(error)}"
                ) from error
            raise

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[execnet.Spec]) -> None:
        hosts = Hosts(self._launch.local, self._launch.request)
        execnet.end_despite_lost_hosts(self._group())
        for proxy in self._group():
            execnet.send_whole_messages(proxy)
        with usage_errors(pytest.UsageError):
            allow_open_files(len(specs))
            for spec in specs:
                self.slots.add(hosts.behind(spec, self._group()), spec)
            if self.locks and any(spec.socket for spec in specs):
                raise CiResultsError(
                    "--ci-lock-devices cannot lock behind a bare socket=; use --px with popen//via="
                )

    # ---- Starting ----

    def new_worker(
        self, slot: int, receive: Callable[[Worker, ExecutorEvent], None], **told: Any
    ) -> Worker:
        """``told`` are the fields of the briefing in which this worker differs from the slot's usual one."""
        (number, device), spec = self.slots[slot].device, self.slots.specs[slot]
        host, is_server = self.hosts[number], bool(spec and spec.socket and not told.get("only"))
        facts, position = host.facts, sum(each.device[0] == number for each in self.slots[:slot])
        devices = told.pop("devices", None) or ((device,) if device in facts.pool.ids else ())
        if device == NO_DEVICE and not devices:
            told["view"] = "no device"
        briefing = self.briefing._replace(
            host=facts,
            slot=position,
            devices=devices,
            is_server=is_server,
            # xdist's `each` loses cases when it replaces a worker twice.
            replaceable=bool(spec) and not is_server and self._config.getoption("dist") != "each",
            locks=tuple(self.locks.path(host, each) for each in devices) if self.locks else (),
            **told,
        )
        placed = Placed(
            facts.ip.replace(".", "_"),
            facts.env_type,
            facts.pool.platform,
            devices or (device if device == NO_DEVICE else str(position),),
        )
        return Worker(slot, host, briefing, receive, placed)

    def start(self, worker: Worker, standing_in_for: tuple[Worker, RunFresh] | None = None) -> None:
        spec = copy.copy(self.slots.specs[worker.slot] or self.nodes().specs[0])
        is_first = not worker.briefing.only and (
            worker.briefing.view == "whole" or worker.slot not in self._used_slots
        )
        # A template's imports are not measured, so under pytest-cov the first workers make them again.
        may_fork = not spec.socket and not (is_first and measures_coverage(self._config))
        if standing_in_for and spec.socket:  # a bare socket server starts the process for us
            caller = standing_in_for[0]
            worker.host.start_agent_in(caller.gateway)
            spec.socket, spec.popen, spec.via = None, True, caller.gateway.id
        if is_first and worker.briefing.view != "whole":  # it has the id that xdist chose
            self._used_slots.add(worker.slot)
        else:
            spec.id = None
            self._group().allocate_id(spec)
        worker.briefing = worker.briefing._replace(
            times_imports=not (is_first or worker.briefing.rank)
        )
        self.add(worker, spec.id)
        go_on = partial(self._connect, worker, spec, standing_in_for)
        if self._templates and may_fork:
            inherited = standing_in_for[1].environment if standing_in_for else {}
            others = {**inherited, **worker.variables, "PYTEST_XDIST_WORKER": _worker_id(worker)}
            self._templates.python_for(worker.host, spec, self._pinning(worker), others, go_on)
        else:
            go_on(None)

    def add(self, worker: Worker, name: str) -> None:
        """Suites share out ports and databases by a worker's number, so it is the lowest that is free."""
        worker.name = name
        if re.fullmatch(r"gw\d+", name):  # any other is the user's choice, made with --tx
            taken = {each.number for each in self.workers}
            lowest = len(self.slots) if worker.briefing.view == "whole" else 0
            worker.number = next(number for number in count(lowest) if number not in taken)
        self.workers.append(worker)

    def worker_behind(self, gateway: execnet.Gateway) -> Worker | None:
        return next((worker for worker in self.workers if worker.gateway is gateway), None)

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_configure_node(self, node: Node) -> None:
        if worker := self.worker_behind(node.gateway):
            node.workerinput["workerid"] = _worker_id(worker)
            node.workerinput["workercount"] = max(len(self.slots), (worker.number or 0) + 1)
            self._other_plugins.prepare(node, worker, len(self.slots))

    def start_template_for(self, worker: Worker) -> None:
        """For a worker that is sure to need fresh processes. Their template loads while it collects."""
        spec = self.slots.specs[worker.slot] or self.nodes().specs[0]
        if self._templates and not spec.socket:
            self._templates.start(worker.host, spec, self._pinning(worker))

    def _connect(
        self,
        worker: Worker,
        spec: execnet.Spec,
        standing_in_for: tuple[Worker, RunFresh] | None,
        python: str | None,
    ) -> None:
        if worker.leave_by is not None:  # it was sent away while it waited for its template
            self.inbox.post(partial(self._on_gone, worker, 0))
            return
        spec.python, worker.launched_at = python or spec.python, now()
        connect(
            self._group(),
            spec,
            lambda made: self.inbox.post(partial(self._launch_in, made, worker, standing_in_for)),
        )

    def _launch_in(
        self, gateway: Any, worker: Worker, standing_in_for: tuple[Worker, RunFresh] | None
    ) -> None:
        request = standing_in_for[1] if standing_in_for else None
        if isinstance(gateway, Exception):
            self.tell_of_no_way_to(worker.host, gateway)
            self._on_gone(worker, None, unreachable=True)
            return
        worker.gateway = gateway
        if worker.leave_by is not None:
            self.went_down(worker, None)
            return
        try:
            call_node_hook(self._config, "pytest_xdist_newgateway", gateway=gateway)
            self.brief(worker, gateway, partial(self._post_message, worker), request)
            worker.node = self.nodes().start(gateway, partial(self._post, worker))
        except execnet.connection_errors() as error:
            self.went_down(worker, error)

    def tell_of_no_way_to(self, host: HostLink, error: Exception) -> None:
        say(
            self._config,
            f"ciresults: cannot start a worker on {host.facts.name}: {why_unreachable(error)}",
        )

    def brief(
        self,
        worker: Worker,
        gateway: execnet.Gateway,
        on_message: Callable[[int, FromWorker], None],
        request: RunFresh | None = None,
    ) -> None:
        """``on_message`` is called from another thread, with the number of reports that came before the message."""
        host = worker.host
        variables = {**(request.environment if request else {}), **self._pinning(worker)}
        variables.update({**worker.variables, **settings_of(self._config).for_children()})

        def attach(folder: str) -> bool:
            worker.scratch = folder
            return host.run(scratch.attach, folder) is not False

        def hear(data: bytes) -> None:
            reports, message = pickle.loads(data)
            on_message(reports, message)
            if (
                worker.briefing.is_remote and type(message) is Started
            ):  # not from the main thread, which may be busy
                worker.send(Receipt())

        execnet.send_whole_messages(gateway)
        worker.briefing = worker.briefing._replace(is_remote=is_remote(gateway.spec))
        worker.gateway, worker.channel = gateway, gateway.newchannel()
        worker.channel.setcallback(hear)
        briefing = pickle.dumps(worker.briefing, PICKLE_PROTOCOL)
        execnet.prepare(
            gateway, briefing, worker.channel, variables, request and request.directory, attach
        )

    def _pinning(self, worker: Worker) -> Variables:
        """An executor may change one of these for each of its processes, as it does a rank's ``DEVICE_ID``."""
        devices = worker.briefing.devices
        with usage_errors(pytest.UsageError):
            usual = (
                variables_for(self._config, worker.host.facts.pool, devices)
                if devices or worker.briefing.view == "no device"
                else {}
            )
        return {name: worker.variables.get(name, value) for name, value in usual.items()}

    # ---- Listening ----

    def _post_message(self, worker: Worker, _reports: int, message: FromWorker) -> None:
        self.inbox.post(partial(self.deliver, worker, message, wall_time()))

    def _post(self, worker: Worker, event: Relayed | Down) -> None:
        if isinstance(event, Down):
            self.inbox.post(partial(self._on_down, worker, event.error))
        else:
            self.inbox.post(partial(self._relay, worker, event))

    def _relay(self, worker: Worker, event: Relayed) -> None:
        if worker.state not in (State.STARTING, State.WORKING):
            return
        if event.hook == "pytest_testnodeready":
            call_node_hook(self._config, event.hook, **event.arguments)
        else:
            worker.receive(worker, event)

    def deliver(self, worker: Worker, message: FromWorker, time: float) -> None:
        if worker.state is not State.WORKING:
            if worker.state is not State.STARTING:
                return
            if isinstance(message, Placed):
                worker.placed = message
            elif isinstance(message, Collected):
                worker.state = State.WORKING
                self._time_start_of(worker, message)
        if type(message) is Finishing:
            worker.finishing = message
        worker.heard_at = time
        worker.receive(worker, message)

    def _time_start_of(self, worker: Worker, collected: Collected) -> None:
        briefing = worker.briefing
        if not briefing.only:
            self.startup = max(self.startup or 0.0, now() - worker.started_at)
        if briefing.times_imports:
            self.startups.add(
                now() - worker.launched_at, max(len(briefing.devices), 1), collected.imports
            )

    # ---- Ending ----

    def _on_down(self, worker: Worker, error: object) -> None:
        if worker.state not in (State.STARTING, State.WORKING):
            return
        self.went_down(worker, error)
        if error is None or worker.leave_by is None:
            call_node_hook(self._config, "pytest_testnodedown", node=worker.node, error=error)

    def went_down(self, worker: Worker, error: object) -> None:
        """The worker's pytest has ended. Its process is told to exit, and ``Gone`` follows."""
        if worker.state in (State.STARTING, State.WORKING):
            worker.state = State.DOWN
            worker.host.end_agent_in(worker.gateway)
            worker.error = "" if error is None or isinstance(error, str) else str(error)
            execnet.dismiss(
                self._group(),
                worker.gateway,
                lambda status: self.inbox.post(partial(self._on_gone, worker, status)),
            )

    def _on_gone(self, worker: Worker, status: int | None, unreachable: bool = False) -> None:
        findings = worker.host.run(scratch.detach, worker.scratch) or Findings()
        if worker.overdue:
            findings = findings._replace(state="starting", overdue=worker.overdue)
        broke_down = (
            worker.finishing
            and worker.finishing.cause.endswith("error")
            and worker.finishing.details
        )
        worker.state = State.GONE
        self.workers.remove(worker)
        postmortem = Postmortem(findings, status, broke_down or worker.error)
        worker.receive(worker, Gone(postmortem, unreachable or worker.host.is_lost))

    def dismiss(self, worker: Worker) -> None:
        """End a worker now, whatever it is doing."""
        if worker.finishing is None and worker.state is not State.DOWN:
            worker.leave_by = 0.0
        if worker.gateway:
            self.went_down(worker, None)

    def cut_off(self, worker: Worker) -> None:
        """Give up on a worker that will not end by itself. Its watchdog then kills it."""
        if worker.node:
            disconnect(worker.node)

    def _check(self) -> None:
        """Look at the clocks that no watchdog keeps."""
        time = now()
        for worker in self.workers:
            if worker.state is State.STARTING and not worker.overdue:
                limit = self._start_limit(worker)
                if worker.leave_by is not None and time > worker.leave_by:
                    self.cut_off(worker)
                elif limit and time > worker.launched_at + limit and worker.node:
                    worker.overdue = round(limit, 1)
                    self.cut_off(worker)
        if time > self._hosts_checked_at + CHECK_HOSTS_EVERY:
            self._check_hosts()
            self._hosts_checked_at = now()
        for host in self.hosts:
            if host.fell_silent:
                host.fell_silent = False
                self._break_connections_to(host)

    def _start_limit(self, worker: Worker) -> float:
        only = worker.briefing.only
        timeout = (
            max(each.timeout for each in only) if only else settings_of(self._config).ci_timeout
        )
        if self.startup is None or (
            only and not timeout
        ):  # such a case may take any time, so its imports may too
            return 0.0
        return 3 * self.startup + (timeout + TIME_TO_START if timeout else TIME_TO_START_UNLIMITED)

    def _check_hosts(self) -> None:
        """A worker's connection can outlive it: a stray process may hold it open, or the kernel may not let it die."""
        ended: set[str] = set()
        for host in self.hosts:
            if not host.is_local or self.workers:
                ended.update(host.run(scratch.with_findings) or ())
        for worker in self.workers:
            if worker.state is not State.DOWN and worker.scratch in ended & self._lingering:
                self.cut_off(worker)
        self._lingering = ended

    def _break_connections_to(self, host: HostLink) -> None:
        for gateway in (
            *host.agent_gateways,
            *(each.gateway for each in self.workers if each.host is host),
        ):
            if gateway:
                execnet.break_connection(self._group(), gateway)

    def newly_lost_hosts(self) -> list[HostLink]:
        lost = [host for host in self.hosts if host.is_lost and host not in self._known_lost]
        self._known_lost.update(lost)
        return lost

    def end_all(self) -> None:
        """Dismiss every worker that is left, and wait until all are gone."""
        for worker in self.workers:
            self.dismiss(worker)
        if self._templates:
            self._templates.keep_nobody_waiting()
        self.inbox.run_until(lambda: not self.workers)
        if self._templates:
            self._templates.stop_all()
        if self.locks:
            self.locks.release_all()
        # xdist would end the agents too, but waits with no limit for one whose proxy has fallen silent.
        ended: list[object] = []
        agents = [gateway for host in self.hosts for gateway in host.agent_gateways]
        for gateway in agents:
            execnet.dismiss(
                self._group(),
                gateway,
                lambda status: self.inbox.post(partial(ended.append, status)),
            )
        self.inbox.tickers.clear()
        self.inbox.run_until(lambda: len(ended) == len(agents))


def _worker_id(worker: Worker) -> str:
    return worker.name if worker.number is None else f"gw{worker.number}"

"""Bringing a worker's process to the point where pytest can start in it."""

from __future__ import annotations

import pickle
import threading
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Callable

import pytest
from msgspec import Struct, field

from ..compat import execnet
from ..compat.plugins import measures_coverage
from ..compat.pytest import warn
from ..compat.xdist import Node
from ..config.settings import settings_of
from ..devices import ports
from ..devices.rank_variables import names_in_environment, variables_of_rank
from ..protocol import messages, scratch
from ..protocol.messages import PICKLE_PROTOCOL
from ..protocol.worker_config import Role, RunConfig, Transport, View, WorkerConfig
from ..util.clock import now
from ..util.environment import Variables
from ..util.errors import usage_errors
from ..util.text import one_line
from .hosts import HostLink, connect, is_remote
from .pinning import variables_for
from .startup_costs import StartupCosts

if TYPE_CHECKING:
    from .cluster import Cluster
    from .event_queue import EventQueue
    from .fork_servers import ForkServers
    from .locks import DeviceLocks
    from .state.exits import Postmortem
    from .state.workers import Assignment, Worker


class Process(Struct, eq=False):
    worker: Worker
    host: HostLink
    spec: execnet.Spec
    name: str
    config: WorkerConfig
    pinning: Variables
    """What shows it its devices."""
    waiting: Process | None = None
    """Set for a one-shot worker, unless it is the main process that waits."""
    may_fork: bool = False
    number: int | None = None
    """That of ``PYTEST_XDIST_WORKER``. Unlike the name, it passes on once this process is gone."""
    launched_at: float = field(default_factory=now)
    """After any wait for a fork server."""
    gateway: execnet.Gateway = None
    channel: execnet.Channel = None
    node: Node = None
    scratch: str = ""
    of_rank: Variables = field(default_factory=dict)
    """The variables that place it among the ranks of its case."""
    is_in_thread: bool = False
    """Whether a thread is busy with a step of its start."""
    is_cancelled: threading.Event = field(default_factory=threading.Event)
    is_unreachable: bool = False
    is_lingering: bool = False
    """Whether its watchdog had seen it end when its host was last asked."""
    is_down: bool = False
    is_reaped: threading.Event = field(default_factory=threading.Event)
    postmortem: Postmortem | None = None

    @property
    def worker_id(self) -> str:
        return self.name if self.number is None else f"gw{self.number}"

    @property
    def request(self) -> messages.StartOneShot | None:
        return self.worker.assignment.request if self.worker.assignment else None

    def send(self, message: messages.ToWorker) -> None:
        if self.channel is not None:
            with suppress(OSError):  # its death is next in the queue
                self.channel.send(pickle.dumps(message, PICKLE_PROTOCOL))


class _RankPorts(Struct):
    """The ranks of a case share two ports. The first rank to connect reserves them."""

    ranks_left: int
    lock: threading.Lock = field(default_factory=threading.Lock)
    numbers: tuple[int, ...] = ()


class WorkerStarter:
    """Decides each process's name, devices and environment, connects to it, and configures it.

    ``new_process`` calls the user's hooks, and so runs in the main thread. ``connect`` and
    ``configure`` may wait for a fork server or a host, and run in threads.
    """

    def __init__(
        self,
        config: pytest.Config,
        cluster: Cluster,
        queue: EventQueue,
        run: RunConfig,
        locks: DeviceLocks | None,
    ) -> None:
        self._config = config
        self._settings = settings_of(config)
        self._cluster = cluster
        self._queue = queue
        self._run = run
        self._locks = locks
        self._used_slots: set[int] = set()
        self._rank_ports: dict[Assignment, _RankPorts] = {}
        self._warnings: set[str] = set()
        self.costs = StartupCosts(self._settings.ci_preload)
        self._fork_servers: ForkServers | None = None
        if self._settings.ci_preload:
            from .fork_servers import ForkServers

            self._fork_servers = ForkServers(config, self._post_preload_warning)

    @cached_property
    def group(self) -> execnet.Group:
        """Made on first use, as most runs without workers start no process."""
        return execnet.group_of(self._config)

    # ---- In the main thread ----

    def new_process(self, worker: Worker, spec: execnet.Spec, waiting: Process | None) -> Process:
        is_first_in_slot = worker.role is Role.WARM and worker.slot not in self._used_slots
        is_first = is_first_in_slot or worker.role is Role.COLLECTOR
        # A fork server's imports are not measured, so under pytest-cov the first workers spawn.
        may_fork = not spec.socket and not (is_first and measures_coverage(self._config))
        if waiting and spec.socket:  # a bare socket server starts the process for us
            waiting.host.start_agent_in(waiting.gateway)
            spec.socket = None
            spec.popen = True
            spec.via = waiting.gateway.id
        if is_first_in_slot:
            self._used_slots.add(worker.slot)  # it keeps the name that xdist chose
        else:
            spec.id = None
        self.group.allocate_id(spec)
        if worker.rank == 0 and worker.assignment:
            self._rank_ports[worker.assignment] = _RankPorts(len(worker.assignment.workers))
        # No option could save the start-up of the first workers, and ranks start side by side.
        config = self.config_of(worker, spec)._replace(times_imports=not (is_first or worker.rank))
        host = self._cluster.hosts[worker.host]
        pinning = self._pinning(worker)
        return Process(worker, host, spec, spec.id, config, pinning, waiting, may_fork)

    def adopted_process(self, worker: Worker, gateway: execnet.Gateway) -> Process:
        host = self._cluster.hosts[worker.host]
        config = self.config_of(worker, gateway.spec)
        pinning = self._pinning(worker)
        return Process(worker, host, gateway.spec, gateway.id, config, pinning, gateway=gateway)

    def config_of(self, worker: Worker, spec: execnet.Spec) -> WorkerConfig:
        host = self._cluster.hosts[worker.host]
        transport = Transport.LOCAL
        if spec and is_remote(spec):
            transport = Transport.SERVER if spec.socket else Transport.REMOTE
        locks = self._locks
        return WorkerConfig(
            role=worker.role,
            run=self._run,
            host=host.facts,
            slot=self._cluster.position_on_host(worker.slot),
            devices=worker.devices,
            view=worker.view,
            transport=transport,
            cases=worker.addresses,
            rank=worker.rank,
            locks=tuple(locks.path(host, device) for device in worker.devices) if locks else (),
        )

    def _pinning(self, worker: Worker) -> Variables:
        if not worker.devices and worker.view is not View.NONE:
            return {}
        pool = self._cluster.hosts[worker.host].facts.pool
        with usage_errors(pytest.UsageError):
            return variables_for(self._config, pool, worker.devices)

    def start_fork_server_for(self, worker: Worker, spec: execnet.Spec) -> None:
        if self._fork_servers is None or spec.socket:
            return
        host = self._cluster.hosts[worker.host]
        start = partial(self._fork_servers.start, host, spec, self._pinning(worker))
        if host.is_local:
            start()  # before an import in this process can change the environment
        else:
            threading.Thread(target=start, name="ciresults-starter", daemon=True).start()

    def note_collected(self, process: Process, collected: messages.Collected) -> None:
        if process.config.times_imports:
            devices = max(len(process.worker.devices), 1)
            self.costs.add(now() - process.launched_at, devices, collected.imports)

    def note_exit(self, process: Process) -> None:
        assignment = process.worker.assignment
        if assignment and (shared := self._rank_ports.get(assignment)):
            shared.ranks_left -= 1
            if not shared.ranks_left:
                process.host.send(ports.release, shared.numbers)
                del self._rank_ports[assignment]

    def close(self) -> None:
        if self._fork_servers:
            self._fork_servers.stop_all()
        if self._locks:
            self._locks.release_all()

    def _post_preload_warning(self, text: str) -> None:
        """From any thread."""
        self._queue.post(partial(self._warn_once, one_line(f"--ci-preload: {text}")))

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            warn(self._config, text)

    # ---- In the process's own thread ----

    def connect(self, process: Process) -> None:
        of_rank = self._variables_of_rank(process)
        process.of_rank = of_rank
        if self._fork_servers and process.may_fork:
            inherited = process.request.environment if process.request else {}
            pinning = {name: of_rank.get(name, value) for name, value in process.pinning.items()}
            others = {**inherited, **of_rank, "PYTEST_XDIST_WORKER": process.worker_id}
            python = self._fork_servers.python_for(
                process.host, process.spec, pinning, others, process.is_cancelled
            )
            process.spec.python = python or process.spec.python
        process.launched_at = now()
        process.gateway = connect(self.group, process.spec, process.is_cancelled)

    def _variables_of_rank(self, process: Process) -> Variables:
        worker = process.worker
        if worker.rank is None or worker.assignment is None:
            return {}
        shared = self._rank_ports[worker.assignment]
        with shared.lock:
            shared.numbers = shared.numbers or process.host.call(ports.reserve, 2) or (0, 0)
        master_port, own_port = shared.numbers
        process.config = process.config._replace(port=own_port)
        # A rank would start with its host's variables, those of --tx, and the waiting worker's.
        inherited = {*(process.host.call(names_in_environment) or ()), *process.spec.env}
        for name, value in (process.request.environment if process.request else {}).items():
            if value is None:
                inherited.discard(name)
            else:
                inherited.add(name)
        size = len(worker.assignment.workers)
        return {
            **variables_of_rank(worker.rank, size, master_port, inherited),
            **process.host.facts.pool.variables_of_rank(worker.devices, worker.rank),
        }

    def configure(
        self,
        process: Process,
        on_message: Callable[[int, messages.FromWorker], None],
    ) -> None:
        """``on_message`` is called from a thread, with the number of reports sent before it."""
        request = process.request
        variables = {
            **(request.environment if request else {}),
            **process.pinning,
            **process.of_rank,
            **self._settings.for_children(),
        }

        def attach(folder: str) -> bool:
            if process.host.call(scratch.attach, folder) is False:
                return False
            process.scratch = folder
            return True

        def hear(data: bytes) -> None:
            reports, message = pickle.loads(data)
            on_message(reports, message)
            # Not from the main thread, which may be busy.
            if process.config.waits_for_receipts and isinstance(message, messages.Started):
                process.send(messages.Receipt())

        gateway = process.gateway
        execnet.send_whole_messages(gateway)
        process.channel = gateway.newchannel()
        process.channel.setcallback(hear)
        config = pickle.dumps(process.config, PICKLE_PROTOCOL)
        directory = request.directory if request else None
        execnet.prepare(gateway, config, process.channel, variables, directory, attach)

"""Bringing a worker's process to the point where pytest can start in it."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Callable

import pytest
from msgspec import Struct, field

from ..compat import execnet
from ..compat.xdist import Node
from ..config.settings import settings_of
from ..devices import ports
from ..devices.rank_variables import RankLayout, names_in_environment, variables_of_rank
from ..protocol import messages, scratch
from ..protocol.messages import PICKLE_PROTOCOL
from ..protocol.worker_config import Role, RunConfig, Transport, WorkerConfig
from ..util.clock import now
from ..util.environment import Variables
from .hosts import HostLink, connect, is_remote
from .pinning import pinning_of
from .startup_costs import StartupCosts
from .threads import Threads

if TYPE_CHECKING:
    from ..devices.survey import Survey
    from ..protocol.forkserver import Libraries
    from .cluster import Cluster
    from .event_queue import Task
    from .forking import Forking
    from .locks import DeviceLocks
    from .state.exits import Postmortem
    from .state.workers import Assignment, Worker


class Probation(Struct):
    """The time until a fork with preloaded libraries has collected.

    Only the thread that hears the fork adds to it, and ends it.
    """

    libraries: Libraries
    news: list[Task] = field(default_factory=list)
    """What the fork has said so far. It counts only if the fork stays."""
    withdrawn: messages.Withdrawn = messages.Withdrawn("a fork has ended as it started", None)


class Process(Struct, eq=False):
    worker: Worker
    host: HostLink
    spec: execnet.Spec
    name: str
    config: WorkerConfig
    pinning: Variables
    """What shows it its devices."""
    threads: Variables
    """What gives it its part of the cores."""
    waiting: Process | None = None
    """Set for a one-shot worker, unless it is the main process that waits."""
    libraries: Libraries | None = None
    """Those to fork it with. None if it must be spawned."""
    probation: Probation | None = None
    """Set while it is a fork that may yet withdraw. It stays if the fork ends in that time."""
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

    host: HostLink
    """That of rank 0."""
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
        forking: Forking,
        run: RunConfig,
        locks: DeviceLocks | None,
    ) -> None:
        self._config = config
        self._settings = settings_of(config)
        self._cluster = cluster
        self._forking = forking
        self._threads = Threads(cluster)
        self._run = run
        self._locks = locks
        self._used_slots: set[int] = set()
        self._rank_ports: dict[Assignment, _RankPorts] = {}
        self._costs = StartupCosts(self._settings.ci_preload)

    @cached_property
    def group(self) -> execnet.Group:
        """Made on first use, as most runs without workers start no process."""
        return execnet.group_of(self._config)

    # ---- In the main thread ----

    def new_process(self, worker: Worker, spec: execnet.Spec, waiting: Process | None) -> Process:
        is_first_in_slot = worker.role is Role.WARM and worker.slot not in self._used_slots
        is_first = is_first_in_slot or (worker.role.only_collects and not worker.file)
        host = self._cluster.hosts[worker.host]
        libraries = self._forking.libraries_for(worker, spec, is_first)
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
            self._rank_ports[worker.assignment] = _RankPorts(host, len(worker.team))
        # No option could save the start-up of the first workers, and ranks start side by side.
        times_imports = not (is_first or worker.rank or worker.file)
        config = self.config_of(worker, spec)._replace(times_imports=times_imports)
        pinning = self._pinning(worker)
        threads = self._threads.of(worker)
        return Process(worker, host, spec, spec.id, config, pinning, threads, waiting, libraries)

    def successor_of(self, fork: Process, spec: execnet.Spec) -> Process:
        """The process that takes the place of a fork which has withdrawn."""
        assert fork.probation
        self._forking.note_withdrawal(
            fork.worker, fork.probation.libraries, fork.probation.withdrawn
        )
        spec.id = fork.name
        return Process(
            worker=fork.worker,
            host=fork.host,
            spec=spec,
            name=fork.name,
            config=fork.config,
            pinning=fork.pinning,
            threads=fork.threads,
            waiting=fork.waiting,
            libraries=self._forking.libraries_for(fork.worker, spec),
        )

    def adopted_process(self, worker: Worker, gateway: execnet.Gateway) -> Process:
        host = self._cluster.hosts[worker.host]
        spec = gateway.spec
        config = self.config_of(worker, spec)
        pinning = self._pinning(worker)
        threads = self._threads.of(worker)
        return Process(worker, host, spec, gateway.id, config, pinning, threads, gateway=gateway)

    def config_of(self, worker: Worker, spec: execnet.Spec) -> WorkerConfig:
        host = self._cluster.hosts[worker.host]
        transport = Transport.LOCAL
        if spec and is_remote(spec):
            transport = Transport.SERVER if spec.socket else Transport.REMOTE
        locks = self._locks
        file = worker.file
        if worker.is_fresh and self._settings.ci_standalone:
            file = worker.addresses[0].path
        is_brief = worker.is_fresh or bool(worker.file)
        return WorkerConfig(
            role=worker.role,
            run=self._run,
            host=self._cluster.facts_for_rows(host),
            slot=self._cluster.position_on_host(worker.slot),
            devices=worker.devices,
            view=worker.view,
            transport=transport,
            cases=worker.addresses,
            collects_all=worker.collects_all,
            file=file,
            layout=None if worker.rank is None else _layout_of(worker.team, worker.rank),
            temp_root=self._cluster.temp_roots.get(host) if spec and spec.via else None,
            exits_quickly=is_brief and self._forking.allows_quick_exit,
            locks=tuple(locks.path(host, device) for device in worker.devices) if locks else (),
        )

    def _pinning(self, worker: Worker) -> Variables:
        return pinning_of(self._config, self._cluster.hosts[worker.host].facts.pool, worker)

    def note(self, worker: Worker, process: Process | None, message: messages.FromWorker) -> None:
        """For a message that tells of the process itself. The main process has no ``process``."""
        self._forking.note(worker, message)
        if isinstance(message, messages.Collected) and process and process.config.times_imports:
            devices = max(len(worker.devices), 1)
            self._costs.add(now() - process.launched_at, devices, message.import_seconds)

    def advice(self) -> str | None:
        return self._costs.advice(len(self._cluster.slots), self._forking.obstacle)

    def note_exit(self, process: Process) -> None:
        assignment = process.worker.assignment
        if assignment and (shared := self._rank_ports.get(assignment)):
            shared.ranks_left -= 1
            if not shared.ranks_left:
                shared.host.send(ports.release, shared.numbers)
                del self._rank_ports[assignment]

    def close(self) -> None:
        self._forking.close()
        if self._locks:
            self._locks.release_all()

    # ---- In the process's own thread ----

    def connect(self, process: Process) -> None:
        of_rank = self._variables_of_rank(process)
        process.of_rank = of_rank
        libraries = process.libraries
        python = None if libraries is None else self._forking.python_for(process, libraries)
        process.spec.python = python or process.spec.python
        process.launched_at = now()
        process.gateway = connect(self.group, process.spec, process.is_cancelled)
        if python and libraries:
            process.probation = Probation(libraries)

    def _variables_of_rank(self, process: Process) -> Variables:
        worker = process.worker
        layout = process.config.layout
        if layout is None or worker.assignment is None:
            return {}
        shared = self._rank_ports[worker.assignment]
        with shared.lock:
            shared.numbers = shared.numbers or shared.host.call(ports.reserve, 2) or (0, 0)
        master_port, own_port = shared.numbers
        process.config = process.config._replace(port=own_port)
        # A rank would start with its host's variables, those of --tx, and the waiting worker's.
        inherited = {*(process.host.call(names_in_environment) or ()), *process.spec.env}
        for name, value in (process.request.environment if process.request else {}).items():
            if value is None:
                inherited.discard(name)
            else:
                inherited.add(name)
        address = _address_of_first([self._cluster.hosts[host].facts for host in layout.hosts])
        return {
            **variables_of_rank(layout, address, master_port, inherited),
            **process.host.facts.pool.variables_of_rank(worker.devices, layout.local_rank),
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
            **process.threads,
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


def _layout_of(team: Sequence[Worker], rank: int) -> RankLayout:
    return RankLayout(tuple(worker.host for worker in team), rank)


def _address_of_first(hosts: Sequence[Survey]) -> str:
    """Where the others reach it. Containers on several machines may all have one address."""
    if len({host.ip for host in hosts}) > 1:
        return hosts[0].ip
    if len({host.hostname for host in hosts}) > 1:
        return hosts[0].hostname
    return "127.0.0.1"

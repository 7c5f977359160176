"""The worker processes of a run: what each is for, and how far it has got."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from ...planning.spanning import spread
from ...protocol import messages
from ...protocol.worker_config import Address, Role, View
from ...results.records import NO_DEVICE
from .actions import CutOff, Dismiss, Send, StartWorker, Steps
from .exits import ExitKind, Postmortem, ProcessExit
from .report import HookCall, Report
from .setup import Clock, Limits, Setup

if TYPE_CHECKING:
    from ...planning.events import Reservation
    from ...planning.jobs import Device, NextAttempt
    from .events import Launched, Message
    from .ranks import RankGroup
    from .table import Test
    from .widening import Numbering

OF_THE_PROCESS = frozenset(
    {messages.Placed, messages.FoundFile, messages.Collected, messages.Finishing}
)
"""The messages that ``Workers.note`` keeps, or that tell how later processes should start."""


class Place(NamedTuple):
    """Where fresh workers start."""

    slot: int
    """Its spec starts them, whichever device the slot has."""
    devices: Sequence[str] = ()
    """Empty for the slot's own."""


class Assignment(Struct, eq=False):
    """The cases for which fresh workers are started: one worker, or one for each rank.

    The planner has reserved devices for them, or they fill a slot of a standalone run, or they are
    one-shot workers. Those run one case on the device of a warm worker that cannot leave it, has
    begun the case, and waits.
    """

    cases: Mapping[int, Address]
    """By their positions in the run's collection, in the order in which they must run."""
    reservation: Reservation | None = None
    fills_slot: bool = False
    collects_all: bool = False
    """Whether the whole suite is collected for them, and not only their files."""
    waiting_worker: Worker | None = None
    request: messages.StartOneShot | None = None
    """What the waiting worker has asked for."""
    ranks: RankGroup | None = None
    workers: list[Worker] = field(default_factory=list)
    begun: set[int] = field(default_factory=set)
    in_order: Sequence[int] = ()
    """The keys of ``cases``. A fresh worker names a case by its position here."""

    def __post_init__(self) -> None:
        self.in_order = list(self.cases)

    @property
    def unbegun(self) -> tuple[int, ...]:
        wanted = (case for case, address in self.cases.items() if not address.is_prelude)
        return tuple(case for case in wanted if case not in self.begun)


class Worker(Struct, eq=False):
    """One pytest process. Drivers use it as a handle, and never change it."""

    role: Role
    slot: int
    host: int
    devices: tuple[str, ...]
    """Empty where nothing is pinned."""
    view: View
    placed: messages.Placed
    """What its rows will say. It is a guess until the worker has told."""
    name: str = ""
    assignment: Assignment | None = None
    rank: int | None = None
    file: str = ""
    """Set for the collector of one file."""
    is_optional: bool = False
    """Whether the run can do without it, so that a failure to start is no failure of the run."""

    is_fresh: bool = False
    is_pinned: bool = False
    """Whether it is a warm worker that sees fewer devices than plain pytest would."""
    fills_slot: bool = False
    """Whether it is the worker of its slot, as the planner sees it."""
    may_have_head_start: bool = False

    # How far it has got.
    started_at: float = 0.0
    connected_at: float | None = None
    has_collected: bool = False
    has_asked: bool = False
    finishing: messages.Finishing | None = None
    is_down: bool = False
    exit: ProcessExit | None = None

    # What we have done to it.
    was_shut_down: bool = False
    leave_by: float | None = None
    """Set if it was shut down while it started."""
    was_dismissed: bool = False
    overdue: float = 0.0
    """The limit, if it was cut off for taking too long to start."""

    # Its cases.
    numbering: Numbering | None = None
    """Set where its collection differs from the run's."""
    test: Test | None = None
    """The one that it is running."""
    latest: Test | None = None
    """The last that it has begun."""
    has_begun: bool = False
    """Whether it has begun a case that counts. Unlike the two above, this is true of every rank."""
    is_in_prelude: bool = False
    unreported_startup: float = 0.0
    """A one-shot worker's start-up counts as its case's setup, since the device is taken."""
    saw_failure: bool = False
    one_shot: Assignment | None = None
    """What it waits for."""

    # What the scheduler has noted for its exit.
    next_attempt: NextAttempt | None = None
    needs_health_check: bool = False
    is_unfit: bool = False
    """Whether it lacks some of the cases that the plan may give it."""

    def __post_init__(self) -> None:
        # Every message of a worker needs these, so they are no properties.
        self.is_fresh = self.role in (Role.FRESH, Role.RANK)
        self.is_pinned = self.role is Role.WARM and self.view is View.SOME
        self.fills_slot = self.assignment.fills_slot if self.assignment else self.role is Role.WARM
        self.may_have_head_start = self.is_pinned or (self.is_fresh and self.fills_slot)

    @property
    def is_starting(self) -> bool:
        return not (self.has_collected or self.is_down)

    @property
    def waiting_worker(self) -> Worker | None:
        return self.assignment.waiting_worker if self.assignment else None

    @property
    def reservation(self) -> Reservation | None:
        return self.assignment.reservation if self.assignment else None

    @property
    def team(self) -> Sequence[Worker]:
        """All ranks of its case, or else itself alone."""
        return self.assignment.workers if self.assignment and self.rank is not None else (self,)

    @property
    def one_for_each_host(self) -> Sequence[Worker]:
        """The lowest rank on each host of its team."""
        first_on: dict[int, Worker] = {}
        for worker in self.team:
            first_on.setdefault(worker.host, worker)
        return list(first_on.values())

    def logs_by_writer(self, paths: Sequence[str]) -> list[tuple[Worker, Sequence[str]]]:
        """Each log is on the host of the process that wrote it."""
        ranks = self.assignment.ranks if self.assignment else None
        return ranks.logs_by_writer() if ranks else [(self, paths)]

    @property
    def collects_all(self) -> bool:
        return self.assignment is not None and self.assignment.collects_all

    @property
    def addresses(self) -> tuple[Address, ...]:
        return tuple(self.assignment.cases.values()) if self.assignment else ()

    def translate(self, message: Message, now: float) -> Message | None:
        """The message with the run's positions for cases. None if it does not concern the run."""
        if self.is_fresh:
            return self._translate_fresh(message, now)
        if self.numbering and isinstance(message, messages.Started):
            return message._replace(case=self.numbering.to_run[message.case])
        if (self.is_optional or self.is_pinned) and _is_of_collection(message):
            return None  # what it cannot collect runs elsewhere
        return message

    def _translate_fresh(self, message: Message, now: float) -> Message | None:
        assert self.assignment
        if isinstance(message, messages.Started):
            case = self.assignment.in_order[message.case]
            self.is_in_prelude = self.assignment.cases[case].is_prelude
            if self.is_in_prelude:
                return None
            self.has_begun = True
            self.assignment.begun.add(case)
            if self.waiting_worker:
                self.unreported_startup = now - self.started_at
            return message._replace(case=case)
        if isinstance(message, (messages.Ask, messages.Finishing)):
            return message
        if isinstance(message, messages.Placed) and self.fills_slot:
            return message  # no warm worker tells of its host
        if self.is_in_prelude:
            self.is_in_prelude = not isinstance(message, messages.Ended)
            return None
        if isinstance(message, Report) and self.unreported_startup:
            message = replace(message, duration=message.duration + self.unreported_startup)
            self.unreported_startup = 0.0
        # Another process has told of the same files already.
        if isinstance(message, (messages.Placed, messages.Collected)) or _is_of_collection(message):
            return None
        if isinstance(message, HookCall) and message.arguments.get("when", "runtest") != "runtest":
            return None
        return message

    def note_exit(self, postmortem: Postmortem, is_unreachable: bool) -> ProcessExit:
        """The one place that decides why a process has ended."""
        finishing = self.finishing
        if self.overdue:
            findings = postmortem.findings._replace(state="starting", overdue=self.overdue)
            postmortem = postmortem._replace(findings=findings)
        if finishing and finishing.cause.endswith("error") and finishing.details:
            postmortem = postmortem._replace(error=finishing.details)
        kind = self._exit_kind(postmortem, is_unreachable)
        self.is_down = True
        self.exit = ProcessExit(kind, postmortem, self.name, finishing, is_unreachable)
        return self.exit

    def _exit_kind(self, postmortem: Postmortem, is_unreachable: bool) -> ExitKind:
        if self.finishing:
            cause = self.finishing.cause
            # In a fresh worker, a usage error costs only its case.
            if cause in ("exit", "interrupt") or (cause == "usage error" and not self.is_fresh):
                return ExitKind.INTERRUPTED
            return ExitKind.FINISHED if postmortem.is_clean else ExitKind.FAILED_TO_EXIT
        if self.was_dismissed or self.leave_by is not None:
            return ExitKind.DISMISSED
        if is_unreachable:
            return ExitKind.UNREACHABLE
        if postmortem.timed_out and postmortem.findings.state == "in a case":
            return ExitKind.CASE_TIMED_OUT
        return ExitKind.DIED

    def dismiss(self) -> Steps:
        if not self.is_down:
            if self.finishing is None:
                self.was_dismissed = True
            yield Dismiss(self)

    def answer_ask(self) -> Steps:
        """A fresh worker gets all its cases at once. It counts them from 0."""
        if self.has_asked or self.was_shut_down:
            yield Send(self, messages.Shutdown())
        else:
            yield Send(self, messages.RunCases(range(len(self.addresses)), with_tickets=False))
        self.has_asked = True


def _is_of_collection(message: Message) -> bool:
    if isinstance(message, HookCall):
        return message.name == "pytest_collectreport"
    return isinstance(message, messages.NotCollected)


def new_worker(
    setup: Setup,
    role: Role,
    slot: int,
    devices: Sequence[str] = (),
    sees_all: bool = False,
    name: str = "",
    assignment: Assignment | None = None,
    rank: int | None = None,
) -> Worker:
    """It gets its slot's device, unless ``devices`` names others.

    With ``sees_all``, no other process could show its cases more devices.
    """
    number, device = setup.slots[slot].device
    host = setup.hosts[number]
    if not devices and device in host.devices:
        devices = (device,)
    if device == NO_DEVICE and not devices:
        view = View.NONE
    elif setup.scheduling and setup.scheduling.hides_devices and not sees_all:
        view = View.SOME
    else:
        view = View.ALL
    placed = messages.Placed(host.ip, host.env_type, host.platform, tuple(devices) or (device,))
    return Worker(role, slot, number, tuple(devices), view, placed, name, assignment, rank)


class Workers:
    """The workers that have not exited, and the limits on their start.

    Attributes:
        alive: In the order in which they were started.
        startup: The longest that a worker has taken to start and collect the whole suite. Until it
            is known no start has a limit, as nothing tells how long a collection should take.
    """

    def __init__(self, setup: Setup, clock: Clock) -> None:
        self._setup = setup
        self._clock = clock
        self.alive: list[Worker] = []
        self.startup: float | None = None

    def devices_of(self, worker: Worker) -> list[Device]:
        """As the planner names them."""
        if worker.devices:
            return [(worker.host, name) for name in worker.devices]
        return [self._setup.slots[worker.slot].device]

    def add(self, worker: Worker) -> None:
        worker.started_at = self._clock.now
        self.alive.append(worker)

    def start(self, worker: Worker) -> Steps:
        self.add(worker)
        launched: Launched = yield StartWorker(worker)
        worker.name = launched.name

    def start_fresh(
        self, assignment: Assignment, places: Sequence[Place], sees_all: bool = False
    ) -> Steps:
        """The one way in which a case gets a process of its own. Only ranks have several places."""
        create = partial(new_worker, self._setup, assignment=assignment)
        workers = assignment.workers
        first, *others = assignment.cases.values()
        if first.ranks and not others:
            from .ranks import RankGroup  # most runs have no ranks

            counts = spread(first.ranks, [len(place.devices) or 1 for place in places])
            for (slot, devices), count in zip(places, counts):
                shown = devices if len(places) == 1 else devices[:count]
                for _ in range(count):
                    workers.append(create(Role.RANK, slot, shown, sees_all=True, rank=len(workers)))
            assignment.ranks = RankGroup(workers, self._setup, self._clock)
        else:
            slot, devices = places[0]
            workers.append(create(Role.FRESH, slot, devices, sees_all))
        for worker in workers:
            yield from self.start(worker)

    def note(self, worker: Worker, message: Message) -> None:
        """Keep what a message says of the process itself."""
        if isinstance(message, messages.Finishing):
            worker.finishing = message
        elif isinstance(message, messages.Placed):
            worker.placed = message
        elif isinstance(message, messages.Collected):
            worker.has_collected = True
            if not worker.is_fresh:
                self.startup = max(self.startup or 0.0, self._clock.now - worker.started_at)

    def shut_down(self, worker: Worker) -> Steps:
        """Let its running case end, and have it begin no more."""
        worker.was_shut_down = True
        if worker.is_starting:
            worker.leave_by = self._clock.now + Limits.unneeded_start
        yield Send(worker, messages.Shutdown())

    def end_slow_starts(self) -> Steps:
        now = self._clock.now
        for worker in list(self.alive):
            if not worker.is_starting or worker.overdue or worker.was_dismissed:
                continue
            limit = self._start_limit(worker)
            if worker.leave_by is not None and now > worker.leave_by:
                yield from worker.dismiss()
            elif limit and worker.connected_at is not None and now > worker.connected_at + limit:
                worker.overdue = round(limit, 1)
                yield CutOff(worker)

    def _start_limit(self, worker: Worker) -> float | None:
        if self.startup is None or worker.role is Role.LISTER:
            return None
        timeout = self._setup.timeout
        if worker.file:  # the other files tell little of how long this one should take
            return 3 * self.startup + max(timeout, Limits.start_without_timeout)
        if worker.is_fresh:
            timeout = max(address.timeout for address in worker.addresses)
        if timeout:
            return 3 * self.startup + timeout + Limits.start
        if worker.is_fresh:
            return None  # its case may take any time, so its imports may too
        return 3 * self.startup + Limits.start_without_timeout

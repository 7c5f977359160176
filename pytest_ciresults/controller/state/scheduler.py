"""Our own scheduler: telling the planner what workers do, and turning its commands into actions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from ...planning import events as planner
from ...planning.jobs import Device, NextAttempt, Slot
from ...planning.planner import Planner
from ...protocol import messages
from ...protocol.worker_config import Role, View
from ...util.amounts import in_binary_units
from ...util.text import counted, one_line
from .actions import (
    Abort,
    AnnounceCollection,
    CheckDevice,
    Measure,
    RejectCollection,
    ReleaseLocks,
    Remark,
    Send,
    SendWithTickets,
    StealTickets,
    Steps,
    TakeLocks,
    Warn,
)
from .case_list import CaseList
from .decide import AFTER_GIVING_UP, Decision, reasons_for_giving_up
from .dialogue import Dialogue
from .exits import ExitKind, ProcessExit
from .workers import Assignment, Place, Worker, Workers, new_worker

if TYPE_CHECKING:
    from ...planning.sharing import SharingPlanner
    from ...results.records import Result
    from . import events
    from .setup import Clock, Scheduling, Setup
    from .table import Attempt, Table

MOST_NAMED = 5  # cases in the evidence against a device
MOST_TOO_LONG = 10  # cases that are named as too long for the deadline


class Scheduler:
    """Stands between the workers and the planner, which knows only slots, devices and positions.

    The planner decides which process runs where, and which cases it gets. This class adds the
    rules that need more than the planner knows:

    - which ends of a worker count towards ``--max-worker-restart``, and which close its slot,
    - when ``pytest_ciresults_device_healthy`` is asked about a device, and
    - when the run must stop. Running cases then end, and no more begin.

    Attributes:
        cases: The run's cases, and what each needs.
        met_deadline: Whether cases were left out because they would not have ended in time.
    """

    def __init__(
        self, setup: Setup, scheduling: Scheduling, clock: Clock, table: Table, workers: Workers
    ) -> None:
        self._setup = setup
        self._scheduling = scheduling
        self._table = table
        self._workers = workers
        self.cases = CaseList(setup, scheduling, clock, workers)
        self.met_deadline = False
        slots = setup.slots
        if scheduling.standalone:  # a worker that cannot give cases back gets one at a time
            slots = [slot._replace(stealable=False) for slot in slots]
        self._sharing = _sharing_planner(setup, scheduling, slots) if setup.shares else None
        self._planner = self._sharing or Planner(
            scheduling.pools, slots, scheduling.uses_locks, _collector(scheduling)
        )
        self._dialogue = Dialogue(setup, clock, self._planner)
        # The latest worker of each slot.
        self._warm: dict[int, Worker] = {}
        # The slots in which a pinned worker has ended before it had collected.
        self._failed_starts: set[int] = set()
        # The routes through which no process can be started any more.
        self._dead_ends: set[str | None] = set()
        self._retired: set[Device] = set()
        self._crashes = 0
        self._has_retried = False
        self._interruption: str | None = None
        self._is_stopped = False
        self._is_closed = False

    @property
    def is_over(self) -> bool:
        return self._dialogue.is_over

    @property
    def is_interrupted(self) -> bool:
        return self._interruption is not None or self.met_deadline

    def has_company(self, worker: Worker) -> bool:
        """Whether other cases have used the worker's device during its case."""
        if self._sharing is None or not (worker.fills_slot and worker.devices):
            return False
        return self._sharing.has_shared(worker.slot)

    # ---- The planner's commands ----

    def _tell(self, event: planner.Event) -> Steps:
        return self._carry_out(self._dialogue.tell(event))

    def _carry_out(self, commands: Iterable[planner.Command]) -> Steps:
        if self._is_closed:
            return
        for command in commands:
            if isinstance(command, planner.Give):
                yield from self._give(command)
            elif isinstance(command, planner.Steal):
                yield StealTickets(self._warm[command.slot], command)
            elif isinstance(command, planner.StartWorker):
                yield from self._start_warm(command.slot)
            elif isinstance(command, planner.StartFresh):
                yield from self._start_reserved(command.reservation)
            elif isinstance(command, planner.Shutdown):
                yield from self._shut_down(command.slot)
            elif isinstance(command, planner.Lock):
                yield TakeLocks(command)
            elif isinstance(command, planner.Unlock):
                yield ReleaseLocks(command.devices)
            else:
                yield self._tell_of_bad_device(command)

    def _give(self, command: planner.Give) -> Steps:
        worker = self._warm[command.slot]
        cases = command.cases
        retried = []
        if self._has_retried:
            tests = filter(None, map(self._table.get, cases))
            retried = [test.case for test in tests if test.was_retried]
        if worker.numbering:
            cases = [worker.numbering.to_worker[case] for case in cases]
            retried = [worker.numbering.to_worker[case] for case in retried]
        message = messages.RunCases(cases, command.stealable, retried, command.alone)
        yield SendWithTickets(worker, message) if command.stealable else Send(worker, message)

    def _start_warm(self, slot: int) -> Steps:
        worker = new_worker(self._setup, Role.WARM, slot)
        if self._sharing:
            # A worker that starts beside running cases may find no memory for its imports.
            working = [other for other in self._beside(slot) if other.has_collected]
            is_crowded = any(not other.is_down for other in working)
            worker.is_optional = worker.view is View.NONE or is_crowded
        yield from self._measure_if_empty(slot)
        self._warm[slot] = worker
        yield from self._workers.start(worker)

    def _beside(self, slot: int) -> list[Worker]:
        """The all-devices collection starts with the first workers, so it holds nothing yet."""
        device = self._setup.slots[slot].device
        return [
            other
            for other in self._workers.alive
            if not other.role.only_collects and device in self._workers.devices_of(other)
        ]

    def _measure_if_empty(self, slot: int) -> Steps:
        """What other programs use can be told only while none of our processes is there."""
        host, name = self._setup.slots[slot].device
        if self._sharing and name in self._setup.hosts[host].devices and not self._beside(slot):
            yield Measure((host, name))

    def _shut_down(self, slot: int) -> Steps:
        return self._workers.shut_down(self._warm[slot])

    def _start_reserved(self, reservation: planner.Reservation) -> Steps:
        places = [
            Place(min(self._slots_that_start(host), key=self._is_dead_end), names)
            for host, names in reservation.parts
        ]
        if reservation.cases:
            addresses = self.cases.addresses_of(reservation.cases, self._table)
            collects_all = reservation.sees_all and self.cases.expect_whole_suite(reservation.cases)
            assignment = Assignment(addresses, reservation, collects_all=collects_all)
            yield from self._workers.start_fresh(assignment, places, reservation.sees_all)
        else:
            yield from self._start_collection(reservation, places[0].slot)
        if self._is_stopped:  # the planner was waiting for a host, and has not heard yet
            yield from self._shut_down_assigned()

    def _start_collection(self, reservation: planner.Reservation, slot: int) -> Steps:
        worker = new_worker(
            self._setup,
            Role.COLLECTOR,
            slot,
            reservation.parts[0].names,
            sees_all=True,
            assignment=Assignment({}, reservation),
        )
        return self._workers.start(worker)

    def _slots_that_start(self, host: int) -> list[int]:
        slots = enumerate(zip(self._setup.slots, self._scheduling.routes))
        return [number for number, (slot, route) in slots if slot.device[0] == host and route]

    def _is_dead_end(self, slot: int) -> bool:
        return self._scheduling.routes[slot] in self._dead_ends

    # ---- What workers say ----

    def on_listing(self, news: messages.FoundFile | messages.Listed) -> Steps:
        raise NotImplementedError("only a standalone run has a lister")

    def on_collected(self, worker: Worker, collected: messages.Collected) -> Steps:
        if self._is_closed:
            return
        if worker.role is Role.COLLECTOR:
            yield from self._workers.shut_down(worker)
            yield AnnounceCollection(worker, collected.nodeids)
            if revised := (yield from self.cases.take_all_devices_collection(collected)):
                yield from self._tell(revised)
        elif worker.view is View.NONE:
            yield from self._tell(planner.NeedDevices(self.cases.need_devices(worker, collected)))
        elif self.cases.accepts(worker, collected):
            if not worker.is_pinned:
                yield AnnounceCollection(worker, collected.nodeids)
        elif worker.is_optional or worker.is_pinned:
            worker.is_unfit = True
            yield from self._workers.shut_down(worker)
        else:
            yield RejectCollection(worker, self.cases.collection.nodeids, collected.nodeids)
            yield from self.stop()
        yield from self._plan_if_ready()

    def _plan_if_ready(self) -> Steps:
        if self._is_stopped or self._is_closed:
            return
        if planned := (yield from self.cases.plan_if_ready()):
            yield from self._tell(planned)

    def on_ask(self, worker: Worker, ask: messages.Ask) -> Steps:
        if worker.role.only_collects or worker.is_unfit:
            return
        may_stay = True
        if ask.after_failure and self._scheduling.restarts_on_failure:
            may_stay = False
            worker.needs_health_check = True  # once it is off its device
        elif ask.after_failure:
            yield from self._check_health(worker)
            # pytest would raise the error of a fixture that found no memory for each later case.
            attempts = worker.test.attempts if worker.test else []
            may_stay = not any(attempt.decision is Decision.ALONE for attempt in attempts)
        yield from self._tell(planner.Asked(worker.slot, may_stay, ask.after_failure, ask.can_wait))

    def on_started(self, worker: Worker) -> Steps:
        return self._tell(planner.CaseBegan(worker.slot))

    def on_fixture_timed(self, worker: Worker, timed: messages.FixtureTimed) -> Steps:
        return self._tell(planner.FixtureUsed(worker.slot, timed.key, timed.seconds))

    def on_holding(self, worker: Worker, holding: messages.Holding) -> Steps:
        if self._sharing:
            yield from self._tell(planner.Holds(worker.slot, holding.total, holding.kept))

    def on_finishing(self, worker: Worker, finishing: messages.Finishing) -> Steps:
        cause = finishing.cause
        can_do_without = worker.is_optional or (worker.is_pinned and not worker.has_collected)
        could_not_start = can_do_without and not worker.latest and cause != "interrupt"
        if self._is_closed or could_not_start:
            return  # its exit will tell
        # In a fresh worker, an error costs only its case.
        if cause == "usage error" and not worker.is_fresh:
            yield Abort(cause, finishing.details)
        elif cause == "internal error" and not worker.is_fresh:
            yield Abort(cause, f"pytest broke down in worker {worker.name}:\n{finishing.details}")
        elif cause == "stop":
            yield from self.stop(finishing.details)
        elif cause == "exit":
            reason = f"worker {worker.name} ended before its cases did: {finishing.details}"
            yield from self.stop(reason)
        elif cause == "interrupt":
            yield from self.stop(f"worker {worker.name} received keyboard-interrupt")

    # ---- Running a test again ----

    def after_attempt(self, attempt: Attempt, result: Result) -> Steps:
        """Hand the test back to the planner in the way that ``decide`` has chosen."""
        decision = attempt.decision
        if decision in AFTER_GIVING_UP:
            yield from self._give_more_devices(attempt)
            return
        test = attempt.test
        worker = attempt.worker
        test.reasons_in_group = None
        if decision is Decision.PLUGIN_RERUN and worker.exit is None:
            return  # the worker lives on, and gets another one-shot worker
        if decision is not Decision.FINAL:
            self._has_retried = True
        if self._has_retried and decision in (Decision.FINAL, Decision.RETRY):
            yield from self._note_for_device_health(attempt, result)
        if decision is Decision.FINAL:
            return
        if decision is Decision.ALONE:  # no device is to blame
            next_attempt = NextAttempt(test.case, alone=True)
        else:
            test.failed_on = test.failed_on.union(*map(self._workers.devices_of, worker.team))
            next_attempt = NextAttempt(test.case, test.failed_on)
        if worker.exit:
            worker.next_attempt = next_attempt  # the planner must know first that the slot is free
        else:
            yield from self._tell(planner.Retry(next_attempt))

    def _give_more_devices(self, attempt: Attempt) -> Steps:
        test = attempt.test
        follows_others = bool(self.cases.earlier_in_group(test.case))
        test.reasons_in_group = None
        if attempt.decision is Decision.AFTER_GROUP:
            test.needs_group = True
        elif follows_others:
            test.reasons_in_group = list(reasons_for_giving_up(attempt))
        if attempt.worker.view is View.NONE and not follows_others:
            yield from self._tell(planner.MoveToDevice(test.case))
        else:
            is_isolated = self.cases.collection.jobs[test.case].is_isolated
            yield from self._tell(planner.Widen(test.case, is_isolated))

    # ---- Devices ----

    def _note_for_device_health(self, attempt: Attempt, result: Result) -> Steps:
        worker = attempt.worker
        if len(worker.devices) != 1 or len(worker.team) > 1:
            return
        outcome: Literal["passed", "will be retried", "other"] = "other"
        if result in ("pass", "xpass"):
            outcome = "passed"
        elif attempt.decision is Decision.RETRY:
            outcome = "will be retried"
        device = (worker.host, worker.devices[0])
        yield from self._tell(planner.Tried(attempt.test.case, device, worker.name, outcome))

    def _check_health(self, worker: Worker) -> Steps:
        devices = [(each.host, name) for each in worker.one_for_each_host for name in each.devices]
        for number, name in devices:
            if self._is_closed or (number, name) in self._retired:
                continue
            host = self._setup.hosts[number].name
            checked: events.DeviceChecked = yield CheckDevice(host, name)
            if checked.complaint:
                yield Remark(f"device {name} on {host} {checked.complaint}, and was retired")
                yield from self._retire([(number, name)])

    def _retire(self, devices: Sequence[Device]) -> Steps:
        self._retired.update(devices)
        for device in devices:
            yield from self._tell(planner.DeviceFailed(device))

    def _tell_of_bad_device(self, command: planner.RetireDevice) -> Remark:
        self._retired.add(command.device)
        host, name = command.device
        nodeids = [self.cases.collection.nodeids[case] for case in command.cases]
        text = (
            f"device {name} on {self._setup.hosts[host].name} was retired: {len(nodeids)} cases in "
            f"a row failed there and passed elsewhere ({', '.join(nodeids[:MOST_NAMED])})"
        )
        return Remark(one_line(text))

    def on_host_lost(self, number: int) -> Steps:
        """Without its agent, a host's locks are gone and nobody can tell how its workers end."""
        host = self._setup.hosts[number]
        devices = {slot.device for slot in self._setup.slots if slot.device[0] == number}
        devices.update((number, name) for name in host.devices)
        yield from self._retire(sorted(devices))

    def on_measured(self, measured: events.Measured) -> Steps:
        host, name = measured.device
        if measured.free < measured.size / 2:
            free = f"{in_binary_units(measured.free)} of {in_binary_units(measured.size)}"
            where = f"device {name} of {self._setup.hosts[host].name}"
            yield Warn(f"other programs have left only {free} on {where}")
        yield from self._tell(planner.Measured(measured.device, measured.free))

    def on_replied(self, replied: events.Replied) -> Steps:
        return self._carry_out(self._dialogue.reply(replied.question, replied.value))

    def on_tick(self) -> Steps:
        yield from self._plan_if_ready()
        yield from self._carry_out(self._dialogue.tick())

    # ---- Exits ----

    def on_exit(self, worker: Worker, exit: ProcessExit, time: float) -> Steps:
        if self._is_closed:
            return
        has_failed_alone = worker.is_fresh and worker.saw_failure
        is_suspect = exit.is_death and not worker.file  # a file's import is no sign of a bad device
        if is_suspect or worker.needs_health_check or has_failed_alone:
            yield from self._check_health(worker)
        is_among_dependents = worker.latest and self.cases.is_in_dependency_group(worker.latest)
        if exit.is_death and is_among_dependents and not worker.saw_failure:
            # The rest of them may skip for want of the earlier ones.
            text = f"worker {exit.worker_name} died among cases that depend on each other"
            yield Remark(text, fails_run=True)
        if worker.reservation:
            yield from self._after_reserved(worker, worker.reservation, exit, time)
        else:
            yield from self._after_warm(worker, exit)

    def _after_reserved(
        self, worker: Worker, reservation: planner.Reservation, exit: ProcessExit, time: float
    ) -> Steps:
        assert worker.assignment
        for each in worker.team:
            if each.exit and each.exit.is_unreachable:
                yield from self._note_dead_end(each)
        if worker.role.only_collects:
            yield from self._after_collector(worker, reservation, exit, time)
        else:
            unbegun = worker.assignment.unbegun
            yield from self._tell(planner.FreshGone(reservation, unbegun, worker.next_attempt))

    def _note_dead_end(self, worker: Worker) -> Steps:
        self._dead_ends.add(self._scheduling.routes[worker.slot])
        if all(map(self._is_dead_end, self._slots_that_start(worker.host))):
            yield from self._retire(self._workers.devices_of(worker))

    def _after_collector(
        self, worker: Worker, reservation: planner.Reservation, exit: ProcessExit, time: float
    ) -> Steps:
        if self.cases.awaits_all_devices_collection:
            yield Remark("the suite could not be collected with all devices in view", True)
            yield from self.stop()
            self.cases.lose_all_devices_collection()
        yield from self._tell(planner.FreshGone(reservation))

    def _after_warm(self, worker: Worker, exit: ProcessExit) -> Steps:
        why_closed = self._why_slot_closes(worker, exit)
        if why_closed:
            yield Warn(why_closed)
        elif _counts_as_crash(worker, exit):
            yield from self._count_crash(worker)
        if why_closed and worker.view is View.NONE:
            yield from self._tell(planner.NeedDevices(None))
        is_replaceable = not (why_closed or exit.is_unreachable)
        yield from self._tell(planner.WorkerGone(worker.slot, is_replaceable, worker.next_attempt))
        yield from self._plan_if_ready()

    def _why_slot_closes(self, worker: Worker, exit: ProcessExit) -> str | None:
        """What to tell the user, if another worker in its place would be as unfit."""
        name = f"worker {worker.name}"
        never_began = worker.is_optional and not (worker.latest or worker.was_shut_down)
        if worker.is_unfit and not worker.is_optional:
            return f"{name} has collected other cases than the first workers, and is not used"
        if never_began and worker.view is View.NONE:
            return "the suite does not start without a device, so --ci-cpu-workers is not used"
        if never_began or worker.is_unfit:
            return f"{name} could not start beside running cases, so its device has one fewer"
        if not exit.is_unreachable and self._has_refused_one_device(worker, exit):
            self.cases.lose_pinned_worker(worker)
            return (
                "the suite does not start with one device in view, so fewer cases run side by side"
            )
        return None

    def _has_refused_one_device(self, worker: Worker, exit: ProcessExit) -> bool:
        """An end without a reason may be bad luck, so the slot gets one more worker."""
        if not worker.is_pinned or worker.has_collected or worker.was_shut_down:
            return False
        has_failed_before = worker.slot in self._failed_starts
        self._failed_starts.add(worker.slot)
        return has_failed_before or exit.finishing is not None or bool(exit.postmortem.error)

    def _count_crash(self, worker: Worker) -> Steps:
        self._crashes += 1
        allowed = self._scheduling.most_restarts
        if self._crashes > allowed and not self._is_stopped:
            limit = f"--max-worker-restart allows only {counted(allowed, 'restart')}"
            yield Remark(f"worker {worker.name} crashed, and {limit}")
            yield from self.stop()

    # ---- Stopping ----

    def stop(self, interruption: str | None = None) -> Steps:
        """Let running cases end, and begin no more. With a reason, the run is interrupted."""
        self._interruption = self._interruption or interruption
        if not (self._is_stopped or self._is_closed):
            self._is_stopped = True
            yield from self._tell(planner.Stop())
            yield from self._shut_down_assigned()

    def _shut_down_assigned(self) -> Steps:
        """The planner shuts down only warm workers."""
        for worker in list(self._workers.alive):
            if worker.assignment is None or worker.waiting_worker or worker.was_shut_down:
                continue
            ranks = worker.assignment.ranks
            if not (ranks and ranks.is_running):
                yield from self._workers.shut_down(worker)

    def on_loop_ended(self) -> Steps:
        if self._interruption:
            yield Abort("interrupted", self._interruption)
        elif self._planner.withheld and not self._is_stopped and self._table.unreached:
            self.met_deadline = True
            yield from self._name_cases_that_never_fit()
            yield Abort("interrupted", "the rest would not end before the deadline")

    def _name_cases_that_never_fit(self) -> Steps:
        forecast = self.cases.forecast
        assert forecast
        limit = self._scheduling.time_limit - (self._workers.startup or 0.0)
        too_long = [case for case in self._planner.withheld if forecast.expected(case) > limit]
        for case in too_long[:MOST_TOO_LONG]:
            nodeid = self.cases.collection.nodeids[case]
            text = f"{nodeid} takes {forecast.expected(case):.0f} s, so it needs a longer deadline"
            yield Remark(one_line(text))

    def close(self) -> None:
        """The session is ending, so the planner is heard no more."""
        self._is_closed = True
        if self.cases.awaits_all_devices_collection:
            self.cases.lose_all_devices_collection()


def _counts_as_crash(worker: Worker, exit: ProcessExit) -> bool:
    """Any end that we did not ask for could repeat for ever, unless a case is to blame for it."""
    if exit.finishing:
        return not worker.was_shut_down
    if exit.kind is not ExitKind.DIED:
        return False
    test = worker.latest
    if test is None or not worker.saw_failure:
        return True
    is_retried = worker.next_attempt is not None and test.was_retried
    return not (test.started.quarantined or is_retried)


def _collector(scheduling: Scheduling) -> planner.Reservation | None:
    """The all-devices collection sees the most devices that any case could."""
    if not (scheduling.hides_devices or scheduling.standalone):
        return None
    largest = max(scheduling.pools, key=len)
    part = planner.HostDevices(scheduling.pools.index(largest), tuple(largest))
    return planner.Reservation((), (part,))


def _sharing_planner(setup: Setup, scheduling: Scheduling, slots: Sequence[Slot]) -> SharingPlanner:
    from ...planning.sharing import SharingPlanner  # most runs do not share devices

    sizes = {
        (number, name): size
        for number, host in enumerate(setup.hosts)
        for name, size in zip(host.devices, host.memory)
        if size
    }
    return SharingPlanner(
        scheduling.pools,
        slots,
        scheduling.uses_locks,
        _collector(scheduling),
        sizes,
        places=setup.hosts[0].share,
    )

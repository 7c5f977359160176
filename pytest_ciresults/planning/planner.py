"""The planner: ``handle(event, now)`` returns commands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Callable, Protocol

from . import events
from .allocation import Allocation
from .backlog import Backlog
from .batches import Batch
from .costs import Costs
from .deadline import Deadline
from .device_health import DeviceHealth
from .events import Command, Event
from .fixture_order import with_fewer_setups
from .jobs import WORKERS_DEVICE, Device, Job, NextAttempt, Slot
from .retry_placement import RetryPlacement
from .stealing import StealPlan
from .workers import SlotState, Workers, is_cpu
from .workload import Workload

# These events come often, and change no decision at once.
_ONLY_NOTED = frozenset({events.FixtureUsed, events.Measured})


class CaseQueue(Protocol):
    """The cases that wait for a warm worker. It is false when there are none."""

    urgent: int
    """How many of its batches are too long to wait behind the cases that reserve devices."""

    def put_back(self, cases: list[int], *, tied: bool = False, first: bool = False) -> None: ...

    def retry(self, attempt: NextAttempt) -> None: ...


class Planner:
    """Decides which process runs on which device, and which cases it gets.

    There are two kinds of process. A warm worker lives in a slot, and asks for one batch of cases
    after another. A fresh process runs the cases of one reservation, on devices that it has to
    itself.

    An event only changes what the planner knows. After each, ``_advance`` compares that with what
    should be, and returns the commands that close the gap:

    1. A device on which cases fail that pass elsewhere is paused or retired.
    2. Cases that need devices to themselves get reservations. The workers on those devices give
       their cases back.
    3. Each worker that asks gets a batch, steals from another worker, or is shut down.
    4. A reservation whose devices are empty gets its fresh process.
    5. A vacant slot gets a worker if there is work for it.
    6. The locks of empty devices go back.

    ``Steal`` and ``Lock`` are questions. ``handle`` stops at a question, and the answer is the next
    event, after which ``_advance`` starts over.

    A framework may keep its device's memory until its process exits. So a retry goes only to a
    worker that has run nothing. If it is the turn of a used worker, that worker is shut down, and
    the retry is kept for the one that takes its place.

    Attributes:
        withheld: The cases that would not have ended before the deadline.
        _queue: The cases that wait for a warm worker. None until the cases are known.
        _backlog: The same object as ``_queue``, for the methods that hand out batches.
            ``SharingPlanner`` has another kind of queue, and replaces those methods.
        _held: The cases that no warm worker may get until ``Revised`` comes.
        _startup: The seconds that a new worker needs before it can run a case.
        _last_steal: The question that the next ``Stolen`` answers.
        _is_collecting: Whether the all-devices collection runs. It may yet change what a case
            needs, so no other fresh process starts meanwhile.
        _waits_for_lock: Whether something would start if another run gave up a device.
        _is_steady: Whether every slot works and every device is open. A worker that asks then
            needs only its answer, and ``_advance`` is skipped.
    """

    _backlog: Backlog

    def __init__(
        self,
        hosts: Sequence[Sequence[str]],
        slots: Sequence[Slot],
        locking: bool = False,
        collector: events.Reservation | None = None,
    ) -> None:
        """``hosts`` has, for each host, the devices that a fresh process can be given.

        ``collector`` is the process of the all-devices collection. It starts first and takes no
        lock, and workers work beside it.
        """
        self._slots = slots
        workers_devices = [slot.device for slot in slots if slot.can_be_cleared]
        self._allocation = Allocation(hosts, workers_devices, locking)
        if collector is not None:
            self._allocation.pending.append(collector)
        self._workers = Workers(slots, self._allocation)
        self._health = DeviceHealth()
        self._retry_placement = RetryPlacement(self._workers, self._allocation, self._health)
        self._costs = Costs((), ())
        self._queue: CaseQueue | None = None
        self._deadline: Deadline | None = None
        self.withheld: list[int] = []
        self._held: Collection[int] = ()
        self._startup = 0.0
        self._now = 0.0
        self._last_steal = events.Steal(0, 0)
        self._is_stopped = False
        self._is_collecting = collector is not None
        self._waits_for_lock = False
        self._is_steady = False
        self._handlers: dict[type, Callable[[Any], None]] = {
            events.Tick: self._on_tick,
            events.Planned: self._on_planned,
            events.Revised: self._on_revised,
            events.Asked: self._on_asked,
            events.FixtureUsed: self._on_fixture_used,
            events.Stolen: self._on_stolen,
            events.Locked: self._on_locked,
            events.WorkerGone: self._on_worker_gone,
            events.FreshGone: self._on_fresh_gone,
            events.Retry: self._on_retry,
            events.Tried: self._on_tried,
            events.Widen: self._on_widen,
            events.DeviceFailed: self._on_device_failed,
            events.Stop: self._on_stop,
        }

    @property
    def is_over(self) -> bool:
        """Whether nothing runs and nothing more will start. Cases may be left, if no worker is."""
        return not (self._allocation.has_processes or self._waits_for_lock)

    def handle(self, event: Event, now: float) -> list[Command]:
        self._now = now
        # Nearly all events are of these two kinds, so they take the shortest way.
        if type(event) is events.CaseBegan:
            self._on_case_began(event)
            return []
        if type(event) is events.Asked and self._is_steady:
            give = self._give_lone_case(event)
            if give is not None:
                return [give]
        kind = type(event)
        self._handlers[kind](event)
        if kind in _ONLY_NOTED:
            return []
        if kind is events.Tried and not self._has_health_to_check():
            return []
        if (
            isinstance(event, events.Asked)
            and self._is_steady
            and self._workers.states[event.slot] is SlotState.ASKING
        ):
            answer = self._answer(event.slot)
            self._is_steady = type(answer) is events.Give
            return [] if answer is None else [answer]
        commands = []
        for command in self._advance():
            commands.append(command)
            if type(command) in (events.Steal, events.Lock):
                break
        self._is_steady = not self._is_stopped and self._needs_only_answers()
        return commands

    def _needs_only_answers(self) -> bool:
        if len(self._workers.in_state[SlotState.WORKING]) < len(self._slots):
            return False
        return not (self._allocation.has_requests or self._allocation.has_closed_devices)

    # ---- Events ----

    def _on_tick(self, _: events.Tick) -> None:
        self._allocation.refused.clear()

    def _on_planned(self, event: events.Planned) -> None:
        jobs = [self._with_isolation(job) if job.is_isolated else job for job in event.jobs]
        self._costs = Costs(jobs, event.fixtures)
        self._queue = self._new_queue()
        self._startup = event.startup
        self._deadline = None if event.deadline is None else Deadline(event.deadline, self._costs)
        # At the end, a case that takes every device might lack one, or wait for the CPU workers.
        has_cpu_workers = any(is_cpu(slot.device) for slot in self._slots)
        may_defer = not (has_cpu_workers or event.may_retire_devices)
        self._allocation.plan(self._costs.jobs, event.startup, may_defer)
        if event.given:
            self._note_given(event.given)
        # A case that needs a fresh process waits for the end of the collection anyway.
        self._held = {case for case in event.held if not self._costs.jobs[case].devices}
        if self._held:
            self._backlog.withdraw(self._held)

    def _note_given(self, given: Mapping[int, int]) -> None:
        self._backlog.take(set(given.values()))
        for slot, case in given.items():
            self._load_of(slot)
            self._give(slot, Batch([case], 0.0), stealable=False)

    def _with_isolation(self, job: Job) -> Job:
        """Have an isolated case reserve a worker's device.

        A case of a group stays with its worker instead, since that worker has the group's state.
        """
        if job.devices or job.group is not None:
            return job
        if self._isolates_by_reservation(job):
            return job._replace(devices=WORKERS_DEVICE)
        return job

    def _isolates_by_reservation(self, job: Job) -> bool:
        return any(slot.can_be_cleared for slot in self._slots)

    def _new_queue(self) -> CaseQueue:
        if len(self._slots) > 1:
            self._costs = with_fewer_setups(self._costs)
        self._backlog = Backlog(self._costs, len(self._slots), self._may_take_retry)
        return self._backlog

    def _on_revised(self, event: events.Revised) -> None:
        """Move the revised cases to fresh processes, and release the held ones.

        A worker may have been given a revised case already. It runs the case all the same, and the
        controller drops that attempt.
        """
        revised = event.jobs
        self._backlog.withdraw(revised)
        self._allocation.withdraw(lambda case: case in revised)
        self.withheld = [case for case in self.withheld if case not in revised]
        jobs = self._costs.jobs
        for case, job in sorted(revised.items()):
            if job is None:
                continue
            if case == len(jobs):
                jobs.append(job)
            else:
                # The load of a worker that has the case still counts on its fixtures.
                jobs[case] = job._replace(fixtures=jobs[case].fixtures)
            self._allocation.request([case])
        if self._held:
            self._backlog.admit(self._held)
        self._held = ()

    def _on_asked(self, event: events.Asked) -> None:
        workers = self._workers
        slot = event.slot
        load = workers.pending_loads.get(slot)
        is_leaving = workers.states[slot] is SlotState.LEAVING
        if load is not None and load.tied and event.may_stay and not is_leaving:
            # A failure does not split a group, so the worker will get the rest of it again.
            load.end(self._now)
        else:
            self._take_cases_back(slot)
            # After two failures in a row, only a new process can tell whether the card is bad.
            failed_again = event.after_failure and self._health.has_failures_on(
                self._slots[slot].device
            )
            if failed_again or not event.may_stay:
                workers.must_leave.add(slot)
        if not is_leaving:
            workers.set_state(slot, SlotState.ASKING)
        if event.can_wait:
            workers.can_wait.add(slot)
        else:
            workers.can_wait.discard(slot)

    def _on_case_began(self, event: events.CaseBegan) -> None:
        load = self._workers.loads[event.slot]
        load.begin(self._now)
        if not load.cases:
            self._workers.pending_loads.pop(event.slot, None)

    def _on_fixture_used(self, event: events.FixtureUsed) -> None:
        self._workers.loads[event.slot].fixture_used(event.key, event.seconds)

    def _on_stolen(self, event: events.Stolen) -> None:
        assert self._queue is not None
        load = self._workers.loads[event.slot]
        if event.number < self._last_steal.number:
            # The worker is further on than we have heard. The next steal asks for a part of its
            # batch, which it cannot refuse. If this one did, there is nothing left to steal.
            load.has_claimed = True
            if not self._last_steal.all_or_none:
                load.stealable = False
        # From an open device, cases are stolen only for a worker that is waiting for them.
        is_awaited = self._allocation.is_open(self._slots[event.slot].device)
        self._queue.put_back(load.take_last(event.number), first=is_awaited)
        if not load.cases:
            del self._workers.pending_loads[event.slot]

    def _on_locked(self, event: events.Locked) -> None:
        if event.granted:
            self._allocation.lock(event.devices)
        else:
            self._allocation.refuse(event.devices)

    def _on_worker_gone(self, event: events.WorkerGone) -> None:
        self._take_cases_back(event.slot, has_exited=True)
        self._workers.remove(event.slot, event.replaceable)
        self._retry(event.retry)

    def _on_fresh_gone(self, event: events.FreshGone) -> None:
        if not event.reservation.cases:
            self._is_collecting = False
        self._allocation.leave(event.reservation.devices)
        self._allocation.release(event.reservation)
        self._allocation.request(event.unbegun)
        self._retry(event.retry)

    def _on_retry(self, event: events.Retry) -> None:
        self._retry(event.attempt)

    def _on_tried(self, event: events.Tried) -> None:
        if event.outcome == "passed":
            self._health.passed(event.case, event.device)
        elif event.outcome == "will be retried":
            self._health.failed(event.case, event.device, event.process)
        else:
            self._health.forget_case(event.case)

    def _on_widen(self, event: events.Widen) -> None:
        self._widen(event.case, event.isolated)

    def _on_device_failed(self, event: events.DeviceFailed) -> None:
        self._retire(event.device)

    def _on_stop(self, _: events.Stop) -> None:
        self._is_stopped = True

    def _take_cases_back(self, slot: int, has_exited: bool = False) -> None:
        """Return the cases that the worker has not begun to the queue."""
        load = self._workers.loads.get(slot)
        if load is None:
            return
        assert self._queue is not None
        if not has_exited:
            load.end(self._now)
        if slot in self._workers.pending_loads:
            del self._workers.pending_loads[slot]
            self._queue.put_back(load.take_last(len(load.cases)), tied=load.tied)

    def _retry(self, attempt: NextAttempt | None) -> None:
        if attempt is None or self._queue is None:
            return
        if self._costs.jobs[attempt.case].devices:
            self._allocation.request([attempt.case], attempt.avoid)
        else:
            self._queue.retry(attempt)

    def _widen(self, case: int, isolated: bool) -> None:
        jobs = self._costs.jobs
        jobs[case] = jobs[case].widened(isolated)
        self._allocation.request([case])
        self._health.forget_case(case)

    # ---- From what is known to commands ----

    def _advance(self) -> Iterator[Command]:
        self._waits_for_lock = False
        if self._is_stopped:
            for slot in self._workers.active():
                yield self._workers.shut_down(slot)
        elif self._queue is None:
            yield from self._start_fresh_processes()
            if not self._allocation.pending:
                yield from self._start_first_workers()
        else:
            yield from self._advance_with_cases(self._queue)
        if empty := self._allocation.unlock_empty():
            yield events.Unlock(empty)

    def _advance_with_cases(self, queue: CaseQueue) -> Iterator[Command]:
        in_state = self._workers.in_state
        if self._has_health_to_check():
            yield from self._retire_and_pause_devices()
        self._update_reservations(queue)
        if self._allocation.has_closed_devices:
            yield from self._clear_closed_devices()
        if self._allocation.paused:
            yield from self._hasten_retry()
        yield from self._answer_all()
        yield from self._start_fresh_processes()
        if in_state[SlotState.VACANT] or in_state[SlotState.STARTING]:
            yield from self._adjust_workers()

    def _steal(self, slot: int, number: int, all_or_none: bool = False) -> events.Steal:
        self._last_steal = events.Steal(slot, number, all_or_none)
        return self._last_steal

    def _lock(self, devices: tuple[Device, ...]) -> Iterator[Command]:
        """A lock that was refused is not asked for again before the next tick."""
        self._waits_for_lock = True
        if devices not in self._allocation.refused:
            yield events.Lock(devices)

    # ---- Bad devices and retries ----

    def _has_health_to_check(self) -> bool:
        return self._health.has_failures or bool(self._allocation.paused)

    def _retire_and_pause_devices(self) -> Iterator[Command]:
        """One device always stays open."""
        for device, cases in self._health.bad_devices().items():
            if self._workers.usable_devices() - {device}:
                self._retire(device)
                yield events.RetireDevice(device, cases)
        to_pause = self._health.devices_to_pause()
        if to_pause and self._can_do_without(to_pause):
            self._allocation.paused = to_pause
        else:
            self._allocation.paused = set()

    def _retire(self, device: Device) -> None:
        self._allocation.retire(device)
        self._health.forget_device(device)

    def _can_do_without(self, devices: set[Device]) -> bool:
        return bool(self._devices_besides(devices))

    def _devices_besides(self, devices: set[Device]) -> set[Device]:
        """The other devices that workers could use without waiting for another run."""
        return self._workers.usable_devices() - devices - self._allocation.contested

    def _hasten_retry(self) -> Iterator[Command]:
        """Steal a whole batch, so that its worker asks soon and gets the first retry.

        A paused device stands idle until the retries have run.
        """
        retries = self._backlog.retries
        if not retries or retries[0].kept_for is not None:
            return
        takers = []
        for slot in self._workers.in_state[SlotState.WORKING]:
            device = self._slots[slot].device
            if self._allocation.is_open(device) and self._may_take_retry(device, retries[0]):
                takers.append(slot)
        loads = self._workers.pending_loads
        if any(slot not in loads for slot in takers):
            return  # That worker is in its last case, and will ask soon anyway.
        victims = [slot for slot in takers if loads[slot].stealable]
        if victims:
            soonest = min(victims, key=lambda slot: loads[slot].running_left(self._now))
            yield self._steal(soonest, len(loads[soonest].cases))

    def _may_take_retry(self, device: Device, retry: Batch) -> bool:
        if not self._retry_placement.allows(device, retry):
            return False
        return not self._group_is_running(retry.cases[0])

    def _group_is_running(self, case: int) -> bool:
        group = self._costs.jobs[case].group
        return group is not None and self._workers.is_running(group)

    # ---- Reservations and fresh processes ----

    def _update_reservations(self, queue: CaseQueue) -> None:
        allocation = self._allocation
        if not queue and self._workers.in_state[SlotState.VACANT]:
            allocation.admit_short_isolated()
        if self._deadline is not None and not self._deadline.is_far(self._now):
            deadline = self._deadline
            self._withhold(allocation.withdraw(lambda case: not deadline.allows(case, self._now)))
        if not queue:
            allocation.admit_last()
        if not allocation.has_requests:
            return
        self._reassign_unmet(queue)
        if not queue:
            allocation.admit_last()
        working = self._workers.in_state[SlotState.WORKING]
        allocation.reserve(
            busy={self._slots[slot].device for slot in working},
            with_slots={slot.device for slot in self._slots},
            spare=queue.urgent,
        )
        self._waits_for_lock = bool(allocation.refused) and allocation.has_requests

    def _reassign_unmet(self, queue: CaseQueue) -> None:
        """Find a process for each case that asks for more devices than any host has.

        It goes to a warm worker, which reports the lack. But no warm worker can run a widened
        case, so that one gets all the devices that are left.
        """
        by_process: defaultdict[object, list[int]] = defaultdict(list)
        for case in sorted(self._allocation.take_unmet()):
            job = self._costs.jobs[case]
            if job.is_widened:
                self._widen(case, job.is_isolated)
            else:
                by_process[job.group if job.shares_process else case].append(case)
        for cases in by_process.values():
            queue.put_back(cases, tied=len(cases) > 1)

    def _withhold(self, cases: Sequence[int]) -> None:
        self.withheld += cases
        if self._health.has_failures:
            for case in cases:
                self._health.forget_case(case)

    def _clear_closed_devices(self) -> Iterator[Command]:
        for slot, load in self._workers.pending_loads.items():
            if load.stealable and not self._allocation.is_open(self._slots[slot].device):
                yield self._steal(slot, len(load.cases))
        for slot in self._workers.active():
            if self._must_shut_down_now(slot):
                yield self._workers.shut_down(slot)

    def _must_shut_down_now(self, slot: int) -> bool:
        """Unless its device is retired, a worker may finish the cases that it cannot give back."""
        device = self._slots[slot].device
        if self._workers.states[slot] is SlotState.STARTING:
            return not self._allocation.is_open(device)
        return self._allocation.is_retired(device)

    def _start_fresh_processes(self) -> Iterator[Command]:
        allocation = self._allocation
        for reservation in list(allocation.pending):
            devices = reservation.devices
            if not all(map(allocation.is_empty, devices)):
                continue
            is_collector = not reservation.cases
            if not is_collector:
                if self._is_collecting:
                    continue
                by_host = [allocation.unlocked(part.devices) for part in reservation.parts]
                if unlocked := list(filter(None, by_host)):
                    # While one host refuses, the locks of the others would be taken in vain.
                    yield from self._lock(max(unlocked, key=allocation.refused.__contains__))
                    continue
            allocation.pending.remove(reservation)
            allocation.enter(devices)
            yield events.StartFresh(reservation)

    # ---- Answering the workers that ask ----

    def _answer_all(self) -> Iterator[Command]:
        for slot in sorted(self._workers.in_state[SlotState.ASKING]):
            if answer := self._answer(slot):
                yield answer

    def _give_lone_case(self, event: events.Asked) -> events.Give | None:
        """A short cut to what ``_on_asked`` and ``_answer`` would do in a steady run.

        It is taken if there is nothing to steal or take back, and no reason to refuse the case.
        """
        slot, may_stay, after_failure, _ = event
        workers = self._workers
        load = workers.loads[slot]
        if workers.pending_loads or workers.must_leave or after_failure or not may_stay:
            return None
        if load.stage:
            return None
        load.end(self._now)
        case = self._backlog.next_lone_case()
        if case is None:
            return None
        cases = [case]
        if self._deadline is not None and not self._deadline.allows(case, self._now, load.held):
            self._backlog.put_back(cases, first=True)
            return None
        stealable = self._slots[slot].stealable
        load.give(cases, stealable, self._now)
        workers.pending_loads[slot] = load
        return events.Give(slot, cases, stealable)

    def _answer(self, slot: int) -> Command | None:
        """None leaves the worker waiting. After a ``Steal`` it is still asking, too."""
        load = self._load_of(slot)
        if load.cases:
            return self._give_rest_of_group(slot)
        if not self._workers.may_get_cases(slot):
            return self._workers.shut_down(slot)
        choice = self._next_in_time(self._slots[slot].device, load)
        if choice is None:
            return self._let_wait(slot) if self._held else self._workers.shut_down(slot)
        if isinstance(choice, StealPlan):
            return self._steal_as_planned(choice)
        if self._keep_for_new_worker(slot, choice):
            return self._workers.shut_down(slot)
        can_give_back = self._slots[slot].stealable
        if not (can_give_back or choice.tied):
            self._backlog.put_back(choice.cases[1:], first=True)
            choice = Batch(choice.cases[:1], 0.0)
        return self._give(slot, choice, can_give_back and not (choice.tied or choice.avoid))

    def _load_of(self, slot: int) -> Workload:
        loads = self._workers.loads
        if slot not in loads:
            loads[slot] = Workload(self._costs)
        return loads[slot]

    def _next_in_time(self, device: Device, load: Workload) -> Batch | StealPlan | None:
        """The backlog's choice for a worker, without the cases that would miss the deadline."""
        while True:
            choice = self._backlog.next_for(device, load, self._workers.pending_loads, self._now)
            if self._deadline is None or not isinstance(choice, Batch):
                return choice
            in_time, for_others, late = self._deadline.divide(choice, self._now, load.held)
            self._backlog.put_back(for_others)
            self._withhold(late)
            if in_time:
                return choice._replace(cases=in_time)

    def _steal_as_planned(self, plan: StealPlan) -> events.Steal:
        # A whole batch moves for free. But if its worker has just begun it, taking the rest would
        # repeat its fixtures, so the steal must then fail.
        victim = self._workers.pending_loads[plan.slot]
        is_whole_batch = plan.number == len(victim.cases) and not victim.has_claimed
        return self._steal(plan.slot, plan.number, all_or_none=is_whole_batch)

    def _keep_for_new_worker(self, slot: int, batch: Batch) -> bool:
        """Put the batch back, and return True, if what the worker has run would spoil it."""
        place = self._slots[slot]
        load = self._workers.loads[slot]
        if batch.avoid and load.is_used and place.can_be_cleared:
            self._backlog.keep_retry(batch, place.device)
            return True
        if place.stealable and not (batch.tied or batch.avoid) and load.is_past(batch.cases):
            self._backlog.put_back(batch.cases, first=True)
            return True
        return False

    def _give(self, slot: int, batch: Batch, stealable: bool) -> events.Give:
        workers = self._workers
        load = workers.loads[slot]
        load.give(batch.cases, stealable, self._now, batch.tied)
        workers.pending_loads[slot] = load
        workers.set_state(slot, SlotState.WORKING)
        return events.Give(slot, batch.cases, stealable)

    def _give_rest_of_group(self, slot: int) -> events.Give:
        rest = Batch(list(self._workers.loads[slot].cases), 0.0, tied=True)
        return self._give(slot, rest, stealable=False)

    def _let_wait(self, slot: int) -> Command | None:
        """A worker in a teardown is told to end it first, or the wait would count as its case's."""
        if slot in self._workers.can_wait:
            return None
        self._workers.set_state(slot, SlotState.WORKING)
        self._workers.loads[slot].group = None
        return events.Give(slot, (), stealable=False)

    # ---- Starting workers ----

    def _start_first_workers(self) -> Iterator[Command]:
        """Before the cases are known."""
        return self._start_workers(len(self._slots))

    def _adjust_workers(self) -> Iterator[Command]:
        """Have as many workers starting as would find work."""
        starting = self._workers.in_state[SlotState.STARTING]
        loads = self._workers.pending_loads
        backlog = self._backlog
        if backlog:
            on_their_way = [slot for slot in starting if self._would_find_work(slot)]
            yield from self._start_workers(backlog.workers_wanted() - len(on_their_way))
        elif not (loads or self._held):
            # Nothing is left for them, and one that hangs in an import would never ask.
            for slot in sorted(starting):
                yield self._workers.shut_down(slot)
        elif not starting and backlog.best_steal((), loads, self._now, delay=self._startup):
            yield from self._start_workers(1)

    def _would_find_work(self, slot: int) -> bool:
        device = self._slots[slot].device
        if not self._allocation.is_open(device):
            return False
        # With no queue, the cases are not known yet, or the worker is started in order to steal.
        return not self._queue or self._backlog.has_work_for(device)

    def _start_workers(self, wanted: int) -> Iterator[Command]:
        for slot in sorted(self._workers.in_state[SlotState.VACANT]):
            if wanted > 0 and self._would_find_work(slot):
                yield from self._start_worker(slot)
                if self._workers.states[slot] is SlotState.STARTING:
                    wanted -= 1

    def _start_worker(self, slot: int) -> Iterator[Command]:
        """Start it, or ask for the lock that it needs first."""
        device = self._slots[slot].device
        unlocked = () if is_cpu(device) else self._allocation.unlocked([device])
        if unlocked:
            yield from self._lock(unlocked)
        else:
            yield self._workers.start(slot)

"""The planner: ``handle(event, now)`` returns commands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum, auto
from typing import Any, Callable, Protocol

from ..results.records import NO_DEVICE
from . import events as to
from .allocation import Allocation, devices_of
from .backlog import Backlog, Share
from .batches import Batch
from .costs import Costs
from .deadline import Deadline
from .device_health import Suspicion
from .events import Command, Event
from .jobs import WORKERS_DEVICE, Device, Job, NextAttempt, Slot
from .workload import Workload


class SlotState(IntEnum):
    VACANT = auto()
    STARTING = auto()
    ASKING = auto()
    WORKING = auto()
    LEAVING = auto()
    CLOSED = auto()
    """No worker can be started there any more."""


class Waiting(Protocol):
    """The cases that wait for a warm worker. It is false when there are none."""

    urgent: int

    def put_back(self, cases: list[int], *, tied: bool = False, first: bool = False) -> None: ...

    def retry(self, attempt: NextAttempt) -> None: ...


class Planner:
    """Decides which process runs on which device, and which cases it gets.

    An event only changes what the planner knows. After each, ``_advance`` compares that with what should
    be, and returns the commands that close the gap:

    1. A device on which cases fail that pass elsewhere is closed, for a while or for good.
    2. Cases that need devices to themselves get reservations. Workers on those devices give their cases back.
    3. Each worker that asks gets a batch, or a share of another's batch, or is sent away.
    4. A reservation whose devices are empty gets its fresh process.
    5. A vacant slot gets a worker if there is work for it.
    6. The locks of empty devices go back.

    A framework may keep its device's memory until its process exits. So a retry goes only to a worker that has run
    nothing. A used worker whose turn it is leaves, and the retry is kept for the worker that takes its place.

    ``Steal`` and ``Lock`` are questions. ``_advance`` stops at a question, and goes on from the answer.
    """

    def __init__(
        self,
        hosts: Sequence[Sequence[str]],
        slots: Sequence[Slot],
        locking: bool = False,
        collector: to.Reservation | None = None,
    ) -> None:
        """``hosts`` has, for each host, the devices that a fresh process can be given.

        ``collector`` is a process that only collects. It starts first and takes no lock, and workers work beside it.
        """
        self._slots = slots
        self._allocation = Allocation(
            hosts, [slot.device for slot in slots if slot.can_be_cleared], locking
        )
        self._allocation.pending += filter(None, [collector])
        self._is_collecting = collector is not None
        """While the all-devices collection runs, it may yet change what a case needs."""
        self._in_state: dict[SlotState, set[int]] = {state: set() for state in SlotState}
        self._in_state[SlotState.VACANT].update(range(len(slots)))
        self._states = [SlotState.VACANT] * len(slots)
        self._costs = Costs((), ())
        self._backlog: Waiting | None = None
        """None until the cases are known."""
        self._loads: dict[int, Workload] = {}
        self._busy: dict[int, Workload] = {}
        """The loads that have cases which their worker has not begun."""
        self._startup = 0.0
        self._now = 0.0
        self._stopped = False
        self._must_leave: set[int] = set()
        self._can_wait: set[int] = set()
        """The workers that have asked outside a teardown."""
        self._held: Collection[int] = ()
        self._waits_for_lock = False
        self._recall = to.Steal(0, 0)
        self._suspicion = Suspicion()
        self._deadline: Deadline | None = None
        self.withheld: list[int] = []
        """The cases that would not have ended before the deadline."""
        self._is_steady = False
        """True while every slot works and no device is closed. An answer is then all that a worker's question needs."""
        self._handlers: dict[type, Callable[[Any], None]] = {
            to.Tick: self._on_tick,
            to.Planned: self._on_planned,
            to.Revised: self._on_revised,
            to.Asked: self._on_asked,
            to.CaseBegan: self._on_case_began,
            to.FixtureUsed: self._on_fixture_used,
            to.Stolen: self._on_recalled,
            to.Locked: self._on_locked,
            to.WorkerGone: self._on_worker_gone,
            to.FreshGone: self._on_fresh_gone,
            to.Retry: self._on_retry,
            to.Tried: self._on_tried,
            to.Widen: self._on_widen,
            to.DeviceFailed: self._on_retire,
            to.Stop: self._on_stop,
        }

    @property
    def is_over(self) -> bool:
        """Whether nothing runs and nothing more will start. Cases may be left, if no worker is."""
        return not (self._allocation.has_processes or self._waits_for_lock)

    def handle(self, event: Event, now: float) -> list[Command]:
        self._now, kind = now, type(event)
        self._handlers[kind](event)
        if (
            kind is to.CaseBegan or kind is to.FixtureUsed or kind is to.Measured
        ):  # they change no decision at once
            return []
        if kind is to.Tried and not (self._suspicion or self._allocation.suspects):
            return []
        if (
            isinstance(event, to.Asked)
            and self._is_steady
            and self._states[event.slot] is SlotState.ASKING
        ):
            answer = self._answer(event.slot)
            self._is_steady = type(answer) is to.Give
            return [answer] if answer else []
        commands = []
        for command in self._advance():
            commands.append(command)
            if type(command) in (to.Steal, to.Lock):
                break
        self._is_steady = not self._stopped and self._has_only_working_workers()
        return commands

    def _has_only_working_workers(self) -> bool:
        allocation, all_work = (
            self._allocation,
            len(self._in_state[SlotState.WORKING]) == len(self._slots),
        )
        return all_work and not (allocation.has_requests or allocation.is_constrained)

    # ---- Events ----

    def _on_tick(self, _: to.Tick) -> None:
        self._allocation.refused.clear()

    def _on_planned(self, event: to.Planned) -> None:
        self._costs = Costs(list(map(self._placed, event.jobs)), event.fixtures)
        self._backlog = self._new_backlog()
        self._startup = event.startup
        self._deadline = None if event.deadline is None else Deadline(event.deadline, self._costs)
        self._allocation.plan(self._costs.jobs, event.startup)
        self._held = {
            case for case in event.held if not self._costs.jobs[case].devices
        }  # others wait anyway
        if self._held:
            self._batches.withdraw(self._held)

    def _placed(self, job: Job) -> Job:
        """An isolated case gets a reservation. One of a group stays with its worker, which keeps the group's state."""
        if (
            job.is_isolated
            and not job.devices
            and job.group is None
            and self._isolates_by_reservation(job)
        ):
            return job._replace(devices=WORKERS_DEVICE)
        return job

    def _isolates_by_reservation(self, job: Job) -> bool:
        return any(slot.can_be_cleared for slot in self._slots)

    def _on_revised(self, event: to.Revised) -> None:
        """A worker may hold some of the cases already. It runs them all the same, and nobody hears of that."""
        jobs, allocation = self._costs.jobs, self._allocation
        self._batches.withdraw(event.jobs)
        allocation.cancel(lambda reservation: any(case in event.jobs for case in reservation.cases))
        allocation.withdraw(event.jobs.__contains__)
        self.withheld = [case for case in self.withheld if case not in event.jobs]
        for case, job in sorted(event.jobs.items()):
            if job is None:
                continue
            if case == len(jobs):
                jobs.append(job)
            else:  # a worker's load still counts on the fixtures
                jobs[case] = job._replace(fixtures=jobs[case].fixtures)
            allocation.request([case])
        held, self._held = self._held, ()
        if held:
            self._batches.admit(held)

    def _new_backlog(self) -> Waiting:
        self._batches = Backlog(self._costs, len(self._slots), self._may_take)
        return self._batches

    def _on_asked(self, event: to.Asked) -> None:
        slot, load = event.slot, self._busy.get(event.slot)
        device, is_leaving = self._slots[slot].device, self._states[slot] is SlotState.LEAVING
        if (
            load and load.tied and event.may_stay and not is_leaving
        ):  # a failure does not split a group
            load.end(self._now)
        else:
            self._take_all_back(slot)
            # After two failures in a row, only a new process can tell whether the card is to blame.
            if not event.may_stay or (event.after_failure and self._suspicion.doubts(device)):
                self._must_leave.add(slot)
        if not is_leaving:
            self._set(slot, SlotState.ASKING)
        (self._can_wait.add if event.can_wait else self._can_wait.discard)(slot)

    def _on_case_began(self, event: to.CaseBegan) -> None:
        load = self._loads[event.slot]
        load.begin(self._now)
        if not load.cases:
            self._busy.pop(event.slot, None)

    def _on_fixture_used(self, event: to.FixtureUsed) -> None:
        self._loads[event.slot].fixture_used(event.key, event.seconds)

    def _on_recalled(self, event: to.Stolen) -> None:
        assert self._backlog is not None
        load = self._loads[event.slot]
        if event.number < self._recall.number:
            load.has_claimed = True  # so the next recall asks for a part, and cannot be refused
            if not self._recall.all_or_none:  # the worker has claimed all the others
                load.stealable = False
        is_for_an_idle_worker = self._allocation.is_open(self._slots[event.slot].device)
        self._backlog.put_back(load.take_last(event.number), first=is_for_an_idle_worker)
        if not load.cases:
            del self._busy[event.slot]

    def _on_locked(self, event: to.Locked) -> None:
        if event.granted:
            self._allocation.lock(event.devices)
        else:
            self._allocation.refuse(event.devices)

    def _on_worker_gone(self, event: to.WorkerGone) -> None:
        self._take_all_back(event.slot, died=True)
        self._loads.pop(event.slot, None)
        self._must_leave.discard(event.slot)
        self._allocation.leave([self._slots[event.slot].device])
        self._set(event.slot, SlotState.VACANT if event.replaceable else SlotState.CLOSED)
        self._retry(event.retry)

    def _on_fresh_gone(self, event: to.FreshGone) -> None:
        self._is_collecting &= bool(event.reservation.cases)
        self._allocation.leave(devices_of(event.reservation))
        self._allocation.release(event.reservation)
        self._allocation.request(event.unbegun)
        self._retry(event.retry)

    def _on_retry(self, event: to.Retry) -> None:
        self._retry(event.attempt)

    def _on_tried(self, event: to.Tried) -> None:
        if event.outcome == "passed":
            self._suspicion.passed(event.case, event.device)
        elif event.outcome == "will be retried":
            self._suspicion.failed(event.case, event.device, event.process)
        else:
            self._suspicion.strike_off(event.case)

    def _retry(self, attempt: NextAttempt | None) -> None:
        if attempt is None or self._backlog is None:
            return
        if self._costs.jobs[attempt.case].devices:
            self._allocation.request([attempt.case], attempt.avoid)
        else:
            self._backlog.retry(attempt)

    def _on_widen(self, event: to.Widen) -> None:
        jobs = self._costs.jobs
        jobs[event.case] = jobs[event.case].widened(event.isolated)
        self._allocation.request([event.case])
        self._suspicion.strike_off(event.case)

    def _on_retire(self, event: to.DeviceFailed) -> None:
        self._allocation.retire(event.device)
        self._suspicion.acquit(event.device)

    def _on_stop(self, _: to.Stop) -> None:
        self._stopped = True

    def _take_all_back(self, slot: int, died: bool = False) -> None:
        if load := self._loads.get(slot):
            assert self._backlog is not None
            if not died:
                load.end(self._now)
            if self._busy.pop(slot, None):
                self._backlog.put_back(load.take_last(len(load.cases)), tied=load.tied)

    def _set(self, slot: int, state: SlotState) -> None:
        self._in_state[self._states[slot]].remove(slot)
        self._in_state[state].add(slot)
        self._states[slot] = state

    # ---- Commands ----

    def _advance(self) -> Iterator[Command]:
        self._waits_for_lock = False
        if self._stopped:
            yield from self._send_away(lambda slot: True)
        elif self._backlog is None:
            yield from self._start_reserved()
            if not self._allocation.pending:
                yield from self._first_workers()
        else:
            if self._suspicion or self._allocation.suspects:
                yield from self._judge_devices()
            if not self._backlog and self._in_state[SlotState.VACANT]:
                self._allocation.admit_short_isolated()
            if self._deadline:
                self._withhold_reserved()
            if not self._backlog:
                self._allocation.admit_last()
            if self._allocation.has_requests:
                self._reserve(self._backlog)
                self._waits_for_lock = (
                    bool(self._allocation.refused) and self._allocation.has_requests
                )
            if self._allocation.is_constrained:
                yield from self._clear_devices()
            if self._allocation.suspects:
                yield from self._hasten_retries()
            yield from self._answer_all()
            yield from self._start_reserved()
            if self._in_state[SlotState.VACANT] or self._in_state[SlotState.STARTING]:
                yield from self._adjust_workers()
        if empty := self._allocation.unlock_empty():
            yield to.Unlock(empty)

    def _send_away(self, chosen: Callable[[int], bool]) -> Iterator[Command]:
        for slot, state in enumerate(self._states):
            if state in (SlotState.STARTING, SlotState.ASKING, SlotState.WORKING) and chosen(slot):
                self._set(slot, SlotState.LEAVING)
                yield to.Shutdown(slot)

    def _usable_devices(self, with_cpu: bool = False) -> set[Device]:
        reachable = (
            each.device
            for each, state in zip(self._slots, self._states)
            if state is not SlotState.CLOSED
        )
        usable = (device for device in reachable if not self._allocation.is_retired(device))
        return {device for device in usable if with_cpu or device[1] != NO_DEVICE}

    def _judge_devices(self) -> Iterator[Command]:
        """One device always stays open."""
        for device, cases in self._suspicion.guilty().items():
            if self._usable_devices() - {device}:
                self._on_retire(to.DeviceFailed(device))
                yield to.RetireDevice(device, cases)
        waiting = self._suspicion.waiting()
        self._allocation.suspects = waiting if waiting and self._can_do_without(waiting) else set()

    def _can_do_without(self, devices: set[Device]) -> bool:
        return bool(self._usable_devices() - devices - self._allocation.contested)

    def _hasten_retries(self) -> Iterator[Command]:
        """A suspect device stands idle until they have run, so they do not wait for the end of a batch."""
        for retry in self._batches.retries[:1]:
            if retry.promised_to:  # a new worker is on its way
                return
            takers = [
                slot for slot in self._in_state[SlotState.WORKING] if self._can_take(slot, retry)
            ]
            if takers and all(slot in self._busy for slot in takers):
                for slot in sorted(
                    takers, key=lambda slot: self._busy[slot].running_left(self._now)
                ):
                    if self._busy[slot].stealable:
                        yield self._question(to.Steal(slot, len(self._busy[slot].cases)))

    def _can_take(self, slot: int, retry: Batch) -> bool:
        device = self._slots[slot].device
        return self._allocation.is_open(device) and self._may_take(device, retry)

    def _withhold(self, cases: Sequence[int]) -> None:
        self.withheld += cases
        for case in cases if self._suspicion else ():
            self._suspicion.strike_off(case)

    def _is_too_late_for(self, case: int) -> bool:
        return self._deadline is not None and not self._deadline.allows(case, self._now)

    def _withhold_reserved(self) -> None:
        self._allocation.cancel(
            lambda reservation: any(map(self._is_too_late_for, reservation.cases))
        )
        self._withhold(self._allocation.withdraw(self._is_too_late_for))

    def _reserve(self, backlog: Waiting) -> None:
        # Any worker can report that such a case's needs are not met.
        unmet: defaultdict[object, list[int]] = defaultdict(list)
        for case in sorted(self._allocation.take_unmet()):
            job = self._costs.jobs[case]
            if job.is_widened:
                self._on_widen(to.Widen(case, isolated=False))
            else:
                unmet[job.group if job.shares_process else case].append(case)
        for cases in unmet.values():
            backlog.put_back(cases, tied=len(cases) > 1)
        if not backlog:
            self._allocation.admit_last()
        busy = {self._slots[slot].device for slot in self._in_state[SlotState.WORKING]}
        self._allocation.reserve(busy, {slot.device for slot in self._slots}, backlog.urgent)

    def _clear_devices(self) -> Iterator[Command]:
        for slot, load in self._busy.items():
            if load.stealable and not self._allocation.is_open(self._slots[slot].device):
                yield self._question(to.Steal(slot, len(load.cases)))
        yield from self._send_away(self._is_in_the_way)

    def _is_in_the_way(self, slot: int) -> bool:
        """A worker on a reserved device finishes what it cannot give back. One on a retired device does not."""
        device = self._slots[slot].device
        if self._states[slot] is SlotState.STARTING:
            return not self._allocation.is_open(device)
        return self._allocation.is_retired(device)

    def _question(self, recall: to.Steal) -> to.Steal:
        self._recall = recall
        return recall

    def _answer_all(self) -> Iterator[Command]:
        return filter(None, map(self._answer, sorted(self._in_state[SlotState.ASKING])))

    def _answer(self, slot: int) -> Command | None:
        place, load = self._slots[slot], self._load_of(slot)
        choice: Batch | Share | None = None
        if load.cases:
            choice = Batch(list(load.cases), 0.0, tied=True)
        elif slot not in self._must_leave and self._allocation.is_open(place.device):
            choice = self._next_in_time(place.device, load)
            if choice is None and self._held:
                return self._have_wait(slot)
        if (
            isinstance(choice, Batch)
            and not load.cases
            and self._keeps_for_new_worker(slot, choice)
        ):
            choice = None
        if choice is None:
            self._set(slot, SlotState.LEAVING)
            return to.Shutdown(slot)
        if isinstance(choice, Share):
            # A whole batch moves for free. If its worker has just begun it, the rest would repeat its fixtures.
            owner = self._busy[choice.slot]
            is_whole = choice.number == len(owner.cases) and not owner.has_claimed
            return self._question(to.Steal(choice.slot, choice.number, all_or_none=is_whole))
        if not (choice.tied or place.stealable):
            self._batches.put_back(choice.cases[1:], first=True)
            choice = Batch(choice.cases[:1], 0.0)
        return self._give(slot, choice, place.stealable and not (choice.tied or choice.avoid))

    def _have_wait(self, slot: int) -> Command | None:
        """A worker in a teardown is first told to end that, or its case would seem to last."""
        if slot in self._can_wait:
            return None
        self._set(slot, SlotState.WORKING)
        self._loads[slot].group = None
        return to.Give(slot, (), False)

    def _keeps_for_new_worker(self, slot: int, batch: Batch) -> bool:
        """Put the batch back if what the worker has run before would spoil it."""
        place, load = self._slots[slot], self._loads[slot]
        if batch.avoid and load.is_used and place.can_be_cleared:
            self._batches.promise(batch, place.device)
            return True
        if place.stealable and not (batch.tied or batch.avoid) and load.is_past(batch.cases):
            self._batches.put_back(batch.cases, first=True)
            return True
        return False

    def _load_of(self, slot: int) -> Workload:
        return self._loads.get(slot) or self._loads.setdefault(slot, Workload(self._costs))

    def _give(self, slot: int, batch: Batch, stealable: bool) -> to.Give:
        self._busy[slot] = load = self._loads[slot]
        load.give(batch, stealable, self._now)
        self._set(slot, SlotState.WORKING)
        return to.Give(slot, batch.cases, stealable)

    def _next_in_time(self, device: Device, load: Workload) -> Batch | Share | None:
        backlog = self._batches
        while (
            isinstance(choice := backlog.next_for(device, load, self._busy, self._now), Batch)
            and self._deadline
        ):
            own, for_others, late = self._deadline.divide(choice, self._now, load.held)
            backlog.put_back(for_others)
            self._withhold(late)
            if own:
                return choice._replace(cases=own)
        return choice

    def _may_take(self, device: Device, retry: Batch) -> bool:
        devices = [device, *(self._usable_devices() - self._allocation.suspects)]
        if (
            retry.promised_to
            and retry.promised_to in devices
            and self._allocation.is_open(retry.promised_to)
        ):
            return device == retry.promised_to and not self._group_is_running(retry.cases[0])
        return device in self._best_for_retry(devices, retry.avoid) and not self._group_is_running(
            retry.cases[0]
        )

    def _best_for_retry(self, devices: Sequence[Device], avoid: Collection[Device]) -> list[Device]:
        """Where it has not failed, and best where no other case just has. But it does not wait for another run."""
        drawbacks = {
            each: (each in self._allocation.contested, each in avoid, self._suspicion.doubts(each))
            for each in devices
        }
        least = min(drawbacks.values(), default=None)
        return [each for each in devices if drawbacks[each] == least]

    def _group_is_running(self, case: int) -> bool:
        group = self._costs.jobs[case].group
        return group is not None and any(
            self._loads[slot].group == group for slot in self._in_state[SlotState.WORKING]
        )

    def _start_reserved(self) -> Iterator[Command]:
        for reservation in list(self._allocation.pending):
            devices = devices_of(reservation)
            if all(map(self._allocation.is_empty, devices)) and not (
                reservation.cases and self._is_collecting
            ):
                if reservation.cases and (unlocked := self._allocation.unlocked(devices)):
                    yield from self._lock(unlocked)
                    continue
                self._allocation.pending.remove(reservation)
                self._allocation.enter(devices)
                yield to.StartFresh(reservation)

    def _lock(self, devices: tuple[Device, ...]) -> Iterator[Command]:
        self._waits_for_lock = True
        if devices not in self._allocation.refused:
            yield to.Lock(devices)

    def _first_workers(self) -> Iterator[Command]:
        return self._start_workers(len(self._slots))

    def _adjust_workers(self) -> Iterator[Command]:
        starting, backlog = self._in_state[SlotState.STARTING], self._batches
        if not (backlog or self._busy or self._held):
            yield from self._send_away(
                starting.__contains__
            )  # they may hang in an import, and nothing is left
        elif backlog:
            yield from self._start_workers(
                backlog.workers_wanted() - sum(map(self._can_work, starting))
            )
        elif not starting and backlog.share_for((), self._busy, self._now, self._startup):
            yield from self._start_workers(1)

    def _can_work(self, slot: int) -> bool:
        device = self._slots[slot].device
        return self._allocation.is_open(device) and (
            not self._backlog or self._batches.has_work_for(device)
        )

    def _start_workers(self, wanted: int) -> Iterator[Command]:
        for slot in sorted(self._in_state[SlotState.VACANT]):
            if wanted > 0 and self._can_work(slot):
                yield from self._start_worker(slot)
                wanted -= self._states[slot] is SlotState.STARTING

    def _start_worker(self, slot: int) -> Iterator[Command]:
        """Or ask for the lock that it needs first."""
        device = self._slots[slot].device
        if device[1] != NO_DEVICE and (unlocked := self._allocation.unlocked([device])):
            yield from self._lock(unlocked)
        else:
            self._allocation.enter([device])
            self._set(slot, SlotState.STARTING)
            yield to.StartWorker(slot)

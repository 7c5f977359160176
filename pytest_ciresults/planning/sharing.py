"""The planner for devices that run several cases at once, and for workers that have no device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from ..results.records import NO_DEVICE
from . import events as to
from .batches import Batch
from .device_memory import ALL, Opening, Room, Tenant, delays
from .events import Command
from .jobs import Device, Job, NextAttempt, Slot
from .memory_queue import Line, Lines, need_of
from .planner import Planner, SlotState
from .workload import Workload


class SharingPlanner(Planner):
    """Hands out one case at a time, and only where its memory fits. Everything else is as in ``Planner``.

    The first waiting case has a reservation on the device where it should fit soonest. Later cases go wherever
    they fit, but on that device only if they will be over by then, or leave it enough. So large cases are
    not starved, and small ones fill the gaps.

    A worker for which nothing fits waits, and what it holds meanwhile counts. It is sent away when that
    memory is needed. Workers beyond a device's first start only once there is room for their cases.
    """

    def __init__(
        self,
        hosts: Sequence[Sequence[str]],
        slots: Sequence[Slot],
        locking: bool,
        collector: to.Reservation | None,
        sizes: Mapping[Device, int],
        places: int,
    ) -> None:
        """A device that is not in ``sizes`` has a size that is not known, which takes ``places`` to be 1."""
        super().__init__(hosts, slots, locking, collector)
        self.rooms = {
            device: Room(sizes.get(device, ALL), len(slots) if device[1] == NO_DEVICE else places)
            for device in (slot.device for slot in slots)
        }
        self._sizes, self._places = sizes, places
        self._only: Device | None = None
        self._usable: list[Device] | None = None
        self._footprint = 0
        """What a new worker holds."""
        self._handlers[to.Holds] = self._on_holds
        self._handlers[to.Measured] = self._on_measured
        self._handlers[to.NeedDevices] = self._on_need_devices
        self._handlers[to.MoveToDevice] = self._on_move_to_device

    def handle(self, event: to.Event, now: float) -> list[Command]:
        """A worker's own news changes little for other devices, which can wait for the next tick."""
        self._only = (
            self._slots[event.slot].device if isinstance(event, (to.Asked, to.Holds)) else None
        )
        self._usable = None
        return super().handle(event, now)

    def _concerned(self, state: SlotState) -> list[int]:
        return sorted(
            slot for slot in self._in_state[state] if self._only in (None, self._slots[slot].device)
        )

    def has_shared(self, slot: int) -> bool:
        tenant = self._room(slot).tenants.get(slot)
        return tenant is not None and tenant.has_shared

    def _room(self, slot: int) -> Room:
        return self.rooms[self._slots[slot].device]

    def _tenant(self, slot: int) -> Tenant:
        return self._room(slot).tenants[slot]

    def _has_only_working_workers(self) -> bool:
        return False  # each answer may make room for another

    # ---- Events ----

    def _isolates_by_reservation(self, job: Job) -> bool:
        """A case whose need is known gets that much beside its worker instead."""
        return need_of(job, ALL) == ALL and super()._isolates_by_reservation(job)

    def _new_backlog(self) -> Lines:
        size, has_cpu_workers = (
            max(self._sizes.values(), default=ALL),
            any(map(_is_cpu, self.rooms)),
        )
        self._lines = Lines(self._costs, len(self._slots), size, self._places, has_cpu_workers)
        self._allocation.sizes = self._sizes
        return self._lines

    def _on_asked(self, event: to.Asked) -> None:
        super()._on_asked(event)
        tenant = self._tenant(event.slot)
        tenant.ending = 0 if event.can_wait else max(tenant.ending, tenant.promise)
        if event.slot not in self._busy:  # or else it goes on with its group
            tenant.promise = 0

    def _on_case_began(self, event: to.CaseBegan) -> None:
        super()._on_case_began(event)
        self._room(event.slot).begin(self._tenant(event.slot))

    def _on_holds(self, event: to.Holds) -> None:
        tenant = self._tenant(event.slot)
        tenant.held, tenant.kept, tenant.ending = event.total, event.kept, 0
        if tenant.is_new and not _is_cpu(self._slots[event.slot].device):
            self._footprint = event.total

    def _on_measured(self, event: to.Measured) -> None:
        self.rooms[event.device].capacity = max(event.free, 1)

    def _on_need_devices(self, event: to.NeedDevices) -> None:
        self._lines.need_devices(event.cases)

    def _on_move_to_device(self, event: to.MoveToDevice) -> None:
        self._lines.need_devices([event.case])
        self._retry(NextAttempt(event.case, 1))

    def _on_worker_gone(self, event: to.WorkerGone) -> None:
        super()._on_worker_gone(event)
        del self._room(event.slot).tenants[event.slot]
        if self._backlog is not None:
            self._lines.let_go(event.slot)

    # ---- Which case goes where ----

    def _places_for(self, line: Line) -> list[Device]:
        """A case that is too large for every device goes to any, whose worker reports that."""
        self._usable = self._usable or sorted(self._usable_devices(with_cpu=True))
        usable = [each for each in self._usable if _is_cpu(each) == line.for_cpu]
        declared = self._lines.declared(line)
        devices = [each for each in usable if self.rooms[each].size >= declared] or usable
        devices = [each for each in devices if each not in self._allocation.suspects] or devices
        return self._best_for_retry(devices, line.avoid) if line.avoid else devices

    def _can_do_without(self, devices: set[Device]) -> bool:
        rest = self._usable_devices() - devices - self._allocation.contested
        return max((self.rooms[each].size for each in rest), default=0) >= max(
            self.rooms[each].size for each in devices
        )

    def _may_start(self, line: Line, device: Device) -> bool:
        if line.avoid or line.tied or line.strict:
            if self._group_is_running(line.cases[-1]):
                return False
        elif self.rooms[device].size >= self._lines.declared(line):
            return True
        return device in self._places_for(line)

    def _reservation(self, asker: Tenant | None) -> tuple[Line, Device, Opening] | None:
        first = next(
            (
                each
                for each in self._lines.in_order(False)
                if not self._group_is_running(each.cases[-1])
            ),
            None,
        )
        openings = [
            (
                self.rooms[device].opening_for(
                    self._lines.demand(first, self.rooms[device].size).need, self._now, asker
                ),
                device,
            )
            for device in (self._places_for(first) if first else ())
            if first and self._allocation.is_open(device)
        ]
        if not (first and openings):
            return None
        opening, device = min(openings, key=lambda each: (each[0].time, each[1]))
        return first, device, opening

    def _choose(
        self, device: Device, tenant: Tenant, others: Sequence[Tenant], own: Line | None = None
    ) -> Line | None:
        """``own`` is the line that the worker has begun."""
        room, lines = self.rooms[device], self._lines
        if sum(each.is_busy for each in others) >= room.places:
            return None
        reserved = None if _is_cpu(device) or room.places == 1 else self._reservation(tenant)

        def is_admissible(line: Line) -> bool:
            demand = lines.demand(line, room.size)
            if not (room.fits(tenant, demand, others) and self._may_start(line, device)):
                return False
            if not reserved or reserved[1] != device or not reserved[0] < line:
                return True
            return not delays(reserved[2], tenant.promise_for(demand), demand.seconds, self._now)

        if own and is_admissible(own):
            return own
        free = room.free_beside(others)
        # On a smaller device than the largest, a share is fewer bytes than the lines are sorted by.
        most = (
            ALL
            if free == room.capacity
            else free * max(self._sizes.values(), default=room.size) // room.size
        )
        return next(filter(is_admissible, lines.in_order(_is_cpu(device), most)), None)

    def _answer_all(self) -> Iterator[Command]:
        """First the workers that are in a teardown, which still have their fixtures."""
        full: set[Device] = set()
        for slot in sorted(self._concerned(SlotState.ASKING), key=self._can_wait.__contains__):
            device, is_lean = self._slots[slot].device, not self._tenant(slot).kept
            # What did not fit one lean worker fits no other, unless that one is new or has a group to go on with.
            if (
                device in full
                and is_lean
                and not (
                    self._tenant(slot).is_new or slot in self._busy or slot in self._must_leave
                )
            ):
                continue
            if command := self._answer_or_wait(slot):
                yield command
            elif is_lean:
                full.add(device)
        yield from self._make_room()

    def _answer_or_wait(self, slot: int) -> Command | None:
        device, load = self._slots[slot].device, self._load_of(slot)
        if load.cases:
            return self._give(slot, Batch(list(load.cases), 0.0, tied=True), False)
        may_stay = slot not in self._must_leave and self._allocation.is_open(device)
        if may_stay and (batch := self._next_batch(slot, load)):
            return self._give(slot, batch, False)._replace(
                alone=self._tenant(slot).promise >= self._room(slot).capacity
            )
        self._lines.let_go(slot)
        if slot in self._must_leave or not (may_stay and self._has_work_for(device)):
            self._set(slot, SlotState.LEAVING)
            return to.Shutdown(slot)
        return self._have_wait(slot)

    def _next_batch(self, slot: int, load: Workload) -> Batch | None:
        device, room, tenant, lines = (
            self._slots[slot].device,
            self._room(slot),
            self._tenant(slot),
            self._lines,
        )
        while True:
            line = self._choose(device, tenant, room.others(tenant), lines.owned.get(slot))
            if line is None:
                lines.let_go(slot)
                if next(lines.in_order(_is_cpu(device)), None) or not lines.split(
                    _is_cpu(device), list(load.held)
                ):
                    return None
                continue
            if not line.tied and load.is_past(line.next_cases):
                self._must_leave.add(slot)
                return None
            demand, batch = lines.demand(line, room.size), lines.take(line, slot)
            if self._deadline:
                in_time, _, late = self._deadline.divide(batch, self._now, load.held)
                self._withhold(late)
                batch = batch._replace(cases=in_time)
            if batch.cases:
                room.admit(tenant, demand, self._now)
                return batch

    def _has_work_for(self, device: Device) -> bool:
        lines, for_cpu = self._lines, _is_cpu(device)
        waiting = chain(
            (each for each in lines.owned.values() if each.for_cpu == for_cpu),
            lines.in_order(for_cpu),
        )
        return any(device in self._places_for(line) for line in waiting)

    # ---- Which workers there are ----

    def _make_room(self) -> Iterator[Command]:
        """Send idle workers away whose memory a case needs. Only a reservation is worth the loss of a lean worker."""
        idle = self._in_state[SlotState.ASKING]
        for device in sorted(
            {self._slots[slot].device for slot in self._concerned(SlotState.ASKING)}
        ):
            room, newcomer = self.rooms[device], Tenant(self._footprint)
            busy = [each for each in room.tenants.values() if each.is_busy]
            if not (line := self._choose(device, newcomer, busy)):
                continue
            is_due = not busy or (
                (reserved := self._reservation(None)) and reserved[:2] == (line, device)
            )
            demand, leaving = self._lines.demand(line, room.size), self._in_state[SlotState.LEAVING]
            for slot in sorted(
                idle.intersection(room.tenants), key=lambda slot: -room.tenants[slot].used
            ):
                staying = {
                    number: each
                    for number, each in room.tenants.items()
                    if number not in leaving or each.is_busy
                }
                takers = [staying[number] for number in staying if number in idle]
                if any(
                    room.fits(each, demand, [x for x in staying.values() if x is not each])
                    for each in takers
                ):
                    break
                if is_due or room.tenants[slot].kept:
                    self._set(slot, SlotState.LEAVING)
                    yield to.Shutdown(slot)

    def _first_workers(self) -> Iterator[Command]:
        first_slots = {each.device: slot for slot, each in reversed(list(enumerate(self._slots)))}
        for device, slot in sorted(first_slots.items(), key=lambda each: each[1]):
            if (
                not _is_cpu(device)
                and self._states[slot] is SlotState.VACANT
                and self._allocation.is_open(device)
            ):
                yield from self._start_worker(slot)

    def _adjust_workers(self) -> Iterator[Command]:
        starting, lines = self._in_state[SlotState.STARTING], self._lines
        if not any(map(_is_cpu, self._usable_devices(with_cpu=True))) and any(
            map(_is_cpu, self.rooms)
        ):
            lines.need_devices(None)
        devices = {self._slots[slot].device for slot in self._concerned(SlotState.STARTING)}
        if needless := {device for device in devices if not self._has_work_for(device)}:
            yield from self._send_away(
                lambda slot: slot in starting and self._slots[slot].device in needless
            )
        vacant = self._concerned(SlotState.VACANT)
        wanted = {
            device: self._workers_wanted(device)
            for device in {self._slots[slot].device for slot in vacant}
        }
        for slot in vacant:
            device = self._slots[slot].device
            if wanted[device] > 0 and len(starting) < lines.cases:
                wanted[device] -= 1
                yield from self._start_worker(slot)

    def _workers_wanted(self, device: Device) -> int:
        room, lines = self.rooms[device], self._lines
        states = [self._states[slot] for slot in room.tenants]
        if SlotState.ASKING in states or not (
            self._allocation.is_open(device) and self._has_work_for(device)
        ):
            return 0
        settled = [
            each
            for slot, each in room.tenants.items()
            if self._states[slot] is not SlotState.STARTING
        ]
        if any(not each.promise for each in settled):  # it is about to ask, or to leave
            return 0
        newcomer = Tenant(0 if _is_cpu(device) else self._footprint)
        line = self._choose(device, newcomer, settled)
        if line is None and not next(lines.in_order(_is_cpu(device)), None):
            owned = (each for each in lines.owned.values() if each.for_cpu == _is_cpu(device))
            line = next(
                (
                    each
                    for each in owned
                    if room.fits(newcomer, lines.demand(each, room.size), settled)
                ),
                None,
            )
        if line is None:
            return 0
        left = room.free_beside(settled) - newcomer.promise_for(lines.demand(line, room.size))
        more = (
            room.places
            if _is_cpu(device)
            else max(left, 0) // max(lines.smallest_need(), self._footprint, 1)
        )
        return min(1 + more, room.places - len(settled)) - states.count(SlotState.STARTING)

    def _start_worker(self, slot: int) -> Iterator[Command]:
        for command in super()._start_worker(slot):
            if type(command) is to.StartWorker:
                self._room(slot).tenants[slot] = Tenant(
                    0 if _is_cpu(self._slots[slot].device) else self._footprint
                )
            yield command

    def _hasten_retries(self) -> Iterator[Command]:
        """No worker holds more than one case or group."""
        return iter(())


def _is_cpu(device: Device) -> bool:
    return device[1] == NO_DEVICE

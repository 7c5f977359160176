"""The planner for devices that run several cases at once, and for workers that have no device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from . import events
from .batches import Batch
from .device_memory import ALL, Demand, DeviceMemory, Opening, Usage
from .events import Command
from .jobs import Device, Job, NextAttempt, Slot
from .memory_queue import MemoryQueue, QueueEntry, need_of
from .planner import Planner
from .workers import SlotState, is_cpu
from .workload import Workload


class _HeadReservation(NamedTuple):
    """Where and when the first waiting entry is expected to start."""

    entry: QueueEntry
    device: Device
    opening: Opening


class SharingPlanner(Planner):
    """Hands out one case or group at a time, and only where its memory fits.

    Fresh processes, locks and bad devices are dealt with as in ``Planner``. What differs is which
    case a worker gets, and how many workers there are.

    Cases are chosen by backfilling. The first waiting entry has a reservation on the device where
    it should fit soonest. Later entries go wherever they fit, but on that device only if they will
    be over by then, or leave it enough. So large cases are not starved, and small ones fill the
    gaps. The reservation is not stored, but worked out for each choice.

    A worker for which nothing fits waits, and what it holds meanwhile counts. It is shut down when
    that memory is needed. Each device begins with one worker, and more start only once there is
    memory for their cases.

    A worker is called lean if its cases have left nothing in the device's memory.

    Attributes:
        memory: The account of each device that has a slot.
        _memory_queue: The same object as ``_queue``.
        _footprint: The bytes that a new worker holds on a device.
        _only_device: Set while the event is a worker's own news. That changes little for other
            devices, so they wait for the next tick.
        _usable_devices: A cache for the time of one event.
    """

    _memory_queue: MemoryQueue

    def __init__(
        self,
        hosts: Sequence[Sequence[str]],
        slots: Sequence[Slot],
        locking: bool,
        collector: events.Reservation | None,
        sizes: Mapping[Device, int],
        places: int,
    ) -> None:
        """``places`` is how many cases a device may run at once.

        ``sizes`` has the bytes of each device. It may lack some only if ``places`` is 1.
        """
        super().__init__(hosts, slots, locking, collector)
        self.memory: dict[Device, DeviceMemory] = {}
        for slot in slots:
            own_places = len(slots) if is_cpu(slot.device) else places
            self.memory[slot.device] = DeviceMemory(sizes.get(slot.device, ALL), own_places)
        self._sizes = sizes
        self._places = places
        self._has_cpu_slots = any(map(is_cpu, self.memory))
        self._footprint = 0
        self._only_device: Device | None = None
        self._usable_devices: list[Device] = []
        self._handlers[events.Holds] = self._on_holds
        self._handlers[events.Measured] = self._on_measured
        self._handlers[events.NeedDevices] = self._on_need_devices
        self._handlers[events.MoveToDevice] = self._on_move_to_device

    def handle(self, event: events.Event, now: float) -> list[Command]:
        if isinstance(event, (events.Asked, events.Holds)):
            self._only_device = self._slots[event.slot].device
        else:
            self._only_device = None
        self._usable_devices = []
        return super().handle(event, now)

    def has_shared(self, slot: int) -> bool:
        """Whether other cases had memory on the device while the worker's latest case ran."""
        usage = self._memory_of(slot).usages.get(slot)
        return usage is not None and usage.has_shared

    def _needs_only_answers(self) -> bool:
        return False  # Each answer may make room for another.

    def _slots_to_check(self, state: SlotState) -> list[int]:
        """The slots in that state that the current event concerns."""
        slots = self._workers.in_state[state]
        if self._only_device is None:
            return sorted(slots)
        return sorted(slot for slot in slots if self._slots[slot].device == self._only_device)

    def _devices_to_check(self, state: SlotState) -> set[Device]:
        return {self._slots[slot].device for slot in self._slots_to_check(state)}

    def _memory_of(self, slot: int) -> DeviceMemory:
        return self.memory[self._slots[slot].device]

    def _usage_of(self, slot: int) -> Usage:
        return self._memory_of(slot).usages[slot]

    def _new_usage(self, device: Device) -> Usage:
        """That of a worker which has just started."""
        return Usage(held_bytes=0 if is_cpu(device) else self._footprint)

    # ---- Events ----

    def _isolates_by_reservation(self, job: Job) -> bool:
        """A case whose need is known gets that much beside its worker instead."""
        return need_of(job, ALL) == ALL and super()._isolates_by_reservation(job)

    def _new_queue(self) -> MemoryQueue:
        self._memory_queue = MemoryQueue(
            self._costs,
            workers=len(self._slots),
            largest_size=max(self._sizes.values(), default=ALL),
            places=self._places,
            has_cpu_workers=self._has_cpu_slots,
        )
        self._allocation.memory_sizes = self._sizes
        return self._memory_queue

    def _on_asked(self, event: events.Asked) -> None:
        super()._on_asked(event)
        usage = self._usage_of(event.slot)
        if event.can_wait:
            usage.teardown_bytes = 0
        else:
            usage.teardown_bytes = max(usage.teardown_bytes, usage.reserved_bytes)
        goes_on_with_group = event.slot in self._workers.pending_loads
        if not goes_on_with_group:
            usage.reserved_bytes = 0

    def _on_case_began(self, event: events.CaseBegan) -> None:
        super()._on_case_began(event)
        self._memory_of(event.slot).begin_case(self._usage_of(event.slot))

    def _on_holds(self, event: events.Holds) -> None:
        usage = self._usage_of(event.slot)
        usage.held_bytes = event.total
        usage.kept = event.kept
        usage.teardown_bytes = 0
        if usage.is_new and not is_cpu(self._slots[event.slot].device):
            self._footprint = event.total

    def _on_measured(self, event: events.Measured) -> None:
        self.memory[event.device].capacity = max(event.free, 1)

    def _on_need_devices(self, event: events.NeedDevices) -> None:
        self._memory_queue.move_to_devices(event.cases)

    def _on_move_to_device(self, event: events.MoveToDevice) -> None:
        self._memory_queue.move_to_devices([event.case])
        self._retry(NextAttempt(event.case))

    def _on_worker_gone(self, event: events.WorkerGone) -> None:
        super()._on_worker_gone(event)
        del self._memory_of(event.slot).usages[event.slot]
        if self._queue is not None:
            self._memory_queue.disown(event.slot)

    # ---- Bad devices and retries ----

    def _can_do_without(self, devices: set[Device]) -> bool:
        """Only if another device is as large, since some cases may fit no smaller one."""
        largest = max(self.memory[device].size for device in devices)
        return any(self.memory[other].size >= largest for other in self._devices_besides(devices))

    def _hasten_retry(self) -> Iterator[Command]:
        """There is nothing to steal, as no worker holds more than one case or group."""
        return iter(())

    # ---- Which case goes where ----

    def _devices_for(self, entry: QueueEntry) -> list[Device]:
        """Where the entry may run, whether or not it fits there at the moment."""
        if not self._usable_devices:
            self._usable_devices = sorted(self._workers.usable_devices(with_cpu=True))
        devices = [device for device in self._usable_devices if is_cpu(device) == entry.for_cpu]
        declared = self._memory_queue.declared_bytes(entry)
        # A case that is too large for every device goes to any, whose worker reports that.
        if large_enough := [device for device in devices if self.memory[device].size >= declared]:
            devices = large_enough
        if unpaused := [device for device in devices if device not in self._allocation.paused]:
            devices = unpaused
        if entry.avoid:
            return self._retry_placement.best_of(devices, entry.avoid)
        return devices

    def _may_start(self, entry: QueueEntry, device: Device) -> bool:
        if entry.tied or entry.is_retry:
            if self._group_is_running(entry.cases[-1]):
                return False
        elif self.memory[device].size >= self._memory_queue.declared_bytes(entry):
            return True
        return device in self._devices_for(entry)

    def _has_work_for(self, device: Device) -> bool:
        queue = self._memory_queue
        for_cpu = is_cpu(device)
        waiting = chain(queue.owned_entries(for_cpu), queue.unowned(for_cpu))
        return any(device in self._devices_for(entry) for entry in waiting)

    def _head_reservation(self, asker: Usage | None) -> _HeadReservation | None:
        """``asker`` is the worker that a case is chosen for. Its own last case does not count."""
        entries = self._memory_queue.unowned(for_cpu=False)
        ready = (entry for entry in entries if not self._group_is_running(entry.cases[-1]))
        head = next(ready, None)
        if head is None:
            return None
        openings = {}
        for device in self._devices_for(head):
            if self._allocation.is_open(device):
                memory = self.memory[device]
                need = self._memory_queue.demand(head, memory.size).need
                openings[device] = memory.opening_for(need, self._now, without=asker)
        if not openings:
            return None
        soonest = min(openings, key=lambda device: (openings[device].time, device))
        return _HeadReservation(head, soonest, openings[soonest])

    def _choose(
        self, device: Device, usage: Usage, others: Sequence[Usage], owned: QueueEntry | None = None
    ) -> QueueEntry | None:
        """The entry that a worker should run beside ``others``: its own, or else the first to fit.

        Nothing is changed, so the worker may be one that does not exist yet.
        """
        memory = self.memory[device]
        queue = self._memory_queue
        if not memory.has_place_beside(others):
            return None
        head = None
        if memory.places > 1 and not is_cpu(device):
            head = self._head_reservation(usage)

        def can_start(entry: QueueEntry) -> bool:
            demand = queue.demand(entry, memory.size)
            if not (memory.fits(usage, demand, others) and self._may_start(entry, device)):
                return False
            if head is not None and head.device == device and head.entry < entry:
                size = usage.bytes_for(demand)
                return not head.opening.is_delayed_by(size, demand.seconds, self._now)
            return True

        if owned is not None and can_start(owned):
            return owned
        candidates = queue.unowned(is_cpu(device), self._largest_need_to_try(memory, others))
        return next(filter(can_start, candidates), None)

    def _largest_need_to_try(self, memory: DeviceMemory, others: Sequence[Usage]) -> int:
        free = memory.free_beside(others)
        if free == memory.capacity:
            return ALL
        # The queue sorts by needs on the largest device. A need such as "25%" is fewer bytes here.
        largest_size = max(self._sizes.values(), default=memory.size)
        return free * largest_size // memory.size

    # ---- Answering the workers that ask ----

    def _answer_all(self) -> Iterator[Command]:
        workers = self._workers
        asking = self._slots_to_check(SlotState.ASKING)
        # The workers that are in a teardown go first, since they still have their fixtures.
        asking.sort(key=lambda slot: slot in workers.can_wait)
        full_devices: set[Device] = set()
        for slot in asking:
            device = self._slots[slot].device
            usage = self._usage_of(slot)
            is_lean = not usage.kept
            # What did not fit one lean worker fits no other. But a new worker can run more, and
            # one that must leave or go on with its group needs an answer all the same.
            differs = usage.is_new or slot in workers.pending_loads or slot in workers.must_leave
            if device in full_devices and is_lean and not differs:
                continue
            if answer := self._answer(slot):
                yield answer
            elif is_lean:
                full_devices.add(device)
        for device in sorted(self._devices_to_check(SlotState.ASKING)):
            yield from self._free_memory(device)

    def _answer(self, slot: int) -> Command | None:
        load = self._load_of(slot)
        if load.cases:
            return self._give_rest_of_group(slot)
        if self._workers.may_get_cases(slot):
            batch = self._next_batch(slot, load)
            if batch is not None:
                alone = self._usage_of(slot).reserved_bytes >= self._memory_of(slot).capacity
                return self._give(slot, batch, stealable=False)._replace(alone=alone)
        self._memory_queue.disown(slot)
        # ``_next_batch`` may have found that the worker must leave.
        if self._workers.may_get_cases(slot) and self._has_work_for(self._slots[slot].device):
            return self._let_wait(slot)
        return self._workers.shut_down(slot)

    def _next_batch(self, slot: int, load: Workload) -> Batch | None:
        """Take the worker's next cases from the queue, and reserve their memory."""
        memory = self._memory_of(slot)
        while entry := self._next_entry(slot, load):
            if not entry.tied and load.is_past(entry.next_cases):
                self._workers.must_leave.add(slot)
                return None
            demand = self._memory_queue.demand(entry, memory.size)
            batch = self._memory_queue.take(entry, slot)
            if self._deadline is not None:
                division = self._deadline.divide(batch, self._now, load.held)
                self._withhold(division.late)
                batch = batch._replace(cases=division.in_time)
            if batch.cases:
                memory.reserve(self._usage_of(slot), demand, self._now)
                return batch
        return None

    def _next_entry(self, slot: int, load: Workload) -> QueueEntry | None:
        """If other workers own all that waits, one of their entries is split."""
        device = self._slots[slot].device
        usage = self._usage_of(slot)
        others = self.memory[device].others(usage)
        queue = self._memory_queue
        while True:
            if entry := self._choose(device, usage, others, queue.owned.get(slot)):
                return entry
            queue.disown(slot)
            if queue.has_unowned(is_cpu(device)):
                return None
            if not queue.split_owned(is_cpu(device), list(load.held)):
                return None

    # ---- Shutting down idle workers ----

    def _free_memory(self, device: Device) -> Iterator[Command]:
        """Shut down idle workers, largest first, until a case fits that their memory keeps out.

        To replace a lean worker frees little and costs a start-up. So that is done only for the
        entry that has the reservation, or if nothing runs on the device.
        """
        memory = self.memory[device]
        busy = [usage for usage in memory.usages.values() if usage.is_busy]
        entry = self._choose(device, Usage(held_bytes=self._footprint), busy)
        if entry is None:
            return
        is_due = not busy or self._has_reservation(entry, device)
        demand = self._memory_queue.demand(entry, memory.size)
        idle = self._workers.in_state[SlotState.ASKING].intersection(memory.usages)
        for slot in sorted(idle, key=lambda slot: -memory.usages[slot].used_bytes):
            if self._will_fit_idle_worker(memory, demand):
                break
            if is_due or memory.usages[slot].kept:
                yield self._workers.shut_down(slot)

    def _has_reservation(self, entry: QueueEntry, device: Device) -> bool:
        head = self._head_reservation(asker=None)
        return head is not None and head.entry is entry and head.device == device

    def _will_fit_idle_worker(self, memory: DeviceMemory, demand: Demand) -> bool:
        """Whether an idle worker can run the demand once those that are leaving have gone."""
        states = self._workers.states
        staying = {
            slot: usage
            for slot, usage in memory.usages.items()
            if usage.is_busy or states[slot] is not SlotState.LEAVING
        }
        for slot, usage in staying.items():
            if states[slot] is SlotState.ASKING:
                others = [other for other in staying.values() if other is not usage]
                if memory.fits(usage, demand, others):
                    return True
        return False

    # ---- Starting workers ----

    def _start_first_workers(self) -> Iterator[Command]:
        """One on each device, since it is not known yet whether there is memory for more."""
        first_slots: dict[Device, int] = {}
        for slot, place in enumerate(self._slots):
            first_slots.setdefault(place.device, slot)
        for device, slot in first_slots.items():
            is_vacant = self._workers.states[slot] is SlotState.VACANT
            if is_vacant and not is_cpu(device) and self._allocation.is_open(device):
                yield from self._start_worker(slot)

    def _adjust_workers(self) -> Iterator[Command]:
        workers = self._workers
        queue = self._memory_queue
        if self._has_cpu_slots and not any(map(is_cpu, workers.usable_devices(with_cpu=True))):
            queue.move_to_devices(None)

        starting = workers.in_state[SlotState.STARTING]
        starting_on = self._devices_to_check(SlotState.STARTING)
        without_work = {device for device in starting_on if not self._has_work_for(device)}
        for slot in sorted(starting):
            if self._slots[slot].device in without_work:
                yield workers.shut_down(slot)

        vacant_on = self._devices_to_check(SlotState.VACANT)
        wanted = {device: self._workers_wanted(device) for device in vacant_on}
        for slot in self._slots_to_check(SlotState.VACANT):
            device = self._slots[slot].device
            if wanted[device] > 0 and len(starting) < queue.case_count:
                wanted[device] -= 1
                yield from self._start_worker(slot)

    def _workers_wanted(self, device: Device) -> int:
        """How many more workers would find a place, and memory for a case, on the device."""
        memory = self.memory[device]
        queue = self._memory_queue
        states = self._workers.states
        if any(states[slot] is SlotState.ASKING for slot in memory.usages):
            return 0
        if not (self._allocation.is_open(device) and self._has_work_for(device)):
            return 0
        started = [
            usage for slot, usage in memory.usages.items() if states[slot] is not SlotState.STARTING
        ]
        if any(not usage.reserved_bytes for usage in started):
            return 0  # That worker is about to ask, or to leave.
        newcomer = self._new_usage(device)
        entry = self._entry_for_newcomer(device, newcomer, started)
        if entry is None:
            return 0
        wanted = memory.places - len(started)
        if not is_cpu(device):
            # One for that entry, and as many more as could run the smallest cases beside it.
            reserved_bytes = newcomer.bytes_for(queue.demand(entry, memory.size))
            spare_bytes = max(memory.free_beside(started) - reserved_bytes, 0)
            least_bytes = max(queue.smallest_need(), self._footprint, 1)
            wanted = min(wanted, 1 + spare_bytes // least_bytes)
        starting = len(memory.usages) - len(started)
        return wanted - starting

    def _entry_for_newcomer(
        self, device: Device, newcomer: Usage, others: Sequence[Usage]
    ) -> QueueEntry | None:
        """The entry that a new worker would get, or else one that it might split."""
        if entry := self._choose(device, newcomer, others):
            return entry
        memory = self.memory[device]
        queue = self._memory_queue
        if queue.has_unowned(is_cpu(device)):
            return None
        for entry in queue.owned_entries(is_cpu(device)):
            if memory.fits(newcomer, queue.demand(entry, memory.size), others):
                return entry
        return None

    def _start_worker(self, slot: int) -> Iterator[Command]:
        device = self._slots[slot].device
        for command in super()._start_worker(slot):
            if type(command) is events.StartWorker:
                self.memory[device].usages[slot] = self._new_usage(device)
            yield command

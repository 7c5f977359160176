"""Which devices may be used, and by whom."""

from __future__ import annotations

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import Callable, NamedTuple

from .events import HostDevices, Reservation
from .jobs import ALL_DEVICES, ALL_LEFT, WORKERS_DEVICE, Device, Job
from .spanning import best_layout


class _Request(NamedTuple):
    """A case that waits for a reservation."""

    priority: tuple[int, float, int]
    """The highest goes first: the lowest rank, then the longest case, then pytest's order."""
    case: int


class Allocation:
    """The one account of every device: retired, paused, locked, reserved, and the processes on it.

    A warm worker may run on an open device: one that is not retired, paused or reserved.

    A case that needs devices to itself makes a request, gets a reservation, and starts once the
    workers on those devices have left. Its need is ``Job.devices``: a number, or one of the
    constants in ``jobs``. Such cases go first, widest first, while devices are still free together.
    Each that ends makes room for the next, so devices stand idle only while a reservation waits
    for a busy one. Every host that can serve a request has a reservation, so no request starves.
    The widest of all are the cases whose ranks span hosts. They get whole hosts.

    Three kinds of case make their request late:

    - An isolated case needs one worker's device to itself. That costs the worker a restart, unless
      the case waits until workers leave for lack of other work. So it goes first only if it is
      longer than a restart, or if its rank says so.
    - A case that takes every device of the run has nothing beside it, whenever it runs. First, it
      would cost all workers a restart, and would have to wait for its fork server. So it goes last,
      unless its rank or its dependency group may say otherwise.
    - Widened cases wait until all others have run, so that one process serves them all.

    Where runs take turns on devices, nothing starts on a device until its lock is ours, and the
    lock goes back as soon as the device is empty. So a run never waits while it holds a device
    that it is not using.

    Attributes:
        pending: The reservations whose process has not started.
        paused: The devices that get no more work until it is known whether they are bad.
        refused: The locks that other runs have held since the last tick.
        contested: The devices whose lock another run had when we last asked.
        memory_sizes: In bytes, for the devices whose size is known.
        _host_sizes: By host, how many devices it began with.
        _healthy: By host, the devices for fresh processes that are not retired.
        _of_workers: By host, the devices that have a slot and are not retired.
        _processes: How many are on each device. An empty device has no key.
        _requests: By need, sorted. The last goes first.
        _failed_on: By case, the devices that its retry should avoid.
        _widened, _whole_run, _short_isolated: The cases that have not made their request yet.
        _reserved: By device, from when the reservation is made until its process has ended.
    """

    def __init__(
        self, hosts: Sequence[Sequence[str]], workers_devices: Iterable[Device], locking: bool
    ) -> None:
        self._host_sizes = [len(devices) for devices in hosts]
        self._healthy = [list(devices) for devices in hosts]
        self._of_workers: list[list[str]] = [[] for _ in hosts]
        for host, name in dict.fromkeys(workers_devices):
            self._of_workers[host].append(name)
        self._retired: set[Device] = set()
        self._processes: Counter[Device] = Counter()
        self._locking = locking
        self._locked: set[Device] = set()
        self._jobs: Sequence[Job] = ()
        self._requests: defaultdict[int, list[_Request]] = defaultdict(list)
        self._failed_on: dict[int, Collection[Device]] = {}
        self._widened: list[int] = []
        self._whole_run: list[int] = []
        self._short_isolated: list[int] = []
        self._reserved: dict[Device, Reservation] = {}
        self.pending: list[Reservation] = []
        self.paused: set[Device] = set()
        self.refused: set[tuple[Device, ...]] = set()
        self.contested: set[Device] = set()
        self.memory_sizes: Mapping[Device, int] = {}

    # ---- Single devices ----

    def is_open(self, device: Device) -> bool:
        """Whether a warm worker may run there."""
        return not (device in self._retired or device in self._reserved or device in self.paused)

    @property
    def has_closed_devices(self) -> bool:
        return bool(self._retired or self._reserved or self.paused)

    def is_retired(self, device: Device) -> bool:
        return device in self._retired

    def is_empty(self, device: Device) -> bool:
        return device not in self._processes

    @property
    def has_processes(self) -> bool:
        return bool(self._processes)

    def enter(self, devices: Iterable[Device]) -> None:
        """A process starts on these devices."""
        self._processes.update(devices)

    def leave(self, devices: Iterable[Device]) -> None:
        """A process on these devices has ended."""
        self._processes -= Counter(devices)

    def retire(self, device: Device) -> None:
        host, name = device
        self._retired.add(device)
        for names in (self._healthy[host], self._of_workers[host]):
            if name in names:
                names.remove(name)
        for reservation in list(self.pending):
            if device in reservation.devices:
                self._cancel(reservation)

    # ---- Locks ----

    def unlocked(self, devices: Iterable[Device]) -> tuple[Device, ...]:
        """Those of ``devices`` whose locks must be taken before a process starts on them."""
        if not self._locking:
            return ()
        return tuple(device for device in devices if device not in self._locked)

    def lock(self, devices: Collection[Device]) -> None:
        self.contested.difference_update(devices)
        self._locked.update(devices)

    def refuse(self, devices: tuple[Device, ...]) -> None:
        """Another run holds the lock of one of these devices."""
        self.refused.add(devices)
        self.contested.update(devices)
        for reservation in list(self.pending):
            if not reservation.cases or devices[0] not in reservation.devices:
                continue
            # These may find other devices or other hosts, so they do not wait for the same.
            is_isolated = self._jobs[reservation.cases[0]].devices == WORKERS_DEVICE
            if is_isolated or len(reservation.parts) > 1:
                self._cancel(reservation)

    def unlock_empty(self) -> tuple[Device, ...]:
        empty = tuple(sorted(device for device in self._locked if device not in self._processes))
        self._locked.difference_update(empty)
        return empty

    # ---- Requests ----

    def plan(self, jobs: Sequence[Job], restart: float, may_defer: bool) -> None:
        """``restart`` is the seconds that a new worker needs before it can run a case.

        ``may_defer`` is whether the cases that take every device may go last.
        """
        self._jobs = jobs
        reserving = [case for case, job in enumerate(jobs) if job.devices]
        if not reserving:
            return
        last_rank = max(job.rank for job in jobs)
        for case in reserving:
            job = jobs[case]
            is_urgent = job.rank < last_rank or self._seconds_for_order(job) > restart
            has_place_in_order = job.rank < last_rank or job.shares_process
            if job.devices == WORKERS_DEVICE and not is_urgent:
                self._short_isolated.append(case)
            elif may_defer and not has_place_in_order and self._takes_every_device(job):
                self._whole_run.append(case)
            else:
                self.request([case])

    def _takes_every_device(self, job: Job) -> bool:
        size, *of_other_hosts = self._host_sizes
        if of_other_hosts:
            hosts = len(best_layout(job.devices, self._host_sizes)) if job.may_span_hosts else 1
            return hosts == len(self._host_sizes)
        return size > 1 and job.devices in (ALL_DEVICES, size)

    def _seconds_for_order(self, job: Job) -> float:
        # On a single device no order is quicker than another, so pytest's order stays.
        if job.devices == WORKERS_DEVICE and sum(map(len, self._of_workers)) == 1:
            return 0.0
        return job.seconds or 0.0

    def request(self, cases: Iterable[int], avoid: Collection[Device] = ()) -> None:
        for case in cases:
            if avoid:
                self._failed_on[case] = avoid
            job = self._jobs[case]
            if job.devices == ALL_LEFT:
                self._widened.append(case)
            else:
                priority = (-job.rank, self._seconds_for_order(job), -case)
                insort(self._requests[job.devices], _Request(priority, case))

    @property
    def has_requests(self) -> bool:
        return any(self._requests.values())

    def admit_short_isolated(self) -> None:
        self.request(self._short_isolated)
        self._short_isolated = []

    def admit_last(self) -> None:
        """Have the cases that go last make their requests, if nothing else runs or waits."""
        if not (self._widened or self._whole_run):
            return
        if self._processes or self._reserved or self.has_requests or self._short_isolated:
            return
        if self._whole_run:
            self.request(self._whole_run)
            self._whole_run = []
            return
        requests = (_Request((0, 0.0, -case), case) for case in self._widened)
        self._requests[ALL_LEFT] = sorted(requests)
        self._widened = []

    def withdraw(self, is_unwanted: Callable[[int], bool]) -> list[int]:
        """Remove the unwanted cases whose process has not started, and return them."""
        for reservation in list(self.pending):
            if any(map(is_unwanted, reservation.cases)):
                self._cancel(reservation)
        waiting = [*self._widened, *self._whole_run, *self._short_isolated]
        for requests in self._requests.values():
            waiting += [request.case for request in requests]
        unwanted = set(filter(is_unwanted, waiting))
        if not unwanted:
            return []
        for requests in self._requests.values():
            requests[:] = [request for request in requests if request.case not in unwanted]
        for late in (self._widened, self._whole_run, self._short_isolated):
            late[:] = [case for case in late if case not in unwanted]
        return sorted(unwanted)

    def take_unmet(self) -> list[int]:
        """Remove the requests that the hosts cannot serve, and return their cases."""
        cases = []
        for need in self._needs_beyond_one_host():
            fits_all_hosts = 0 < need <= sum(map(len, self._healthy))
            spanning = []
            for request in self._requests.pop(need):
                if fits_all_hosts and self._jobs[request.case].may_span_hosts:
                    spanning.append(request)
                else:
                    cases.append(request.case)
            if spanning:
                self._requests[need] = spanning
        return cases

    # ---- What a need means ----

    def _candidates(self, need: int) -> Sequence[Sequence[str]]:
        """By host, the devices that can serve the need."""
        return self._of_workers if need == WORKERS_DEVICE else self._healthy

    def _width(self, need: int, host: int) -> int:
        """How many devices the need takes on the host, or 0 if it must not run there."""
        if need == ALL_LEFT:
            # Only a host with the most devices shows a case all that it could see.
            most = max(map(len, self._healthy))
            return most if len(self._healthy[host]) == most else 0
        if need == ALL_DEVICES:
            # These are all that it began with, so a host that has lost a device has too few.
            return self._host_sizes[host]
        if need == WORKERS_DEVICE:
            return 1
        return need

    def _is_met_by(self, need: int, hosts: Sequence[Sequence[str]]) -> bool:
        return any(0 < self._width(need, host) <= len(names) for host, names in enumerate(hosts))

    def _needs_beyond_one_host(self) -> list[int]:
        """The widest first."""
        needs = sorted(self._requests.keys() - {ALL_LEFT}, reverse=True)
        return [need for need in needs if not self._is_met_by(need, self._candidates(need))]

    # ---- Reservations ----

    def reserve(self, busy: Container[Device], with_slots: Container[Device], spare: int) -> None:
        """Make what reservations can be made.

        ``busy`` are the devices whose workers have cases. ``spare`` idle devices of each host are
        left to warm workers. Call ``take_unmet`` first.
        """
        awaited: set[int] = set()
        for need in self._needs_beyond_one_host():
            awaited = awaited or self._reserve_hosts(need, busy)
        for host in sorted(set(range(len(self._healthy))) - awaited):
            idle = self._idle_names(host, busy, with_slots)
            while taken := self._reserve_widest(host, idle[: max(len(idle) - spare, 0)]):
                idle = [name for name in idle if name not in taken]
            if not self._has_reservation(host):
                # So that no request starves, one reservation may wait for busy devices.
                others = [name for name in self._all_names(host) if name not in idle]
                others.sort(key=lambda name: (host, name) in self.paused)
                self._reserve_widest(host, idle + others)

    def _has_reservation(self, host: int) -> bool:
        return any((host, name) in self._reserved for name in self._all_names(host))

    def _reserve_hosts(self, need: int, busy: Container[Device]) -> set[int]:
        """Serve the cases that span hosts, and return the hosts that the next one waits for.

        Those must get no narrower reservation, or they might never be free together.
        """
        requests = self._requests[need]
        for index in reversed(range(len(requests))):
            case = requests[index].case
            if self._jobs[case].group in self._running_groups():
                continue
            parts = self._choose_hosts(case, busy)
            if not parts or any(self._has_reservation(part.host) for part in parts):
                return {part.host for part in parts}
            del requests[index]
            self._add(Reservation((case,), parts, sees_all=True))
        return set()

    def _choose_hosts(self, case: int, busy: Container[Device]) -> tuple[HostDevices, ...]:
        """Among those that no other such case has."""
        failed_on = self._failed_on.get(case, ())

        def drawbacks(part: HostDevices) -> tuple[int, ...]:
            kinds = (self.contested, failed_on, self._reserved, self.paused, busy)
            return tuple(sum(device in kind for device in part.devices) for kind in kinds)

        hosts = self._hosts_for_ranks(self._jobs[case])
        spanning = (held for held in self._reserved.values() if len(held.parts) > 1)
        taken = {part.host for held in set(spanning) for part in held.parts}
        free = sorted((part for part in hosts if part.host not in taken), key=drawbacks)
        chosen = []
        for ranks in best_layout(self._jobs[case].devices, [len(part.names) for part in hosts]):
            fitting = next((part for part in free if len(part.names) >= ranks), None)
            if fitting is None:
                return ()
            free.remove(fitting)
            chosen.append(fitting)
        return tuple(sorted(chosen))

    def _hosts_for_ranks(self, job: Job) -> list[HostDevices]:
        """Those whose devices have the memory that it declares, if they are enough."""
        hosts = [HostDevices(host, tuple(names)) for host, names in enumerate(self._healthy)]
        least = job.memory.bytes if job.memory else 0
        large = [
            part
            for part in hosts
            if all(self.memory_sizes.get(device, least) >= least for device in part.devices)
        ]
        return large if sum(len(part.names) for part in large) >= job.devices else hosts

    def _running_groups(self) -> set[str]:
        groups = (self._jobs[held.cases[0]].group for held in self._reserved.values())
        return {group for group in groups if group is not None}

    def _all_names(self, host: int) -> list[str]:
        return list(dict.fromkeys([*self._healthy[host], *self._of_workers[host]]))

    def _idle_names(
        self, host: int, busy: Container[Device], with_slots: Container[Device]
    ) -> list[str]:
        """The best come first: devices without a slot, then those with no process to wait for."""
        devices = [(host, name) for name in self._all_names(host)]
        idle = [device for device in devices if device not in busy and self.is_open(device)]
        idle.sort(key=lambda device: (device in with_slots, not self.is_empty(device)))
        return [name for _, name in idle]

    def _reserve_widest(self, host: int, names: Sequence[str]) -> Sequence[str]:
        """Serve the widest request that fits, and return the devices that it took.

        The first of ``names`` are the best. The cases of one group take turns.
        """
        needs = [need for need in self._requests if 0 < self._width(need, host) <= len(names)]
        running_groups = self._running_groups() if needs else ()
        needs.sort(key=lambda need: -self._width(need, host))
        for need in needs:
            width = self._width(need, host)
            usable = [name for name in names if self._can_serve(need, (host, name))]
            if len(usable) < width:
                continue
            requests = self._requests[need]
            for index in reversed(range(len(requests))):
                case = requests[index].case
                if self._jobs[case].group in running_groups:
                    continue
                if chosen := self._choose_devices(case, host, usable, width):
                    cases = self._take_process_cases(requests, index)
                    self._add_reservation(cases, need, host, chosen)
                    return chosen
        return ()

    def _can_serve(self, need: int, device: Device) -> bool:
        if need == WORKERS_DEVICE and (device,) in self.refused:
            return False
        host, name = device
        return name in self._candidates(need)[host]

    def _choose_devices(
        self, case: int, host: int, names: Sequence[str], width: int
    ) -> Sequence[str]:
        """The best ``width`` of ``names`` for the case, or none if it should wait."""
        large_enough = self._large_enough(case, host)
        if (only_on := self._jobs[case].only_on) is not None:
            large_enough = [name for name in large_enough if name in only_on]
        fitting = [name for name in names if name in large_enough]
        if len(fitting) < width:
            return ()
        failed_on = self._failed_on.get(case)
        if not failed_on:
            return fitting[:width]

        def drawbacks(name: str) -> tuple[bool, bool]:
            # To wait for another run is worse than to try the same device again.
            return (host, name) in self.contested, (host, name) in failed_on

        # A retry waits if other devices of the host would be better.
        chosen = sorted(fitting, key=drawbacks)[:width]
        least_possible = sorted(map(drawbacks, large_enough))[:width]
        return chosen if list(map(drawbacks, chosen)) == least_possible else ()

    def _large_enough(self, case: int, host: int) -> Sequence[str]:
        """The host's devices that have the memory which the case declares.

        If no host has enough of those, any device will do, and the case's process reports the lack.
        """
        job = self._jobs[case]
        candidates = self._candidates(job.devices)
        if not (job.memory and self.memory_sizes):
            return candidates[host]
        least = job.memory.bytes
        fitting = [
            [name for name in names if self.memory_sizes.get((number, name), least) >= least]
            for number, names in enumerate(candidates)
        ]
        return fitting[host] if self._is_met_by(job.devices, fitting) else candidates[host]

    def _take_process_cases(self, requests: list[_Request], index: int) -> tuple[int, ...]:
        """Remove one request, and those of the cases that share its process."""
        case = requests.pop(index).case
        job = self._jobs[case]
        if not job.shares_process:
            return (case,)
        companions = set()
        for request in requests:
            other = self._jobs[request.case]
            if other.shares_process and other.group == job.group:
                companions.add(request.case)
        requests[:] = [request for request in requests if request.case not in companions]
        return tuple(sorted((case, *companions)))

    def _add_reservation(
        self, cases: tuple[int, ...], need: int, host: int, names: Sequence[str]
    ) -> None:
        in_order = tuple(name for name in self._all_names(host) if name in names)
        sees_all = need == ALL_LEFT or len(names) == max(self._host_sizes)
        self._add(Reservation(cases, (HostDevices(host, in_order),), sees_all))

    def _add(self, reservation: Reservation) -> None:
        self.pending.append(reservation)
        for device in reservation.devices:
            self._reserved[device] = reservation

    def release(self, reservation: Reservation) -> None:
        if reservation in self.pending:
            self.pending.remove(reservation)
        # The all-devices collection has no cases, and reserves no device.
        if reservation.cases:
            for device in reservation.devices:
                del self._reserved[device]

    def _cancel(self, reservation: Reservation) -> None:
        """Have the cases of a pending reservation wait again."""
        self.release(reservation)
        self.request(reservation.cases)

"""Which devices may be used, and by whom."""

from __future__ import annotations

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import Callable

from .events import Reservation
from .jobs import ALL_DEVICES, ALL_LEFT, WORKERS_DEVICE, Device, Job


class Allocation:
    """The one account of every device: retired, locked, reserved, and how many processes are on it.

    A warm worker may start on any device that is neither retired nor reserved. A case that needs devices to
    itself gets a reservation, and starts once the workers on those devices have left. Such cases go first,
    widest first, while devices are still free together. Each that ends makes room for the next, so devices
    stand idle only while a reservation waits for a busy one. Every host that can serve a waiting case has
    a reservation, so none starves.

    An isolated case needs one worker's device to itself. That costs the worker a restart, unless the case waits
    until workers leave for lack of other work. So it goes first only if it is longer than a restart, or is asked to.

    Where runs take turns on devices, nothing starts on a device until its lock is ours, and the lock goes
    back as soon as the device is empty. So a run never waits while it holds a device that it is not using.
    """

    def __init__(
        self, hosts: Sequence[Sequence[str]], workers_devices: Iterable[Device], locking: bool
    ) -> None:
        self._sizes = [len(devices) for devices in hosts]
        self._healthy = [list(devices) for devices in hosts]
        self._of_workers: list[list[str]] = [[] for _ in hosts]
        for host, name in dict.fromkeys(workers_devices):
            self._of_workers[host].append(name)
        self._retired: set[Device] = set()
        self._processes: Counter[Device] = Counter()
        self._locking = locking
        self._locked: set[Device] = set()
        self._jobs: Sequence[Job] = ()
        self._waiting: defaultdict[int, list[tuple[int, float, int]]] = defaultdict(list)
        """The cases without a reservation, by how many devices they need. The last goes first."""
        self._avoid: dict[int, Collection[Device]] = {}
        self._last: list[int] = []
        """The widened cases. They wait until all others have run, so that one process serves them all."""
        self._short_isolated: list[int] = []
        self._reserved: dict[Device, Reservation] = {}
        self.pending: list[Reservation] = []
        """The reservations whose process has not started."""
        self.suspects: set[Device] = set()
        """They get no more work until it is known whether they are bad."""
        self.refused: set[tuple[Device, ...]] = set()
        """The locks that other runs have held since the last tick."""
        self.contested: set[Device] = set()
        """Those whose locks another run had when we last asked."""
        self.sizes: Mapping[Device, int] = {}
        """Of the devices' memory, where it is known."""

    # ---- Single devices ----

    def is_open(self, device: Device) -> bool:
        """Whether a warm worker may run there."""
        return (
            device not in self._retired
            and device not in self._reserved
            and device not in self.suspects
        )

    @property
    def is_constrained(self) -> bool:
        """Whether any device is closed to warm workers."""
        return bool(self._retired or self._reserved or self.suspects)

    def is_retired(self, device: Device) -> bool:
        return device in self._retired

    def is_empty(self, device: Device) -> bool:
        return device not in self._processes

    @property
    def has_processes(self) -> bool:
        return bool(self._processes)

    def enter(self, devices: Iterable[Device]) -> None:
        self._processes.update(devices)

    def leave(self, devices: Iterable[Device]) -> None:
        self._processes -= Counter(devices)

    def retire(self, device: Device) -> None:
        host, name = device
        self._retired.add(device)
        for names in (self._healthy[host], self._of_workers[host]):
            if name in names:
                names.remove(name)
        self.cancel(lambda reservation: device in devices_of(reservation))

    # ---- Locks ----

    def unlocked(self, devices: Iterable[Device]) -> tuple[Device, ...]:
        """Those of ``devices`` whose locks must be taken before a process starts on them."""
        return tuple(each for each in devices if each not in self._locked) if self._locking else ()

    def lock(self, devices: Collection[Device]) -> None:
        self.contested.difference_update(devices)
        self._locked.update(devices)

    def refuse(self, devices: tuple[Device, ...]) -> None:
        """An isolated case can run on any worker's device, so it does not wait for this one."""
        self.refused.add(devices)
        self.contested.update(devices)
        self.cancel(
            lambda each: (
                devices_of(each) == devices and self._jobs[each.cases[0]].devices == WORKERS_DEVICE
            )
        )

    def unlock_empty(self) -> tuple[Device, ...]:
        empty = tuple(sorted(each for each in self._locked if each not in self._processes))
        self._locked.difference_update(empty)
        return empty

    # ---- Reservations ----

    def plan(self, jobs: Sequence[Job], restart: float) -> None:
        """``restart`` is the seconds that a new worker needs before it can run a case."""
        self._jobs = jobs
        last_rank = max((job.rank for job in jobs), default=0)
        for case, job in enumerate(jobs):
            if not job.devices:
                continue
            is_urgent = job.rank < last_rank or self._length(job) > restart
            if job.devices == WORKERS_DEVICE and not is_urgent:
                self._short_isolated.append(case)
            else:
                self.request([case])

    def _length(self, job: Job) -> float:
        """On a single device no order is quicker than another, so pytest's order stays."""
        is_serial = job.devices == WORKERS_DEVICE and sum(map(len, self._of_workers)) == 1
        return 0.0 if is_serial else job.seconds or 0.0

    def cancel(self, is_unwanted: Callable[[Reservation], bool]) -> None:
        """Have the cases of pending reservations wait again."""
        for reservation in list(filter(is_unwanted, self.pending)):
            self.release(reservation)
            self.request(reservation.cases)

    def request(self, cases: Iterable[int], avoid: Collection[Device] = ()) -> None:
        for case in cases:
            if avoid:
                self._avoid[case] = avoid
            job = self._jobs[case]
            if job.devices == ALL_LEFT:
                self._last.append(case)
            else:
                insort(self._waiting[job.devices], (-job.rank, self._length(job), -case))

    def withdraw(self, is_unwanted: Callable[[int], bool]) -> list[int]:
        """Remove waiting cases, and return them."""
        gone = {
            -entry[-1]
            for waiting in self._waiting.values()
            for entry in waiting
            if is_unwanted(-entry[-1])
        }
        gone.update(filter(is_unwanted, [*self._last, *self._short_isolated]))
        for waiting in self._waiting.values() if gone else ():
            waiting[:] = [entry for entry in waiting if -entry[-1] not in gone]
        self._last = [case for case in self._last if case not in gone]
        self._short_isolated = [case for case in self._short_isolated if case not in gone]
        return sorted(gone)

    def admit_short_isolated(self) -> None:
        cases, self._short_isolated = self._short_isolated, []
        self.request(cases)

    def admit_last(self) -> None:
        if self._last and not (
            self._processes or self._reserved or self.has_requests or self._short_isolated
        ):
            self._waiting[ALL_LEFT], self._last = sorted((0, 0.0, -case) for case in self._last), []

    @property
    def has_requests(self) -> bool:
        return any(self._waiting.values())

    def reserve(self, busy: Container[Device], with_slots: Container[Device], spare: int) -> None:
        """Make what reservations can be made. ``spare`` idle devices of each host are left to warm workers."""
        for host in range(len(self._healthy)):
            names = self._all_names(host)
            idle = [
                (host, name)
                for name in names
                if (host, name) not in busy and self.is_open((host, name))
            ]
            # Best are devices without a slot, then those with no process to wait for.
            idle.sort(key=lambda device: (device in with_slots, not self.is_empty(device)))
            free = [name for _, name in idle]
            while taken := self._reserve_widest(host, free[: max(len(free) - spare, 0)]):
                free = [name for name in free if name not in taken]
            if not any(reservation.host == host for reservation in self._reserved.values()):
                others = (name for name in names if name not in free)
                self._reserve_widest(
                    host, [*free, *sorted(others, key=lambda name: (host, name) in self.suspects)]
                )

    def _all_names(self, host: int) -> list[str]:
        return list(dict.fromkeys([*self._healthy[host], *self._of_workers[host]]))

    def _names_for(self, need: int) -> Sequence[Sequence[str]]:
        """By host: the devices that can serve the need."""
        return self._of_workers if need == WORKERS_DEVICE else self._healthy

    def _reserve_widest(self, host: int, names: Sequence[str]) -> Sequence[str]:
        """Returns the devices that it took. The first of ``names`` are the best."""
        groups_running = {self._jobs[each.cases[0]].group for each in self._reserved.values()} - {
            None
        }
        needs = [need for need in self._waiting if 0 < self._width(need, host) <= len(names)]
        for need in sorted(needs, key=lambda each: -self._width(each, host)):
            waiting, width = self._waiting[need], self._width(need, host)
            usable = [name for name in names if self._can_serve(need, (host, name))]
            if len(usable) < width:
                continue
            for index in reversed(range(len(waiting))):
                case = -waiting[index][-1]
                if self._jobs[case].group not in groups_running and (
                    chosen := self._choose(case, host, usable, width)
                ):
                    in_order = tuple(name for name in self._all_names(host) if name in chosen)
                    sees_all = need == ALL_LEFT or width == max(self._sizes)
                    reservation = Reservation(
                        self._take_with_companions(waiting, index), host, in_order, sees_all
                    )
                    self.pending.append(reservation)
                    self._reserved.update(dict.fromkeys(devices_of(reservation), reservation))
                    return chosen
        return ()

    def _can_serve(self, need: int, device: Device) -> bool:
        host, name = device
        return name in self._names_for(need)[host] and not (
            need == WORKERS_DEVICE and (device,) in self.refused
        )

    def _choose(self, case: int, host: int, names: Sequence[str], width: int) -> Sequence[str]:
        """None of ``names`` for a retry that can do better by waiting for other devices of the host."""
        healthy = self._large_enough(case, host)
        failed_on = self._avoid.get(case, ())
        # To wait for another run is worse than to try the same device again.
        drawbacks = {
            name: ((host, name) in self.contested, (host, name) in failed_on) for name in healthy
        }
        chosen = sorted(
            filter(drawbacks.__contains__, names),
            key=lambda name: drawbacks[name] if failed_on else (),
        )[:width]
        is_best = (
            not failed_on
            or [drawbacks[name] for name in chosen] == sorted(drawbacks.values())[:width]
        )
        return chosen if len(chosen) == width and is_best else ()

    def _large_enough(self, case: int, host: int) -> Sequence[str]:
        """If no host has enough such devices, any will do, and the case's process reports the lack."""
        job = self._jobs[case]
        candidates = self._names_for(job.devices)
        if not (job.memory and self.sizes):
            return candidates[host]
        least = job.memory.bytes
        fitting = [
            [name for name in names if self.sizes.get((number, name), least) >= least]
            for number, names in enumerate(candidates)
        ]
        is_met = any(
            0 < self._width(job.devices, number) <= len(names)
            for number, names in enumerate(fitting)
        )
        return fitting[host] if is_met else candidates[host]

    def _take_with_companions(
        self, waiting: list[tuple[int, float, int]], index: int
    ) -> tuple[int, ...]:
        case = -waiting.pop(index)[-1]
        if not self._jobs[case].shares_process:
            return (case,)
        jobs, group = self._jobs, self._jobs[case].group
        companions = {
            -each[-1]
            for each in waiting
            if jobs[-each[-1]].shares_process and jobs[-each[-1]].group == group
        }
        waiting[:] = [each for each in waiting if -each[-1] not in companions]
        return tuple(sorted((case, *companions)))

    def _width(self, need: int, host: int) -> int:
        """All means all that the host began with, so a host that has lost a device cannot serve that need."""
        if need == ALL_LEFT:  # only a host with the most devices shows a case all that it could see
            most = max(map(len, self._healthy))
            return most if len(self._healthy[host]) == most else 0
        if need == WORKERS_DEVICE:
            return 1
        return self._sizes[host] if need == ALL_DEVICES else need

    def release(self, reservation: Reservation) -> None:
        if reservation in self.pending:
            self.pending.remove(reservation)
        for device in devices_of(reservation) if reservation.cases else ():
            del self._reserved[device]

    def take_unmet(self) -> Iterator[int]:
        """Remove the waiting cases that no host can serve."""
        for need in self._waiting.keys() - {ALL_LEFT}:
            if not any(
                0 < self._width(need, host) <= len(names)
                for host, names in enumerate(self._names_for(need))
            ):
                yield from (-entry[-1] for entry in self._waiting.pop(need))


def devices_of(reservation: Reservation) -> tuple[Device, ...]:
    return tuple((reservation.host, name) for name in reservation.devices)

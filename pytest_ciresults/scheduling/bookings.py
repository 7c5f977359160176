"""Setting devices aside for the cases that need several.

These cases go first, widest first, while devices are still free together. Each that ends makes room for
the next, so devices stand idle only while a booking waits for a busy one. Every host that can serve a
waiting case has a booking, so none starves.
"""

from __future__ import annotations

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from .batches import ALL_DEVICES, Job


class Booking(NamedTuple):
    case: int
    host: int
    devices: tuple[str, ...]


class Bookings:
    def __init__(self, jobs: Sequence[Job], hosts: Sequence[Sequence[str]]) -> None:
        self._jobs = jobs
        self._sizes = [len(devices) for devices in hosts]
        self.healthy = [list(devices) for devices in hosts]
        self.open: list[Booking] = []
        """Made and not yet over."""
        self._taken: set[tuple[int, str]] = set()
        self._waiting: defaultdict[int, list[tuple[float, int]]] = defaultdict(list)
        for case, job in enumerate(jobs):
            if job.devices:
                self._waiting[job.devices].append(self._rank(case))
        for cases in self._waiting.values():
            cases.sort()

    def _rank(self, case: int) -> tuple[float, int]:
        """The greatest goes first."""
        return self._jobs[case].seconds or 0.0, -case

    @property
    def any_waiting(self) -> bool:
        return any(self._waiting.values())

    def add(self, case: int) -> None:
        insort(self._waiting[self._jobs[case].devices], self._rank(case))

    def is_taken(self, host: int, device: str) -> bool:
        return (host, device) in self._taken

    def book(self, host: int, idle: Sequence[str], spare: int) -> None:
        """Use the ``idle`` devices, in that order, but for ``spare`` of them."""
        free = [device for device in idle if not self.is_taken(host, device)]
        while booking := self._book_widest(host, free[: max(len(free) - spare, 0)]):
            free = free[len(booking.devices) :]
        if not any(booking.host == host for booking in self.open):
            self._book_widest(host, [*free, *(device for device in self.healthy[host] if device not in free)])

    def _book_widest(self, host: int, devices: Sequence[str]) -> Booking | None:
        busy_groups = {self._jobs[booking.case].group for booking in self.open} - {None}
        needs = [need for need in self._waiting if 0 < self._width(need, host) <= len(devices)]
        for need in sorted(needs, key=lambda each: -self._width(each, host)):
            waiting = self._waiting[need]
            for index in reversed(range(len(waiting))):
                if self._jobs[-waiting[index][1]].group not in busy_groups:
                    return self._open(-waiting.pop(index)[1], host, set(devices[: self._width(need, host)]))
        return None

    def _open(self, case: int, host: int, chosen: set[str]) -> Booking:
        booking = Booking(case, host, tuple(each for each in self.healthy[host] if each in chosen))
        self.open.append(booking)
        self._taken.update((host, device) for device in chosen)
        return booking

    def _width(self, need: int, host: int) -> int:
        """All means all that the host began with: one that has lost a device cannot serve it."""
        return self._sizes[host] if need == ALL_DEVICES else need

    def close(self, booking: Booking) -> None:
        self.open.remove(booking)
        self._taken.difference_update((booking.host, device) for device in booking.devices)

    def take_unmet(self) -> list[int]:
        """Remove the waiting cases that no host can serve."""
        hosts = list(enumerate(self.healthy))
        unmet = [need for need in self._waiting if not any(0 < self._width(need, h) <= len(own) for h, own in hosts)]
        return [-case for need in unmet for _, case in self._waiting.pop(need)]

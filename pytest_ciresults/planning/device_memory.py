"""The account of one shared device's memory."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

ALL = 2**62
"""The need of a case that must have its device to itself."""


class Demand(NamedTuple):
    """What the next cases of a worker ask of a device."""

    need: int
    """In bytes."""
    seconds: float
    """Infinite where they have never been timed."""
    fixtures: Collection[str] = ()
    """The keys of the fixtures that they use, whose memory is part of ``need``."""
    in_fresh_process: bool = False
    """Whether they run in a process beside the worker, and so can use nothing that it holds."""
    needs_new_worker: bool = False
    """Whether even their own worker must hold nothing, as for a retry that needs the device."""


@dataclass
class Usage:
    """What one worker takes of the device's memory."""

    held_bytes: int = 0
    """What it was last measured to hold between two cases."""
    kept: Mapping[str, int] = field(default_factory=dict)
    """The part of ``held_bytes`` that its cases have left, by the fixture's key, or under ""."""
    is_new: bool = True
    """Whether it has never been given a case."""
    reserved_bytes: int = 0
    """For the worker and the cases that it has been given. It is 0 only while it has none."""
    teardown_bytes: int = 0
    """What was reserved for its last case, until that has been torn down."""
    busy_until: float = 0.0
    has_shared: bool = False
    """Whether other cases, running or past, had memory on the device while its latest case ran."""

    @property
    def is_busy(self) -> bool:
        return bool(self.reserved_bytes or self.teardown_bytes)

    @property
    def used_bytes(self) -> int:
        # A device is not empty beside a worker that has run a case, even if nothing was measured.
        least = 0 if self.is_new else 1
        return max(self.held_bytes, self.reserved_bytes, self.teardown_bytes, least)

    def bytes_for(self, demand: Demand) -> int:
        """What to reserve if this worker is to run the demand."""
        if demand.in_fresh_process:
            return max(self.held_bytes + demand.need, 1)
        leftovers = sum(size for key, size in self.kept.items() if key not in demand.fixtures)
        return max(demand.need + leftovers, self.held_bytes, 1)


class Opening(NamedTuple):
    """When a waiting case is expected to fit, and what it will leave to others then."""

    time: float
    spare_bytes: int
    spare_places: int

    def is_delayed_by(self, size: int, seconds: float, now: float) -> bool:
        """Whether a case of ``size`` bytes that begins now would be in the waiting case's way."""
        is_over_by_then = now + seconds <= self.time < math.inf
        fits_beside = size <= self.spare_bytes and self.spare_places > 0
        return not (is_over_by_then or fits_beside)


class DeviceMemory:
    """Says whether a case fits on a shared device, and when one will that does not.

    A case fits if a place is free, and if what must be reserved for it is no more than the other
    workers leave. An idle worker counts with what it holds, and a busy one with its reservation.
    No more is reserved than the device has. But a case that has the device to itself may always
    try, however much it needs.

    Attributes:
        size: In bytes.
        capacity: What other programs have left of the size.
        places: How many cases may run at once.
        usages: By slot, for each worker on the device.
    """

    def __init__(self, size: int, places: int) -> None:
        self.size = size
        self.capacity = size
        self.places = places
        self.usages: dict[int, Usage] = {}

    def others(self, usage: Usage) -> list[Usage]:
        return [other for other in self.usages.values() if other is not usage]

    def free_beside(self, others: Iterable[Usage]) -> int:
        return self.capacity - sum(other.used_bytes for other in others)

    def has_place_beside(self, others: Iterable[Usage]) -> bool:
        return sum(1 for other in others if other.is_busy) < self.places

    def fits(self, usage: Usage, demand: Demand, others: Collection[Usage]) -> bool:
        if not self.has_place_beside(others):
            return False
        if demand.needs_new_worker and not usage.is_new:
            return False
        free = self.free_beside(others)
        if usage.bytes_for(demand) <= free:
            return True
        is_alone = free == self.capacity
        # Where the worker's own leftovers are what is too much, a new worker does better.
        return is_alone and (demand.need == ALL or not usage.kept)

    def reserve(self, usage: Usage, demand: Demand, now: float) -> None:
        usage.reserved_bytes = min(usage.bytes_for(demand), max(self.capacity, 1))
        usage.is_new = False
        usage.busy_until = now + demand.seconds
        for other in self.others(usage):
            if other.is_busy:
                other.has_shared = True

    def begin_case(self, usage: Usage) -> None:
        others_use_memory = any(other.used_bytes for other in self.others(usage))
        usage.has_shared = bool(usage.kept) or others_use_memory

    def opening_for(self, need: int, now: float, without: Usage | None = None) -> Opening:
        """Let the running cases end, in their expected order, until ``need`` bytes fit.

        Idle workers do not count, since they can be shut down.
        """
        need = min(need, self.capacity)
        busy = [
            usage for usage in self.usages.values() if usage.reserved_bytes and usage is not without
        ]
        busy.sort(key=lambda usage: -usage.busy_until)
        time = now
        free = self.capacity - sum(usage.reserved_bytes for usage in busy)
        while busy and (free < need or len(busy) >= self.places):
            first_to_end = busy.pop()
            time = max(time, first_to_end.busy_until)
            free += first_to_end.reserved_bytes
        return Opening(time, free - need, self.places - len(busy) - 1)

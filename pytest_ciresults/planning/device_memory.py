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
    seconds: float
    """Infinite where they have never been timed."""
    fixtures: Collection[str] = ()
    apart: bool = False
    """Whether they run in a fresh process beside the worker, and so can use nothing that it holds."""
    strict: bool = False
    """Whether even their own worker must hold nothing, as for a retry that needs the whole device."""


@dataclass
class Tenant:
    """A worker on the device."""

    held: int = 0
    kept: Mapping[str, int] = field(default_factory=dict)
    """The part of ``held`` that its cases have left, by the key of the fixture, or under ""."""
    is_new: bool = True
    promise: int = 0
    """For the cases that it has been given."""
    ending: int = 0
    """The promise of its last case, until that has been torn down."""
    until: float = 0.0
    has_shared: bool = False
    """Whether other cases, running or past, had memory on the device while its latest case ran."""

    @property
    def is_busy(self) -> bool:
        return bool(self.promise or self.ending)

    @property
    def used(self) -> int:
        return max(self.held, self.promise, self.ending, not self.is_new)

    def promise_for(self, demand: Demand) -> int:
        if demand.apart:
            return max(self.held + demand.need, 1)
        foreign = sum(size for key, size in self.kept.items() if key not in demand.fixtures)
        return max(demand.need + foreign, self.held, 1)


class Opening(NamedTuple):
    """When a waiting case is expected to fit, and what it will leave to others then."""

    time: float
    memory: int
    places: int


class Room:
    """No more is promised than the device has, but a case that has it to itself may always try."""

    def __init__(self, size: int, places: int) -> None:
        self.size = self.capacity = size
        """The capacity is what other programs have left of the size."""
        self.places = places
        """How many cases may run at once."""
        self.tenants: dict[int, Tenant] = {}

    def others(self, tenant: Tenant) -> list[Tenant]:
        return [each for each in self.tenants.values() if each is not tenant]

    def free_beside(self, others: Iterable[Tenant]) -> int:
        return self.capacity - sum(each.used for each in others)

    def fits(self, tenant: Tenant, demand: Demand, others: Collection[Tenant]) -> bool:
        if sum(each.is_busy for each in others) >= self.places or (
            demand.strict and not tenant.is_new
        ):
            return False
        free = self.free_beside(others)
        if tenant.promise_for(demand) <= free:
            return True
        # Where the worker's own leftovers are what is too much, a new worker does better.
        return free == self.capacity and (demand.need == ALL or not tenant.kept)

    def admit(self, tenant: Tenant, demand: Demand, now: float) -> None:
        tenant.promise = min(tenant.promise_for(demand), max(self.capacity, 1))
        tenant.is_new, tenant.until = False, now + demand.seconds
        for other in self.others(tenant):
            other.has_shared |= other.is_busy

    def begin(self, tenant: Tenant) -> None:
        tenant.has_shared = bool(tenant.kept) or any(each.used for each in self.others(tenant))

    def opening_for(self, need: int, now: float, without: Tenant | None = None) -> Opening:
        """Idle tenants do not count, since they can be sent away."""
        busy = [each for each in self.tenants.values() if each.promise and each is not without]
        busy.sort(key=lambda each: -each.until)
        time, free, need = (
            now,
            self.capacity - sum(each.promise for each in busy),
            min(need, self.capacity),
        )
        while busy and (free < need or len(busy) >= self.places):
            leaver = busy.pop()
            time, free = max(time, leaver.until), free + leaver.promise
        return Opening(time, free - need, self.places - len(busy) - 1)


def delays(opening: Opening, promise: int, seconds: float, now: float) -> bool:
    """Whether a case that begins now would be in the way of the one that waits for ``opening``."""
    is_over_by_then = now + seconds <= opening.time < math.inf
    return not (is_over_by_then or (promise <= opening.memory and opening.places > 0))

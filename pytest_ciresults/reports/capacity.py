"""How well a leg has used its devices, also where cases shared them."""

from __future__ import annotations

import operator
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from ..results.records import NO_DEVICE, Case, places_of

if TYPE_CHECKING:
    from ..results.load import Leg

Place = tuple[str, str]
"""A host's address, and a device."""


@dataclass
class Load:
    """The cases of one device.

    Overlaps and pauses are found from ``starts`` and ``ends``, each sorted on its own. If start
    number n + 1 is before end number n, two cases ran at once. If it is after, the device was idle
    in between.
    """

    seconds: list[float] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)
    """Empty for a bare CSV, whose times are too coarse to show that cases overlap."""
    ends: list[float] = field(default_factory=list)

    @cached_property
    def has_overlaps(self) -> bool:
        return any(map(operator.lt, sorted(self.starts)[1:], sorted(self.ends)))

    def busy_seconds(self, wall: float) -> float:
        """For how long the device had at least one case."""
        if len(self.starts) < len(self.seconds):
            return min(sum(self.seconds), wall + 1.0)
        if not self.has_overlaps:
            return sum(self.seconds)
        starts = sorted(self.starts)
        ends = sorted(self.ends)
        idle = sum(start - end for start, end in zip(starts[1:], ends) if start > end)
        return min(sum(self.seconds), ends[-1] - starts[0] - idle)


def loads_of(cases: Iterable[Case]) -> dict[Place, Load]:
    loads: defaultdict[Place, Load] = defaultdict(Load)
    for case in cases:
        if case.attempts and case.attempts[0].stay:
            for place, seconds in case.seconds_by_device().items():
                loads[place].seconds.append(seconds)
            for stay in case.stays:
                for place in places_of(stay):
                    loads[place].starts.append(stay.start)
                    loads[place].ends.append(stay.end)
            continue
        for place in places_of(case):
            load = loads[place]
            load.seconds.append(case.seconds)
            if case.utc_offset is not None:
                load.starts.append(case.start)
                load.ends.append(case.end)
    return dict(loads)


def sizes_of(leg: Leg) -> dict[Place, int]:
    hosts = (host for run in leg.runs for host in run.hosts)
    return {
        (host.ip, device): size
        for host in hosts
        for device, size in zip(host.devices, host.memory)
        if size
    }


def memory_of(case: Case, size: int) -> int:
    """What the case took of a device. One with several devices has them whole."""
    if len(case.devices) > 1 or case.other_hosts:
        return size
    return min(max(case.declared_memory or 0, case.peak_memory or 0), size)


def _most_at_once(loads: list[Load]) -> int:
    starts = sorted(chain.from_iterable(load.starts for load in loads))
    ends = sorted(chain.from_iterable(load.ends for load in loads))
    running = (begun - bisect_right(ends, start) for begun, start in enumerate(starts, 1))
    return max(running, default=0)


def lower_bound(leg: Leg, loads: Mapping[Place, Load], repeated: float) -> float:
    """The seconds that no schedule could beat, which is the largest of these:

    - the longest case;
    - the work on devices, over the number of cases that can run on them at once;
    - the work of the CPU workers, over their number;
    - where cases share devices, memory times seconds, over all the memory.

    ``repeated`` is what shared fixtures cost beyond their first set-up. A better schedule could
    have saved it, so it is no part of the work.
    """
    hosts = {host.ip: host for run in leg.runs for host in run.hosts}
    cpu_workers = sum(host.cpu_workers for host in hosts.values())
    share = max((host.share for host in hosts.values()), default=1)
    on_cpu = []
    on_devices = []
    for (_, device), load in loads.items():
        if cpu_workers and device == NO_DEVICE:
            on_cpu.append(load)
        else:
            on_devices.append(load)
    work = _work(on_devices)
    if share > 1:  # a case with several devices fills every slot on them
        widths = ((case, len(places_of(case))) for case in leg.cases)
        work += (share - 1) * sum(case.seconds * width for case, width in widths if width > 1)
    slots = max(len(on_devices) * share, 1)
    if any(load.has_overlaps for load in on_devices):
        slots = max(slots, _most_at_once(on_devices))
    bounds = [
        (work - repeated) / slots,
        (_work(on_cpu) - repeated) / max(cpu_workers, 1),
        max(map(operator.attrgetter("seconds"), leg.cases), default=0.0),
    ]
    if share > 1:
        bounds.append(_memory_bound(leg, repeated))
    return max(bounds)


def _work(loads: Iterable[Load]) -> float:
    return sum(sum(load.seconds) for load in loads)


def _memory_bound(leg: Leg, repeated: float) -> float:
    sizes = sizes_of(leg)
    if not sizes:
        return 0.0
    byte_seconds = sum(
        memory_of(case, sizes.get(place, 0)) * seconds
        for case in leg.cases
        for place, seconds in case.seconds_by_device().items()
    )
    return (byte_seconds - repeated * max(sizes.values())) / sum(sizes.values())

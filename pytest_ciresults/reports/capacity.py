"""How well a leg has used its devices, also where cases shared them."""

from __future__ import annotations

import operator
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, count, repeat
from typing import TYPE_CHECKING

from ..results.records import NO_DEVICE, Case

if TYPE_CHECKING:
    from ..results.load import Leg

Place = tuple[str, str]
"""A host's address, and a device."""


@dataclass
class Load:
    """The cases of one device."""

    seconds: list[float] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)
    """Only a journal's times are fine enough to show that cases overlap, so a bare CSV leaves these empty."""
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
        starts, ends = sorted(self.starts), sorted(self.ends)
        pauses = map(operator.sub, starts[1:], ends)
        return min(
            sum(self.seconds), ends[-1] - starts[0] - sum(each for each in pauses if each > 0)
        )


def loads_of(cases: Iterable[Case]) -> dict[Place, Load]:
    loads: defaultdict[Place, Load] = defaultdict(Load)
    for case in cases:
        if case.attempts and case.attempts[0].stay:
            for place, seconds in case.seconds_by_device().items():
                loads[place].seconds.append(seconds)
            for stay in case.stays:
                for device in stay.devices:
                    loads[stay.ip, device].starts.append(stay.start)
                    loads[stay.ip, device].ends.append(stay.end)
            continue
        for device in case.devices:
            load = loads[case.ip, device]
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
    return (
        size
        if len(case.devices) > 1
        else min(max(case.declared_memory or 0, case.peak_memory or 0), size)
    )


def _most_at_once(loads: list[Load]) -> int:
    starts = sorted(chain.from_iterable(load.starts for load in loads))
    ends = sorted(chain.from_iterable(load.ends for load in loads))
    return max(map(operator.sub, count(1), map(bisect_right, repeat(ends), starts)), default=0)


def lower_bound(leg: Leg, loads: Mapping[Place, Load], repeated: float) -> float:
    """No schedule beats the longest case, nor the work over the places, nor memory times seconds over the memory.

    ``repeated`` is what shared fixtures cost beyond their first set-up. It counts as distance from the bound.
    """
    hosts = {host.ip: host for run in leg.runs for host in run.hosts}
    cpu_workers = sum(host.cpu_workers for host in hosts.values())
    on_cpu = [load for (_, device), load in loads.items() if cpu_workers and device == NO_DEVICE]
    others = [
        load for (_, device), load in loads.items() if not (cpu_workers and device == NO_DEVICE)
    ]
    work, cpu_work = (sum(sum(load.seconds) for load in group) for group in (others, on_cpu))
    share = max((host.share for host in hosts.values()), default=1)
    if share > 1:
        work += (share - 1) * sum(
            case.seconds * len(case.devices) for case in leg.cases if len(case.devices) > 1
        )
    places = max(
        len(others) * share,
        _most_at_once(others) if any(load.has_overlaps for load in others) else 1,
    )
    bounds = [(work - repeated) / places, (cpu_work - repeated) / max(cpu_workers, 1)]
    if share > 1 and (sizes := sizes_of(leg)):
        uses = (
            (case, sizes.get(place, 0), each)
            for case in leg.cases
            for place, each in case.seconds_by_device().items()
        )
        area = sum(memory_of(case, size) * each for case, size, each in uses)
        bounds.append((area - repeated * max(sizes.values())) / sum(sizes.values()))
    return max(*bounds, max(map(operator.attrgetter("seconds"), leg.cases), default=0.0))

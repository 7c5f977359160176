"""How well a leg has used its devices, also where cases shared them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from ..results.legs import Leg
from ..results.records import NO_DEVICE, Case, Stay

Place = tuple[str, str]
"""A host's address, and a device."""


def sizes_of(leg: Leg) -> dict[Place, int]:
    hosts = (host for run in leg.runs for host in run.hosts)
    return {(host.ip, device): size for host in hosts for device, size in zip(host.devices, host.memory) if size}


def memory_of(case: Case, size: int) -> int:
    """What the case took of a device. One with several devices has them whole."""
    return size if len(case.devices) > 1 else min(max(case.declared_memory or 0, case.peak_memory or 0), size)


def busy_seconds(cases: Sequence[Case], seconds: Mapping[Place, Sequence[float]], wall: float) -> dict[Place, float]:
    """For how long each device had at least one case. ``seconds`` has those of its cases."""
    stays: defaultdict[Place, list[Stay]] = defaultdict(list)
    for stay in _exact_stays(cases):
        for device in stay.devices:
            stays[stay.ip, device].append(stay)
    busy = {place: sum(own) for place, own in seconds.items()}
    for place, own in stays.items():
        if len(own) >= len(seconds.get(place, ())) and most_at_once(own) > 1:
            busy[place] = min(busy.get(place, 0.0), _covered(own))
    # A bare CSV cannot tell overlaps, as its times are whole seconds.
    return {place: min(each, wall + 1.0) if place not in stays else each for place, each in busy.items()}


def _exact_stays(cases: Iterable[Case]) -> list[Stay]:
    """Only a journal's times are fine enough to show that cases overlap."""
    return [stay for case in cases if case.utc_offset is not None for stay in case.stays]


def _covered(stays: Sequence[Stay]) -> float:
    total, reached = 0.0, 0.0
    for stay in sorted(stays, key=lambda stay: stay.start):
        total, reached = total + max(stay.end - max(stay.start, reached), 0.0), max(reached, stay.end)
    return total


def most_at_once(stays: Iterable[Stay]) -> int:
    steps = [step for stay in stays for step in ((stay.start, 1), (stay.end, -1))]
    return max(accumulate(change for _, change in sorted(steps)), default=0)


def lower_bound(leg: Leg, seconds: Mapping[Place, Sequence[float]], repeated: float) -> float:
    """No schedule beats the longest case, nor the work over the places, nor memory times seconds over the memory.

    ``repeated`` is what shared fixtures cost beyond their first set-up. It counts as distance from the bound.
    """
    hosts = {host.ip: host for run in leg.runs for host in run.hosts}
    cpu_workers = sum(host.cpu_workers for host in hosts.values())
    on_cpu = {place for place in seconds if cpu_workers and place[1] == NO_DEVICE}
    share = max((host.share for host in hosts.values()), default=1)
    whole = sum(case.seconds * len(case.devices) for case in leg.cases if len(case.devices) > 1)
    work = sum(sum(own) for place, own in seconds.items() if place not in on_cpu) + whole * (share - 1)
    cpu_work = sum(sum(seconds[place]) for place in on_cpu)
    stays = (stay for stay in _exact_stays(leg.cases) if (stay.ip, *stay.devices) not in on_cpu)
    places = max((len(seconds) - len(on_cpu)) * share, most_at_once(stays), 1)
    bounds = [(work - repeated) / places, (cpu_work - repeated) / max(cpu_workers, 1)]
    if share > 1 and (sizes := sizes_of(leg)):
        uses = (
            (case, sizes.get(place, 0), each) for case in leg.cases for place, each in case.seconds_by_device().items()
        )
        area = sum(memory_of(case, size) * each for case, size, each in uses)
        bounds.append((area - repeated * max(sizes.values())) / sum(sizes.values()))
    return max(*bounds, *(case.seconds for case in leg.cases), 0.0)

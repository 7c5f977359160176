"""What the controller finds out for the planner of shared devices."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import pytest

from ..config.settings import settings_of
from ..devices.memory import capacities
from ..planning import events
from ..planning.jobs import Device, Job
from ..planning.room import ALL
from ..util.errors import CiResultsError
from .fleet import Fleet

_OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOfMemoryError|\bMemoryError\b|bad_alloc|_STATUS_ALLOC_FAILED|OUT_OF_(RESOURCES|DEVICE_MEMORY)"
    r"|can(no|')t allocate memory|RESOURCE_EXHAUSTED|memory (isn't|not) enough"
    r"|No available memory|Free memory on device|died of SIGKILL",  # the kernel's way of saying it
    re.IGNORECASE,
)


def shows_lack_of_memory(report: pytest.TestReport) -> bool:
    """A child process may have said it in the output."""
    return any(map(_OUT_OF_MEMORY.search, [report.longreprtext, *(text for _, text in report.sections)]))


def find_sizes(config: pytest.Config, fleet: Fleet) -> dict[Device, int]:
    settings, sizes = settings_of(config), {}
    for number, host in enumerate(fleet.hosts):
        known = host.run(capacities, host.facts.pool, settings.ci_device_memory) or {}
        host.sizes = {device: capacity.size for device, capacity in known.items()}
        sizes.update({(number, device): size for device, size in host.sizes.items()})
        if settings.ci_share > 1 and (unknown := [each for each in host.facts.pool.ids if each not in known]):
            library = ", or install nvidia-ml-py there" if host.facts.pool.platform == "cuda" else ""
            raise CiResultsError(
                f"--ci-share cannot tell how much memory device {unknown[0]} of {host.facts.name} has; "
                f"pass --ci-device-memory, such as --ci-device-memory=24GiB{library}"
            )
    return sizes


def measure_if_empty(config: pytest.Config, fleet: Fleet, slot: int) -> events.Measured | None:
    """What other programs use can be told only while none of our processes is on the device."""
    device = fleet.slots[slot].device
    host = fleet.hosts[device[0]]
    if device[1] not in host.sizes or any(
        each.host is host and device[1] in each.briefing.devices for each in fleet.workers
    ):
        return None
    known = host.run(capacities, host.facts.pool, settings_of(config).ci_device_memory) or {}
    return events.Measured(device, known[device[1]].free) if device[1] in known else None


def with_peaks(nodeids: Sequence[str], jobs: Sequence[Job], peaks: Mapping[str, float]) -> list[Job]:
    """``ci_needs(devices=1)`` asks for a device to itself, unless it says how much memory it needs."""
    shared = []
    for nodeid, job in zip(nodeids, jobs):
        peak = int(peaks[nodeid]) if nodeid in peaks else None
        if job.devices == 1 and not job.shares_process:
            job, peak = job._replace(devices=0), peak if job.memory else None
        shared.append(job._replace(peak=peak and min(peak, ALL)))
    return shared

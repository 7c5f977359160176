"""What the controller finds out for the planner of shared devices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pytest

from ..compat.pytest import warn
from ..config.settings import settings_of
from ..devices.memory import capacities
from ..planning import events
from ..planning.device_memory import ALL
from ..planning.jobs import Device, Job
from ..protocol.worker_config import WorkerConfig
from ..util.amounts import in_binary_units
from ..util.errors import CiResultsError
from .worker_pool import Fleet


def find_sizes(config: pytest.Config, fleet: Fleet) -> dict[Device, int]:
    settings, sizes = settings_of(config), {}
    for number, host in enumerate(fleet.hosts):
        known = host.run(capacities, host.facts.pool, settings.ci_device_memory) or {}
        host.sizes = {device: capacity.size for device, capacity in known.items()}
        sizes.update({(number, device): size for device, size in host.sizes.items()})
        if settings.ci_share > 1 and (
            unknown := [each for each in host.facts.pool.ids if each not in known]
        ):
            library = (
                ", or install nvidia-ml-py there" if host.facts.pool.platform == "cuda" else ""
            )
            raise CiResultsError(
                f"--ci-share cannot tell how much memory device {unknown[0]} of {host.facts.name} has; "
                f"pass --ci-device-memory, such as --ci-device-memory=24GiB{library}"
            )
    return sizes


def measure_if_empty(config: pytest.Config, fleet: Fleet, slot: int) -> events.Measured | None:
    """What other programs use can be told only while none of our processes is on the device.

    The all-devices collection begins in the same moment as the first workers, so it holds nothing yet.
    """
    device = fleet.slots[slot].device
    host = fleet.hosts[device[0]]
    ours = (each for each in fleet.workers if each.host is host and each.briefing.view != "whole")
    if device[1] not in host.sizes or any(device[1] in each.briefing.devices for each in ours):
        return None
    known = host.run(capacities, host.facts.pool, settings_of(config).ci_device_memory) or {}
    if (capacity := known.get(device[1])) and capacity.free < capacity.size / 2:
        free = f"{in_binary_units(capacity.free)} of {in_binary_units(capacity.size)}"
        warn(
            config,
            f"other programs have left only {free} on device {device[1]} of {host.facts.name}",
        )
    return events.Measured(device, capacity.free) if capacity else None


def for_sharing(
    nodeids: Sequence[str], jobs: Sequence[Job], peaks: Mapping[str, float], briefing: WorkerConfig
) -> list[Job]:
    """``ci_needs(devices=1)`` asks for a device to itself, unless it says how much memory it needs."""
    shared = []
    for nodeid, job in zip(nodeids, jobs):
        peak = int(peaks[nodeid]) if nodeid in peaks else None
        if job.devices == 1 and not job.shares_process:
            job, peak = job._replace(devices=0), peak if job.memory else None
        if (
            job.shares_process and briefing.doubts_skips
        ):  # it could not run again by itself if it skipped
            job = job._replace(needs_device=True)
        shared.append(job._replace(peak=peak and min(peak, ALL)))
    return shared

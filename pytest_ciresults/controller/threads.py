"""Sharing a host's cores among its workers. Left alone, each would start a thread on every core."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ..devices.cores import THREADS_VARIABLE, Cores
from ..util.text import counted
from .terminal import for_each_host

if TYPE_CHECKING:
    from ..compat.execnet import Spec
    from .cluster import Cluster
    from .hosts import HostLink
    from .state.workers import Worker


def share_of_cores(cores: int, slots: int, devices: int, held: int, ranks: int = 1) -> int:
    """The threads of a process, on a host with so many cores, slots and devices.

    ``held`` is the number of devices that its case has to itself, or 0 for a warm worker. Such a
    case gets its devices' part of the cores, and never less than the worker that it displaces.
    """
    of_case = max(cores // slots, cores * held // devices)
    return max(of_case // ranks, 1)


class Threads:
    """Only a run that pins devices does this. Any other leaves the environment as it finds it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def of(self, worker: Worker) -> dict[str, str]:
        if worker.assignment is None or worker.fills_slot:
            return self.variables(worker.slot)
        # The worker that waits for a one-shot worker may share its device.
        is_beside_others = worker.waiting_worker is not None and len(worker.devices) == 1
        held = 0 if is_beside_others else len(worker.devices)
        ranks = sum(each.host == worker.host for each in worker.team)
        return self.variables(worker.slot, held, ranks)

    def variables(self, slot: int, held: int = 0, ranks: int = 1) -> dict[str, str]:
        """For a process that is started through ``slot``. See ``share_of_cores``."""
        cluster = self._cluster
        number, _ = cluster.slots[slot].device
        host = cluster.hosts[number]
        cores = host.facts.cores
        pool = host.facts.pool
        if not (cores and pool.ids) or _has_user_chosen(host, cores, cluster.specs[slot]):
            return {}
        slots = cluster.slots_on(number)
        if len(pool.combinable_ids) == held > 1:  # MIG slices beside them do not count
            held = len(pool.ids)
        if cluster.specs[slot] is None and ranks > 1:  # there are no workers to displace
            slots = len(pool.ids)
        threads = share_of_cores(cores.usable, slots, len(pool.ids), held, ranks)
        if threads == cores.of_host:
            return {}  # as under plain pytest, where a test's own launcher shares the cores out
        return {THREADS_VARIABLE: str(threads)}

    def header(self) -> list[str]:
        """A line for each host whose cores are shared out."""
        cluster = self._cluster
        hosts_of_slots = [slot.device[0] for slot in cluster.slots]
        lines = []
        for number, host in enumerate(cluster.hosts):
            threads = self.variables(hosts_of_slots.index(number)).get(THREADS_VARIABLE)
            if threads and host.facts.cores:
                cores = counted(host.facts.cores.usable, "core")
                each = counted(int(threads), "thread")
                text = f"{cores}; each worker gets {each}, by {THREADS_VARIABLE}"
                lines.append((host.facts.name, text))
        if len(cluster.hosts) == 1 and cluster.hosts[0].is_local:
            return [text for _, text in lines]
        return for_each_host(lines)


def _has_user_chosen(host: HostLink, cores: Cores, spec: Spec) -> bool:
    if spec and spec.env.get(THREADS_VARIABLE):
        return True
    if host.is_local:  # conftest.py or a plugin may have set it since the survey
        return bool(os.environ.get(THREADS_VARIABLE))
    return cores.has_thread_count

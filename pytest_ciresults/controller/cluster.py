"""The hosts of a run, and its slots: the places for warm workers."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Sequence

import pytest

from ..compat import execnet
from ..config.settings import settings_of
from ..devices.survey import Survey
from ..planning.jobs import Slot
from ..results.records import NO_DEVICE, Host
from ..util.errors import CiResultsError
from ..util.open_files import allow_open_files
from .hosts import HostLink
from .launch import Launch
from .pinning import describe_devices
from .terminal import for_each_host


class Cluster:
    """It is complete when it is made, and does not change.

    Attributes:
        slots: Each host's go round its devices.
        specs: For each slot, how execnet starts a process there. None in a run without workers.
        hosts: A slot's device names its host by the position in this list.
    """

    def __init__(
        self, config: pytest.Config, launch: Launch, places: Sequence[tuple[HostLink, execnet.Spec]]
    ) -> None:
        """``places`` has a host and xdist's spec for each worker, or None for the main process."""
        self._config = config
        self.slots: list[Slot] = []
        self.specs: list[execnet.Spec] = []
        self.hosts: list[HostLink] = []
        self._is_slurm_job = launch.slurm_job is not None
        self._slots_by_host: Counter[int] = Counter()
        self._memory: dict[HostLink, dict[str, int]] = {}
        for host, spec in places:
            self._add(host, spec)
        if launch.locks and any(spec and spec.socket for spec in self.specs):
            raise CiResultsError(
                "--ci-lock-devices cannot lock behind a bare socket=; use --px with popen//via="
            )
        self.temp_roots: dict[HostLink, str] = {}
        if behind_proxies := [host for host, spec in places if spec and spec.via]:
            from .temp_roots import temp_roots_for

            self.temp_roots = temp_roots_for(config, list(dict.fromkeys(behind_proxies)))
        if launch.shares:
            self._memory = {host: self._memory_of(host) for host in self.hosts}
            self._add_for_sharing(execnet.group_of(config))

    def _add(self, host: HostLink, spec: execnet.Spec) -> None:
        pool = host.facts.pool
        if host not in self.hosts:
            self.hosts.append(host)
        number = self.hosts.index(host)
        earlier = self.slots_on(number)
        name = pool.ids[earlier % len(pool.ids)] if pool.ids else str(earlier)
        can_be_cleared = bool(pool.ids) and host.takes_calls
        self._add_slot(Slot((number, name), host.takes_calls, can_be_cleared), spec)

    def _add_slot(self, slot: Slot, spec: execnet.Spec) -> None:
        self.slots.append(slot)
        self.specs.append(spec)
        self._slots_by_host[slot.device[0]] += 1

    def _memory_of(self, host: HostLink) -> dict[str, int]:
        from ..devices.memory import capacities  # most runs do not share devices

        settings = settings_of(self._config)
        pool = host.facts.pool
        known = host.call(capacities, pool, settings.ci_device_memory) or {}
        unknown = [device for device in pool.ids if device not in known]
        if settings.ci_share > 1 and unknown:
            advice = "pass --ci-device-memory, such as --ci-device-memory=24GiB"
            if pool.platform == "cuda":
                advice += ", or install nvidia-ml-py there"
            device = f"device {unknown[0]} of {host.facts.name}"
            raise CiResultsError(f"--ci-share cannot tell how much memory {device} has; {advice}")
        return {device: capacity.size for device, capacity in known.items()}

    def _add_for_sharing(self, group: execnet.Group) -> None:
        """Give each device ``--ci-share`` slots, and each host some without a device."""
        settings = settings_of(self._config)
        counts = Counter(slot.device for slot in self.slots)
        ways = {slot.device: spec for slot, spec in zip(self.slots, self.specs) if not spec.socket}
        wanted = []
        for number in range(settings.ci_share):
            wanted += [(device, spec) for device, spec in ways.items() if number >= counts[device]]
        without_device = {(host, NO_DEVICE): spec for (host, _), spec in ways.items()}
        for _ in range(settings.ci_cpu_workers):
            wanted += without_device.items()
        allow_open_files(len(self.slots) + len(wanted))
        for device, way in wanted:
            spec = copy.copy(way)
            spec.id = None
            group.allocate_id(spec)
            self._add_slot(Slot(device, can_be_cleared=device[1] != NO_DEVICE), spec)

    def slot_of(self, spec: execnet.Spec) -> int:
        return next(slot for slot, own in enumerate(self.specs) if own is spec)

    def slots_on(self, host: int) -> int:
        return self._slots_by_host[host]

    def position_on_host(self, slot: int) -> int:
        host, _ = self.slots[slot].device
        return sum(earlier.device[0] == host for earlier in self.slots[:slot])

    def facts_for_rows(self, host: HostLink) -> Survey:
        """Hosts that share an address, as containers may, are told apart by their names."""
        facts = host.facts
        others = (other.facts for other in self.hosts if other.facts.name != facts.name)
        is_shared = any(other.ip == facts.ip for other in others)
        return facts._replace(ip=facts.name) if is_shared else facts

    def header(self) -> list[str]:
        """The hosts' devices. Outside a Slurm job, pytest's header has those of this host."""
        lines = []
        for host in self.hosts:
            pool = host.facts.pool
            if pool.ids and (self._is_slurm_job or not host.is_local):
                lines.append((host.facts.name, describe_devices(self._config, pool, pool.ids)))
            if pool.ids and not host.is_local:
                lines += [(host.facts.name, notice) for notice in pool.notices]
        return for_each_host(lines)

    def record_of(self, host: HostLink) -> Host:
        facts = self.facts_for_rows(host)
        ids = facts.pool.ids
        place = (facts.name, facts.ip.replace(".", "_"), facts.env_type, facts.pool.platform, ids)
        if host not in self._memory:
            return Host(*place)
        settings = settings_of(self._config)
        memory = tuple(self._memory[host].get(device, 0) for device in ids)
        return Host(*place, memory, settings.ci_share, settings.ci_cpu_workers)

"""The places for a run's warm workers: on which host and device each is, and how to start a process there."""

from __future__ import annotations

import copy
from collections import Counter

import pytest

from ..compat import execnet
from ..planning.jobs import Slot
from ..results.records import NO_DEVICE
from ..util.open_files import allow_open_files
from .hosts import HostLink, name_of
from .pinning import describe_devices
from .terminal import say


class Slots(list[Slot]):
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.hosts: list[HostLink] = []
        self.specs: list[execnet.Spec] = []
        """One for each slot. That of a run without workers is None."""
        self._dead_ends: set[str] = set()
        """The proxies and servers through which no process can be started any more."""

    def add(self, host: HostLink, spec: execnet.Spec) -> None:
        """A host's slots go round its devices."""
        ids = host.facts.pool.ids
        if host not in self.hosts:
            self.hosts.append(host)
            if ids and not host.is_local:
                for line in (
                    describe_devices(self._config, host.facts.pool, ids),
                    *host.facts.pool.notices,
                ):
                    say(self._config, f"ciresults: {host.facts.name}: {line}")
        number = self.hosts.index(host)
        earlier = sum(slot.device[0] == number for slot in self)
        name = ids[earlier % len(ids)] if ids else str(earlier)
        self.append(
            Slot((number, name), host.runs_errands, can_be_cleared=bool(ids) and host.runs_errands)
        )
        self.specs.append(spec)

    def add_for_sharing(self, each: int, without_device: int) -> None:
        """Give each device that has a slot ``each`` of them, and each host some without a device."""
        counts = Counter(slot.device for slot in self)
        ways = {slot.device: spec for slot, spec in zip(self, self.specs) if not spec.socket}
        wanted = [
            (device, spec)
            for number in range(each)
            for device, spec in ways.items()
            if number >= counts[device]
        ]
        wanted += (
            list({(host, NO_DEVICE): spec for (host, _), spec in ways.items()}.items())
            * without_device
        )
        allow_open_files(len(self) + len(wanted))
        for device, spec in wanted:
            self.append(Slot(device, can_be_cleared=device[1] != NO_DEVICE))
            self.specs.append(copy.copy(spec))
            self.specs[-1].id = None
            execnet.group_of(self._config).allocate_id(self.specs[-1])

    @property
    def devices(self) -> int:
        return len({slot.device for slot in self})

    def of(self, spec: execnet.Spec) -> int:
        return next(slot for slot, each in enumerate(self.specs) if each is spec)

    def on(self, host: int) -> int:
        """A slot whose way of reaching ``host`` can start more processes there."""
        return min(self._ways_to(host), key=self._is_dead_end)

    def give_up_way_of(self, slot: int) -> bool:
        """Returns whether there is another way to the slot's host."""
        self._dead_ends.add(name_of(self.specs[slot]))
        return not all(map(self._is_dead_end, self._ways_to(self[slot].device[0])))

    def _ways_to(self, host: int) -> list[int]:
        return [
            n for n, slot in enumerate(self) if slot.device[0] == host and not self.specs[n].socket
        ]

    def _is_dead_end(self, slot: int) -> bool:
        return name_of(self.specs[slot]) in self._dead_ends

"""Taking turns on devices with other runs."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Callable

from ..devices import locks
from ..devices.locks import Outcome
from ..util.errors import CiResultsError
from ..util.text import one_line
from .hosts import HostLink

POLL_SECONDS = 0.1


class DeviceLocks:
    def __init__(self, folder: Path, who: str, say: Callable[[str], None]) -> None:
        self._folder = str(folder)
        self._who = f"{who} (pid {os.getpid()})"
        self._say = say
        self._held: set[tuple[HostLink, str]] = set()
        self._announced: set[tuple[HostLink, str]] = set()

    def path(self, host: HostLink, device: str) -> str:
        identity = next(card.identity for card in host.facts.pool.devices if card.id == device)
        return locks.lock_path(self._folder, identity)

    def request(self, host: HostLink, devices: Iterable[str]) -> Callable[[], Outcome]:
        """The call to make on the host. Pass its result to ``note``."""
        host.holds_locks = True
        wanted = (device for device in devices if (host, device) not in self._held)
        paths = {device: self.path(host, device) for device in wanted}
        return partial(locks.take_all_or_none, paths, self._who)

    def note(self, host: HostLink, devices: Iterable[str], outcome: Outcome | None) -> bool:
        """Returns whether the devices are ours. ``outcome`` is None if the host is lost."""
        if outcome is None:
            return False
        if outcome.busy_device is None:
            self._held.update((host, device) for device in devices)
            return True
        self._check_not_ours(host, outcome.busy_device, outcome.holder)
        if (host, outcome.busy_device) not in self._announced:
            self._announced.add((host, outcome.busy_device))
            where = f"device {outcome.busy_device} on host {host.facts.name}"
            self._say(f"ciresults: waiting for {where}, in use by {outcome.holder}")
        return False

    def _check_not_ours(self, host: HostLink, device: str, holder: str) -> None:
        """Devices without a UUID have the same lock file on every host."""
        path = self.path(host, device)
        others = (other for other, name in self._held if self.path(other, name) == path)
        other = next((other for other in others if other is not host), None)
        if other and holder == one_line(self._who):
            raise CiResultsError(
                f"{host.facts.name} and {other.facts.name} share the lock {path}, so this run "
                "would wait for itself; give --ci-lock-dir a folder that each host has to itself"
            )

    def wait_for(self, devices: Sequence[tuple[HostLink, str]]) -> None:
        """Before a run without our scheduler. It has no limit, as another run may take hours."""
        self.release(self._held.difference(devices))
        while not self._try_take(devices):
            self.release_all()  # two runs that each held a part would wait for ever
            for host, _ in devices:
                if host.is_lost:
                    raise CiResultsError(
                        f"lost the connection to {host.facts.name} while waiting for its devices"
                    )
            time.sleep(POLL_SECONDS)

    def _try_take(self, devices: Sequence[tuple[HostLink, str]]) -> bool:
        for host in sorted({host for host, _ in devices}, key=lambda host: host.facts.name):
            names = [name for owner, name in devices if owner is host]
            if not self.note(host, names, host.call(self.request(host, names))):
                return False
        return True

    def release(self, devices: Iterable[tuple[HostLink, str]]) -> None:
        for host, device in self._held.intersection(devices):
            self._held.remove((host, device))
            host.send(locks.release, self.path(host, device))

    def release_all(self) -> None:
        self.release(self._held)

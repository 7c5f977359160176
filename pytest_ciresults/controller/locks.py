"""Taking turns on devices with other runs."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Callable

from ..devices import locks
from ..util.errors import CiResultsError
from .hosts import HostLink

POLL_SECONDS = 0.1

HostDevice = tuple[HostLink, str]


class DeviceLocks:
    def __init__(self, folder: Path, who: str, say: Callable[[str], None]) -> None:
        self._folder = str(folder)
        self._who = f"{who} (pid {os.getpid()})"
        self._say = say
        self._held: set[HostDevice] = set()
        self._announced: set[HostDevice] = set()

    def path(self, host: HostLink, device: str) -> str:
        identity = next(each.identity for each in host.facts.pool.devices if each.id == device)
        return locks.lock_path(self._folder, identity)

    def try_take(self, devices: Iterable[HostDevice]) -> bool:
        """All or none. Every run tries in the same order, so two cannot keep spoiling each other's try."""
        taken: list[HostDevice] = []
        for host, device in sorted(
            set(devices) - self._held, key=lambda each: (each[0].facts.name, self.path(*each))
        ):
            host.holds_locks = True
            holder = host.run(locks.try_acquire, self.path(host, device), self._who)
            if holder or host.is_lost:
                self.release(taken)
                if holder and (host, device) not in self._announced:
                    self._announced.add((host, device))
                    self._say(
                        f"ciresults: waiting for device {device} on host {host.facts.name}, in use by {holder}"
                    )
                return False
            self._held.add((host, device))
            taken.append((host, device))
        return True

    def wait_for(self, devices: Sequence[HostDevice]) -> None:
        """For a run whose workers our planner does not start. It has no limit, as another run may take hours."""
        self.release(self._held - set(devices))
        while not self.try_take(devices):
            if lost := next((host for host, _ in devices if host.is_lost), None):
                raise CiResultsError(
                    f"lost the connection to {lost.facts.name} while waiting for its devices"
                )
            time.sleep(POLL_SECONDS)

    def release(self, devices: Iterable[HostDevice]) -> None:
        for host, device in self._held.intersection(devices):
            self._held.remove((host, device))
            host.run(locks.release, self.path(host, device))

    def release_all(self) -> None:
        self.release(self._held)

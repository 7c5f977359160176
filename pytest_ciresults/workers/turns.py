"""Taking turns on devices with other runs. A run never waits while it holds a device that it is not using."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Callable

from ..devices import locks
from ..util.errors import CiResultsError
from .hosts import Host

POLL_SECONDS = 0.1

Claim = tuple[Host, str]
"""A host, and the id of one of its devices."""


class Turns:
    def __init__(self, folder: Path, who: str, say: Callable[[str], None]) -> None:
        self._folder = str(folder)
        self._who = f"{who} (pid {os.getpid()})"
        self._say = say
        self._held: set[Claim] = set()
        self._announced: set[Claim] = set()

    def paths(self, host: Host, devices: Sequence[str]) -> tuple[str, ...]:
        identities = {device.id: device.identity for device in host.facts.pool.devices}
        return tuple(locks.lock_path(self._folder, identities[each]) for each in devices)

    def try_take(self, claims: Iterable[Claim]) -> bool:
        """All or none. Every run tries in the same order, so two cannot keep spoiling each other's try."""
        before = set(self._held)
        for claim in sorted(set(claims) - before, key=lambda each: (each[0].facts.name, self._path(each))):
            host, device = claim
            if not host.reachable:
                raise CiResultsError(f"--ci-lock-devices cannot reach {host.facts.name}; use --px in place of socket=")
            holder = host.run(locks.try_acquire, self._path(claim), self._who)
            if holder:
                self.keep_only(before)
                if claim not in self._announced:
                    self._announced.add(claim)
                    self._say(f"ciresults: waiting for device {device} on {host.facts.name}, in use by {holder}")
                return False
            self._held.add(claim)
        return True

    def wait_for_any(self, choices: Sequence[Sequence[Claim]]) -> list[bool]:
        """Which of the choices were taken, once at least one was."""
        while not any(taken := [self.try_take(claims) for claims in choices]):
            time.sleep(POLL_SECONDS)
        return taken

    def keep_only(self, claims: Iterable[Claim] = ()) -> None:
        for claim in self._held - set(claims):
            self._held.remove(claim)
            claim[0].run(locks.release, self._path(claim))

    def _path(self, claim: Claim) -> str:
        return self.paths(claim[0], [claim[1]])[0]

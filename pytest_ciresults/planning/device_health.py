"""Telling a bad card from a bad case, by where failed cases go on to pass."""

from __future__ import annotations

from dataclasses import dataclass

from .jobs import Device

WAITS_AFTER = 2
GUILTY_AFTER = 3


@dataclass
class _Failure:
    process: str
    passed_elsewhere: bool = False


class Suspicion:
    """Keeps, for each device, the cases that have failed on it since one last passed there.

    A case that never passes is its own explanation, and is struck off. A bad card fails at once and would
    drain the queue, so a device with two failures waits until their retries have ended. With three that
    passed elsewhere it is guilty, unless one process had them all: a failed kernel can spoil a process on a good card.
    """

    def __init__(self) -> None:
        self._streaks: dict[Device, dict[int, _Failure]] = {}

    def __bool__(self) -> bool:
        return bool(self._streaks)

    def failed(self, case: int, device: Device, process: str) -> None:
        self._streaks.setdefault(device, {})[case] = _Failure(process)

    def passed(self, case: int, device: Device) -> None:
        self.acquit(device)
        for streak in self._streaks.values():
            if case in streak:
                streak[case].passed_elsewhere = True

    def strike_off(self, case: int) -> None:
        for device, streak in list(self._streaks.items()):
            if streak.pop(case, None) and not streak:
                self.acquit(device)

    def acquit(self, device: Device) -> None:
        self._streaks.pop(device, None)

    def doubts(self, device: Device) -> bool:
        return device in self._streaks

    def waiting(self) -> set[Device]:
        return {
            device
            for device, streak in self._streaks.items()
            if len(streak) >= WAITS_AFTER
            and not all(each.passed_elsewhere for each in streak.values())
        }

    def guilty(self) -> dict[Device, list[int]]:
        """With the cases that are the evidence."""
        found = {}
        for device, streak in self._streaks.items():
            cases = [case for case, failure in streak.items() if failure.passed_elsewhere]
            if len(cases) >= GUILTY_AFTER and len({streak[case].process for case in cases}) > 1:
                found[device] = cases
        return found

"""Telling a bad card from a bad case, by where failed cases go on to pass."""

from __future__ import annotations

from dataclasses import dataclass

from .jobs import Device

FAILURES_TO_PAUSE = 2
FAILURES_TO_RETIRE = 3


@dataclass
class _Failure:
    process: str
    passed_elsewhere: bool = False


class DeviceHealth:
    """Finds the devices on which cases fail that pass elsewhere.

    Each device has a streak: the cases that have failed on it since a case last passed there. A
    pass on the device ends its streak. A case that never passes says nothing about any device, and
    is taken out of every streak.

    A bad card fails each case at once, and would drain the queue. So a device with a streak of two
    is paused until the retries of those cases have ended. A device is bad once three cases of its
    streak have passed elsewhere. They must have failed in more than one process, since a failed
    kernel can spoil a process on a good card.

    Attributes:
        _streaks: By device, then by case. No streak is empty.
    """

    def __init__(self) -> None:
        self._streaks: dict[Device, dict[int, _Failure]] = {}

    @property
    def has_failures(self) -> bool:
        return bool(self._streaks)

    def has_failures_on(self, device: Device) -> bool:
        return device in self._streaks

    def failed(self, case: int, device: Device, process: str) -> None:
        self._streaks.setdefault(device, {})[case] = _Failure(process)

    def passed(self, case: int, device: Device) -> None:
        self.forget_device(device)
        for streak in self._streaks.values():
            if case in streak:
                streak[case].passed_elsewhere = True

    def forget_case(self, case: int) -> None:
        for device, streak in list(self._streaks.items()):
            streak.pop(case, None)
            if not streak:
                self.forget_device(device)

    def forget_device(self, device: Device) -> None:
        self._streaks.pop(device, None)

    def devices_to_pause(self) -> set[Device]:
        devices = set()
        for device, streak in self._streaks.items():
            awaits_retry = any(not failure.passed_elsewhere for failure in streak.values())
            if len(streak) >= FAILURES_TO_PAUSE and awaits_retry:
                devices.add(device)
        return devices

    def bad_devices(self) -> dict[Device, list[int]]:
        """Each with the cases that failed on it and passed elsewhere."""
        bad = {}
        for device, streak in self._streaks.items():
            cases = [case for case, failure in streak.items() if failure.passed_elsewhere]
            processes = {streak[case].process for case in cases}
            if len(cases) >= FAILURES_TO_RETIRE and len(processes) > 1:
                bad[device] = cases
        return bad

"""On which device a warm worker should run a failed case again."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .allocation import Allocation
from .batches import Batch
from .device_health import DeviceHealth
from .jobs import Device
from .workers import Workers


class RetryPlacement:
    """A retry waits for one of the best devices that the run has, even if a worse one is free.

    A device can have three drawbacks. From the worst to the mildest:

    1. Another run holds its lock, and may do so for long.
    2. The case has failed on it.
    3. Another case has failed on it, and none has passed there since.

    The best devices are those with the least drawbacks, so there always is one. Once a worker has
    left to make way for the retry, the retry stays with that worker's device while it is open.
    """

    def __init__(self, workers: Workers, allocation: Allocation, health: DeviceHealth) -> None:
        self._workers = workers
        self._allocation = allocation
        self._health = health

    def allows(self, device: Device, retry: Batch) -> bool:
        candidates = [device, *(self._workers.usable_devices() - self._allocation.paused)]
        kept_for = retry.kept_for
        if kept_for is not None and kept_for in candidates and self._allocation.is_open(kept_for):
            return device == kept_for
        return device in self.best_of(candidates, retry.avoid)

    def best_of(self, devices: Sequence[Device], failed_on: Collection[Device]) -> list[Device]:
        drawbacks = {device: self._drawbacks(device, failed_on) for device in devices}
        least = min(drawbacks.values(), default=None)
        return [device for device in devices if drawbacks[device] == least]

    def _drawbacks(self, device: Device, failed_on: Collection[Device]) -> tuple[bool, bool, bool]:
        return (
            device in self._allocation.contested,
            device in failed_on,
            self._health.has_failures_on(device),
        )

"""Retiring devices: on the word of ``conftest.py``, on the planner's evidence, or with their host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable

import pytest

from ..planning.jobs import Device
from ..util.text import one_line
from .dispatcher import Dispatcher
from .executors.base import Executor
from .hosts import HostLink


class DeviceHealth:
    def __init__(self, dispatcher: Dispatcher, retire: Callable[[Device], None]) -> None:
        """``retire`` tells the planner."""
        self._dispatcher = dispatcher
        self._config, self._fleet = dispatcher.config, dispatcher.fleet
        self._retire = retire
        self._retired: set[Device] = set()

    @property
    def has_hook(self) -> bool:
        return bool(self._config.hook.pytest_ciresults_device_healthy.get_hookimpls())

    def check(self, executor: Executor) -> None:
        name = executor.worker.host.facts.name
        for device in executor.devices if executor.worker.briefing.devices else ():
            if device not in self._retired and (
                complaint := _complaint_about(self._config, name, device[1])
            ):
                self._give_up(
                    [device], f"device {device[1]} on {name} {complaint}, and was retired"
                )

    def tell_of_bad_card(self, device: Device, nodeids: Sequence[str]) -> None:
        self._retired.add(device)
        where = f"device {device[1]} on {self._fleet.hosts[device[0]].facts.name}"
        evidence = f"{len(nodeids)} cases in a row failed there and passed elsewhere ({', '.join(nodeids[:5])})"
        self._dispatcher.record.remark(one_line(f"{where} was retired: {evidence}"))

    def lose(self, host: HostLink) -> None:
        """Without its agent, a host's locks are gone and nobody can tell how its workers end."""
        number = self._fleet.hosts.index(host)
        devices = {slot.device for slot in self._fleet.slots if slot.device[0] == number}
        devices.update((number, name) for name in host.facts.pool.ids)
        self._give_up(
            sorted(devices),
            f"lost the connection to {host.facts.name}; its devices are no longer used",
        )

    def _give_up(self, devices: Sequence[Device], remark: str) -> None:
        self._dispatcher.record.remark(remark)
        self._retired.update(devices)
        for device in devices if not self._dispatcher.is_ending else ():
            self._retire(device)


def _complaint_about(config: pytest.Config, host: str, device: str) -> str | None:
    """Why the device must be retired, if it must. The hook is the user's own code, and has no time limit."""
    try:
        healthy = config.hook.pytest_ciresults_device_healthy(
            config=config, device=device, host=host
        )
    except Exception as error:  # such as a probe that timed out on a wedged driver
        return one_line(f"could not be checked (pytest_ciresults_device_healthy raised {error!r})")
    return None if healthy is None or healthy else "is unhealthy"

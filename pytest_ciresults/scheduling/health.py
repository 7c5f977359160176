"""Asking ``conftest.py`` whether a device can still be trusted."""

from __future__ import annotations

from collections.abc import Sequence

import pytest

from ..recording.catalog import warn
from ..util.text import one_line


class Health:
    def __init__(self, config: pytest.Config, remarks: list[str]) -> None:
        self._config = config
        self._hook = config.hook.pytest_ciresults_device_healthy
        self._remarks = remarks
        self._retired: set[tuple[str, str]] = set()

    @property
    def can_ask(self) -> bool:
        return bool(self._hook.get_hookimpls())

    def unhealthy(self, host: str, devices: Sequence[str]) -> list[str]:
        """Those of ``devices`` that must be retired now."""
        found = []
        for device in devices:
            if (host, device) not in self._retired and (complaint := self._complaint(host, device)):
                self._retired.add((host, device))
                found.append(device)
                self._remarks.append(f"device {device} on {host} {complaint}, and was retired")
                warn(self._config, self._remarks[-1])
        return found

    def _complaint(self, host: str, device: str) -> str | None:
        try:
            healthy = self._hook(config=self._config, device=device, host=host)
        except Exception as error:  # such as a probe that timed out on a wedged driver
            return one_line(f"could not be checked (pytest_ciresults_device_healthy raised {error!r})")
        return None if healthy is None or healthy else "is unhealthy"

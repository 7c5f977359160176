"""Asking ``conftest.py`` whether a device can still be trusted."""

from __future__ import annotations

import pytest

from ..util.text import one_line


def can_check_health(config: pytest.Config) -> bool:
    return bool(config.hook.pytest_ciresults_device_healthy.get_hookimpls())


def complaint_about(config: pytest.Config, host: str, device: str) -> str | None:
    """Why the device must be retired, if it must. The hook is the user's own code, and has no time limit."""
    try:
        healthy = config.hook.pytest_ciresults_device_healthy(config=config, device=device, host=host)
    except Exception as error:  # such as a probe that timed out on a wedged driver
        return one_line(f"could not be checked (pytest_ciresults_device_healthy raised {error!r})")
    return None if healthy is None or healthy else "is unhealthy"

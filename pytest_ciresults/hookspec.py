"""Hooks for ``conftest.py``. The command line wins over them, and they win over the ini file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .results.records import Case


@pytest.hookspec(firstresult=True)
def pytest_ciresults_environment(config: pytest.Config) -> tuple[str | None, str | None] | None:
    """Return this host's address and env type. None for either keeps the detected one."""


@pytest.hookspec(firstresult=True)
def pytest_ciresults_devices(config: pytest.Config) -> Sequence[str | int] | None:
    """Return the ids of the devices to run on."""


@pytest.hookspec(firstresult=True)
def pytest_ciresults_device_env(
    config: pytest.Config, devices: Sequence[str]
) -> Mapping[str, str] | None:
    """Return the environment variables that show a process exactly ``devices``."""


@pytest.hookspec(firstresult=True)
def pytest_ciresults_device_healthy(config: pytest.Config, device: str, host: str) -> bool | None:
    """Return False to retire ``device``.

    Asked on the controller after a failure or a crash on it.
    """


@pytest.hookspec(firstresult=True)
def pytest_ciresults_memory_used(
    config: pytest.Config, devices: Sequence[str], pids: Sequence[int]
) -> int | None:
    """Return the bytes that the processes ``pids`` use now, on the fullest of ``devices``.

    Called from a thread.
    """


@pytest.hookspec(firstresult=True)
def pytest_ciresults_level(item: pytest.Item) -> str | None:
    """Return the Case Level of ``item``."""


@pytest.hookspec(firstresult=True)
def pytest_ciresults_needs(item: pytest.Item) -> Mapping[str, Any] | None:
    """Return what ``item`` needs, as a dict with the keywords of ``ci_needs``.

    A ``ci_needs`` on the case wins.
    """


@pytest.hookspec
def pytest_ciresults_case_finished(config: pytest.Config, case: Case) -> None:
    """Receive a case's record, on the controller, once its row is written."""


@pytest.hookspec(firstresult=True)
def pytest_ciresults_normalize_hits(hits: list[Any], golden_path: Path) -> Sequence[Any] | None:
    """Return the watchpoint hits to compare.

    Called for the golden's hits and for the actual ones.
    """

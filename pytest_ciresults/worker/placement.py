"""Where this process runs its cases: on which host, and on which devices."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

import pytest

from ..config.settings import settings_of
from ..devices import ports
from ..devices.assignment import CiDevice
from ..devices.launchers import rank_of
from ..devices.pool import detect_platform
from ..devices.survey import survey
from ..devices.visibility import device_of_rank, single_inherited_device
from ..protocol.messages import Placed
from ..protocol.worker_config import Role, RunConfig, View, WorkerConfig
from ..results.records import NO_DEVICE
from ..util.errors import CiResultsError
from ..util.text import storable

_KEY = pytest.StashKey[Placed]()
_WORKER_CONFIG = pytest.StashKey[WorkerConfig]()


def placement_of(config: pytest.Config) -> Placed:
    """Also answers in a run with none of our options, for the fixtures."""
    if _KEY not in config.stash:
        worker_id = getattr(config, "workerinput", {}).get("workerid", "")
        slot = re.sub(r"\D", "", worker_id) or "0"
        host = survey(None, settings_of(config).ci_platform, pin=False)
        run = RunConfig({}, launched=rank_of(os.environ, in_own_test=True))
        place(config, WorkerConfig(Role.MAIN, run, host=host, slot=int(slot)))
    return config.stash[_KEY]


def assignment(config: pytest.Config) -> Iterator[CiDevice]:
    """The value of ``ci_device``, for as long as its port is reserved."""
    placed = placement_of(config)
    worker_config = config.stash[_WORKER_CONFIG]
    if worker_config.rank is not None:
        rank = worker_config.rank
    elif worker_config.run.launched:
        rank = worker_config.run.launched.number
    else:
        rank = 0
    reserved = () if worker_config.port else ports.reserve(1)
    try:
        port = worker_config.port or reserved[0]
        local_rank = worker_config.layout.local_rank if worker_config.layout else None
        yield CiDevice(placed.devices, placed.platform, port, rank, local_rank)
    finally:
        ports.release(reserved)


def place(config: pytest.Config, worker_config: WorkerConfig) -> Placed:
    assert worker_config.host
    host = worker_config.host
    settings = settings_of(config)
    config.stash[_WORKER_CONFIG] = worker_config
    platform, devices = _platform_and_devices(config, worker_config)
    hook_ip, hook_env_type = _environment_from_hook(config)

    def choose(key: str, from_hook: str | None, detected: str) -> str:
        """The command line wins over the hook, and the hook over the ini file."""
        option: str | None = getattr(settings, key)
        if key in settings.from_command_line:
            chosen = option or from_hook or detected
        else:
            chosen = from_hook or option or detected
        return storable(chosen.strip()) or detected

    placed = Placed(
        ip=re.sub(r"[.:]", "_", choose("ci_env_ip", hook_ip, host.ip)),
        env_type=choose("ci_env_type", hook_env_type, host.env_type),
        platform=platform,
        devices=devices,
    )
    config.stash[_KEY] = placed
    return placed


def _platform_and_devices(
    config: pytest.Config, worker_config: WorkerConfig
) -> tuple[str, tuple[str, ...]]:
    assert worker_config.host
    if worker_config.view is View.NONE:
        return "cpu", (NO_DEVICE,)
    if worker_config.devices:
        return worker_config.host.pool.platform, worker_config.devices
    # Nothing is pinned, so the process's own variables count. --tx or conftest.py may set them.
    platform = settings_of(config).ci_platform
    if platform == "auto":
        platform = detect_platform(os.environ)
    device = single_inherited_device(platform, os.environ)
    launched = worker_config.run.launched
    if launched and (launched.is_certain or not device):
        device = device_of_rank(platform, os.environ, launched.local + worker_config.slot)
    if device:
        return platform, (device,)
    return worker_config.host.pool.platform, (str(worker_config.slot),)


def _environment_from_hook(config: pytest.Config) -> tuple[str | None, str | None]:
    answer = config.hook.pytest_ciresults_environment(config=config)
    if answer is None:
        return None, None
    if isinstance(answer, (tuple, list)) and len(answer) == 2:
        ip, env_type = (None if part is None else str(part) for part in answer)
        return ip, env_type
    raise CiResultsError(
        f"pytest_ciresults_environment returned {answer!r}; return (address, env type)"
    )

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
        slot = re.sub(r"\D", "", getattr(config, "workerinput", {}).get("workerid", "")) or "0"
        host = survey(None, settings_of(config).ci_platform, pin=False)
        run = RunConfig({}, launched=rank_of(os.environ, in_own_test=True))
        place(
            config,
            WorkerConfig(Role.MAIN, run, host, int(slot)),
        )
    return config.stash[_KEY]


def assignment(config: pytest.Config) -> Iterator[CiDevice]:
    """The value of ``ci_device``, for as long as its port is reserved."""
    placed, worker_config = placement_of(config), config.stash[_WORKER_CONFIG]
    rank = (
        worker_config.run.launched.number
        if worker_config.run.launched and worker_config.rank is None
        else worker_config.rank or 0
    )
    reserved = () if worker_config.port else ports.reserve(1)
    try:
        yield CiDevice(placed.devices, placed.platform, worker_config.port or reserved[0], rank)
    finally:
        ports.release(reserved)


def place(config: pytest.Config, worker_config: WorkerConfig) -> Placed:
    assert worker_config.host
    settings, host, config.stash[_WORKER_CONFIG] = (
        settings_of(config),
        worker_config.host,
        worker_config,
    )
    platform, devices = host.pool.platform, worker_config.devices
    if worker_config.view is View.NONE:
        platform, devices = "cpu", (NO_DEVICE,)
    elif not devices:
        # A worker's own variables count, which `--tx` or conftest.py may have set.
        seen = (
            detect_platform(os.environ) if settings.ci_platform == "auto" else settings.ci_platform
        )
        inherited = single_inherited_device(seen, os.environ)
        if worker_config.run.launched and (worker_config.run.launched.is_certain or not inherited):
            inherited = device_of_rank(
                seen, os.environ, worker_config.run.launched.local + worker_config.slot
            )
        platform, devices = (
            (seen, (inherited,)) if inherited else (platform, (str(worker_config.slot),))
        )
    hook_ip, hook_env_type = _environment_from_hook(config)

    def choose(key: str, from_hook: str | None, detected: str) -> str:
        option: str | None = getattr(settings, key)
        first, second = (
            (option, from_hook) if key in settings.from_command_line else (from_hook, option)
        )
        return storable((first or second or detected).strip()) or detected

    ip = re.sub(r"[.:]", "_", choose("ci_env_ip", hook_ip, host.ip))
    config.stash[_KEY] = Placed(
        ip, choose("ci_env_type", hook_env_type, host.env_type), platform, devices
    )
    return config.stash[_KEY]


def _environment_from_hook(config: pytest.Config) -> tuple[str | None, str | None]:
    answer = config.hook.pytest_ciresults_environment(config=config)
    if answer is None:
        return None, None
    if isinstance(answer, (tuple, list)) and len(answer) == 2:
        ip, env_type = (None if each is None else str(each) for each in answer)
        return ip, env_type
    raise CiResultsError(
        f"pytest_ciresults_environment returned {answer!r}; return (address, env type)"
    )

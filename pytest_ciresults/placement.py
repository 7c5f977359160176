"""Where this process runs its cases: on which host, and on which devices."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Callable, NamedTuple

import pytest

from .config.settings import settings_of
from .devices.ids import parse_device_list
from .devices.pool import Pool, detect_platform
from .devices.survey import Survey, survey
from .devices.visibility import single_inherited_device
from .util.errors import CiResultsError
from .util.text import storable


class Placement(NamedTuple):
    ip: str
    env_type: str
    platform: str
    devices: tuple[str, ...]


_KEY = pytest.StashKey[Placement]()


def placement_of(config: pytest.Config) -> Placement:
    """Also answers in a run with none of our options, for the fixtures."""
    if _KEY not in config.stash:
        lane = re.sub(r"\D", "", getattr(config, "workerinput", {}).get("workerid", "")) or "0"
        place(config, survey(None, settings_of(config).ci_platform, pin=False), (), int(lane))
    return config.stash[_KEY]


def place(config: pytest.Config, host: Survey, pinned: Sequence[str], lane: int) -> Placement:
    settings = settings_of(config)
    platform, devices = host.pool.platform, tuple(pinned)
    if not devices:
        # A worker's own variables count, which `--tx` or conftest.py may have set.
        seen = detect_platform(os.environ) if settings.ci_platform == "auto" else settings.ci_platform
        inherited = single_inherited_device(seen, os.environ)
        platform, devices = (seen, (inherited,)) if inherited else (platform, (str(lane),))
    hook_ip, hook_env_type = _environment_from_hook(config)

    def choose(key: str, from_hook: str | None, detected: str) -> str:
        option: str | None = getattr(settings, key)
        first, second = (option, from_hook) if key in settings.from_command_line else (from_hook, option)
        return storable((first or second or detected).strip()) or detected

    ip = re.sub(r"[.:]", "_", choose("ci_env_ip", hook_ip, host.ip))
    config.stash[_KEY] = Placement(ip, choose("ci_env_type", hook_env_type, host.env_type), platform, devices)
    return config.stash[_KEY]


def _environment_from_hook(config: pytest.Config) -> tuple[str | None, str | None]:
    answer = config.hook.pytest_ciresults_environment(config=config)
    if answer is None:
        return None, None
    if isinstance(answer, (tuple, list)) and len(answer) == 2:
        ip, env_type = (None if each is None else str(each) for each in answer)
        return ip, env_type
    raise CiResultsError(f"pytest_ciresults_environment returned {answer!r}; return (address, env type)")


class DeviceRequest(NamedTuple):
    pin: bool
    ids: tuple[str, ...] | None = None
    """None for all that a host has."""


def requested_devices(config: pytest.Config) -> DeviceRequest:
    """A list on the command line, else the hook's, else the ini file's. ``auto`` asks the hook too."""
    settings = settings_of(config)
    text = settings.ci_devices
    named = text is not None and text.strip() != "auto"
    ids = parse_device_list(text) if text is not None and named else None
    if named and "ci_devices" in settings.from_command_line:
        return DeviceRequest(True, ids)
    if settings.parent is not None and text is None:
        return DeviceRequest(False)  # it keeps its parent's device
    answer = config.hook.pytest_ciresults_devices(config=config)
    if answer is None:
        return DeviceRequest(text is not None, ids)
    listed = parse_device_list(answer) if isinstance(answer, str) else tuple(map(str, answer))
    if not listed or len(set(listed)) < len(listed) or not all(re.fullmatch(r"[^+\s]+", each) for each in listed):
        raise CiResultsError(
            f"pytest_ciresults_devices returned {answer!r}; return one or more distinct ids without + or spaces"
        )
    return DeviceRequest(True, listed)


def variables_for(config: pytest.Config, pool: Pool, ids: Sequence[str]) -> dict[str, str]:
    """What shows a process exactly the devices ``ids``."""
    return _variables_from_hook(config, ids) or pool.variables(ids)


def _variables_from_hook(config: pytest.Config, ids: Sequence[str]) -> dict[str, str] | None:
    settings = settings_of(config)
    if "ci_platform" in settings.from_command_line and settings.ci_platform not in ("auto", "cpu"):
        return None
    answer = config.hook.pytest_ciresults_device_env(config=config, devices=list(ids))
    if answer is not None and not isinstance(answer, Mapping):
        raise CiResultsError(f"pytest_ciresults_device_env returned {answer!r}; return a dict of variables")
    return {str(name): str(value) for name, value in answer.items()} if answer else None


def describe_devices(config: pytest.Config, pool: Pool, ids: Sequence[str]) -> str:
    """The header's words for the devices in use, and for how a process is shown its own."""
    from_hook = _variables_from_hook(config, ids[:1])
    names = ", ".join(from_hook or pool.variables(ids[:1]))
    listed = f"{'device' if len(ids) == 1 else 'devices'} {','.join(ids)}"
    if from_hook:
        return f"{listed}, pinned by {names} (from pytest_ciresults_device_env)"
    if pool.platform == "cpu":
        return f"{listed} (cpu), set in {names}; the ids are only labels, and no accelerator is pinned"
    return f"{listed} ({pool.platform}), pinned by {names}"


def set_variables(values: Mapping[str, str | None]) -> Callable[[], None]:
    """Change the environment, where None removes a variable. Returns what undoes the change."""
    before = {name: os.environ.get(name) for name in values}
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value

    def undo() -> None:
        set_variables(before)

    return undo

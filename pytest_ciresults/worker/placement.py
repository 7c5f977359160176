"""Where this process runs its cases: on which host, and on which devices."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

import pytest

from ..config.settings import settings_of
from ..devices.pool import detect_platform
from ..devices.survey import Survey, survey
from ..devices.visibility import single_inherited_device
from ..protocol.messages import Placed
from ..util.errors import CiResultsError
from ..util.text import storable

_KEY = pytest.StashKey[Placed]()


def placement_of(config: pytest.Config) -> Placed:
    """Also answers in a run with none of our options, for the fixtures."""
    if _KEY not in config.stash:
        slot = re.sub(r"\D", "", getattr(config, "workerinput", {}).get("workerid", "")) or "0"
        place(config, survey(None, settings_of(config).ci_platform, pin=False), (), int(slot))
    return config.stash[_KEY]


def place(config: pytest.Config, host: Survey, pinned: Sequence[str], slot: int) -> Placed:
    settings = settings_of(config)
    platform, devices = host.pool.platform, tuple(pinned)
    if not devices:
        # A worker's own variables count, which `--tx` or conftest.py may have set.
        seen = detect_platform(os.environ) if settings.ci_platform == "auto" else settings.ci_platform
        inherited = single_inherited_device(seen, os.environ)
        platform, devices = (seen, (inherited,)) if inherited else (platform, (str(slot),))
    hook_ip, hook_env_type = _environment_from_hook(config)

    def choose(key: str, from_hook: str | None, detected: str) -> str:
        option: str | None = getattr(settings, key)
        first, second = (option, from_hook) if key in settings.from_command_line else (from_hook, option)
        return storable((first or second or detected).strip()) or detected

    ip = re.sub(r"[.:]", "_", choose("ci_env_ip", hook_ip, host.ip))
    config.stash[_KEY] = Placed(ip, choose("ci_env_type", hook_env_type, host.env_type), platform, devices)
    return config.stash[_KEY]


def _environment_from_hook(config: pytest.Config) -> tuple[str | None, str | None]:
    answer = config.hook.pytest_ciresults_environment(config=config)
    if answer is None:
        return None, None
    if isinstance(answer, (tuple, list)) and len(answer) == 2:
        ip, env_type = (None if each is None else str(each) for each in answer)
        return ip, env_type
    raise CiResultsError(f"pytest_ciresults_environment returned {answer!r}; return (address, env type)")

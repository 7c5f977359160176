"""Everything that a run needs to know of a host, gathered on that host."""

from __future__ import annotations

import os
import socket
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from . import machine
from .cores import Cores, find_cores
from .pool import Pool, describe_unpinned, find_pool


class Survey(NamedTuple):
    name: str
    ip: str
    env_type: str
    temp_dir: str
    pool: Pool
    cores: Cores | None = None
    """None where nothing is pinned."""
    hostname: str = ""
    """The machine's own. ``name`` may be Slurm's for it."""


class SurveyRequest(NamedTuple):
    wanted: tuple[str, ...] | None
    """None for all devices that the host has."""
    platform: str
    pin: bool


def survey(wanted: Sequence[str] | None, platform: str, pin: bool) -> Survey:
    if pin:
        pool = find_pool(wanted, platform, os.environ)
    else:
        pool = describe_unpinned(platform, os.environ)
    return Survey(
        name=socket.gethostname(),
        ip=machine.address(),
        env_type=machine.env_type(pool),
        temp_dir=tempfile.gettempdir(),
        pool=pool,
        cores=find_cores() if pin else None,
        hostname=socket.gethostname(),
    )

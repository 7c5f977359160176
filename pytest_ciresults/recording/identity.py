"""Who and what a run is."""

from __future__ import annotations

import os
import platform
import sys
import time
from pathlib import Path

import pytest

from .. import __version__
from ..config.settings import Settings
from ..devices.launchers import Rank
from ..results.ci_identity import ci_identity
from ..results.liveness import this_machine
from ..results.records import Process, Run
from ..util.text import storable
from .code import repository_of


def new_run(start: float, settings: Settings, rootdir: Path, rank: Rank | None) -> Run:
    versions = {
        "python": platform.python_version(),
        "pytest": pytest.__version__,
        "ciresults": __version__,
    }
    if "xdist" in sys.modules:
        versions["xdist"] = sys.modules["xdist"].__version__
    local = time.localtime(start)
    return Run(
        id=os.urandom(6).hex(),
        start=start,
        utc_offset=local.tm_gmtoff,
        timezone=local.tm_zone,
        label=storable(settings.ci_label) if settings.ci_label else None,
        rootdir=storable(_within_repository(rootdir)),
        versions=versions,
        ci=ci_identity(os.environ),
        process=Process(this_machine(), os.getpid()),
        command=_command(settings, rank),
    )


def _command(settings: Settings, rank: Rank | None) -> tuple[str, ...]:
    """With those of our options that can decide a case's result. Other options may hold secrets."""
    command = rank.command() if rank and rank.has_launcher and rank.is_certain else ["pytest"]
    if settings.ci_devices and settings.ci_platform != "auto":
        command.append(f"--ci-platform={settings.ci_platform}")
    if settings.ci_standalone:
        command.append("--ci-standalone")
    if settings.ci_timeout:
        command.append(f"--ci-timeout={settings.ci_timeout:g}")
    if not settings.ci_widen:
        command.append("--ci-no-widen")
    elif "ci_widen" in settings.given:
        command.append("--ci-widen")
    return tuple(command)


def _within_repository(rootdir: Path) -> str:
    """Annotations need paths from the repository's root, or without git from the workspace."""
    root = repository_of(rootdir) or Path(os.environ.get("GITHUB_WORKSPACE") or rootdir)
    return rootdir.relative_to(root).as_posix() if root in rootdir.parents else ""

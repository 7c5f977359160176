"""Who and what a run is. Only these named variables are read from the environment."""

from __future__ import annotations

import os
import platform
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import pytest

from .. import __version__
from ..results.records import Run
from ..text import storable

_GITHUB = {
    "workflow": "GITHUB_WORKFLOW",
    "job": "GITHUB_JOB",
    "run_number": "GITHUB_RUN_NUMBER",
    "run_id": "GITHUB_RUN_ID",
    "attempt": "GITHUB_RUN_ATTEMPT",
    "trigger": "GITHUB_EVENT_NAME",
    "sha": "GITHUB_SHA",
    "actor": "GITHUB_ACTOR",
    "repository": "GITHUB_REPOSITORY",
}


def new_run(start: float, label: str | None, rootdir: Path) -> Run:
    versions = {"python": platform.python_version(), "pytest": pytest.__version__, "ciresults": __version__}
    if "xdist" in sys.modules:
        versions["xdist"] = sys.modules["xdist"].__version__
    local = time.localtime(start)
    return Run(
        id=os.urandom(6).hex(),
        start=start,
        utc_offset=local.tm_gmtoff,
        timezone=local.tm_zone,
        label=storable(label) if label else None,
        rootdir=storable(_within_repository(rootdir)),
        versions=versions,
        ci=_ci_identity(os.environ),
    )


def _ci_identity(environ: Mapping[str, str]) -> dict[str, str]:
    known = {key: environ[name] for key, name in _GITHUB.items() if environ.get(name)}
    if not known:
        return {}
    ref = environ.get("GITHUB_REF", "").removeprefix("refs/heads/").removeprefix("refs/tags/")
    known["branch"] = environ.get("GITHUB_HEAD_REF") or ref
    if environ.get("GITHUB_SERVER_URL") and known.keys() >= {"repository", "run_id"}:
        known["url"] = f"{environ['GITHUB_SERVER_URL']}/{known['repository']}/actions/runs/{known['run_id']}"
    return {"provider": "github", **{key: storable(value) for key, value in known.items() if value}}


def _within_repository(rootdir: Path) -> str:
    """Annotations need paths from the repository's root. A checkout without git has only the workspace."""
    roots = [folder for folder in (rootdir, *rootdir.parents) if os.path.exists(folder / ".git")]
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or rootdir)
    root = roots[0] if roots else workspace
    return rootdir.relative_to(root).as_posix() if root in rootdir.parents else ""

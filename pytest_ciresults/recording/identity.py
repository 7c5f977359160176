"""Who and what a run is."""

from __future__ import annotations

import os
import platform
import sys
import time
from pathlib import Path

import pytest

from .. import __version__
from ..results.ci_identity import ci_identity
from ..results.records import Run
from ..util.text import storable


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
        ci=ci_identity(os.environ),
    )


def _within_repository(rootdir: Path) -> str:
    """Annotations need paths from the repository's root. A checkout without git has only the workspace."""
    roots = [folder for folder in (rootdir, *rootdir.parents) if os.path.exists(folder / ".git")]
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or rootdir)
    root = roots[0] if roots else workspace
    return rootdir.relative_to(root).as_posix() if root in rootdir.parents else ""

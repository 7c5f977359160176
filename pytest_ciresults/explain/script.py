"""What ``ciresults explain`` and its plugin, in a pytest that it has started, tell each other."""

from __future__ import annotations

from typing import NamedTuple

from ..devices.pool import Pool

PLUGIN = f"{__package__}.plugin"
SCRIPT_VARIABLE = "PYTEST_CIRESULTS_SCRIPT"
"""The path of a pickled ``Script``."""
GO = "go"
"""The name of a file beside it. It has the moment from which ``delay`` counts."""


class Script(NamedTuple):
    cases: tuple[str, ...] | None = None
    """The node ids to run, in this order and in one process. None leaves that to pytest."""
    devices: int = 1
    """How many that process gets."""
    ready: str = ""
    """If set, a file to make once it has collected. It then waits for ``GO``."""
    delay: float = 0.0
    report: str = ""
    """If set, no case runs, and this file gets a pickled ``Suite``."""


class Suite(NamedTuple):
    """What only a pytest in the checkout can know."""

    pool: Pool
    host: str
    lock_folder: str
    ini_file: str | None
    test_files: tuple[str, ...]
    """The patterns by which pytest finds them."""
    plugins: frozenset[str]
    asks_for_workers: bool
    """Whether the ini file has ``-n``."""

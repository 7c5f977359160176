"""Run pytest across accelerators, and record, explain and compare what happened.

The names in ``__all__`` are the whole public API. They load on first use, because this
package is imported by every pytest run of whoever installs it.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .devices.assignment import CiDevice
    from .errors import CiResultsError
    from .goldens.fixture import GoldenWatchpoints
    from .results.records import Attempt, Case
    from .watchpoints.comparison import Comparison, compare_hits
    from .watchpoints.files import dump_hits, load_hits
    from .watchpoints.hits import Hit, HitParameter

__version__ = "0.1.0"

__all__ = [
    "Attempt",
    "Case",
    "CiDevice",
    "CiResultsError",
    "Comparison",
    "GoldenWatchpoints",
    "Hit",
    "HitParameter",
    "compare_hits",
    "dump_hits",
    "load_hits",
]

_HOMES = {
    "Attempt": "results.records",
    "Case": "results.records",
    "CiDevice": "devices.assignment",
    "CiResultsError": "errors",
    "Comparison": "watchpoints.comparison",
    "GoldenWatchpoints": "goldens.fixture",
    "Hit": "watchpoints.hits",
    "HitParameter": "watchpoints.hits",
    "compare_hits": "watchpoints.comparison",
    "dump_hits": "watchpoints.files",
    "load_hits": "watchpoints.files",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

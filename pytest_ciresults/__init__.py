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
    from .results.findings import Finding
    from .results.legs import Leg, Results, load_results
    from .results.records import Attempt, Case, Run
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
    "Finding",
    "GoldenWatchpoints",
    "Hit",
    "HitParameter",
    "Leg",
    "Results",
    "Run",
    "compare_hits",
    "dump_hits",
    "load_hits",
    "load_results",
]

_HOMES = {
    "Attempt": "results.records",
    "Case": "results.records",
    "CiDevice": "devices.assignment",
    "CiResultsError": "errors",
    "Comparison": "watchpoints.comparison",
    "Finding": "results.findings",
    "GoldenWatchpoints": "goldens.fixture",
    "Hit": "watchpoints.hits",
    "HitParameter": "watchpoints.hits",
    "Leg": "results.legs",
    "Results": "results.legs",
    "Run": "results.records",
    "compare_hits": "watchpoints.comparison",
    "dump_hits": "watchpoints.files",
    "load_hits": "watchpoints.files",
    "load_results": "results.legs",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

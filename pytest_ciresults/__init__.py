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
    from .results.records import Attempt, Case

__version__ = "0.1.0"

__all__ = ["Attempt", "Case", "CiDevice", "CiResultsError"]

_HOMES = {
    "Attempt": "results.records",
    "Case": "results.records",
    "CiDevice": "devices.assignment",
    "CiResultsError": "errors",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

"""Run pytest across accelerators, and record, explain and compare what happened.

The names in ``__all__`` are the whole public API. They load on first use, because this
package is imported by every pytest run of whoever installs it.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .devices.assignment import CiDevice
    from .reports.outputs import (
        export_results,
        render_summary,
        render_trends,
        write_report,
        write_trends,
    )
    from .reports.summary import Summary, summarize
    from .results.difference import Difference, diff_results
    from .results.findings import Finding
    from .results.load import Leg, Results, load_results
    from .results.merging import merge_results
    from .results.records import Attempt, Case, Run
    from .results.repeats import only_last
    from .results.trends.analysis import find_trends
    from .results.trends.records import Trends
    from .results.validation import Validation, validate
    from .util.errors import CiResultsError
    from .watchpoints.compare.comparison import Comparison, compare_hits
    from .watchpoints.evaluate.evaluation import evaluate_dump, evaluate_watchpoints
    from .watchpoints.evaluate.watchpoint import Watchpoint
    from .watchpoints.files import dump_hits, load_hits
    from .watchpoints.hits import Hit, HitParameter
    from .watchpoints.model.watch import ModelWatch, watch_model
    from .watchpoints.plugin.fixture import GoldenWatchpoints

__version__ = "0.5.0"


class _OrdinaryImports:
    """Imports our modules with Python's own loader, ahead of pytest's.

    pytest rewrites the assertions of a plugin's whole package, and so passes over the bytecode
    that pip has compiled. Where it cannot cache its own, as in a read-only image, every worker
    would parse our modules anew.
    """

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_ciresults.") else None


if "pytest" in sys.modules:
    sys.meta_path.insert(0, _OrdinaryImports())

__all__ = [
    "Attempt",
    "Case",
    "CiDevice",
    "CiResultsError",
    "Comparison",
    "Difference",
    "Finding",
    "GoldenWatchpoints",
    "Hit",
    "HitParameter",
    "Leg",
    "ModelWatch",
    "Results",
    "Run",
    "Summary",
    "Trends",
    "Validation",
    "Watchpoint",
    "compare_hits",
    "diff_results",
    "dump_hits",
    "evaluate_dump",
    "evaluate_watchpoints",
    "export_results",
    "find_trends",
    "load_hits",
    "load_results",
    "merge_results",
    "only_last",
    "render_summary",
    "render_trends",
    "summarize",
    "validate",
    "watch_model",
    "write_report",
    "write_trends",
]

_HOMES = {
    "Attempt": "results.records",
    "Case": "results.records",
    "CiDevice": "devices.assignment",
    "CiResultsError": "util.errors",
    "Comparison": "watchpoints.compare.comparison",
    "Difference": "results.difference",
    "Finding": "results.findings",
    "GoldenWatchpoints": "watchpoints.plugin.fixture",
    "Hit": "watchpoints.hits",
    "HitParameter": "watchpoints.hits",
    "Leg": "results.load",
    "ModelWatch": "watchpoints.model.watch",
    "Results": "results.load",
    "Run": "results.records",
    "Summary": "reports.summary",
    "Trends": "results.trends.records",
    "Validation": "results.validation",
    "Watchpoint": "watchpoints.evaluate.watchpoint",
    "compare_hits": "watchpoints.compare.comparison",
    "diff_results": "results.difference",
    "dump_hits": "watchpoints.files",
    "evaluate_dump": "watchpoints.evaluate.evaluation",
    "evaluate_watchpoints": "watchpoints.evaluate.evaluation",
    "export_results": "reports.outputs",
    "find_trends": "results.trends.analysis",
    "load_hits": "watchpoints.files",
    "load_results": "results.load",
    "merge_results": "results.merging",
    "only_last": "results.repeats",
    "render_summary": "reports.outputs",
    "render_trends": "reports.outputs",
    "summarize": "reports.summary",
    "validate": "results.validation",
    "watch_model": "watchpoints.model.watch",
    "write_report": "reports.outputs",
    "write_trends": "reports.outputs",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

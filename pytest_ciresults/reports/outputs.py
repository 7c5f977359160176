"""The public way to each output."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from ..results.csv.grid import is_result_file
from ..results.legs import AnyPath, Results
from ..util.atomic import replacing, write_errors
from ..util.errors import CiResultsError
from .ctrf import as_ctrf
from .html import as_html
from .junit import as_junit
from .markdown import as_markdown
from .plain import as_json, as_text
from .summary import Summary, summarize


def render_summary(summary: Summary, format: Literal["text", "markdown", "json"] = "text") -> str:
    if format not in ("text", "markdown", "json"):
        raise CiResultsError(f"format={format!r}: choose text, markdown or json")
    return as_text(summary) if format == "text" else as_json(summary) if format == "json" else as_markdown(summary)


def write_report(results: Results, output: AnyPath, summary: Summary | None = None) -> None:
    """Write the HTML page. Pass a ``summary`` of the same results to show artifacts or a stricter gate."""
    _write(output, [as_html(results, summary or summarize(results), Path(output).parent)])


def export_results(results: Results, output: AnyPath, to: Literal["junit", "ctrf"]) -> None:
    if to not in ("junit", "ctrf"):
        raise CiResultsError(f"to={to!r}: choose junit or ctrf")
    _write(output, as_junit(results) if to == "junit" else as_ctrf(results))


def _write(output: AnyPath, parts: Iterable[str]) -> None:
    target = Path(output)
    if os.path.realpath(target).lower().endswith((".csv", ".jsonl")) or is_result_file(target):
        raise CiResultsError(f"{output} looks like a result file, which this would destroy; give another path")
    with write_errors(target), replacing(target) as file:
        file.writelines(map(str.encode, parts))

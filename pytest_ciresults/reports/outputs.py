"""The public way to each output."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from ..results.csv.grid import is_result_file
from ..results.load import AnyPath, Results
from ..results.trends.records import Trends
from ..util.atomic import replacing, write_errors
from ..util.errors import CiResultsError
from .ctrf import as_ctrf
from .gate import incompleteness
from .html import as_html
from .junit import as_junit
from .markdown import as_markdown
from .plain import as_json, as_text
from .summary import Summary, summarize
from .trends.formats import trends_as_json, trends_as_markdown, trends_as_text
from .trends.page import trends_as_html
from .trends.quarantine import as_quarantine


def render_summary(summary: Summary, format: Literal["text", "markdown", "json"] = "text") -> str:
    if format == "text":
        return as_text(summary)
    if format == "markdown":
        return as_markdown(summary)
    if format == "json":
        return as_json(summary)
    raise CiResultsError(f"format={format!r}: choose text, markdown or json")


def write_report(results: Results, output: AnyPath, summary: Summary | None = None) -> None:
    """Write the HTML page.

    Pass a ``summary`` of the same results to show artifacts or a stricter gate.
    """
    _write(output, [as_html(results, summary or summarize(results), Path(output).parent)])


def render_trends(trends: Trends, format: Literal["text", "markdown", "json"] = "text") -> str:
    renderers = {"text": trends_as_text, "markdown": trends_as_markdown, "json": trends_as_json}
    if format not in renderers:
        raise CiResultsError(f"format={format!r}: choose text, markdown or json")
    return renderers[format](trends)


def write_trends(trends: Trends, output: AnyPath) -> None:
    _write(output, [trends_as_html(trends)])


def write_quarantine(trends: Trends, output: AnyPath) -> None:
    _write(output, [as_quarantine(trends)])


def export_results(
    results: Results,
    output: AnyPath,
    to: Literal["junit", "ctrf"],
    summary: Summary | None = None,
    *,
    suite_per_device: bool = False,
) -> None:
    """With a ``summary`` of the same results, each of its problems becomes a failing entry."""
    problems = incompleteness(results) if summary is None else summary.problems
    if to == "junit":
        _write(output, as_junit(results, problems, suite_per_device))
    elif to == "ctrf":
        _write(output, as_ctrf(results, problems))
    else:
        raise CiResultsError(f"to={to!r}: choose junit or ctrf")


def _write(output: AnyPath, parts: Iterable[str]) -> None:
    target = Path(output)
    if os.path.realpath(target).lower().endswith((".csv", ".jsonl")) or is_result_file(target):
        raise CiResultsError(
            f"{output} looks like a result file, which this would destroy; give another path"
        )
    with write_errors(target), replacing(target) as file:
        file.writelines(map(str.encode, parts))

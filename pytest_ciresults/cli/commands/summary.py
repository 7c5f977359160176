"""Summarise results, and fail unless the whole run was good.

It fails on a failing case, a run that did not finish, a missing shard or leg, too few passes or
too many skips.
"""

from __future__ import annotations

import argparse
import os
import sys
from dataclasses import replace

from ...reports.github import publish
from ...reports.outputs import render_summary
from ...reports.summary import summarize_part
from ...results.ci_identity import ci_identity
from ...results.load import Results
from ...util.errors import CiResultsError
from ..arguments import add_format, add_gate, add_paths, results_at, summary_of

EXAMPLE = "ciresults summary out --expect gpu --expect npu --format markdown"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    add_format(parser, "markdown", "json")
    parser.add_argument(
        "--github", action="store_true", help="write the step summary, annotations and step outputs"
    )
    add_gate(parser)


def run(arguments: argparse.Namespace) -> bool:
    # GitHub's runner reads annotations from both streams. They must stay out of Markdown or JSON.
    log = sys.stdout if arguments.format == "text" else sys.stderr
    try:
        summary = summary_of(results_at(arguments.paths, arguments), arguments)
    except CiResultsError as error:
        if arguments.github:  # a later step that reads the status must find one
            publish(summarize_part(Results((), ()), [str(error)]), log, os.environ)
        raise
    if arguments.github and not summary.ci:
        summary = replace(summary, ci=ci_identity(os.environ))
    try:
        print(render_summary(summary, arguments.format))
    finally:
        if arguments.github:
            publish(summary, log, os.environ)
    return summary.status == "success"

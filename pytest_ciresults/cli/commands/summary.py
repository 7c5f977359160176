"""Tell a run, and be its gate.

It fails on a failing case, a run that did not finish, a missing shard or leg, or too few passes.
"""

from __future__ import annotations

import argparse
import os
import sys
from dataclasses import replace

from ...reports.github import publish
from ...reports.outputs import render_summary
from ...results.ci_identity import ci_identity
from ...results.legs import load_results
from ..arguments import add_gate, add_paths, spelling, summary_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    parser.add_argument("--format", choices=("text", "markdown", "json"), default="text", help="default: text")
    parser.add_argument("--github", action="store_true", help="write the step summary, annotations and step outputs")
    add_gate(parser)


def run(arguments: argparse.Namespace) -> bool:
    summary = summary_of(load_results(arguments.paths, **spelling(arguments)), arguments)
    if arguments.github and not summary.ci:
        summary = replace(summary, ci=ci_identity(os.environ))
    print(render_summary(summary, arguments.format))
    if arguments.github:  # the runner reads both streams, and stdout may be going to a file
        publish(summary, sys.stdout if arguments.format == "text" else sys.stderr, os.environ)
    return summary.status == "success"

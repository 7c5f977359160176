"""Find flaky, broken and slower cases, and sick devices, in many runs.

It exits 0 whatever it finds.
"""

from __future__ import annotations

import argparse

from ...reports.outputs import render_trends, write_quarantine, write_trends
from ...results.trends.analysis import find_trends
from ..arguments import add_format, add_paths, output_path, spelling

EXAMPLE = "ciresults trends nights -o trends.html --quarantine-file flaky.txt"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser, "a folder of results, such as one for each night")
    add_format(parser, "markdown", "json")
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="FILE",
        type=output_path,
        help="also write a page with each case's history",
    )
    add(
        "--quarantine-file",
        metavar="FILE",
        type=output_path,
        help="also write the flaky cases, for --ci-quarantine",
    )


def run(arguments: argparse.Namespace) -> bool:
    trends = find_trends(arguments.paths, **spelling(arguments))
    if arguments.output:
        write_trends(trends, arguments.output)
    if arguments.quarantine_file:
        write_quarantine(trends, arguments.quarantine_file)
    print(render_trends(trends, arguments.format))
    return True

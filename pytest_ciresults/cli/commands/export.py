"""Write results as JUnit XML or CTRF, with their devices."""

from __future__ import annotations

import argparse

from ...reports.outputs import export_results
from ..arguments import add_output, add_paths, some_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    parser.add_argument("--to", choices=("junit", "ctrf"), required=True, help="the format")
    add_output(parser, "the file to write")


def run(arguments: argparse.Namespace) -> bool:
    export_results(some_results(arguments.paths, arguments), arguments.output, arguments.to)
    return True

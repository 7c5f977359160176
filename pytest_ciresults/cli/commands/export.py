"""Write results as JUnit XML or CTRF, with their devices.

With any of the gate's options, whatever else fails the gate, such as a missing shard, becomes
a failing entry too.
"""

from __future__ import annotations

import argparse

from ...reports.outputs import export_results
from ..arguments import add_gate, add_output, add_paths, some_results, summary_of

EXAMPLE = "ciresults export out --to junit -o junit.xml"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    parser.add_argument("--to", choices=("junit", "ctrf"), required=True, help="the format")
    add_output(parser, "the file to write")
    parser.add_argument(
        "--suite-per-device",
        action="store_true",
        help="name JUnit's suites after host and device too",
    )
    add_gate(parser)


def run(arguments: argparse.Namespace) -> bool:
    results = some_results(arguments.paths, arguments)
    summary = None
    if arguments.expect or arguments.min_passed is not None or arguments.max_skipped is not None:
        summary = summary_of(results, arguments)
    export_results(
        results,
        arguments.output,
        arguments.to,
        summary,
        suite_per_device=arguments.suite_per_device,
    )
    return True

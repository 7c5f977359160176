"""Write a run as one HTML page that works offline, with a timeline of its devices.

The page shows the verdict that `ciresults summary` would give. This command exits 0 either way.
"""

from __future__ import annotations

import argparse

from ...reports.outputs import write_report
from ..arguments import add_gate, add_output, add_paths, some_results, summary_of

EXAMPLE = "ciresults report out -o report.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    add_output(parser, "the page to write")
    add_gate(parser)


def run(arguments: argparse.Namespace) -> bool:
    results = some_results(arguments.paths, arguments)
    write_report(results, arguments.output, summary_of(results, arguments))
    return True

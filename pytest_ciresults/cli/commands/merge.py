"""Join shards and legs into one result file, with their journals.

Rows are renumbered by start time. The output may be one of the inputs.
"""

from __future__ import annotations

import argparse

from ...results.merging import merge_results
from ..arguments import add_output, add_paths, spelling, tell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    add_output(parser, "the CSV to write")


def run(arguments: argparse.Namespace) -> bool:
    findings = merge_results(arguments.paths, arguments.output, **spelling(arguments))
    tell(findings)
    # An unfinished run stays one in the output. Damage does not, so this is the only place to fail on it.
    return not any(each.severity == "error" and each.kind != "unfinished" for each in findings)

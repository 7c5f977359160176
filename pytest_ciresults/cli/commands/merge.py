"""Join shards and legs into one result file, with their journals.

Rows are renumbered by start time. The output may be one of the inputs.
"""

from __future__ import annotations

import argparse

from ...results.merging import merge_results
from ..arguments import add_output, add_paths, spelling, tell

EXAMPLE = "ciresults merge shard1.csv shard2.csv -o all.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    add_output(parser, "the CSV to write")


def run(arguments: argparse.Namespace) -> bool:
    findings = merge_results(arguments.paths, arguments.output, **spelling(arguments))
    tell(findings)
    return not any(finding.is_damage for finding in findings)

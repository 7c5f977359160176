"""Check result CSVs, journals, goldens, summaries, watchpoint settings and timing caches.

Each is held to its schema, and to what a schema cannot see: numbering, times, and whether the run finished.
"""

from __future__ import annotations

import argparse

from ...results.validation import validate
from ...util.text import counted, one_line
from ..arguments import add_paths, spelling

EXAMPLE = "ciresults validate out --strict"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser, "a file, or a folder to search")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")


def run(arguments: argparse.Namespace) -> bool:
    validations = validate(arguments.paths, **spelling(arguments))
    for each in validations:
        for finding in each.findings:
            print(finding)
        severities = [finding.severity for finding in each.findings]
        counts = [
            counted(severities.count(word), word)
            for word in ("error", "warning")
            if word in severities
        ]
        print(
            one_line(
                ", ".join(
                    [f"{each.path}: {'valid' if each.valid else 'invalid'} {each.kind}", *counts]
                )
            )
        )
    return all(not each.findings if arguments.strict else each.valid for each in validations)

"""Check result CSVs, journals, goldens, summaries, watchpoint settings and timing caches.

Each is held to its schema, and to what a schema cannot see: numbering, times, and whether the run
finished.
"""

from __future__ import annotations

import argparse

from ...results.validation import Validation, validate
from ...util.text import counted, one_line
from ..arguments import add_paths, spelling

EXAMPLE = "ciresults validate out --strict"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser, "a file, or a folder to search")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too")


def run(arguments: argparse.Namespace) -> bool:
    validations = validate(arguments.paths, **spelling(arguments))
    for validation in validations:
        for finding in validation.findings:
            print(finding)
        print(one_line(_verdict(validation)))
    if arguments.strict:
        return not any(validation.findings for validation in validations)
    return all(validation.valid for validation in validations)


def _verdict(validation: Validation) -> str:
    validity = "valid" if validation.valid else "invalid"
    parts = [f"{validation.path}: {validity} {validation.kind}"]
    severities = [finding.severity for finding in validation.findings]
    for severity in ("error", "warning"):
        if severity in severities:
            parts.append(counted(severities.count(severity), severity))
    return ", ".join(parts)

"""Arguments that several commands share."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import CiResultsError

if TYPE_CHECKING:
    from ..reports.summary import Summary
    from ..results.findings import Finding
    from ..results.legs import Results


def add_paths(parser: argparse.ArgumentParser, what: str = "a result CSV, or a folder of them") -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", type=Path, help=what)
    add_spelling(parser)


def add_spelling(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where a CSV leaves it open")
    group.add_argument("--date-order", choices=("dmy", "mdy"), help="whether 01/07/2025 has the day or the month first")
    group.add_argument("--decimal-mark", choices=(".", ","), metavar="MARK", help="whether 1,234 is a fraction: . or ,")


def spelling(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"date_order": arguments.date_order, "decimal_mark": arguments.decimal_mark}


def add_output(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, required=True, help=what)


def add_gate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--min-passed", metavar="N", type=int, default=1, help="fail with fewer passes (default: 1)")
    add("--expect", metavar="LABEL", action="append", default=[], help="fail without this leg; repeatable")
    add(
        "--artifact", metavar="PATH", action="extend", nargs="+", type=Path, default=[],
        help="list this file, or each in this folder, with its size and digest; repeatable",
    )  # fmt: skip


def summary_of(results: Results, arguments: argparse.Namespace) -> Summary:
    from ..reports.summary import summarize

    return summarize(results, artifacts=arguments.artifact, min_passed=arguments.min_passed, expect=arguments.expect)


def some_results(paths: Any, arguments: argparse.Namespace) -> Results:
    """For the commands that have nothing to say without a result file."""
    from ..results.legs import load_results

    results = load_results(paths, **spelling(arguments))
    if not results.legs:
        raise CiResultsError(f"there is no result file in {', '.join(map(str, paths))}; check the path")
    tell(results.findings)
    return results


def tell(findings: Iterable[Finding]) -> None:
    for finding in findings:
        print(finding, file=sys.stderr)


def non_negative(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"give a number that is 0 or more, not {text}")
    return float(text)

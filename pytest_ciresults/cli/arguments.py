"""Arguments that several commands share."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config.options import duration
from ..util.errors import CiResultsError

if TYPE_CHECKING:
    from ..reports.summary import Summary
    from ..results.findings import Finding
    from ..results.load import Results


def path(text: str) -> Path:
    if not text:  # as from an unset variable; Path would take it for the current folder
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def output_path(text: str) -> Path:
    if text == "-" or text.endswith("/"):
        raise argparse.ArgumentTypeError(f"give the name of a file, not {text}")
    return path(text)


def add_paths(
    parser: argparse.ArgumentParser, what: str = "a result CSV, or a folder of them"
) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", type=path, help=what)
    add_spelling(parser)


def add_spelling(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where a CSV leaves it open")
    group.add_argument(
        "--date-order",
        choices=("dmy", "mdy", "ymd"),
        help="the order of day, month and year in 01/07/25",
    )
    group.add_argument(
        "--decimal-mark",
        choices=(".", ","),
        metavar="MARK",
        help="whether 1,234 is a fraction: . or ,",
    )
    add_encoding(group)


def add_encoding(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--encoding", metavar="NAME", help="read the files as gbk, cp1252 or the like"
    )


def spelling(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "date_order": arguments.date_order,
        "decimal_mark": arguments.decimal_mark,
        "encoding": arguments.encoding,
    }


def add_output(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=output_path, required=True, help=what
    )


def add_format(parser: argparse.ArgumentParser, *choices: str) -> None:
    parser.add_argument(
        "--format", choices=("text", *choices), default="text", help="how to print (default: text)"
    )


def add_gate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what a good run must have").add_argument
    add("--min-passed", metavar="N", type=int, help="require this many passed cases (default: 1)")
    add(
        "--max-skipped",
        metavar="N",
        help="allow each leg this many skipped cases, or a share such as 10%%",
    )
    add(
        "--only-last",
        action="store_true",
        help="where a later run did a case again, count only the last",
    )
    add(
        "--expect",
        metavar="LABEL",
        action="append",
        default=[],
        help="require this leg; repeatable",
    )
    parser.add_argument(
        "--artifact",
        metavar="PATH",
        action="append",
        type=path,
        default=[],
        help="list this file, or each in this folder, with its size and digest; repeatable",
    )


def summary_of(results: Results, arguments: argparse.Namespace) -> Summary:
    from ..reports.summary import summarize

    return summarize(
        results,
        artifacts=arguments.artifact,
        min_passed=1 if arguments.min_passed is None else arguments.min_passed,
        expect=arguments.expect,
        max_skipped=arguments.max_skipped,
    )


def results_at(paths: Sequence[Path], arguments: argparse.Namespace) -> Results:
    from ..results.load import load_results
    from ..results.repeats import only_last

    results = load_results(paths, **spelling(arguments))
    return only_last(results) if getattr(arguments, "only_last", False) else results


def some_results(paths: Sequence[Path], arguments: argparse.Namespace) -> Results:
    """For the commands that have nothing to say without a result file."""
    results = results_at(paths, arguments)
    if not results.legs:
        listed = ", ".join(map(str, paths))
        raise CiResultsError(f"there is no result file in {listed}; check the path")
    tell(results.findings)
    return results


def tell(findings: Iterable[Finding]) -> None:
    for finding in findings:
        print(finding, file=sys.stderr)


def seconds(text: str) -> float:
    try:
        return duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}, not {text}") from None


def non_negative(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"give a number that is 0 or more, not {text}")
    return float(text)

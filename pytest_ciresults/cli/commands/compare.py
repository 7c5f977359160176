"""Compare watchpoint hits with goldens.

In folders, x_expected.json pairs with x_actual.json, x.json or x_expected.json.
"""

from __future__ import annotations

import argparse
import sys
from typing import Any

from ...util.errors import CiResultsError
from ...util.text import inert_json, one_line
from ...watchpoints.compare.comparison import compare
from ...watchpoints.compare.explain import as_json, explain
from ...watchpoints.compare.rules import Rules, check_rules
from ...watchpoints.files import load_hits
from ...watchpoints.folders import SUFFIX, Pair, pair_files
from ..arguments import add_encoding, add_format, path

EXAMPLE = "ciresults compare tests/golden outputs --rtol 1e-5"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("golden", metavar="GOLDEN", type=path, help="a golden, or a folder of them")
    parser.add_argument(
        "actual", metavar="ACTUAL", type=path, help="the debugger's output, or a folder of them"
    )
    parser.add_argument(
        "--rtol",
        metavar="NUMBER",
        type=float,
        help="allow actual_value this relative error (default: 1e-6, and 1e-4 in a fingerprint)",
    )
    parser.add_argument(
        "--atol",
        metavar="NUMBER",
        type=float,
        help="allow actual_value this absolute error (default: 0, and 1e-7 in a fingerprint)",
    )
    parser.add_argument("--ordered", action="store_true", help="require the same order")
    parser.add_argument(
        "--ignore-op-ids", action="store_true", help="ignore the number in names like Add-op369"
    )
    add_encoding(parser)
    add_format(parser, "json")


def run(arguments: argparse.Namespace) -> bool:
    rules = check_rules(
        Rules(arguments.rtol, arguments.atol, arguments.ordered, arguments.ignore_op_ids)
    )
    if not arguments.golden.exists():
        raise CiResultsError(
            f"{arguments.golden} does not exist; give a golden, or a folder of them"
        )
    pairs = pair_files(
        arguments.golden, arguments.actual, warn=lambda text: print(one_line(text), file=sys.stderr)
    )
    outcomes = [_judge(pair, rules, arguments.encoding) for pair in pairs]
    for folder in sorted({each.parent for each in arguments.golden.glob(f"*/*{SUFFIX}")}):
        print(one_line(f"{folder}: a subfolder, so its goldens are not compared"), file=sys.stderr)
    entries = [entry for entry, _ in outcomes]
    good = all(entry["status"] == "matched" for entry in entries)
    if arguments.format == "json":
        print(inert_json({"ok": good, "goldens": entries}))
    else:
        for entry, words in outcomes:
            if entry["status"] != "unusable":
                print(f"{one_line(entry['golden'])}: {words}")
    if unusable := [words for entry, words in outcomes if entry["status"] == "unusable"]:
        raise CiResultsError("\n".join(unusable))
    return good


def _judge(pair: Pair, rules: Rules, encoding: str | None) -> tuple[dict[str, Any], str]:
    entry = {"golden": str(pair.golden), "actual": pair.output and str(pair.output)}
    if pair.output is None:
        return {**entry, "status": "no output"}, "there is no output for this golden"
    if not pair.golden.exists():
        return {
            **entry,
            "status": "no golden",
        }, f"there is no golden for {one_line(str(pair.output))}"
    try:
        comparison = compare(
            load_hits(pair.golden, encoding=encoding),
            load_hits(pair.output, encoding=encoding),
            rules,
        )
    except CiResultsError as error:
        return {**entry, "status": "unusable", "error": str(error)}, str(error)
    return {
        **entry,
        "status": "matched" if comparison else "differing",
        **as_json(comparison),
    }, explain(comparison)

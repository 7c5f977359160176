"""Compare watchpoint hits with goldens.

In folders, x_expected.json pairs with x_actual.json, x.json or x_expected.json.
"""

from __future__ import annotations

import argparse
import sys
from typing import Any, NamedTuple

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
        help="allow actual_value this relative error (default: 1e-6, or a fingerprint's own)",
    )
    parser.add_argument(
        "--atol",
        metavar="NUMBER",
        type=float,
        help="allow actual_value this absolute error (default: 0)",
    )
    parser.add_argument("--ordered", action="store_true", help="require the same order")
    parser.add_argument(
        "--ignore-op-ids", action="store_true", help="ignore the number in names like Add-op369"
    )
    add_encoding(parser)
    add_format(parser, "json")


def run(arguments: argparse.Namespace) -> bool:
    rules = Rules(arguments.rtol, arguments.atol, arguments.ordered, arguments.ignore_op_ids)
    rules = check_rules(rules)
    if not arguments.golden.exists():
        raise CiResultsError(
            f"{arguments.golden} does not exist; give a golden, or a folder of them"
        )
    pairs = pair_files(arguments.golden, arguments.actual, warn=_warn)
    verdicts = [_judge(pair, rules, arguments.encoding) for pair in pairs]
    for folder in sorted({golden.parent for golden in arguments.golden.glob(f"*/*{SUFFIX}")}):
        _warn(f"{folder}: a subfolder, so its goldens are not compared")
    good = all(verdict.status == "matched" for verdict in verdicts)
    if arguments.format == "json":
        print(inert_json({"ok": good, "goldens": list(map(_entry, pairs, verdicts))}))
    else:
        for pair, verdict in zip(pairs, verdicts):
            if verdict.status != "unusable":
                print(f"{one_line(str(pair.golden))}: {verdict.explanation}")
    if errors := [verdict.explanation for verdict in verdicts if verdict.status == "unusable"]:
        raise CiResultsError("\n".join(errors))
    return good


def _warn(text: str) -> None:
    print(one_line(text), file=sys.stderr)


class _Verdict(NamedTuple):
    status: str
    explanation: str
    details: dict[str, Any]
    """What the JSON has besides the paths and the status."""


def _judge(pair: Pair, rules: Rules, encoding: str | None) -> _Verdict:
    if pair.output is None:
        return _Verdict("no output", "there is no output for this golden", {})
    if not pair.golden.exists():
        return _Verdict("no golden", f"there is no golden for {one_line(str(pair.output))}", {})
    try:
        expected = load_hits(pair.golden, encoding=encoding)
        actual = load_hits(pair.output, encoding=encoding)
        comparison = compare(expected, actual, rules)
    except CiResultsError as error:
        return _Verdict("unusable", str(error), {"error": str(error)})
    status = "matched" if comparison else "differing"
    return _Verdict(status, explain(comparison), as_json(comparison))


def _entry(pair: Pair, verdict: _Verdict) -> dict[str, Any]:
    return {
        "golden": str(pair.golden),
        "actual": None if pair.output is None else str(pair.output),
        "status": verdict.status,
        **verdict.details,
    }

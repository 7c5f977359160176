"""List what changed between two runs.

It fails on new failures, and if the new run is incomplete, as its missing cases may hide some.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import asdict

from ...reports.gate import incompleteness_beside
from ...results.difference import KINDS, CaseChange, Difference, diff_results
from ...util.text import counted, inert, inert_json, one_line
from ..arguments import add_format, add_spelling, non_negative, path, seconds, some_results

EXAMPLE = "ciresults diff last-night tonight --fail-on-slower"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("base", metavar="BASE", type=path, help="the earlier result CSV, or a folder of them")
    add("new", metavar="NEW", type=path, help="the later one")
    add = parser.add_argument_group("what counts as slower").add_argument
    add(
        "--slower-ratio",
        metavar="RATIO",
        type=non_negative,
        default=1.5,
        help="count a case as slower only above this ratio (default: 1.5)",
    )
    add(
        "--slower-floor",
        metavar="SECONDS",
        type=seconds,
        default=1.0,
        help="count a case as slower only if it takes this much longer (default: 1)",
    )
    add = parser.add_argument_group("what fails, besides new failures").add_argument
    add(
        "--fail-on-slower",
        action="store_true",
        help="fail on slower cases too, even if the whole run was slower",
    )
    add("--fail-on-skipped", action="store_true", help="fail on newly skipped cases too")
    add("--fail-on-removed", action="store_true", help="fail on cases that the new run lacks too")
    add_format(parser, "json")
    add_spelling(parser)


def run(arguments: argparse.Namespace) -> bool:
    base = some_results([arguments.base], arguments)
    new = some_results([arguments.new], arguments)
    difference = diff_results(
        base, new, slower_ratio=arguments.slower_ratio, slower_floor=arguments.slower_floor
    )
    problems = incompleteness_beside(base, new)
    if arguments.format == "json":
        print(inert_json({**asdict(difference), "problems": problems}))
    else:
        print(inert("\n".join(_lines(difference, problems, arguments))))
    return not problems and not _fails(difference, arguments)


def _fails(difference: Difference, arguments: argparse.Namespace) -> bool:
    is_slower = difference.slower or any(slowdown.explains for slowdown in difference.slowdowns)
    return bool(
        difference.newly_failing
        or (arguments.fail_on_slower and is_slower)
        or (arguments.fail_on_skipped and difference.newly_skipped)
        or (arguments.fail_on_removed and difference.removed)
    )


def _lines(
    difference: Difference, problems: list[str], arguments: argparse.Namespace
) -> Iterator[str]:
    for problem in problems:
        yield f"the new run is incomplete: {one_line(problem)}"
    for slowdown in difference.slowdowns:
        legs = one_line("; ".join(slowdown.legs)) or "the whole run"
        yield (
            f"{legs} was {slowdown.ratio:g} times as slow, as on a busy host; "
            f"that explains {counted(slowdown.explains, 'slower case')}, not listed below"
        )
    slower_rule = f"over {arguments.slower_ratio:g} times, and by over {arguments.slower_floor:g} s"
    for kind in KINDS:
        changes = getattr(difference, kind)
        heading = f"{len(changes)} {kind.replace('_', ' ')}"
        yield f"{heading} ({slower_rule})" if kind == "slower" else heading
        for change in changes:
            yield _line(change, kind)


def _line(change: CaseChange, kind: str) -> str:
    what = " -> ".join(filter(None, (change.before, change.after)))
    if kind == "slower":
        what = f"{change.seconds_before:.3f} s -> {change.seconds_after:.3f} s"
    where = f" in {'; '.join(change.legs)}" if change.legs else ""
    return "  " + one_line(f"{change.test}: {what}{where}")

"""List what changed between two runs.

It fails on new failures, and if the new run is incomplete, as its missing cases may hide some.
"""

from __future__ import annotations

import argparse
from dataclasses import asdict

from ...reports.gate import incompleteness_beside
from ...results.difference import KINDS, CaseChange, diff_results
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
    base, new = (some_results([each], arguments) for each in (arguments.base, arguments.new))
    ratio, floor = arguments.slower_ratio, arguments.slower_floor
    difference = diff_results(base, new, slower_ratio=ratio, slower_floor=floor)
    problems = incompleteness_beside(base, new)
    if arguments.format == "json":
        print(inert_json({**asdict(difference), "problems": problems}))
    else:
        lines = [f"the new run is incomplete: {one_line(problem)}" for problem in problems]
        for each in difference.slowdowns:
            whole = one_line("; ".join(each.legs)) or "the whole run"
            lines.append(
                f"{whole} was {each.ratio:g} times as slow, as on a busy host; "
                f"that explains {counted(each.explains, 'slower case')}, not listed below"
            )
        for kind in KINDS:
            changes = getattr(difference, kind)
            rule = f" (over {ratio:g} times, and by over {floor:g} s)" if kind == "slower" else ""
            lines += [
                f"{len(changes)} {kind.replace('_', ' ')}{rule}",
                *(_line(each, kind) for each in changes),
            ]
        print(inert("\n".join(lines)))
    return not (
        difference.newly_failing
        or problems
        or (
            arguments.fail_on_slower
            and (difference.slower or any(each.explains for each in difference.slowdowns))
        )
        or (arguments.fail_on_skipped and difference.newly_skipped)
        or (arguments.fail_on_removed and difference.removed)
    )


def _line(change: CaseChange, kind: str) -> str:
    what = " -> ".join(filter(None, (change.before, change.after)))
    if kind == "slower":
        what = f"{change.seconds_before:.3f} s -> {change.seconds_after:.3f} s"
    return "  " + one_line(
        f"{change.test}: {what}" + (f" in {'; '.join(change.legs)}" if change.legs else "")
    )

"""Tell how long recorded cases would take on other numbers of devices and shards.

It runs the real planner on their timings. pytest's start-up and collection are not counted.
"""

from __future__ import annotations

import argparse
import re
import sys

from ...planning.simulate import Prediction, Suite
from ...reports.formatting import duration
from ...reports.plain import table_lines
from ...reports.tables import UsersText, table
from ...results.csv.table import Spelling
from ...results.foreign_timings import further_cases, read_foreign_timings
from ...results.trends.archive import Archive, Recent
from ...util.errors import CiResultsError
from ...util.text import counted, inert, inert_json, one_line
from ..arguments import add_format, add_paths, spelling

EXAMPLE = "ciresults plan nights --devices 4,8,16 --shards 1,2"
MAX_COUNT = 1024  # of devices, and of shards
_HEADER = "Devices|Shards|Wall time|Idle|Ends last"


def _numbers(text: str) -> list[int]:
    if re.fullmatch(r"[0-9]{1,4}( ?, ?[0-9]{1,4})*", text):
        numbers = list(dict.fromkeys(map(int, text.split(","))))
        if all(1 <= number <= MAX_COUNT for number in numbers):
            return numbers
    raise argparse.ArgumentTypeError(f"give numbers from 1 to {MAX_COUNT}, such as 4,8,16")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser, "a result CSV, JUnit XML or .test_durations, or a folder of CSV and XML")
    add = parser.add_argument
    add(
        "--devices",
        metavar="N,N",
        type=_numbers,
        default=[1, 2, 4, 8],
        help="devices of each shard (default: 1,2,4,8)",
    )
    add(
        "--shards", metavar="N,N", type=_numbers, default=[1], help="numbers of shards (default: 1)"
    )
    add_format(parser, "json")


def run(arguments: argparse.Namespace) -> bool:
    suites = _recorded_suites(arguments)
    if not suites:
        listed = ", ".join(map(str, arguments.paths))
        raise CiResultsError(f"there is no case to plan in {listed}; check the path")
    sizes = [(devices, shards) for shards in arguments.shards for devices in arguments.devices]
    plans = {leg: [suite.on(*size) for size in sizes] for leg, suite in suites.items()}
    if arguments.format == "json":
        entries = [
            {"leg": leg, "cases": len(suites[leg].nodeids), **plan._asdict()}
            for leg, own in plans.items()
            for plan in own
        ]
        cases = {test for suite in suites.values() for test in suite.nodeids}
        print(inert_json({"cases": len(cases), "plans": entries}))
        return True
    lines: list[str] = []
    for leg, own in plans.items():
        title = counted(len(suites[leg].nodeids), "case")
        if len(plans) > 1:
            title = one_line(f"{leg}: {title}")
        rows = list(map(_row, own))
        lines += table_lines(table(title, _HEADER, rows, numeric=(0, 1, 2, 3)))
    print(inert("\n".join(lines).lstrip()))
    return True


def _row(plan: Prediction) -> tuple[str, ...]:
    size = (str(plan.devices), str(plan.shards))
    if plan.wall_seconds is None:
        why = f"{plan.limiting_case} has had {plan.needs_devices} devices"
        return (*size, "cannot run", "", UsersText(why))
    last = f"{plan.limiting_case} ({duration(plan.limiting_seconds)})"
    return (*size, duration(plan.wall_seconds), f"{plan.idle_share:.0%}", UsersText(last))


def _recorded_suites(arguments: argparse.Namespace) -> dict[str, Suite]:
    """By leg. Only result files tell of legs and dates, so any other timed case is in each."""
    foreign = read_foreign_timings(arguments.paths)
    archive = Archive(foreign.other_paths, Spelling(**spelling(arguments)))
    legs = list(archive.recent()) or [Recent("", [], set())]
    for notice in (*foreign.notices, *archive.notes):
        print(one_line(notice), file=sys.stderr)
    suites = {}
    for name, cases, tests, size_before in legs:
        if len(tests) < 0.9 * size_before:
            shrunk = (
                f"{name}: its latest run has {len(tests)} cases, and the one before {size_before}"
            )
            print(one_line(f"{shrunk}; is a shard missing?"), file=sys.stderr)
        further = further_cases(foreign.seconds, cases)
        suite = Suite([*cases, *further], tests | {case.test for case in further})
        if suite.nodeids:
            suites[name] = suite
    return suites

"""Tell how long recorded cases would take on other numbers of devices and shards.

It runs the real planner on their timings. pytest's start-up and collection are not counted.
"""

from __future__ import annotations

import argparse
import re

from ...planning.simulate import Suite
from ...reports.formatting import duration
from ...reports.plain import table_lines
from ...reports.tables import UsersText, table
from ...results.csv.table import Spelling
from ...results.trends.series import Archive
from ...util.errors import CiResultsError
from ...util.text import counted, inert, inert_json
from ..arguments import add_format, add_paths, some_results, spelling

EXAMPLE = "ciresults plan nights --devices 4,8,16 --shards 1,2"
MOST = 1024


def _numbers(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,4}( ?, ?[0-9]{1,4})*", text) or not all(
        1 <= int(n) <= MOST for n in text.split(",")
    ):
        raise argparse.ArgumentTypeError(f"give numbers from 1 to {MOST}, such as 4,8,16")
    return list(dict.fromkeys(map(int, text.split(","))))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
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
    cases = some_results(arguments.paths, arguments).cases
    suite = Suite(
        cases,
        Archive(arguments.paths, Spelling(**spelling(arguments))).latest_tests() if cases else (),
    )
    if not suite.nodeids:
        raise CiResultsError("these results have no case to plan; check the paths")
    plans = [
        suite.on(devices, shards) for shards in arguments.shards for devices in arguments.devices
    ]
    if arguments.format == "json":
        print(
            inert_json({"cases": len(suite.nodeids), "plans": [each._asdict() for each in plans]})
        )
        return True
    rows = [
        (
            str(x.devices),
            str(x.shards),
            duration(x.wall_seconds),
            f"{x.idle_share:.0%}",
            UsersText(f"{x.limiting_case} ({duration(x.limiting_seconds)})"),
        )
        for x in plans
    ]
    shown = table(
        counted(len(suite.nodeids), "case"),
        "Devices|Shards|Wall time|Idle|Ends last",
        rows,
        0,
        1,
        2,
        3,
    )
    print(inert("\n".join(table_lines(shown)).lstrip()))
    return True

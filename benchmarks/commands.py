"""`validate` beside a plain jsonschema loop, and each command from 100,000 to 1,000,000 rows."""

import argparse
import csv
import os
import random
import sys

from common import measure, show, suite, timed
from jsonschema import Draft202012Validator

from pytest_ciresults import Attempt, Run, validate
from pytest_ciresults.results.records import Start
from pytest_ciresults.results.writer import ResultWriter
from pytest_ciresults.util.schemas import load_schema

COMMANDS = [
    "validate out.csv",
    "summary out.csv",
    "merge out.csv -o merged.csv",
    "diff out.csv out.csv",
    "export out.csv --to junit -o out.xml",
    "export out.csv --to ctrf -o out.json",
    "report out.csv -o out.html",
]
DAMAGE = {
    "Result": "fine",
    "TimeCost": "-1.000",
    "Start Time": "noon",
    "Sequence": "x",
    "Device ID": "",
}


def write_run(path, rows):
    chance = random.Random(0)
    free = [1736251200.0] * 8
    files = ResultWriter(path, Run("bench", free[0], 0))
    for number in range(rows):
        device = free.index(min(free))
        seconds = round(chance.lognormvariate(0, 1), 3)
        setup, teardown = (chance.randint(1, 9) / 10_000 for _ in range(2))
        file = f"tests/test_{number // 100}.py"
        place = ("10_0_0_1", "GPU_X86_UBUNTU", (str(device),), "gw0")
        start = Start(number, free[device], f"{file}::test_op[{number}]", file, 1, "level0", *place)
        free[device] = round(free[device] + seconds, 3)
        files.started(start)
        files.ended(
            start.ended(free[device], (Attempt("pass", setup, seconds, teardown),), seconds, 0)
        )
    files.finish(max(free), 0, 0)
    files.close()


def by_jsonschema(path):
    """For each column with faults: the line of the first, and their number."""
    validator = Draft202012Validator(load_schema("results"))
    faults = {}
    with open(path, newline="") as file:
        for line, row in enumerate(csv.DictReader(file), 2):
            for error in validator.iter_errors(row):
                first, count = faults.get(error.path[0], (line, 0))
                faults[error.path[0]] = (first, count + 1)
    return faults


def against_jsonschema(folder, rows):
    chance = random.Random(1)
    with (
        open(folder / "out.csv", newline="") as source,
        open(folder / "damaged.csv", "w", newline="") as target,
    ):
        reader = csv.DictReader(source)
        writer = csv.DictWriter(target, reader.fieldnames)
        writer.writeheader()
        writer.writerows(
            {**row, **dict([chance.choice([*DAMAGE.items()])])} if chance.random() < 0.001 else row
            for row in reader
        )
    path = folder / "damaged.csv"
    ours = {
        each.kind.removeprefix("bad "): (each.line, each.count)
        for each in validate(path)[0].findings
    }
    if ours != by_jsonschema(path):
        sys.exit(f"the verdicts differ: {ours}")
    fast = timed(validate, path, repeat=3)
    plain = timed(by_jsonschema, path)
    show(
        f"validate: {rows / fast:,.0f} rows/s, jsonschema {rows / plain:,.0f}",
        f"{plain / fast:.1f} times",
        "10 times",
    )


def beside_a_release(source, rows):
    with suite({}) as folder:
        write_apart(folder, rows)
        for command in ("summary", "validate"):
            call = (sys.executable, "-m", "pytest_ciresults", command, "out.csv")
            theirs = measure("env", f"PYTHONPATH={source}", *call, cwd=folder)
            ours = measure(*call, cwd=folder)
            show(
                f"{command}: {ours.wall:.1f} s over {theirs.wall:.1f}",
                f"{ours.wall / theirs.wall:.2f}",
                "0.25",
            )
            memory = f"{command}: {ours.peak_mib:.0f} MiB over {theirs.peak_mib:.0f}"
            show(memory, f"{ours.peak_mib / theirs.peak_mib:.2f}", "0.33")


def write_apart(folder, rows):
    """In a process of its own: a child's peak memory starts at its parent's."""
    script = f"import commands as c, pathlib; c.write_run(pathlib.Path('{folder}/out.csv'), {rows})"
    measure(sys.executable, "-c", script, cwd=sys.path[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=100_000, help="the smaller size; the larger is ten times it"
    )
    parser.add_argument("--journal", action="store_true", help="keep the journal beside the CSV")
    parser.add_argument(
        "--beside",
        metavar="FOLDER",
        help="only compare with the release checked out in this folder",
    )
    arguments = parser.parse_args()
    if arguments.beside:
        return beside_a_release(os.path.abspath(arguments.beside), 10 * arguments.rows)
    costs = []
    for rows in (arguments.rows, 10 * arguments.rows):
        with suite({}) as folder:
            write_apart(folder, rows)
            if not arguments.journal:
                (folder / "out.journal.jsonl").unlink()
            costs.append(
                [
                    measure(sys.executable, "-m", "pytest_ciresults", *each.split(), cwd=folder)
                    for each in COMMANDS
                ]
            )
    for command, small, large in zip(COMMANDS, *costs):
        name = command.replace(" out.csv", "").partition(" -o")[0]
        what = f"{name}: {small.wall:.1f} s, then {large.wall:.1f} s and {large.peak_mib:.0f} MiB"
        show(what, f"{large.wall / small.wall:.1f}", "near 10")
    with suite({}) as folder:
        write_run(folder / "out.csv", arguments.rows)
        return against_jsonschema(folder, arguments.rows)


if __name__ == "__main__":
    main()

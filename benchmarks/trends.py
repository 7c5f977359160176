"""The time and peak memory of `ciresults trends` over 100 runs of 10,000 cases, with journals."""

import random
import sys
import tempfile
from pathlib import Path

from common import measure, show

from pytest_ciresults import Attempt, Run
from pytest_ciresults.results.appending import replace_run
from pytest_ciresults.results.records import Start

RUNS = 100
CASES = 10_000


def night(number, chance):
    start = 1736251200.0 + number * 86400
    cases = []
    for case in range(CASES):
        file = f"tests/test_{case // 50}.py"
        seconds = round((1 + case % 7) * chance.lognormvariate(0, 0.1), 3)
        place = ("level0", "10_0_0_1", "CPU", (str(chance.randrange(8)),), "gw0")
        began = Start(case, start + case, f"{file}::test_{case}", file, 3, *place)
        attempt = Attempt("fail" if chance.random() < 0.001 else "pass", call=seconds)
        cases.append(began.ended(began.time + seconds, (attempt,), seconds, 0))
    return Run(
        f"run{number}",
        start,
        0,
        cases=tuple(cases),
        selected=CASES,
        end=start + CASES,
        exit_status=1,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for number in range(RUNS):
            replace_run(
                Path(folder, f"{number}.csv"),
                night(number, random.Random(number)),
                keep_others=False,
            )
        cost = measure(sys.executable, "-m", "pytest_ciresults", "trends", folder)
    show(
        f"{RUNS} runs of {CASES} cases, in {cost.wall:.0f} s",
        f"{cost.peak_mib:.0f} MiB",
        "under 500 MiB",
    )

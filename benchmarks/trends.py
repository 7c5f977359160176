"""`ciresults trends` over 100 runs of 10,000 cases with journals, and its page in Chromium.

One run is bad, a card is sick in the last ten, and one case in a hundred is flaky.
"""

import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from common import measure, show
from playwright.sync_api import sync_playwright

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
        device = chance.randrange(8)
        place = ("level0", "10_0_0_1", "CPU", (str(device),), "gw0")
        rates = [0.001, 0.9 * (number == 40), 0.2 * (device == 2 and number >= 90)]
        rate = max(*rates, 0.2 * (case % 100 == 0))
        began = Start(case, start + case, f"{file}::test_{case}", file, 3, *place)
        attempt = Attempt("fail" if chance.random() < rate else "pass", call=seconds)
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


def opening(page):
    """Until a search has found the last case."""
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        tab = browser.new_page()
        began = time.perf_counter()
        tab.goto(page.as_uri())
        tab.fill("#search", f"::test_{CASES - 1}")
        assert tab.locator("#cases .name").count() == 1
        return time.perf_counter() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for number in range(RUNS):
            replace_run(
                Path(folder, f"{number}.csv"),
                night(number, random.Random(number)),
                keep_others=False,
            )
        page = Path(folder, "trends.html")
        cost = measure(sys.executable, "-m", "pytest_ciresults", "trends", folder, "-o", str(page))
        show(
            f"the page of {page.stat().st_size / 2**20:.0f} MiB opens in", f"{opening(page):.1f} s"
        )
    show(
        f"{RUNS} runs of {CASES} cases, in {cost.wall:.0f} s",
        f"{cost.peak_mib:.0f} MiB",
        "under 500 MiB",
    )

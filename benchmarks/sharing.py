"""Sharing two devices of 24 GiB by memory.

Of 240 cases, 70% need 1 to 2 GiB, 20% need 6 to 10, and 10% need 20. A figure is first start to
last end, over the bound: memory times seconds, places, or the longest case.
"""

import argparse
import random
import statistics

from common import pytest, show, suite

from pytest_ciresults import load_results

SIZE = 24
DEVICES = 2
PLACES = 8
MIB = 2**20
ON_DEVICES = ("--ci-platform=cpu", "--ci-devices=0-1", "--ci-csv=out.csv")

DECLARED = """
import time, pytest
CASES = {cases}
MARKS = [pytest.mark.ci_needs(memory=f"{{gib}}GiB") for gib, _ in CASES]
@pytest.mark.parametrize("n", [pytest.param(n, marks=mark) for n, mark in enumerate(MARKS)])
def test_case(n): time.sleep(CASES[n][1])
"""
# The process itself is part of what a case needs.
ALLOCATING = """
import mmap, time, psutil, pytest
OWN = psutil.Process().memory_info().rss
@pytest.mark.parametrize("n", range(240))
def test_case(n):
    gib, seconds = {cases}[n]
    until = time.monotonic() + seconds
    with mmap.mmap(-1, int(gib * {unit}) - OWN, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        time.sleep(max(until - time.monotonic(), 0))
"""


def made_up(seed, scale):
    chance = random.Random(seed)
    needs = (
        [chance.uniform(1, 2) for _ in range(168)]
        + [chance.uniform(6, 10) for _ in range(48)]
        + [20] * 24
    )
    chance.shuffle(needs)
    return [(round(gib, 2), round(scale * chance.lognormvariate(0, 0.6), 3)) for gib in needs]


def judged(folder, cases):
    """The time over the bound, and the share of cases that began with too little memory left."""
    rows = load_results(folder / "out.csv").cases
    need = {row: cases[int(row.name[10:-1])][0] for row in rows}
    area = sum(need[row] * row.seconds for row in rows)
    work = sum(row.seconds for row in rows)
    bound = max(area / SIZE / DEVICES, work / PLACES / DEVICES, *(row.seconds for row in rows))
    beside = (
        [x for x in rows if x.devices == row.devices and x.start <= row.start < x.end - 0.01]
        for row in rows
    )
    crowded = sum(sum(map(need.get, each)) > SIZE + 1e-6 for each in beside)
    return (max(row.end for row in rows) - min(row.start for row in rows)) / bound, crowded / len(
        rows
    )


def declared(seeds, scale):
    ratios = []
    for seed in range(seeds):
        cases = made_up(seed, scale)
        with suite({"test_a.py": DECLARED.format(cases=cases)}) as folder:
            sharing = (*ON_DEVICES, f"--ci-device-memory={SIZE}GiB", f"--ci-share={PLACES}")
            pytest(folder, *sharing)
            first = judged(folder, cases)[0]
            pytest(folder, *sharing)
            ratios.append((first, *judged(folder, cases)))
            if seed == 0:
                pytest(folder, *ON_DEVICES, "-n16", "--dist=load")
                show(
                    "-n 16: cases that began on an overcommitted device",
                    f"{judged(folder, cases)[1]:.0%}",
                )
                pytest(folder, *ON_DEVICES)
                show("one case per device", f"{judged(folder, cases)[0]:.2f}")
    first, second, crowded = zip(*ratios)
    show("declared needs, with no timings", f"{statistics.median(first):.3f}")
    show(
        f"declared needs, with timings (worst {max(second):.3f})",
        f"{statistics.median(second):.3f}",
        "1.10 or less",
    )
    show("  overcommitted", f"{max(crowded):.0%}", "0%")


def learnt(scale, mib):
    cases = made_up(0, scale)
    with suite({"test_a.py": ALLOCATING.format(cases=cases, unit=mib * MIB)}) as folder:
        for _ in range(2):
            pytest(
                folder, *ON_DEVICES, f"--ci-device-memory={SIZE * mib}MiB", f"--ci-share={PLACES}"
            )
        ratio, crowded = judged(folder, cases)
    show(
        f"real allocations at {mib} MiB for a GiB, no markers, second run",
        f"{ratio:.3f}",
        "1.25 or less",
    )
    show("  overcommitted", f"{crowded:.0%}", "0%")


def measuring(rounds):
    """Cases that keep the processor busy, so that sampling cannot hide in a sleep."""
    source = (
        "import pytest\n@pytest.mark.parametrize('n', range(100))\n"
        "def test_case(n): sum(range(5_000_000))\n"
    )
    with suite({"test_a.py": source}) as folder:
        one = ("--ci-platform=cpu", "--ci-devices=0")
        ratios = [
            pytest(folder, *one, "--ci-device-memory=1GiB").wall / pytest(folder, *one).wall
            for _ in range(rounds)
        ]
    show(
        "measuring 100 cases of 0.1 s, over not measuring",
        f"{statistics.median(ratios):.3f}",
        "1.02 or less",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["declared", "learnt", "measuring"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.5, help="the median seconds of a case")
    parser.add_argument(
        "--mib", type=int, default=100, help="what stands for a GiB in real allocations"
    )
    arguments = parser.parse_args()
    if "declared" in arguments.parts:
        declared(arguments.seeds, arguments.scale)
    if "learnt" in arguments.parts:
        learnt(arguments.scale, arguments.mib)
    if "measuring" in arguments.parts:
        measuring(rounds=9)


if __name__ == "__main__":
    main()

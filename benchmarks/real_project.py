"""Verdicts and times of a project's own tests: plain pytest, -n2, and two runs on two devices."""

import argparse
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import common
from common import show
from real_suites import junit_result

OURS = ["--ci-devices=0-1", "--ci-platform=cpu"]


def run(project, arguments, cache):
    """The wall time, and each case's verdict."""
    report = Path(cache, "junit.xml")
    wall = common.pytest(
        project, *arguments, f"-ocache_dir={cache}", f"--junitxml={report}", good=(0, 1)
    ).wall
    cases = ElementTree.parse(report).iter("testcase")
    return wall, Counter(
        (each.get("classname"), each.get("name"), junit_result(each)) for each in cases
    )


def compare(project, arguments, rounds):
    with tempfile.TemporaryDirectory() as cache:
        wall, plain = run(project, arguments, cache)
    show(f"plain pytest, {sum(plain.values())} cases", f"{wall:.1f} s")
    ratios = {"first": [], "second": []}
    differing = set()
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            rival, _ = run(project, [*arguments, "-n2"], cache)
            for of_run in ratios.values():
                wall, verdicts = run(project, [*arguments, *OURS], cache)
                of_run.append(wall / rival)
                differing.update(verdicts - plain, plain - verdicts)
    for which, of_run in ratios.items():
        spread = f"({min(of_run):.2f} to {max(of_run):.2f})"
        show(
            f"ours over -n2, {which} run {spread}",
            f"{statistics.median(of_run):.3f}",
            "1.00 or less",
        )
    show("verdicts that differ from plain pytest's", len(differing), "0")
    for each in sorted(differing)[:10]:
        print("   ", *each)
    return not differing


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("project", help="the folder to run pytest in")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for pytest")
    given = parser.parse_args()
    sys.exit(not compare(given.project, given.arguments, given.rounds))

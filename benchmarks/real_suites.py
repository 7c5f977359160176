"""Runs installed packages' own tests on two devices, and holds each row to the run's --junitxml."""

import argparse
import csv
import sys
from collections import Counter
from xml.etree import ElementTree

from common import measure, show, suite

# JUnit has no word for an unexpected pass.
SAME_IN_JUNIT = {"xpass": "pass"}


def junit_result(testcase):
    tags = {child.tag: child for child in testcase}
    if "skipped" in tags:
        return "xfail" if tags["skipped"].get("type") == "pytest.xfail" else "skip"
    if "failure" in tags:
        return "fail"
    return "error" if "error" in tags else "pass"


def compare(package):
    with suite({}) as folder:
        (folder / package).symlink_to(__import__(package).__path__[0])
        options = [
            "--ci-devices=0-1",
            "--ci-csv=out.csv",
            "--junitxml=out.xml",
            "--import-mode=importlib",
        ]
        measure(sys.executable, "-m", "pytest", package, *options, cwd=folder, good=(0, 1))
        with open(folder / "out.csv", newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        testcases = list(ElementTree.parse(folder / "out.xml").iter("testcase"))
    ours = Counter()
    for row in rows:
        path, bracket, parameters = row["Module"].partition("[")
        name = ".".join(filter(None, [row["Case Name"], *path.split("::")])) + bracket + parameters
        ours[name, SAME_IN_JUNIT.get(row["Result"], row["Result"])] += 1
    theirs = Counter()
    for testcase in testcases:
        parts = [*testcase.get("classname").split("."), testcase.get("name")]
        parts = parts if parts[0] else parts[1].split(".")
        first = next(
            n for n, part in enumerate(parts) if part.startswith("test_") or part.endswith("_test")
        )
        theirs[".".join(parts[first:]), junit_result(testcase)] += 1
    differing = list((ours - theirs) + (theirs - ours))
    show(
        f"{package}: {len(rows)} rows, {len(testcases)} JUnit cases, differing", len(differing), "0"
    )
    for each in differing[:10]:
        print("   ", *each)
    return not differing


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=["toolz", "networkx"])
    sys.exit(not all(list(map(compare, parser.parse_args().packages))))

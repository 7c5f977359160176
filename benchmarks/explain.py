"""How often ``ciresults explain`` is right, and what it takes to find a polluter.

The second part needs detect-test-pollution. With --real, it runs generated suites instead.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from common import BYSTANDERS, pytest, show, suite

sys.path.append(str(Path(__file__).parents[1]))
from tests.explain.planted import KINDS, plant

ON_TWO = ("--ci-devices=0-1", "--ci-platform=cpu")
COUNTER = """
import os

def pytest_runtest_call():
    with open(os.path.join(os.path.dirname(__file__), "calls.txt"), "a") as file:
        file.write(f"{os.getpid()}\\n")
"""
HEAD = "import fcntl, os, random, time, pytest, state\npytestmark = pytest.mark.xdist_group('a')\n"
HOLD = """
def hold(seconds):
    with open("memory" + os.environ["DEVICE_ID"], "w") as memory:
        fcntl.flock(memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(seconds)
"""


def files_for(bodies, victim, per_file=25):
    """``bodies`` are those of the earlier cases."""
    files = {"state.py": "marks = set()\n", "conftest.py": COUNTER}
    for number, body in enumerate(bodies):
        name = f"test_{number // per_file:03}.py"
        files[name] = files.get(name, HEAD) + f"def test_{number}(): {body}\n"
    files["test_last.py"] = f"{HEAD}def test_victim(): {victim}\n"
    return files


def explain(folder, *options):
    command = [sys.executable, "-m", "pytest_ciresults", "explain", "out.csv", "test_victim"]
    answer = subprocess.run([*command, "--format=json", *options], cwd=folder, capture_output=True)
    return json.loads(answer.stdout)["explanations"][0]


def simulated(each):
    for kind in KINDS:
        for strength in (
            (1.0, 0.7) if kind in ("after", "after two", "device", "beside") else (1.0,)
        ):
            outcomes = Counter()
            for seed in range(each):
                planted = plant(kind, seed, strength)
                finding = planted.investigate()
                if (finding.verdict, set(finding.cause)) == (planted.verdict, planted.cause):
                    outcomes["right"] += 1
                else:
                    outcomes["open" if finding.experiment is None else "wrong"] += 1
            figures = f"{outcomes['right']}/{outcomes['open']}/{outcomes['wrong']}"
            show(f"simulated, {kind}, strength {strength}: right/open/wrong", figures, "none wrong")


def generated(kind, chance):
    """The files, the options of the run, and the right answer."""
    count = chance.randrange(5, 60)
    bodies = ["pass"] * count
    first, second = sorted(chance.sample(range(count), 2))
    victims = {
        "alone": "raise ValueError('broken')",
        "after": "assert not state.marks",
        "after two": "assert len(state.marks) < 2",
        "import": "assert not state.marks",
        "device": "assert os.environ['DEVICE_ID'] != os.environ['BAD_DEVICE']",
        "flaky": f"assert random.random() > {chance.uniform(0.25, 0.55)}",
        "hash seed": "assert list({'a', 'b'}) == ['a', 'b']",
        "gone": "assert 'RECORDING' not in os.environ",
        "beside": "time.sleep(0.7); hold(0)",
    }
    marking = {"after": [first], "after two": [first, second]}.get(kind, [])
    for number in marking:
        bodies[number] = f"state.marks.add({number})"
    files = files_for(bodies, victims[kind])
    cause = [f"test_{number // 25:03}.py::test_{number}" for number in marking]
    options = ON_TWO
    if kind == "import":
        cause = [f"test_{first // 25:03}.py"]
        files[cause[0]] += "state.marks.add(0)\n"
    if kind == "beside":
        files["test_last.py"] += HOLD
        other = HEAD.replace("'a'", "'b'")
        files["test_hog.py"] = f"{other}{HOLD}def test_hog(): hold(2)\n"
        cause = ["test_hog.py::test_hog"]
        options = ("--ci-devices=0", "--ci-platform=cpu", "-n2")
    return files, options, (plant(kind, 0).verdict, cause)


def record_a_failure(folder, options):
    for attempt in range(100):
        os.environ.update(RECORDING="1", BAD_DEVICE=str(attempt % 2))
        pytest(folder, *options, "--ci-csv=out.csv", good=(0, 1))
        del os.environ["RECORDING"]
        if ",fail," in (folder / "out.csv").read_text():
            return
    sys.exit("the planted failure did not show")


def real(count):
    outcomes = Counter()
    for number in range(count):
        kind = KINDS[number % len(KINDS)]
        files, options, right = generated(kind, random.Random(number))
        with suite(files) as folder:
            record_a_failure(folder, options)
            found = explain(folder)
        answer = (found["verdict"], found["imports"] + found["earlier"] + found["beside"])
        outcomes[answer == right] += 1
        if answer != right:
            print(f"suite {number}, {kind}: {answer}", flush=True)
    show(f"{count} real suites: right", outcomes[True], "all")


def one_among_500():
    bodies = ["time.sleep(0.02)"] * 500
    bodies[137] = "state.marks.add(1)"
    rival = [Path(sys.executable).with_name("detect-test-pollution"), "--tests=."]
    rival.append("--failing-test=test_last.py::test_victim")
    with suite(files_for(bodies, "assert not state.marks")) as folder:
        pytest(folder, *ON_TWO, "--ci-csv=out.csv", good=(1,))
        ways = {
            "explain, 1 device": lambda: explain(folder, "--devices=0")["earlier"],
            "explain, 2 devices": lambda: explain(folder)["earlier"],
            "detect-test-pollution": lambda: subprocess.check_output(rival, cwd=folder),
        }
        for name, find in ways.items():
            (folder / "calls.txt").unlink()
            began = time.perf_counter()
            assert "test_005.py::test_137" in str(find())
            seconds = time.perf_counter() - began
            calls = (folder / "calls.txt").read_text().split()
            show(f"{name}: {len(set(calls))} runs of {len(calls)} cases in all", f"{seconds:.0f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulated", type=int, default=200, help="suites of each kind")
    parser.add_argument("--real", type=int, default=0, help="suites in all, of about 20 s each")
    arguments = parser.parse_args()
    os.environ["PYTEST_ADDOPTS"] = " ".join(f"-pno:{name}" for name in BYSTANDERS)
    if arguments.real:
        real(arguments.real)
    else:
        simulated(arguments.simulated)
        one_among_500()


if __name__ == "__main__":
    main()

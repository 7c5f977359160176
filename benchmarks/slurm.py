"""Replays a result CSV on two Slurm nodes, and simulates where one controller stops keeping up.

It starts a private cluster, which needs root and Slurm's programs.
"""

import argparse
import json
import os
import random
import statistics
import sys
import time
from collections import deque
from pathlib import Path

from common import pytest, show, suite
from scheduling import as_history, as_tests, span

from pytest_ciresults import load_results
from pytest_ciresults.planning import events
from pytest_ciresults.planning.costs import Costs
from pytest_ciresults.planning.jobs import Job, Slot
from pytest_ciresults.planning.planner import Planner
from pytest_ciresults.planning.simulate import Observer, Simulator

sys.path.append(str(Path(__file__).parents[1]))
from tests.slurm import SlurmCluster

IN_JOB = ("salloc", "--nodes=2", "--gres=gpu:4", "--time=60", sys.executable)
DEVICES_OF_NODE = 8
CASES_OF_DEVICE = 20
MEASURED_CASES = 1000

# The processor time of all the controller's threads, from its first result to its last.
STOPWATCH = """
import json, time

times = []

def pytest_runtest_logfinish():
    times.append(time.process_time())

def pytest_sessionfinish(session):
    if not hasattr(session.config, "workerinput"):
        with open("cost.json", "w") as file:
            json.dump((times[-1] - times[0]) / (len(times) - 1), file)
"""


def replay(path, scale, rounds):
    files, cases = as_tests(load_results(path).cases, scale)
    bound = max(sum(case.seconds for case in cases) / 8, *(case.seconds for case in cases))
    with suite({**files, "exact.csv": as_history(cases)}) as folder:
        ratios = []
        for _ in range(rounds):
            options = ["--ci-devices=auto", "--ci-history=exact.csv", "-pno:cacheprovider"]
            pytest(folder, *options, python=IN_JOB)
            ratios.append(span(folder) / bound)
    spread = f"({min(ratios):.3f} to {max(ratios):.3f})"
    show(f"the replay on 2 nodes of 4 {spread}", f"{statistics.median(ratios):.3f}", "1.05 or less")


def cost_of_case():
    """The timings call each case long, so that each is asked for and handed out by itself."""
    body = "import time\n" + "".join(
        f"def test_{n}(): time.sleep(0.05)\n" for n in range(MEASURED_CASES)
    )
    timings = {f"test_all.py::test_{n}": 30.0 for n in range(MEASURED_CASES)}
    files = {"test_all.py": body, "conftest.py": STOPWATCH, ".test_durations": json.dumps(timings)}
    with suite(files) as folder:
        options = ["--ci-devices=auto", "--ci-history=.test_durations", "--ci-csv=out.csv"]
        pytest(folder, *options, "--ci-deadline=1000h", python=IN_JOB)
        return json.loads((folder / "cost.json").read_text())


class OneController(Simulator):
    """It serves one worker at a time, for the measured cost and what the planner really takes."""

    def __init__(self, nodes, jobs, cost):
        ids = [str(number) for number in range(DEVICES_OF_NODE)]
        slots = [Slot((node, name)) for name in ids for node in range(nodes)]
        super().__init__(Planner([ids] * nodes, slots), slots, Costs(jobs, ()), Observer())
        self.cost = cost
        self.free_at = 0.0
        self.queue = deque()
        Simulator.tell(self, events.Planned(jobs))

    def tell(self, event):
        began = time.process_time()
        commands = self.planner.handle(event, self.now)
        self.free_at = max(self.free_at, self.now) + time.process_time() - began
        for command in commands:
            self._carry_out(command)

    def ask(self, worker):
        self.queue.append(worker)
        if len(self.queue) == 1:
            self.serve_next()

    def serve_next(self):
        self.free_at = max(self.free_at, self.now) + self.cost
        self.after(self.free_at - self.now, self.answer)

    def answer(self):
        self.tell(events.Asked(self.queue[0].slot))
        self.queue.popleft()
        if self.queue:
            self.serve_next()


def simulate(nodes, seconds, cost):
    chance = random.Random(0)
    devices = nodes * DEVICES_OF_NODE
    lengths = [seconds * chance.uniform(0.5, 1.5) for _ in range(devices * CASES_OF_DEVICE)]
    jobs = [Job(f"test_{n // 50}.py", length) for n, length in enumerate(lengths)]
    simulator = OneController(nodes, jobs, cost)
    simulator.run()
    return max(run.end for run in simulator.observer.runs) / (sum(lengths) / devices)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv")
    parser.add_argument("--scale", type=float, default=50, help="divide each duration by this")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with SlurmCluster(gpus=(4, 4)) as cluster:
        os.environ.update(cluster.variables)
        replay(arguments.csv, arguments.scale, arguments.rounds)
        cost = statistics.median(cost_of_case() for _ in range(arguments.rounds))
    show("the controller's processor time for a remote case", f"{cost * 1000:.2f} ms")
    for seconds in (1, 30):
        for nodes in (16, 32, 64, 128, 256):
            ratio = simulate(nodes, seconds, cost)
            show(f"simulated: {nodes} nodes, cases of {seconds} s, over the bound", f"{ratio:.3f}")


if __name__ == "__main__":
    main()

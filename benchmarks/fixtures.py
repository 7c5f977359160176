"""Costly fixtures, on a first and a second run, beside xdist's load, loadscope and worksteal.

Two small suites really run. Made-up ones are collected by pytest, and then played in a simulation:
ours against the real planner, and the rivals against xdist's own scheduler classes.
"""

import argparse
import heapq
import itertools
import random
import shutil
import statistics
import sys
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import common
import pytest
from common import show, suite
from xdist.scheduler import LoadScheduling, LoadScopeScheduling, WorkStealingScheduling

from pytest_ciresults.worker.catalog import Catalog

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.simulation import Fixtures, one_host

RIVALS = {
    "load": LoadScheduling,
    "loadscope": LoadScopeScheduling,
    "worksteal": WorkStealingScheduling,
}

REAL = {
    "a session fixture with 3 parameters": (
        "import pytest, time\n@pytest.fixture(scope='session', params='abc')\n"
        "def model(): time.sleep(1)\n"
        "@pytest.mark.parametrize('n', range(12))\n"
        "def test_case(model, n): time.sleep(0.2 + 0.02 * n)\n"
    ),
    "4 classes with setUpClass": "import time, unittest\n"
    + "".join(
        f"class Test{name}(unittest.TestCase):\n"
        "    @classmethod\n    def setUpClass(cls): time.sleep(0.5)\n"
        + "".join(f"    def test_{n}(self): time.sleep({0.5 + 0.1 * n})\n" for n in range(6))
        for name in "ABCD"
    ),
}


def really(what, source, rounds):
    firsts = []
    seconds = []
    with suite({"test_real.py": source}) as folder:
        for _ in range(rounds):
            best = min(common.pytest(folder, "-n2", f"--dist={rival}").wall for rival in RIVALS)
            shutil.rmtree(folder / ".pytest_cache")
            for ratios in (firsts, seconds):
                ratios.append(
                    common.pytest(folder, "--ci-devices=0-1", "--ci-platform=cpu").wall / best
                )
    for run, ratios in (("first", firsts), ("second", seconds)):
        show(
            f"{what}, {run} run",
            f"{statistics.median(ratios):.3f}",
            "1.02 times the best rival, or less",
        )


def made_up_files(chance, seed):
    """Modules whose cases use some of a session's, a module's and a class's fixtures."""
    scopes = {
        "runtime": "session",
        "weights": "session",
        "model": "session",
        "data": "module",
        "net": "class",
    }
    conftest = "import pytest\n" + "".join(
        f"@pytest.fixture(scope={scope!r}, "
        f"params={list(range(chance.randint(2, 4))) if name == 'model' else None})\n"
        f"def {name}(): pass\n"
        for name, scope in scopes.items()
    )
    files = {"conftest.py": conftest}
    shares = {"runtime": 1, "weights": 0.2, "model": 0.15, "data": 0.5, "net": 0.6}
    for number in range(chance.randint(8, 30)):
        used = [name for name, share in shares.items() if chance.random() < share]
        classes = "".join(
            f"class Test{group}:\n"
            + "".join(
                f"    def test_{n}(self, "
                f"{', '.join(name for name in used if chance.random() < 0.85)}): pass\n"
                for n in range(chance.randint(1, 10))
            )
            for group in range(chance.randint(1, 3))
        )
        files[f"test_{seed}_{number:02}.py"] = classes
    return files


def collect(files):
    found = SimpleNamespace()

    class Collector:
        def pytest_collection_finish(self, session):
            catalog = Catalog(session.config, session.items)
            found.nodeids = [item.nodeid for item in session.items]
            found.jobs, found.fixtures = catalog.jobs(catalog.order())

    with suite(files) as folder:
        options = [
            "--collect-only",
            "-pno:terminal",
            "-pno:hypothesispytest",
            "--import-mode=importlib",
        ]
        pytest.main([str(folder), *options], [Collector()])
    return found


def made_up(seed):
    chance = random.Random(seed)
    made = collect(made_up_files(chance, seed))
    typical = {"runtime": 2, "weights": 8, "model": 10, "data": 3, "net": 1}
    made.costs = {
        each.key: typical[each.name] * chance.lognormvariate(0, 0.8) for each in made.fixtures
    }
    pace = {job.module: chance.lognormvariate(0, 0.8) for job in made.jobs}
    made.seconds = [pace[job.module] * chance.lognormvariate(0, 0.8) for job in made.jobs]
    made.devices = chance.choice([2, 4, 8])
    made.noise = [chance.lognormvariate(0, 0.1) for _ in made.jobs]
    return made


def ours(made, with_history):
    jobs = made.jobs
    fixtures = made.fixtures
    if with_history:
        jobs = [
            job._replace(seconds=own * noise)
            for job, own, noise in zip(jobs, made.seconds, made.noise)
        ]
        fixtures = [each._replace(seconds=made.costs[each.key]) for each in fixtures]
    return one_host(
        jobs, made.devices, made.seconds, fixtures=fixtures, fixture_seconds=made.costs
    ).now


class XdistWorker:
    """Like the real one, it begins a case only once it holds the next, or is told to shut down."""

    def __init__(self, number, made):
        self.gateway = SimpleNamespace(id=f"gw{number}")
        self.fixtures = Fixtures(made.jobs, made.fixtures, made.costs)
        self.queue = deque()
        self.stolen = None
        self.shutting_down = False
        self.is_busy = False

    def send_runtest_some(self, indices):
        self.queue += indices

    def send_steal(self, indices):
        self.stolen = indices if set(indices) <= set(list(self.queue)[1:]) else []
        self.queue = deque(each for each in self.queue if each not in self.stolen)

    def shutdown(self):
        self.shutting_down = True


def rival(made, kind):
    options = SimpleNamespace(maxschedchunk=None, loadscopereorder=True)
    config = SimpleNamespace(
        getvalue=lambda _: [f"{made.devices}*popen"], getoption=vars(options).get, option=options
    )
    scheduler = kind(config)
    workers = [XdistWorker(number, made) for number in range(made.devices)]
    scheduler.log = lambda *_: None
    for worker in workers:
        scheduler.add_node(worker)
    for worker in workers:
        scheduler.add_node_collection(worker, made.nodeids)
    scheduler.schedule()
    now = 0.0
    agenda = []
    order = itertools.count()
    while True:
        while robbed := next((each for each in workers if each.stolen is not None), None):
            stolen = robbed.stolen
            robbed.stolen = None
            scheduler.remove_pending_tests_from_node(robbed, stolen)
        for worker in workers:
            worker.shutting_down |= scheduler.tests_finished
            if not worker.is_busy and len(worker.queue) > (not worker.shutting_down):
                case = worker.queue.popleft()
                worker.is_busy = True
                seconds = made.seconds[case] + sum(
                    cost for _, cost in worker.fixtures.set_up_for(case)
                )
                heapq.heappush(agenda, (now + seconds, next(order), worker, case, seconds))
        if not agenda:
            return now
        now, _, worker, case, seconds = heapq.heappop(agenda)
        worker.is_busy = False
        scheduler.mark_test_complete(worker, case, seconds)


def simulated(count):
    firsts = []
    seconds = []
    over_bound = []
    for made in map(made_up, range(count)):
        best = min(rival(made, kind) for kind in RIVALS.values())
        second = ours(made, with_history=True)
        firsts.append(ours(made, with_history=False) / best)
        seconds.append(second / best)
        over_bound.append(second / ((sum(made.seconds) + sum(made.costs.values())) / made.devices))
    for run, ratios in (("first", firsts), ("second", seconds)):
        what = (
            f"{count} made-up suites, {run} run: the worst (median {statistics.median(ratios):.3f})"
        )
        show(what, f"{max(ratios):.3f}", "1.02 times the best rival, or less")
    show(
        "their second run over the bound, as the median",
        f"{statistics.median(over_bound):.3f}",
        "1.10 or less",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of the suites that really run")
    parser.add_argument("--suites", type=int, default=20, help="to make up")
    arguments = parser.parse_args()
    simulated(arguments.suites)
    if arguments.rounds:
        for what, source in REAL.items():
            really(what, source, arguments.rounds)


if __name__ == "__main__":
    main()

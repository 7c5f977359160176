"""Against MindSpore 2.0.0's own debugger, where it is installed. It needs Python 3.9.

With REQUIRE_MINDSPORE set, these tests fail without it, where they would otherwise skip.
"""

import json
import os
import random
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

from pytest_ciresults import compare_hits, evaluate_dump
from pytest_ciresults.watchpoints.evaluate.watchpoint import PARAMETERS
from tests.harness import DUMPS

pytestmark = pytest.mark.skipif(
    not find_spec("mindspore") and not os.environ.get("REQUIRE_MINDSPORE"),
    reason="needs MindSpore 2.0.0",
)

DTYPES = [
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]


def real_hits(dump, settings):
    load = import_module if os.environ.get("REQUIRE_MINDSPORE") else pytest.importorskip
    services = load("mindspore.offline_debug.dbg_services")
    debugger = services.DbgServices(dump_file_path=str(dump))
    debugger.initialize(net_name=settings["net_name"], is_sync_mode=settings["is_sync_mode"])
    for each in settings["watchpoints"]:
        nodes = {
            node: {
                "rank_id": [*each["ranks"]],
                "root_graph_id": [*each["graphs"]],
                "is_output": each["is_output"],
            }
            for node in each["nodes"]
        }
        parameters = [services.Parameter(**parameter) for parameter in each["parameters"]]
        debugger.add_watchpoint(each["id"], each["condition"], nodes, parameters)
    return debugger.check_watchpoints(
        settings["iteration"], error_on_no_value=settings["error_on_no_value"]
    )


@pytest.mark.slow
def test_the_fixture_takes_the_debuggers_own_objects(project):
    case = DUMPS / "real_training"
    project.env = {"PYTHONPATH": str(DUMPS.parents[2])}
    project.write_file("golden/training_expected.json", (case / "golden.json").read_text())
    project.write(
        test_real=f"""
        from tests.watchpoints.evaluate.test_real_debugger import real_hits
        @pytest.fixture
        def hits(): return real_hits("{case}/dump", json.load(open("{case}/watchpoints.json")))
        def test_training(golden_watchpoints, hits): golden_watchpoints.check(hits)
        def test_one_short(golden_watchpoints, hits):
            golden_watchpoints.check(hits[1:], name="training")
        """
    )
    project.record(status=1)
    assert project.results() == {"test_training": "pass", "test_one_short": "fail"}
    assert "1 missing, 14 matched" in project.message("test_one_short")


def random_tensor(chance, dtype, shape):
    values = np.random.RandomState(chance.randrange(2**32)).normal(
        chance.choice([0, 3]), chance.choice([0, 1, 9]), shape
    )
    values = np.array(abs(values) if dtype[0] == "u" else values, dtype)
    for special in (0, -0.0, np.nan, np.inf, -np.inf):
        if values.size and dtype[0] == "f" and chance.random() < 0.1:
            values.flat[chance.randrange(values.size)] = special
    return values


def write_random_dump(chance, root):
    nodes = [f"Default/net/Op.x-op{number}" for number in range(4)]
    for rank, graph in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        (root / f"rank_{rank}/execution_order").mkdir(parents=True, exist_ok=True)
        if history := chance.choice(["3\n12\n"] * 5 + ["12\n", "3\n", None]):
            (
                root / f"rank_{rank}/execution_order/ms_global_execution_order_graph_{graph}.csv"
            ).write_text(history)
        for task, node in enumerate(nodes):
            for place in ["input.0", "output.0", "output.1"]:
                dtype = chance.choice(DTYPES + ["float32"] * 9)
                shape = chance.choice(
                    [(), (0,), (1,), (5, 7), (2, 3, 4), (9001,)] * 9 + [(600, 500)]
                )
                values = random_tensor(chance, dtype, shape)
                for iteration in ["init", "3", "12"]:
                    folder = root / f"rank_{rank}/Net/{graph}/{iteration}"
                    folder.mkdir(parents=True, exist_ok=True)
                    may_be_absent = iteration == "3" and place == "output.1"
                    copies = [1] * 8 + ([2, 0] if may_be_absent else [2])
                    for _ in range(chance.choice(copies)):
                        if chance.random() >= 0.4:
                            values = random_tensor(chance, dtype, shape)
                        leaf = node.rpartition("/")[2]
                        name = f"Op.{leaf}.{task}.7.{chance.randrange(10**7)}.{place}.Default.npy"
                        np.save(folder / name, values)
                    if chance.random() < 0.1:
                        (folder / f"Opdebug.Node_OpDebug.{task}.7.1").touch()
    return nodes


def random_settings(chance, nodes):
    def parameter(name):
        value = chance.choice([0.0, 1.0, chance.uniform(-3, 5), chance.uniform(0, 100)])
        return {"name": name, "disabled": chance.random() < 0.2, "value": value}

    return {
        "net_name": "Net",
        "is_sync_mode": chance.random() < 0.5,
        "error_on_no_value": chance.random() < 0.5,
        "iteration": chance.choice([12, 12, 12, 3, -1]),
        "watchpoints": [
            {
                "id": condition + 1,
                "condition": condition,
                "nodes": chance.sample(nodes, chance.randint(1, 3)),
                "ranks": chance.choice([[0], [1], [0, 1]]),
                "graphs": chance.choice([[0], [1], [0, 1]]),
                "is_output": chance.random() < 0.8,
                "parameters": list(map(parameter, PARAMETERS.get(condition, ()))),
            }
            for condition in chance.sample(range(22), chance.choice([3, 22]))
        ],
    }


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_DUMPS", 20))))
def test_a_random_dump_gives_the_same_hits(tmp_path, seed):
    chance = random.Random(seed)
    settings = random_settings(chance, write_random_dump(chance, tmp_path / "dump"))
    (tmp_path / "watchpoints.json").write_text(json.dumps(settings))
    applies = any(
        (each["condition"] == 14) == (settings["iteration"] == -1)
        for each in settings["watchpoints"]
    )
    ours = []
    if applies:  # evaluate_dump refuses settings in which no watchpoint applies
        ours = evaluate_dump(tmp_path / "dump", tmp_path / "watchpoints.json")
    result = compare_hits(real_hits(tmp_path / "dump", settings), ours, rtol=1e-9)
    assert result, str(result)

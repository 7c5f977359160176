import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from pytest_ciresults import compare_hits, evaluate_dump, load_hits
from tests.harness import DUMPS, SHARED, needs_shared

CASES = [
    *sorted(DUMPS.iterdir()),
    pytest.param(SHARED / "watchpoints/many_hits", marks=needs_shared),
]


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.name)
def test_the_real_debuggers_answers(case):
    result = compare_hits(
        case / "golden.json", evaluate_dump(case / "dump", case / "watchpoints.json"), rtol=1e-9
    )
    assert result, str(result)


@pytest.fixture
def watch(ciresults):
    """The command on a copy of a case with two iterations, 4 and 12, and edited settings."""
    shutil.copytree(DUMPS / "change_ratio", ".", dirs_exist_ok=True)

    def watch(*arguments, first=None, **changes):
        settings = {**json.loads(Path("watchpoints.json").read_text()), **changes}
        settings["watchpoints"][0].update(first or {})
        Path("edited.json").write_text(json.dumps(settings, indent=1))
        return ciresults("watch", "dump", "--watchpoints=edited.json", *arguments)

    return watch


def files_of(iteration):
    return sorted(Path("dump/rank_0/Net/0", str(iteration)).iterdir())


def test_the_command_writes_a_golden_or_prints_for_a_person(watch):
    assert watch("-o", "hits.json").status == 0
    assert compare_hits("golden.json", "hits.json", rtol=1e-9)
    assert (
        "CHANGE_TOO_LARGE (watchpoint 1, rank 0, graph 0), error 4 (NO_PREVIOUS_TENSOR)"
        in watch("--iteration=4").output
    )


def test_conditions_in_words_and_nodes_by_pattern(watch):
    watch(
        "-o",
        "hits.json",
        watchpoints=[{"condition": "max gt", "nodes": ["Net/*"], "parameters": {"threshold": -9}}],
    )
    assert [(hit.name[:4], hit.condition) for hit in load_hits("hits.json")] == [("Net/", 3)] * len(
        files_of(12)
    )


def test_byte_order_storage_order_and_a_history_of_digits_change_nothing(watch):
    for path in files_of(12):
        values = np.load(path)
        np.save(path, np.asfortranarray(values.astype(values.dtype.newbyteorder(">"))))
    Path("dump/rank_0/execution_order/ms_global_execution_order_graph_0.csv").write_text("4\n1,2\n")
    watch("-o", "hits.json")
    assert compare_hits("golden.json", "hits.json", rtol=1e-9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"net_name": "Nte"}, "no net 'Nte'; the nearest are: Net"),
        ({"iteration": 11}, "no tensors of iteration 11; the nearest are: 4, 12"),
        ({"first": {"nodes": ["Default/fc0.wieght"]}}, "the nearest nodes are: fc0.weight"),
        ({"first": {"is_output": False}}, "no input of"),
        ({"first": {"ranks": [0, 3]}}, "no rank 3"),
        ({"first": {"condition": 99}}, "edited.json:10:17: $.watchpoints[0].condition"),
        ({"first": {"condition": "change_to_large"}}, "by name: CHANGE_TOO_LARGE"),
        ({"first": {"parameters": [{"name": "ratio", "value": 1}]}}, "has no parameter 'ratio'"),
        ({"first": {"parameters": []}}, "could never fire"),
        ({"first": {"id": 2}}, "two watchpoints have the id 2"),
        (
            {"watchpoints": [{"condition": "init", "nodes": ["*"], "parameters": {"max_gt": 0}}]},
            "no watchpoint applies",
        ),
    ],
)
def test_what_the_real_debugger_passes_over_in_silence_is_an_error(watch, changes, message):
    call = watch(**changes)
    assert call.status == 2
    assert message in call.errors


def test_a_rank_that_lacks_the_iteration_is_an_error(watch):
    shutil.copytree("dump/rank_0", "dump/rank_1", ignore=shutil.ignore_patterns("12"))
    assert "rank_1 has no tensors of iteration 12" in watch(first={"ranks": [0, 1]}).errors


def test_the_output_cannot_replace_an_input(watch):
    assert [watch("-o", path).status for path in ("edited.json", files_of(12)[0])] == [2, 2]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: os.truncate(path, path.stat().st_size - 1), "is truncated"),
        (lambda path: os.truncate(path, 20), "is not a .npy file"),
        (lambda path: path.write_bytes(pickle.dumps(Trap())), "is not a .npy file"),
        (lambda path: np.save(path, np.array([Trap()])), "nothing is ever unpickled"),
        (lambda path: np.save(path, np.zeros(3, complex)), "has the dtype complex128"),
    ],
)
def test_a_bad_file_is_named(watch, damage, message):
    damage(files_of(12)[0])
    call = watch()
    assert call.status == 2
    assert f"{files_of(12)[0]} " in call.errors
    assert message in call.errors
    assert not Path("unpickled").exists()


def test_without_the_extra_the_error_gives_the_install_command(watch, monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", None)
    assert 'pip install ".[watch]"' in watch().errors

import random

import pytest

from pytest_ciresults import Attempt, Case
from pytest_ciresults.planning.estimates import estimate, for_env_type, timings_from
from pytest_ciresults.planning.jobs import Job
from pytest_ciresults.planning.shards import split
from pytest_ciresults.results.load import load_results
from tests.harness import SHARED, needs_shared


def past(name, seconds, result="pass", env_type="HERE", stem="test_a", **more):
    return Case("ip", env_type, ("0",), stem, name, 0, result, seconds, 0, seconds, **more)


def expected(history, *names):
    nodeids = [name if "::" in name else f"test_a.py::{name}" for name in names]
    return estimate(nodeids, for_env_type(timings_from(history), "HERE"))


def test_only_runs_that_say_how_long_a_case_takes_count():
    history = [
        past("x", 9),
        *(past("x", 0.1, result) for result in ("skip", "crash", "error", "fail")),
    ]
    assert expected([*history, past("x", 999, "timeout"), past("y", 4, "fail")], "x", "y") == [9, 4]


def test_another_env_type_only_fills_gaps_and_is_scaled():
    history = [
        past("x", 1),
        *(past(name, seconds, env_type="SLOW") for name, seconds in [("x", 10), ("y", 70)]),
    ]
    assert expected(history, "x", "y") == [1, 7]
    assert expected(history[1:], "x", "y") == [10, 70]


def test_node_ids_tell_apart_what_the_csv_cannot():
    history = [past("x", 1, nodeid="p/test_a.py::x"), past("x", 9, nodeid="q/test_a.py::x")]
    assert expected(history, "p/test_a.py::x", "q/test_a.py::x", "moved/test_a.py::x") == [1, 9, 5]


def test_shared_fixtures_and_earlier_attempts_are_not_the_cases_cost():
    attempts = (Attempt("fail", call=2), Attempt("pass", call=3))
    history = [
        past("x", 61, session_fixture_seconds=50, module_fixture_seconds=10),
        past("y", 5, attempts=attempts),
    ]
    assert expected(history, "x", "y") == [1, 3]


def test_an_unknown_case_takes_after_its_nearest_neighbours():
    history = [past("f[1]", 8), past("g", 2), past("h", 1), past("k", 30, stem="test_b")]
    names = ["f[1]", "g", "h", "test_b.py::k", "f[2]", "new", "test_c.py::new"]
    assert expected(history, *names)[4:] == [8, 2, 5]
    assert expected([], "x") == [None]


@pytest.mark.parametrize("seed", range(5))
def test_a_split_is_balanced_keeps_groups_and_ignores_collection_order(seed):
    chance = random.Random(seed)
    jobs = {
        f"m{n // 40}.py::t{n}": Job(
            f"m{n // 40}.py", chance.choice([0.001, 1, 3]), "g" if n % 90 == 0 else None
        )
        for n in range(400)
    }
    shuffled = chance.sample(list(jobs), len(jobs))
    parts, digest = split(list(jobs), list(jobs.values()), [], 4)
    other_parts, other_digest = split(shuffled, [jobs[each] for each in shuffled], [], 4)
    assert (dict(zip(jobs, parts)), digest) == (dict(zip(shuffled, other_parts)), other_digest)
    loads = [
        sum(job.seconds for job, own in zip(jobs.values(), parts) if own == part)
        for part in (1, 2, 3, 4)
    ]
    assert max(loads) <= 1.02 * sum(loads) / 4
    assert len({part for job, part in zip(jobs.values(), parts) if job.group}) == 1
    assert split(shuffled[1:], [jobs[each] for each in shuffled[1:]], [], 4)[1] != digest


@needs_shared
def test_four_shards_of_the_reference_run_are_even():
    cases = load_results(SHARED / "public/ascend910b_level0.csv").cases
    parts, _ = split(
        [f"{c.stem}.py::{c.name}" for c in cases], [Job(c.stem, c.seconds) for c in cases], [], 4
    )
    longest = max(
        sum(c.seconds for c, own in zip(cases, parts) if own == part) for part in set(parts)
    )
    assert longest <= 1.02 * 5015.736 / 4

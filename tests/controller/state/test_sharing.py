"""Cases that share a device, and workers without one."""

import pytest

from pytest_ciresults.util.amounts import amount
from tests.controller.state.fake_workers import KILLED, Case, DiesError
from tests.controller.state.world import World, run

SMALL = {"memory": amount("1GiB")}
WITHOUT_DEVICE = {"needs_device": False}
SHARED = {"devices": 1, "share": 2}


def neighbour():
    return Case("neighbour", seconds=3, job=SMALL)


def test_a_case_that_fails_with_no_other_beside_it_runs_once():
    assert run(Case("it", "fail", job=SMALL), **SHARED).attempts("it") == ["fail"]


def test_a_case_that_dies_beside_another_runs_again_alone():
    squeezed = Case("squeezed", ["crash", "pass"], seconds=1, job=SMALL)
    world = run(neighbour(), squeezed, maxfail=1, **SHARED)
    crashed, passed = world.row("squeezed").attempts
    assert crashed.crowded_out
    assert passed.stay.start >= world.row("neighbour").end
    assert not world.is_red


def test_a_case_that_skips_beside_another_has_its_verdict_alone():
    world = run(neighbour(), Case("it", ["skip", "fail"], seconds=1, job=SMALL), **SHARED)
    assert world.attempts("it") == ["skip", "fail"]
    assert world.row("it").attempts[1].stay.start >= world.row("neighbour").end


def test_a_worker_in_which_a_case_was_crowded_out_runs_no_more_cases():
    """pytest would raise the error of a fixture that found no memory for each later case."""

    def does(execution):
        return "fail" if execution.process is world.runs_of("c0")[0].process else "pass"

    cases = [Case(f"c{number}", does, seconds=0.5 - number / 10, job=SMALL) for number in range(3)]
    world = World(neighbour(), *cases, **SHARED)
    world.run()
    assert world.runs_of("c0")[0].process.has_run == ["c0"]
    assert not world.is_red


def test_a_worker_that_cannot_start_beside_running_cases_is_done_without():
    def while_starting(process):
        yield
        if process.name != "gw0":
            raise DiesError(KILLED)

    cases = [Case(name, seconds=5, job=SMALL) for name in "ab"]
    world = World(*cases, most_restarts=0, **SHARED)
    world.while_starting = while_starting
    assert world.run().results == {"a": "pass", "b": "pass"}
    assert "could not start beside running cases" in world.warnings[-1]
    assert not world.is_red


def test_a_suite_that_cannot_start_without_a_device_runs_all_on_devices():
    def while_starting(process):
        yield
        if not process.worker.devices:
            raise DiesError(KILLED)

    world = World(Case("it", job=WITHOUT_DEVICE), devices=1, cpu_workers=1)
    world.while_starting = while_starting
    assert world.run().row("it").devices == ("0",)
    assert "--ci-cpu-workers is not used" in world.warnings[-1]


@pytest.mark.parametrize(
    "difference",
    [
        {"exists": lambda devices: devices > 0},
        {"mark": lambda devices: None if devices else "skip"},
    ],
    ids=["absent", "skip mark"],
)
def test_no_attempt_goes_to_a_cpu_worker_that_collects_the_case_otherwise(difference):
    case = Case("it", ["fail", "pass"], retries=1, job=WITHOUT_DEVICE, **difference)
    world = run(case, devices=1, cpu_workers=1)
    assert world.attempts("it") == ["fail", "pass"]
    assert [execution.devices for execution in world.runs] == [("0",), ("0",)]

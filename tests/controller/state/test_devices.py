"""Which process has a device, and for how long."""

import pytest

from pytest_ciresults.protocol.messages import Finishing
from pytest_ciresults.util.amounts import amount
from tests.controller.state.fake_workers import CLEAN, Case, DiesError
from tests.controller.state.world import World, run

SMALL = {"memory": amount("1GiB")}
ISOLATED = {"is_isolated": True}
WIDE = {"devices": 2}


def others(count):
    return [Case(f"c{number}", seconds=0.5, job=SMALL) for number in range(count)]


def needs_two(execution):
    return "skip" if len(execution.devices) < 2 else "pass"


@pytest.mark.parametrize(
    "layout", [{"devices": 1}, {"devices": 2}, {"devices": 1, "share": 2}], ids=str
)
@pytest.mark.parametrize(
    ("job", "verdicts"),
    [(ISOLATED, ["pass"]), ({}, ["fail", "pass"]), (ISOLATED, ["fail", "pass"])],
    ids=["isolated", "retried", "both"],
)
def test_a_case_that_needs_a_new_process_runs_beside_no_used_worker(layout, job, verdicts):
    """A worker that has run a case may hold a framework's memory pool."""
    beside = []

    def does(execution):
        beside[:] = [
            process.name
            for process in world.alive
            if process.has_run and process is not execution.process
            if process.worker.devices == execution.devices
        ]
        return verdicts[execution.number]

    world = World(Case("it", does, seconds=0.4, retries=1, job=job), *others(6), **layout)
    assert world.run().attempts("it") == verdicts
    assert world.runs_of("it")[-1].earlier == ()
    assert beside == []


def test_a_device_is_unlocked_as_soon_as_the_run_has_no_more_use_for_it():
    world = World(Case("holds", "hang"), uses_locks=True)
    world.run_until(lambda: world.time > 5)
    (holding,) = world.runs
    assert world.locks == {(0, *holding.devices)}


def test_the_all_devices_collection_waits_for_no_lock():
    world = World(Case("a"), Case("alone", job=ISOLATED), hides_devices=True, uses_locks=True)
    world.locked_by_others = {(0, "0")}
    assert [row.devices for row in world.run().rows] == [("1",), ("1",)]


@pytest.mark.parametrize("restarts_on_failure", [False, True])
def test_an_unhealthy_device_is_retired_once_after_its_first_failure(restarts_on_failure):
    def does(execution):
        return "fail" if execution.devices == ("1",) else "pass"

    cases = [Case(f"c{number}", does, seconds=1) for number in range(8)]
    world = World(*cases, restarts_on_failure=restarts_on_failure)
    world.complaint_about = lambda device: "is unhealthy"
    assert sorted(world.run().results.values()) == ["fail"] + ["pass"] * 7
    assert len(world.remarks) == 1


def test_a_case_on_two_devices_that_cannot_end_before_the_deadline_is_not_begun():
    cases = Case("long", seconds=100, job=WIDE), Case("short", seconds=1)
    world = run(*cases, deadline=10.0, time_limit=10.0)
    assert [execution.name for execution in world.runs] == ["short"]
    assert world.totals.met_deadline


def test_a_crash_among_widened_cases_costs_one_row_and_marked_needs_are_kept():
    def needs_three(execution):
        return "skip" if len(execution.devices) < 3 else "pass"

    def only_on_several(name, does="pass", **traits):
        return Case(name, does, exists=lambda devices: devices > 1, **traits)

    world = run(
        only_on_several("dies", "crash"),
        only_on_several("after"),
        only_on_several("two", job=WIDE),
        only_on_several("three", needs_three, job=WIDE),
        devices=3,
        hides_devices=True,
    )
    assert world.results == {"dies": "crash", "after": "pass", "two": "pass", "three": "pass"}
    assert len(world.row("two").devices) == 2


def test_an_isolated_case_that_skips_is_widened_into_a_process_of_its_own():
    world = run(*(Case(name, needs_two, job=ISOLATED) for name in "ab"), hides_devices=True)
    assert world.results == {"a": "pass", "b": "pass"}
    assert [execution.earlier for execution in world.runs] == [()] * 4


@pytest.mark.parametrize("seed", range(5))
def test_a_widened_case_is_retried_like_any_other(seed):
    def skips_on_one(devices):
        return "skip" if devices < 2 else None

    def while_starting(process):
        is_collector = process.worker.role.name == "COLLECTOR"
        yield lambda: not is_collector or world.runs_of("first")

    flaky = Case("flaky", ["fail", "pass"], retries=1, mark=skips_on_one, is_uncertain=True)
    world = World(Case("first"), flaky, hides_devices=True, seed=seed)
    world.while_starting = while_starting
    assert world.run().attempts("flaky") == ["fail", "pass"]
    assert world.row("flaky").devices == ("0", "1")


@pytest.mark.parametrize("cause", ["usage error", "exit"])
def test_a_suite_that_ends_its_session_with_one_device_runs_with_all(cause):
    def while_starting(process):
        yield
        if len(process.worker.devices) < 2:
            process._say(Finishing(4, cause, "needs 2"))
            raise DiesError(CLEAN)

    world = World(Case("a"), Case("b", "fail"), hides_devices=True)
    world.while_starting = while_starting
    assert world.run().results == {"a": "pass", "b": "fail"}
    assert "does not start with one device" in world.warnings[-1]

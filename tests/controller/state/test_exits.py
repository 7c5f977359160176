"""What follows when a process ends, a host falls silent, or the run must stop."""

import pytest

from pytest_ciresults.controller.state.exits import ExitKind, Postmortem
from pytest_ciresults.protocol.watchdog import Findings
from tests.controller.state.fake_workers import KILLED, SEGFAULT, Case, DiesError
from tests.controller.state.world import LeftLoopError, World, run

ONE_SHOT = {"group": "g", "is_isolated": True}


def many(count, **traits):
    return [Case(f"c{number}", **traits) for number in range(count)]


def dying(postmortem, when=lambda process: True):
    def hook(process):
        yield
        if when(process):
            raise DiesError(postmortem)

    return hook


@pytest.mark.parametrize("job", [{}, {"is_isolated": True}, {"devices": 2}, ONE_SHOT])
@pytest.mark.parametrize("end", ["crash", "timeout"])
def test_a_death_costs_one_row_wherever_the_case_runs(job, end):
    world = run(Case("bad", end, job=job), *many(5))
    assert world.results == {"bad": end, **{f"c{number}": "pass" for number in range(5)}}
    assert world.heard_by_pytest("bad") == ["failed"]
    assert world.warnings == []


def test_a_crash_in_a_teardown_is_reported_as_such_and_keeps_the_earlier_failure():
    world = run(Case("bad", "fail, then crash", retries=1))
    assert [each.when for each in world.logged if each.outcome == "failed"] == ["call", "teardown"]
    assert world.row("bad").message.endswith("Before that: assert False")


@pytest.mark.parametrize(
    ("does", "kind"),
    [
        ("pass", ExitKind.FINISHED),
        ("crash", ExitKind.DIED),
        ("timeout", ExitKind.CASE_TIMED_OUT),
        ("exit", ExitKind.INTERRUPTED),
    ],
)
def test_why_a_process_has_ended(does, kind):
    assert run(Case("it", does), devices=1).processes[0].worker.exit.kind is kind


def test_only_crashes_count_towards_the_limit_on_restarts():
    assert len(run(*many(4, does="timeout"), devices=1, most_restarts=1).rows) == 4
    world = run(*many(4, does="crash"), devices=1, most_restarts=1)
    assert (len(world.rows), world.totals.unreached) == (2, 2)
    assert (
        world.remarks[0].text
        == "worker gw1 crashed, and --max-worker-restart allows only 1 restart"
    )


def test_workers_that_never_start_are_not_replaced_for_ever():
    world = World(*many(3))
    world.while_starting = dying(KILLED)
    assert world.run().rows == []
    assert world.is_red


def test_a_fresh_worker_that_dies_while_it_starts_gives_its_case_the_crash():
    world = World(Case("wide", job={"devices": 2}), Case("other"))
    world.while_starting = dying(SEGFAULT, lambda process: process.worker.is_fresh)
    assert world.run().results == {"wide": "crash", "other": "pass"}


@pytest.mark.parametrize("seed", range(20))
def test_a_fresh_worker_that_is_stopped_before_its_case_gives_it_no_crash(seed):
    cases = Case("bad", "fail", job={"devices": 2}), Case("other", job={"devices": 2})
    assert "crash" not in run(*cases, devices=4, maxfail=1, seed=seed).results.values()


@pytest.mark.parametrize(
    ("postmortem", "is_red"), [(SEGFAULT, True), (Postmortem(Findings("finishing", 10.0)), False)]
)
def test_a_native_crash_after_the_last_case_fails_the_run_and_a_hang_does_not(postmortem, is_red):
    world = World(Case("it"), devices=1)
    world.while_exiting = dying(postmortem)
    assert (world.run().results, world.is_red) == ({"it": "pass"}, is_red)
    assert world.warnings[0].startswith("worker gw0, after its last case: ")


def test_a_death_among_cases_that_depend_on_each_other_fails_the_run():
    world = World(*many(3, seconds=1, job={"group": "g", "shares_process": True}), devices=1)
    world.run_until(lambda: world.rows)
    world.processes[0].outbox.clear()
    world.processes[0].end(KILLED)
    assert "died among cases that depend on each other" in world.run().remarks[0].text


def test_the_death_of_a_waiting_worker_ends_its_one_shot_worker_and_costs_one_row():
    world = World(Case("it", "hang", job=ONE_SHOT), Case("next"), devices=1)
    world.run_until(lambda: world.runs_of("it"))
    world.processes[0].end(KILLED)
    assert world.run().results == {"it": "crash", "next": "pass"}
    assert world.heard_by_pytest("it") == ["failed"]


def test_a_replacement_that_hangs_while_it_starts_is_cut_off():
    def while_starting(process):
        yield lambda: process.name != "gw1"

    world = World(Case("bad", "crash"), Case("next"), devices=1, timeout=2.0)
    world.while_starting = while_starting
    assert world.run().results == {"bad": "crash", "next": "pass"}
    assert "timeout: killed after 7 s while starting" in world.warnings[0]


def test_a_first_worker_that_hangs_while_it_starts_does_not_hold_up_the_others():
    def while_starting(process):
        yield lambda: process.name != "gw1"

    world = World(*many(4))
    world.while_starting = while_starting
    assert (len(world.run().rows), world.is_red) == (4, False)
    assert world.time < 15


@pytest.mark.parametrize("seed", range(10))
def test_no_case_begins_after_the_failure_that_stops_the_run(seed):
    world = run(Case("bad", "fail"), *many(5), devices=1, maxfail=1, seed=seed)
    assert world.results == {"bad": "fail"}
    assert world.abort.text == "stopping after 1 failures"


def test_pytest_exit_in_a_one_shot_worker_ends_the_run():
    world = run(Case("it", "exit", job=ONE_SHOT), Case("never", job=ONE_SHOT))
    assert world.results == {"it": "interrupted"}
    assert world.abort.text.endswith("ended before its cases did: enough")


def test_a_case_that_cannot_end_before_the_deadline_is_not_begun():
    world = run(Case("long", seconds=100), Case("short", seconds=1), deadline=10.0, time_limit=10.0)
    assert (world.results, world.totals.met_deadline) == ({"short": "pass"}, True)
    assert world.remarks[0].text == "test_suite.py::long takes 100 s, so it needs a longer deadline"


def test_an_unhealthy_device_is_retired_and_the_others_take_over():
    world = World(*many(20, does=lambda each: "fail" if "1" in each.devices else "pass", seconds=1))
    world.complaint_about = lambda device: "is unhealthy"
    assert sorted(world.run().results.values()) == ["fail"] + ["pass"] * 19
    assert world.remarks[0].text == "device 1 on host0 is unhealthy, and was retired"


def test_a_run_that_loses_every_device_ends_and_is_red():
    world = World(Case("bad", "crash", quarantined=True), *many(3), devices=1)
    world.complaint_about = lambda device: "is unhealthy"
    assert (world.run().totals.unreached, world.is_red) == (3, True)


def test_a_lost_host_costs_only_its_running_case():
    world = World(*many(10, seconds=1), devices=1, hosts=2)
    world.run_until(lambda: world.time > 0.5).lose_host(1)
    assert sorted(world.run().results.values()) == ["crash"] + ["pass"] * 9


def test_a_silent_host_holds_up_the_others_for_a_second_and_not_until_it_is_lost():
    world = World(*many(200), Case("long", seconds=0.3), devices=2, hosts=2, timings={})
    world.run_until(lambda: any(process.worker.host and process.tickets for process in world.alive))
    world.silent_hosts = {1}
    held_there = sum(process.tickets + 1 for process in world.alive if process.worker.host)
    world.run_until(lambda: world.time > 3)
    assert len(world.rows) >= 201 - 2 * held_there
    assert not any(each.is_alive for each in world.processes if each.worker.host == 0)
    world.silent_hosts.clear()
    assert (len(world.run().runs), world.is_red) == (201, False)


def test_locks_that_a_slow_host_grants_late_are_used_and_given_back():
    world = World(*many(3), devices=1, uses_locks=True)
    world.silent_hosts = {0}
    world.run_until(lambda: world.time > 5).silent_hosts.clear()
    assert (len(world.run().rows), world.locks) == (3, set())


def test_an_interrupt_while_held_reports_are_logged_keeps_their_verdict():
    def interrupt_once(report):
        world.change_report = lambda report: report
        raise LeftLoopError

    world = World(Case("it", retries=1), hides_devices=True, allows_head_start=False)
    world.change_report = interrupt_once
    world.run()
    assert world.heard_by_pytest("it") == ["passed"]


@pytest.mark.parametrize("serial", [False, True])
def test_an_interrupt_between_any_two_actions_loses_no_result(serial):
    """``World`` checks that each test that has a start in the journal gets one row."""
    for actions in range(120):
        world = World(Case("flaky", ["fail", "pass"], retries=1), *many(2), serial=serial)
        world.actions_until_interrupt = actions
        world.run()
        finished = {each.source for each in world.logged if each.when == "teardown"}
        assert finished <= world.results.keys()

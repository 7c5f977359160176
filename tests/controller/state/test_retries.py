"""Which failures get another attempt, where, and what pytest hears of them."""

import pytest

from pytest_ciresults.util.amounts import amount
from tests.controller.state.fake_workers import Case
from tests.controller.state.world import World, run

SMALL = {"memory": amount("1GiB")}


@pytest.mark.parametrize("failure", ["fail", "crash", "timeout"])
def test_a_failure_runs_again_in_a_new_process_on_another_device(failure):
    world = run(Case("first"), Case("flaky", [failure, "pass"], retries=2), maxfail=1)
    first, second = world.runs_of("flaky")
    assert world.attempts("flaky") == [failure, "pass"]
    assert first.devices != second.devices
    assert second.earlier == ()
    assert world.heard_by_pytest("flaky") == ["passed"]
    assert world.totals.saw_rerun
    assert not world.is_red


def test_a_case_that_always_fails_is_reported_once():
    world = run(Case("bad", "fail", retries=2))
    assert world.attempts("bad") == ["fail"] * 3
    assert world.heard_by_pytest("bad") == ["failed"]
    assert sum("retrying test_suite.py::bad (fail on device" in line for line in world.said) == 2


def test_a_case_with_two_devices_is_retried_on_two_others():
    world = run(Case("wide", ["fail", "pass"], retries=1, job={"devices": 2}), devices=4)
    first, second = world.runs_of("wide")
    assert sorted(first.devices + second.devices) == ["0", "1", "2", "3"]


def test_without_our_scheduler_a_retry_gets_another_one_shot_worker():
    world = run(Case("flaky", ["crash", "fail", "pass"], retries=2), Case("next"), serial=True)
    assert world.attempts("flaky") == ["crash", "fail", "pass"]
    assert len({each.process for each in world.runs_of("flaky")}) == 3
    assert world.heard_by_pytest("flaky") == ["passed"]
    assert world.results["next"] == "pass"


@pytest.mark.parametrize(("way_out", "reason"), [("skip", "needs 2"), ("xfail", "known")])
def test_a_skip_on_the_retry_does_not_hide_the_failure(way_out, reason):
    world = run(Case("it", ["fail", way_out], retries=1))
    assert world.row("it").message.startswith(f"it had failed, and its retry was skipped: {reason}")
    assert world.heard_by_pytest("it") == ["failed"]


def test_a_marked_case_may_fail_as_expected_after_a_crash():
    assert run(Case("it", ["crash", "xfail"], retries=1)).results == {"it": "xfail"}


def test_a_failure_whose_retry_never_comes_reaches_pytest():
    world = World(Case("flaky", ["fail", "pass"], retries=1))
    world.run_until(lambda: world.said).interrupt()
    assert world.results == {"flaky": "fail"}
    assert world.heard_by_pytest("flaky") == ["failed"]


@pytest.mark.parametrize("call", ["pass", "fail"])
def test_the_error_of_a_shared_fixture_is_not_retried_away(call):
    world = run(Case("last", [f"{call}, then broken shared fixture", "pass"], retries=1))
    assert len(world.runs_of("last")) == 1
    assert world.is_red


def test_a_case_of_a_dependency_group_is_not_retried_out_of_it():
    job = {"group": "g", "shares_process": True}
    world = run(Case("base", job=job), Case("bad", "fail", retries=1, job=job), Case("z", job=job))
    assert world.attempts("bad") == ["fail"]
    assert world.runs_of("z")[0].earlier == ("base", "bad")


@pytest.mark.parametrize(("reruns", "retries"), [(1, 3), (2, 1), (2, 0)])
def test_attempts_do_not_multiply_with_another_plugins_reruns(reruns, retries):
    world = World(Case("bad", "crash", retries=retries))
    world.wants_rerun = lambda nodeid: len(world.runs) <= reruns
    world.run()
    assert world.attempts("bad") == ["crash"] * (1 + max(reruns, retries))
    assert world.heard_by_pytest("bad") == ["rerun"] * reruns + ["failed"]


def test_retries_stop_once_the_build_is_plainly_broken():
    world = run(*(Case(f"bad{number}", "fail", retries=1) for number in range(60)))
    assert list(world.results.values()) == ["fail"] * 60
    assert 70 <= len(world.runs) <= 76
    (remark,) = world.remarks
    assert remark.text.endswith("cases have failed for good, so no more failures were retried")


def test_a_bad_card_is_retired_after_three_cases():
    def does(each):
        return "fail" if each.devices == ("2",) else "pass"

    world = run(*(Case(f"c{n}", does, seconds=0.2, retries=1) for n in range(100)), devices=4)
    assert set(world.results.values()) == {"pass"}
    assert sum(each.devices == ("2",) for each in world.runs) == 3
    (remark,) = world.remarks
    assert remark.text.startswith("device 2 on host0 was retired: 3 cases in a row failed there")


def test_a_spoilt_process_does_not_condemn_its_card():
    def does(each):
        return "fail" if each.process.name == "gw1" else "pass"

    world = run(*(Case(f"c{number}", does, seconds=0.2, retries=1) for number in range(30)))
    assert sum(row.flaky for row in world.rows) == 2
    assert world.remarks == []


def test_a_case_on_all_devices_is_not_retried_on_fewer():
    world = World(Case("all", ["fail", "pass"], retries=2, job={"devices": -1}), devices=3)
    world.complaint_about = lambda device: "is unhealthy" if device == "1" else None
    world.run()
    assert [each.devices for each in world.runs if len(each.devices) > 1] == [("0", "1", "2")]


def test_a_retry_does_not_wait_for_a_device_that_another_run_has():
    world = World(Case("flaky", ["fail", "pass"], retries=1), uses_locks=True)
    world.locked_by_others = {(0, "1")}
    assert [each.devices for each in world.run().runs] == [("0",), ("0",)]


def crowded(second_attempt):
    return run(
        Case("long", seconds=3, job=SMALL),
        Case("squeezed", ["fail", second_attempt], seconds=1, job=SMALL),
        devices=1,
        share=2,
    )


def test_a_failure_beside_another_case_gets_one_attempt_alone_and_is_not_flaky():
    world = crowded("pass")
    row = world.row("squeezed")
    assert [attempt.crowded_out for attempt in row.attempts] == [True, False]
    assert row.attempts[1].stay.start >= world.row("long").end
    assert not row.flaky
    assert not world.totals.saw_rerun
    assert not world.is_red


def test_a_case_that_fails_alone_too_has_failed():
    assert crowded("fail").attempts("squeezed") == ["fail", "fail"]


@pytest.mark.parametrize("failure", ["fail", "crash", "timeout"])
def test_a_quarantined_failure_has_its_row_and_fails_nothing(failure):
    world = run(Case("known", failure, quarantined=True), Case("other"), most_restarts=0, maxfail=1)
    assert world.results == {"known": failure, "other": "pass"}
    assert not world.is_red


def test_a_plugin_that_changes_a_report_in_the_hook_decides_the_row():
    def dispute(report):
        return report.as_failure("two tests claim one golden") if report.when == "call" else report

    world = World(Case("it", retries=1))
    world.change_report = dispute
    assert world.run().attempts("it") == ["fail"]
    assert world.row("it").message == "two tests claim one golden"

"""Pinning loses no case: the verdicts are those of plain pytest with all devices."""

import pytest

from tests.controller.state.fake_workers import SEGFAULT, Case, DiesError
from tests.controller.state.world import World, run


def needs_two(way_out, then="pass"):
    return lambda each: way_out if len(each.devices) < 2 else then


def head_start(*cases, until, **options):
    """The all-devices collection ends only once ``until(world)`` holds."""
    world = World(*cases, hides_devices=True, **options)

    def while_starting(process):
        is_collector = process.worker.role.name == "COLLECTOR"
        yield lambda: not is_collector or until(world)

    world.while_starting = while_starting
    return world


@pytest.mark.parametrize("way_out", ["skip", "pytest.xfail", "no such device"])
@pytest.mark.parametrize("verdict", ["pass", "fail"])
def test_a_case_that_gives_up_on_one_device_gets_its_verdict_with_all(way_out, verdict):
    world = run(Case("it", needs_two(way_out, verdict)), hides_devices=True)
    row = world.row("it")
    assert (row.result, row.devices, row.flaky) == (verdict, ("0", "1"), False)
    assert world.heard_by_pytest("it") == [f"{verdict}ed"]


def test_all_such_cases_share_one_process():
    world = run(*(Case(f"c{number}", "skip") for number in range(20)), hides_devices=True)
    assert set(world.results.values()) == {"skip"}
    assert len({each.process for each in world.runs if len(each.devices) == 2}) == 1


@pytest.mark.parametrize(
    "case",
    [
        Case("it", "missing package"),
        Case("it", mark=lambda devices: "skip"),
        Case("it", "xfail", mark=lambda devices: "xfail"),
        Case("it", "fail", quarantined=True),
        Case("it", "skip, then broken shared fixture"),
    ],
    ids=["package", "skip mark", "xfail mark", "quarantine", "teardown"],
)
def test_what_more_devices_could_not_change_runs_once(case):
    assert len(run(case, hides_devices=True).runs) == 1


def test_a_case_that_never_gets_all_devices_is_not_called_skipped():
    cases = Case("put_off", needs_two("skip")), Case("bad", "fail", seconds=1)
    world = run(*cases, hides_devices=True, maxfail=1)
    assert world.results == {"put_off": "interrupted", "bad": "fail"}
    assert world.row("put_off").message.endswith("could run again with all devices")


@pytest.mark.parametrize(
    ("without_group", "executions"), [("pass", 2), ("skip", 2), ("fail", 3), ("pytest.xfail", 3)]
)
def test_a_case_of_a_group_is_tried_without_it_first(without_group, executions):
    def does(each):
        if len(each.devices) < 2:
            return "skip"
        return "pass" if "first" in each.earlier else without_group

    job = {"group": "g"}
    world = run(Case("first", job=job), Case("it", does, job=job), hides_devices=True)
    assert len(world.runs_of("it")) == executions
    assert world.results == {"first": "pass", "it": "skip" if without_group == "skip" else "pass"}
    assert world.heard_by_pytest("first") == ["passed"]
    assert not world.row("it").flaky


@pytest.mark.parametrize("seed", range(5))
def test_only_the_cases_of_plain_pytest_count_after_a_head_start(seed):
    world = head_start(
        Case("plain"),
        Case("narrow", "fail", exists=lambda devices: devices == 1),
        Case("wide", exists=lambda devices: devices > 1),
        Case("single", mark=lambda devices: "skip" if devices > 1 else None),
        until=lambda world: world.runs_of("narrow"),
        maxfail=1,
        seed=seed,
    ).run()
    assert world.results == {"plain": "pass", "wide": "pass", "single": "skip"}
    assert world.heard_by_pytest("narrow") == []
    assert not world.is_red


def test_a_case_that_is_likely_to_be_revised_does_not_begin_early():
    harmful = Case("harmful", exists=lambda devices: devices == 1, is_uncertain=True)
    world = head_start(Case("first"), harmful, until=lambda world: world.time > 5).run()
    assert [each.name for each in world.runs] == ["first"]


@pytest.mark.parametrize("deed", ["hang", "crash"])
def test_a_discarded_attempt_can_neither_hang_nor_fail_the_run(deed):
    narrow = Case("narrow", deed, exists=lambda devices: devices == 1)
    world = head_start(
        narrow, Case("after"), until=lambda world: world.runs_of("narrow"), most_restarts=0
    )
    assert world.run().results == {"after": "pass"}
    assert (world.warnings, world.is_red) == ([], False)


def test_a_shared_fixture_that_fails_in_a_discarded_attempt_fails_the_run():
    narrow = Case("narrow", "pass, then broken shared fixture", exists=lambda devices: devices == 1)
    world = head_start(narrow, Case("other"), until=lambda world: world.time > 1).run()
    assert [each.text for each in world.remarks if each.fails_run] == [
        "a fixture that cases had shared failed in its teardown: leaked"
    ]


def test_a_failure_in_a_head_start_is_retried_like_any_other():
    flaky = Case("flaky", ["crash", "pass"], retries=1)
    world = head_start(flaky, Case("other"), until=lambda world: world.time > 1).run()
    assert world.attempts("flaky") == ["crash", "pass"]


def test_a_head_start_that_lasts_too_long_gives_out_no_more_cases():
    cases = [Case(f"c{number}", seconds=10) for number in range(20)]
    world = head_start(*cases, until=lambda world: world.time > 100)
    world.run_until(lambda: world.time > 99)
    assert (len(world.runs), world.rows) == (6, [])
    assert len(world.run().rows) == 20


def test_without_the_all_devices_collection_early_cases_keep_their_rows_and_the_run_is_red():
    def dies(world):
        if world.time > 1:
            world.processes[0].end(SEGFAULT)

    world = head_start(Case("early"), Case("doubtful", "skip"), until=dies).run()
    assert world.results == {"early": "pass", "doubtful": "interrupted"}
    assert "could not be collected with all devices" in world.remarks[0].text


def test_an_interrupt_in_a_head_start_keeps_the_results():
    world = head_start(Case("early"), Case("long", "hang"), until=lambda world: False)
    world.run_until(lambda: world.time > 1).interrupt()
    assert world.results == {"early": "pass", "long": "interrupted"}


def test_a_suite_that_insists_on_two_devices_runs_with_them():
    def while_starting(process):
        yield
        if len(process.worker.devices) < 2:
            raise DiesError(SEGFAULT)

    world = World(Case("a"), Case("b", "fail"), hides_devices=True)
    world.while_starting = while_starting
    assert world.run().results == {"a": "pass", "b": "fail"}
    assert any("does not start with one device" in warning for warning in world.warnings)


def test_a_skip_for_want_of_any_device_in_a_cpu_worker_is_no_skip():
    def does(each):
        return "fail" if each.devices else "skip"

    without = {"needs_device": False}
    cases = Case("body", does, job=without), Case("plain", job=without)
    world = run(*cases, devices=1, cpu_workers=1)
    assert world.results == {"body": "fail", "plain": "pass"}
    assert (world.row("body").devices, world.row("plain").devices) == (("0",), ("cpu",))

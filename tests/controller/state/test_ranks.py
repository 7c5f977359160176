"""Several processes run one case, and it gets one verdict."""

import pytest

from tests.controller.state.fake_workers import SEGFAULT, Case, DiesError
from tests.controller.state.world import World, run


def ranks_that(*words, **traits):
    job = {"devices": len(words)}
    return Case("it", lambda each: words[each.rank], ranks=True, job=job, **traits)


@pytest.mark.parametrize(
    ("words", "result", "leader"),
    [
        (("pass", "pass"), "pass", 0),
        (("pass", "fail"), "fail", 1),
        (("hang", "fail"), "fail", 1),
        (("lost peer", "fail"), "fail", 1),
        (("skip", "pass"), "pass", 1),
        (("skip", "skip"), "skip", 0),
        (("hang", "xfail"), "xfail", 1),
        (("xfail", "fail"), "fail", 1),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_verdict_is_that_of_the_worst_rank(words, result, leader, seed):
    world = run(ranks_that(*words), Case("next"), seed=seed)
    assert world.results == {"it": result, "next": "pass"}
    assert world.joined.leader == leader
    assert world.warnings == []


@pytest.mark.parametrize(
    ("words", "result", "message"),
    [
        (("hang", "crash"), "crash", "rank 1: crash: the process died of SIGSEGV"),
        (("lost peer", "crash"), "crash", "rank 1: crash: the process died of SIGSEGV"),
        (("timeout", "timeout"), "timeout", "rank 0: timeout: killed after 5 s"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_a_death_is_told_with_what_became_of_the_others(words, result, message, seed):
    row = run(ranks_that(*words), seed=seed).row("it")
    assert (row.result, row.devices) == (result, ("0", "1"))
    assert row.message.startswith(message)
    assert row.message.count("\n\nrank ") == 1


def test_ranks_that_wait_in_one_collective_have_one_account():
    world = run(ranks_that("hang", "fail", "hang", "hang"), devices=4)
    assert world.joined.accounts == [("ranks 0, 2-3", "ended while it was still running")]


@pytest.mark.parametrize(
    ("other", "fate"),
    [("hang", "had not finished 10 s later"), ("lost peer", "lost the connection")],
)
def test_a_rank_that_skips_while_another_waits_makes_an_error(other, fate):
    row = run(ranks_that("skip", other)).row("it")
    assert row.result == "error"
    assert f"this one skipped (needs 2), and rank 1 did not, and {fate}" in row.message


def test_a_rank_that_dies_while_it_starts_is_a_crash_and_no_rank_runs_alone():
    def while_starting(process):
        yield
        if process.worker.rank == 1:
            raise DiesError(SEGFAULT)

    world = World(ranks_that("pass", "pass"))
    world.while_starting = while_starting
    assert (world.run().results, world.runs) == ({"it": "crash"}, [])


def test_a_retry_starts_all_ranks_again():
    def does(each):
        return "fail" if (each.rank, each.number) == (1, 0) else "pass"

    world = run(Case("it", does, ranks=True, retries=1, job={"devices": 2}))
    assert (world.attempts("it"), len(world.runs)) == (["fail", "pass"], 4)


def test_a_quarantined_failure_of_a_rank_is_excused():
    world = run(ranks_that("hang", "fail", quarantined=True))
    assert (world.results, world.is_red) == ({"it": "fail"}, False)


def test_an_interrupt_ends_all_ranks_and_leaves_one_row():
    world = World(ranks_that("hang", "hang"))
    assert world.run_until(lambda: world.time > 1).interrupt().results == {"it": "interrupted"}


def across_hosts(does="pass", devices=4, **traits):
    return Case("it", does, ranks=True, job={"devices": devices, "may_span_hosts": True}, **traits)


def test_ranks_that_span_hosts_are_numbered_host_by_host():
    world = run(across_hosts(devices=5), hosts=2, devices=4)
    places = sorted((each.rank, each.process.worker.host, each.devices) for each in world.runs)
    first, second = ("0", "1", "2"), ("0", "1")
    assert places == [(0, 0, first), (1, 0, first), (2, 0, first), (3, 1, second), (4, 1, second)]
    row = world.row("it")
    assert (row.ip, row.devices, row.other_hosts) == ("10_0_0_0", first, (("10_0_0_1", second),))


@pytest.mark.parametrize("lost", [0, 1])
def test_when_one_of_their_hosts_is_lost_the_retry_takes_another(lost):
    world = World(across_hosts(["hang", "pass"], retries=1), hosts=3)
    world.run_until(lambda: len(world.runs) == 4)
    world.lose_host(lost)
    world.run()
    assert world.attempts("it") == ["crash", "pass"]
    assert {each.process.worker.host for each in world.runs[4:]} == {0, 1, 2} - {lost}
    assert [len(stay.other_hosts) for stay in world.row("it").stays] == [1, 1]


def test_they_begin_only_with_the_locks_of_all_their_hosts():
    world = World(across_hosts(), hosts=2, uses_locks=True)
    world.locked_by_others = {(1, "1")}
    world.run_until(lambda: world.time > 30)
    assert not world.runs
    assert not world.locks
    world.locked_by_others = set()
    assert world.run().results == {"it": "pass"}


def test_they_take_another_host_if_one_is_locked():
    world = World(across_hosts(), hosts=3, uses_locks=True)
    world.locked_by_others = {(1, "1")}
    world.run_until(lambda: world.rows)
    assert {each.process.worker.host for each in world.runs} == {0, 2}

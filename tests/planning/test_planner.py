"""The planner against a simulated run."""

import random
from collections import Counter

import pytest

from pytest_ciresults.planning import events
from pytest_ciresults.planning.jobs import ALL_DEVICES, Fixture, Job, NextAttempt, Slot
from pytest_ciresults.planning.planner import Planner
from pytest_ciresults.planning.shards import split
from tests.simulation import Simulation, one_host, planned


def made_up_run(chance, mishaps=(0, 0.15)):
    hosts = [[str(n) for n in range(chance.randint(1, 5))] for _ in range(chance.randint(1, 3))]
    slots = [
        Slot((host, ids[n % len(ids)]), chance.random() < 0.8)
        for host, ids in enumerate(hosts)
        for n in range(chance.randint(1, 7))
    ]
    seconds = [
        chance.choice([0.001, 0.5, 9]) * (0.1 + chance.random())
        for _ in range(chance.randint(0, 60))
    ]
    has_history, needs = chance.random() < 0.5, [0] * 10 + [1, 2, 3, 9, ALL_DEVICES]
    costs = {f"m{n}::data": chance.choice([0.0, 0.3, 20]) for n in range(7)}
    fixtures = [
        Fixture(key, "data", seconds=cost if has_history else None) for key, cost in costs.items()
    ]
    jobs = [
        Job(
            f"m{n // 9}",
            each if has_history else None,
            chance.choice([None] * 5 + ["g"]),
            chance.choice(needs),
            chance.choice([(), (n // 9,)]),
        )
        for n, each in enumerate(seconds)
    ]
    options = {"fixtures": fixtures, "fixture_seconds": costs, "seed": chance.random()}
    return hosts, Simulation(jobs, seconds, hosts, slots, mishaps=chance.choice(mishaps), **options)


def made_up_run_with_isolated_cases(chance):
    hosts, run = made_up_run(chance, mishaps=[0])
    run.jobs = [job._replace(is_isolated=chance.random() < 0.2) for job in run.jobs]
    return hosts, run


@pytest.mark.parametrize("seed", range(12))
def test_each_case_runs_once_alone_where_it_must_and_the_run_ends(seed):
    chance = random.Random(seed)
    for _ in range(40):
        hosts, run = made_up_run(chance)
        jobs = run.play().jobs
        assert Counter(each.case for each in run.runs) == Counter(range(len(jobs))) + run.retried
        assert not run.locked
        for case, devices, start, end, worker in run.runs:
            assert all(start <= run.retired.get(device, start) for device in devices)
            if worker is not None:
                assert (
                    run.retired
                    or jobs[case].devices in (0, 9)
                    or jobs[case].devices > max(map(len, hosts))
                )
                continue
            whole_host = len(hosts[devices[0][0]])
            assert len(devices) == (
                whole_host if jobs[case].devices == ALL_DEVICES else jobs[case].devices
            )
            others = [((device,), began, left) for device, began, left in run.workers]
            others += [each[1:4] for each in run.runs if each.worker is None and each.case != case]
            assert not [
                x for x in others if set(x[0]) & set(devices) and x[1] < end and start < x[2]
            ]
        if not run.mishaps:
            assert (
                len(
                    {
                        each.worker
                        for each in run.runs
                        if jobs[each.case].group and not jobs[each.case].devices
                    }
                )
                <= 1
            )


@pytest.mark.parametrize("seed", range(8))
def test_with_bad_cards_and_broken_cases_each_retry_runs_and_no_good_card_is_retired(seed):
    chance = random.Random(seed)
    for _ in range(40):
        _, run = made_up_run(chance, mishaps=[0])
        devices = {slot.device for slot in run.slots}
        run.bad = {device for device in sorted(devices) if chance.random() < 0.3}
        run.broken = {
            case for case in range(len(run.jobs)) if chance.random() < chance.choice([0, 0.3])
        }
        assert (
            Counter(each.case for each in run.play().runs)
            == Counter(range(len(run.jobs))) + run.retried
        )
        assert run.retired.keys() <= run.bad
        assert devices - run.retired.keys()


@pytest.mark.parametrize("seconds", [None, 1.0])
def test_a_bad_card_gets_three_cases(seconds):
    slots = [Slot((0, name)) for name in "0123"]
    run = Simulation([Job("m", seconds)] * 200, [1.0] * 200, [list("0123")], slots)
    run.bad = {(0, "2")}
    assert sum(each.devices == ((0, "2"),) for each in run.play().runs) == 3
    assert run.retired[0, "2"] < 10


@pytest.mark.parametrize("seed", range(4))
def test_no_case_begins_that_its_timings_rule_out_and_none_is_lost(seed):
    chance = random.Random(seed)
    for _ in range(40):
        _, run = made_up_run(chance, mishaps=[0])
        run.deadline = chance.uniform(0, 60)
        begun = [each.case for each in run.play().runs]
        assert sorted([*begun, *run.planner.withheld]) == list(range(len(run.jobs)))
        if run.jobs and run.jobs[0].seconds is not None:
            assert all(
                each.start + run.seconds[each.case] <= run.deadline + 1e-9 for each in run.runs
            )


def test_cases_start_longest_first():
    run = one_host([Job("m", seconds) for seconds in (1, 5, 2, 4, 3)], 2)
    assert [each.case for each in run.runs] == [1, 3, 4, 2, 0]


def test_one_worker_keeps_pytests_order():
    run = one_host([Job("m", seconds) for seconds in (1, 5, 2, 4, 3)], 1)
    assert [each.case for each in run.runs] == [0, 1, 2, 3, 4]


def test_no_case_waits_behind_a_slow_one_while_a_device_is_idle():
    assert one_host([Job("m")] * 50, 2, seconds=[100] + [1] * 49).now == 100


def test_a_brisk_worker_gets_several_modules_but_no_long_case_or_group_with_them():
    jobs = (
        [Job("long", 5)] * 2
        + [Job(f"m{n // 2}", 0.002) for n in range(6)]
        + [Job("grouped", 0.001, "db")]
    )
    planner, batches = planned(jobs), []
    while isinstance(command := planner.handle(events.Asked(0), 0)[0], events.Give):
        batches.append(command.cases)
        for _ in command.cases:
            planner.handle(events.CaseBegan(0), 0)
    assert batches == [[0], [1], [2, 3, 4, 5], [6, 7], [8]]


def test_wide_cases_pack_and_leave_no_device_idle():
    jobs = [Job("m", 10, devices=need) for need in (2, 4, ALL_DEVICES, 4, 2, 2, 2)] + [
        Job("m", 5)
    ] * 16
    assert one_host(jobs, 8).now == 40


def test_a_case_that_decides_the_length_of_the_run_does_not_wait_for_wide_ones():
    assert one_host([Job("m", 10, devices=4)] * 4 + [Job("m", 100)], 8).now == 100


def test_wide_cases_of_one_group_take_turns():
    assert one_host([Job("m", 10, "db", 2)] * 2, 4).now == 20


def test_a_crashed_case_rejoins_its_group():
    planner = planned([Job("m", 1, "db")] * 3)
    planner.handle(events.Asked(0), 0)
    planner.handle(events.CaseBegan(0), 0)
    planner.handle(events.WorkerGone(0, retry=NextAttempt(0, 2)), 1)
    assert planner.handle(events.Asked(1), 1)[0].cases == [0, 1, 2]


def test_a_retry_waits_for_a_device_on_which_it_has_not_failed():
    planner = planned([Job("m", 1)])
    planner.handle(events.Asked(0), 0)
    planner.handle(events.CaseBegan(0), 0)
    planner.handle(events.Asked(1), 0)
    planner.handle(events.WorkerGone(1), 0)
    assert planner.handle(
        events.WorkerGone(0, retry=NextAttempt(0, 2, frozenset([(0, "0")]))), 1
    ) == [events.StartWorker(1)]


def test_widened_cases_go_to_the_host_with_the_most_devices():
    hosts = [["0", "1"], ["0", "1", "2"]]
    run = Simulation(
        [Job("m", 1).widened(isolated=False)], [1], hosts, [Slot((0, "0")), Slot((1, "0"))]
    ).play()
    assert run.runs[0].devices == ((1, "0"), (1, "1"), (1, "2"))


def test_a_wide_retry_avoids_the_devices_on_which_it_failed():
    planner = planned([Job("m", 1, devices=2)], devices=4)
    commands = [
        command for slot in range(4) for command in planner.handle(events.WorkerGone(slot), 0)
    ]
    ((first,),) = commands
    retry = NextAttempt(0, 2, frozenset((0, name) for name in first.devices))
    ((second,),) = planner.handle(events.FreshGone(first, retry=retry), 1)
    assert not set(first.devices) & set(second.devices)


@pytest.mark.parametrize("seed", range(6))
def test_an_isolated_case_has_a_workers_device_to_itself_and_a_retry_a_new_worker(seed):
    chance = random.Random(seed)
    for _ in range(40):
        hosts, run = made_up_run_with_isolated_cases(chance)
        run.broken = {case for case in range(len(run.jobs)) if chance.random() < 0.1}
        run.locking = chance.random() < 0.3
        run.planner = Planner(hosts, run.slots, run.locking)
        assert (
            Counter(each.case for each in run.play().runs)
            == Counter(range(len(run.jobs))) + run.retried
        )
        seen, used = set(), set()
        for case, (device, *_), start, end, worker in run.runs:
            job = run.jobs[case]
            if job.is_isolated and not (job.devices or job.group):
                assert (worker, device in {slot.device for slot in run.slots}) == (None, True)
                assert not [
                    x for x in run.workers if x[0] == device and x[1] < end and start < x[2]
                ]
            assert job.devices or worker is None or case not in seen or worker not in used
            seen.add(case)
            used.add(worker)


def test_short_isolated_cases_cost_no_worker_a_restart_and_long_ones_go_first():
    jobs = [Job("m", 0.5, is_isolated=True), *[Job("m", 1)] * 8]
    slots = [Slot((0, "0")), Slot((0, "1"))]
    short = Simulation(jobs, [job.seconds for job in jobs], [["0", "1"]], slots)
    short.startup = 2
    assert (len(short.play().workers), short.runs[-1].case) == (2, 0)
    jobs[0] = Job("m", 20, is_isolated=True)
    long = Simulation(jobs, [job.seconds for job in jobs], [["0", "1"]], slots)
    long.startup = 2
    assert long.play().now == 22


@pytest.mark.parametrize("seed", range(4))
def test_no_worker_goes_back_to_an_earlier_stage(seed):
    chance = random.Random(seed)
    for _ in range(40):
        stages = [0] * chance.randint(1, 30) + [1] * chance.randint(1, 5)
        jobs = [Job("m", chance.choice([0.001, 1, 9]), rank=stage, stage=stage) for stage in stages]
        seconds = [chance.choice([0.001, 1, 9]) for _ in jobs]
        run = one_host(
            jobs, chance.randint(2, 4), seconds, seed=seed, mishaps=chance.choice([0, 0.1])
        )
        assert {each.case for each in run.runs} == set(range(len(jobs)))
        for worker in range(len(run.workers)):
            own = [stages[each.case] for each in run.runs if each.worker == worker]
            assert own == sorted(own)


@pytest.mark.parametrize("seed", range(6))
def test_a_late_revision_loses_no_case_and_runs_none_twice_in_a_fresh_process(seed):
    chance = random.Random(seed)
    for _ in range(40):
        hosts, run = made_up_run_with_isolated_cases(chance)
        wide, count = Job("m", 1).widened(isolated=True), len(run.jobs)
        revised = {
            case: chance.choice([None, wide]) for case in range(count) if chance.random() < 0.2
        }
        revised[count] = wide
        run.seconds.append(1)
        run.held = {case for case in range(count) if chance.random() < chance.choice([0, 0.3, 1])}
        run.collect_beside(hosts, chance.choice([0.001, 1, 500]), revised)
        counted = [
            each.case for each in run.play().runs if each.worker is None or each.case not in revised
        ]
        assert sorted(counted) == [case for case in range(count + 1) if revised.get(case, wide)]
        early = {each.case for each in run.runs if each.start < run.collection_seconds}
        assert all(
            run.jobs[case].devices for case in early & run.held
        )  # a worker only refuses those


def test_a_revision_takes_cases_from_the_workers_and_adds_new_ones():
    planner = planned([Job("m", 3), Job("m", 2), Job("m", 1)])
    wide = Job("m", 1).widened(isolated=False)
    planner.handle(events.Revised({0: None, 1: wide, 3: wide}), 0)
    assert planner.handle(events.Asked(0), 0)[0].cases == [2]
    planner.handle(events.CaseBegan(0), 0)
    commands = [
        each
        for slot in (0, 1)
        for kind in (events.Asked, events.WorkerGone)
        for each in planner.handle(kind(slot), 1)
    ]
    assert commands[-1].reservation.cases == (1, 3)


def test_a_cheap_fixture_that_links_all_modules_does_not_put_them_in_one_shard():
    fixtures = [Fixture(f"m{n}", f"m{n}", False, 0.3) for n in range(4)] + [
        Fixture("s[1]", "s", False, 0.05)
    ]
    jobs = [
        Job(f"m{n}", 0.001, fixtures=(n, 4)[: 1 + (each == 0)])
        for n in range(4)
        for each in range(4)
    ]
    parts, _ = split([f"m{n // 4}::t{n % 4}" for n in range(16)], jobs, fixtures, 2)
    assert (parts.count(1), [len(set(parts[n : n + 4])) for n in range(0, 16, 4)]) == (8, [1] * 4)

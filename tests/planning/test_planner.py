"""The planner against a simulated run."""

import random

import pytest

from pytest_ciresults.planning import events
from pytest_ciresults.planning.jobs import ALL_DEVICES, Fixture, Job, NextAttempt, Slot
from pytest_ciresults.planning.planner import Planner
from pytest_ciresults.planning.shards import split
from tests.simulation import Scenario, one_host, planned

# No made-up host has 9 devices.
NEEDS = [0] * 10 + [1, 2, 3, 9, ALL_DEVICES]


def made_up_scenario(chance, mishaps=(0, 0.15)):
    hosts = [[str(n) for n in range(chance.randint(1, 5))] for _ in range(chance.randint(1, 3))]
    slots = [
        Slot((host, names[n % len(names)]), stealable=chance.random() < 0.8)
        for host, names in enumerate(hosts)
        for n in range(chance.randint(1, 7))
    ]
    seconds = [
        chance.choice([0.001, 0.5, 9]) * (0.1 + chance.random())
        for _ in range(chance.randint(0, 60))
    ]
    has_history = chance.random() < 0.5
    costs = {f"m{n}::data": chance.choice([0.0, 0.3, 20]) for n in range(7)}
    fixtures = [
        Fixture(key, "data", seconds=cost if has_history else None) for key, cost in costs.items()
    ]
    jobs = [
        Job(
            module=f"m{case // 9}",
            seconds=own_seconds if has_history else None,
            group=chance.choice([None] * 5 + ["g"]),
            devices=chance.choice(NEEDS),
            fixtures=chance.choice([(), (case // 9,)]),
        )
        for case, own_seconds in enumerate(seconds)
    ]
    return Scenario(
        jobs=jobs,
        seconds=seconds,
        hosts=hosts,
        slots=slots,
        fixtures=fixtures,
        fixture_seconds=costs,
        seed=chance.random(),
        mishaps=chance.choice(mishaps),
    )


def made_up_scenario_with_isolated_cases(chance):
    scenario = made_up_scenario(chance, mishaps=[0])
    scenario.jobs = [job._replace(is_isolated=chance.random() < 0.2) for job in scenario.jobs]
    return scenario


def overlap(one, other):
    return one.start < other.end and other.start < one.end


def assert_no_worker_beside(played, run):
    for worker in played.workers:
        assert not (worker.device in run.devices and overlap(worker, run))


def assert_no_fresh_process_beside(played, run):
    for other in played.runs:
        if other.worker is None and other.case != run.case:
            assert not (set(other.devices) & set(run.devices) and overlap(other, run))


@pytest.mark.parametrize("seed", range(12))
def test_each_case_runs_once_alone_where_it_must_and_the_run_ends(seed):
    chance = random.Random(seed)
    for _ in range(40):
        scenario = made_up_scenario(chance)
        played = scenario.play()
        played.assert_each_case_ran_once_besides_retries()
        assert not played.locked
        group_workers = set()
        for run in played.runs:
            job = scenario.jobs[run.case]
            assert all(run.start <= played.retired.get(device, run.start) for device in run.devices)
            if job.group and not job.devices:
                group_workers.add(run.worker)
            if run.worker is not None:
                is_unmet = job.devices > max(map(len, scenario.hosts))
                assert not job.devices or is_unmet or played.retired
                continue
            host, _ = run.devices[0]
            width = len(scenario.hosts[host]) if job.devices == ALL_DEVICES else job.devices
            assert len(run.devices) == width
            assert_no_worker_beside(played, run)
            assert_no_fresh_process_beside(played, run)
        if not scenario.mishaps:
            assert len(group_workers) <= 1


@pytest.mark.parametrize("seed", range(8))
def test_with_bad_cards_and_broken_cases_each_retry_runs_and_no_good_card_is_retired(seed):
    chance = random.Random(seed)
    for _ in range(40):
        scenario = made_up_scenario(chance, mishaps=[0])
        devices = {slot.device for slot in scenario.slots}
        scenario.bad_devices = {device for device in sorted(devices) if chance.random() < 0.3}
        scenario.broken_cases = {
            case for case in range(len(scenario.jobs)) if chance.random() < chance.choice([0, 0.3])
        }
        played = scenario.play()
        played.assert_each_case_ran_once_besides_retries()
        assert played.retired.keys() <= scenario.bad_devices
        assert devices - played.retired.keys()


@pytest.mark.parametrize("seconds", [None, 1.0])
def test_a_bad_card_gets_three_cases(seconds):
    bad = (0, "2")
    played = one_host([Job("m", seconds)] * 200, 4, seconds=[1.0] * 200, bad_devices={bad})
    assert len([run for run in played.runs if run.devices == (bad,)]) == 3
    assert played.retired[bad] < 10


@pytest.mark.parametrize("seed", range(4))
def test_no_case_begins_that_its_timings_rule_out_and_none_is_lost(seed):
    chance = random.Random(seed)
    for _ in range(40):
        scenario = made_up_scenario(chance, mishaps=[0])
        scenario.deadline = chance.uniform(0, 60)
        played = scenario.play()
        begun = [run.case for run in played.runs]
        assert sorted(begun + played.planner.withheld) == list(range(len(scenario.jobs)))
        if scenario.jobs and scenario.jobs[0].seconds is not None:
            for run in played.runs:
                assert run.start + scenario.seconds[run.case] <= scenario.deadline + 1e-9


def test_cases_start_longest_first():
    played = one_host([Job("m", seconds) for seconds in (1, 5, 2, 4, 3)], 2)
    assert [run.case for run in played.runs] == [1, 3, 4, 2, 0]


def test_one_worker_keeps_pytests_order():
    played = one_host([Job("m", seconds) for seconds in (1, 5, 2, 4, 3)], 1)
    assert [run.case for run in played.runs] == [0, 1, 2, 3, 4]


def test_no_case_waits_behind_a_slow_one_while_a_device_is_idle():
    assert one_host([Job("m")] * 50, 2, seconds=[100] + [1] * 49).now == 100


def test_a_brisk_worker_gets_several_modules_but_no_long_case_or_group_with_them():
    short_jobs = [Job(f"m{n // 2}", 0.002) for n in range(6)]
    planner = planned([Job("long", 5), Job("long", 5), *short_jobs, Job("grouped", 0.001, "db")])
    batches = []
    while True:
        command = planner.handle(events.Asked(0), 0)[0]
        if not isinstance(command, events.Give):
            break
        batches.append(command.cases)
        for _ in command.cases:
            planner.handle(events.CaseBegan(0), 0)
    assert batches == [[0], [1], [2, 3, 4, 5], [6, 7], [8]]


def test_wide_cases_pack_and_leave_no_device_idle():
    wide_jobs = [Job("m", 10, devices=need) for need in (2, 4, ALL_DEVICES, 4, 2, 2, 2)]
    assert one_host(wide_jobs + [Job("m", 5)] * 16, 8).now == 40


def test_a_case_that_decides_the_length_of_the_run_does_not_wait_for_wide_ones():
    assert one_host([Job("m", 10, devices=4)] * 4 + [Job("m", 100)], 8).now == 100


def test_wide_cases_of_one_group_take_turns():
    assert one_host([Job("m", 10, "db", devices=2)] * 2, 4).now == 20


def test_a_crashed_case_rejoins_its_group():
    planner = planned([Job("m", 1, "db")] * 3)
    planner.handle(events.Asked(0), 0)
    planner.handle(events.CaseBegan(0), 0)
    planner.handle(events.WorkerGone(0, retry=NextAttempt(0)), 1)
    assert planner.handle(events.Asked(1), 1)[0].cases == [0, 1, 2]


def test_a_retry_waits_for_a_device_on_which_it_has_not_failed():
    planner = planned([Job("m", 1)])
    planner.handle(events.Asked(0), 0)
    planner.handle(events.CaseBegan(0), 0)
    planner.handle(events.Asked(1), 0)
    planner.handle(events.WorkerGone(1), 0)
    retry = NextAttempt(0, avoid=frozenset([(0, "0")]))
    assert planner.handle(events.WorkerGone(0, retry=retry), 1) == [events.StartWorker(1)]


def test_widened_cases_go_to_the_host_with_the_most_devices():
    scenario = Scenario(
        jobs=[Job("m", 1).widened(isolated=False)],
        seconds=[1],
        hosts=[["0", "1"], ["0", "1", "2"]],
        slots=[Slot((0, "0")), Slot((1, "0"))],
    )
    assert scenario.play().runs[0].devices == ((1, "0"), (1, "1"), (1, "2"))


def test_a_wide_retry_avoids_the_devices_on_which_it_failed():
    planner = planned([Job("m", 1, devices=2)], devices=4)
    commands = []
    for slot in range(4):
        commands += planner.handle(events.WorkerGone(slot), 0)
    (first,) = commands
    failed_on = first.reservation.devices
    retry = NextAttempt(0, avoid=frozenset(failed_on))
    (second,) = planner.handle(events.FreshGone(first.reservation, retry=retry), 1)
    assert not set(failed_on) & set(second.reservation.devices)


@pytest.mark.parametrize("seed", range(6))
def test_an_isolated_case_has_a_workers_device_to_itself_and_a_retry_a_new_worker(seed):
    chance = random.Random(seed)
    for _ in range(40):
        scenario = made_up_scenario_with_isolated_cases(chance)
        cases = range(len(scenario.jobs))
        scenario.broken_cases = {case for case in cases if chance.random() < 0.1}
        scenario.locking = chance.random() < 0.3
        played = scenario.play()
        played.assert_each_case_ran_once_besides_retries()
        begun_cases = set()
        used_workers = set()
        for run in played.runs:
            job = scenario.jobs[run.case]
            if job.is_isolated and not (job.devices or job.group):
                assert run.worker is None
                assert run.devices[0] in {slot.device for slot in scenario.slots}
                assert_no_worker_beside(played, run)
            if run.case in begun_cases and run.worker is not None and not job.devices:
                assert run.worker not in used_workers
            begun_cases.add(run.case)
            used_workers.add(run.worker)


def test_short_isolated_cases_cost_no_worker_a_restart_and_long_ones_go_first():
    others = [Job("m", 1)] * 8
    short = one_host([Job("m", 0.5, is_isolated=True), *others], 2, startup=2)
    assert len(short.workers) == 2
    assert short.runs[-1].case == 0
    long = one_host([Job("m", 20, is_isolated=True), *others], 2, startup=2)
    assert long.now == 22


def test_cases_that_take_every_device_go_last_and_cost_no_worker_a_restart():
    others = [Job("m", 1, rank=1)] * 8
    played = one_host([Job("m", 20, devices=2, rank=1), *others], 2, startup=2)
    assert len(played.workers) == 2
    assert played.runs[-1].case == 0
    failed_last_time = one_host([Job("m", 20, devices=2, rank=0), *others], 2, startup=2)
    assert failed_last_time.runs[0].case == 0
    ordered = Job("m", 20, "order", devices=2, rank=1, shares_process=True)
    assert one_host([ordered, *others], 2, startup=2).runs[0].case == 0


def test_they_go_first_where_a_device_may_be_retired():
    planner = Planner([["0", "1"]], [Slot((0, "0")), Slot((0, "1"))])
    planner.handle(events.Tick(), 0)
    jobs = [Job("m", 1, devices=2), Job("m", 1)]
    commands = planner.handle(events.Planned(jobs, may_retire_devices=True), 0)
    assert commands == [events.Shutdown(0), events.Shutdown(1)]


@pytest.mark.parametrize("seed", range(4))
def test_no_worker_goes_back_to_an_earlier_stage(seed):
    chance = random.Random(seed)
    for _ in range(40):
        stages = [0] * chance.randint(1, 30) + [1] * chance.randint(1, 5)
        jobs = [Job("m", chance.choice([0.001, 1, 9]), rank=stage, stage=stage) for stage in stages]
        seconds = [chance.choice([0.001, 1, 9]) for _ in jobs]
        devices = chance.randint(2, 4)
        played = one_host(jobs, devices, seconds, seed=seed, mishaps=chance.choice([0, 0.1]))
        assert {run.case for run in played.runs} == set(range(len(jobs)))
        for worker in range(len(played.workers)):
            own_stages = [stages[run.case] for run in played.runs if run.worker == worker]
            assert own_stages == sorted(own_stages)


@pytest.mark.parametrize("seed", range(6))
def test_a_late_revision_loses_no_case_and_runs_none_twice_in_a_fresh_process(seed):
    chance = random.Random(seed)
    wide = Job("m", 1).widened(isolated=True)
    for _ in range(40):
        scenario = made_up_scenario_with_isolated_cases(chance)
        cases = range(len(scenario.jobs))
        revised = {case: chance.choice([None, wide]) for case in cases if chance.random() < 0.2}
        new_case = len(cases)
        revised[new_case] = wide
        scenario.seconds.append(1)
        scenario.revised = revised
        scenario.held = {case for case in cases if chance.random() < chance.choice([0, 0.3, 1])}
        scenario.collection_seconds = chance.choice([0.001, 1, 500])
        runs = scenario.play().runs

        # A worker's attempt at a revised case is dropped.
        counted = [run.case for run in runs if run.worker is None or run.case not in revised]
        nonexistent = {case for case, job in revised.items() if job is None}
        assert sorted(counted) == [case for case in [*cases, new_case] if case not in nonexistent]

        # A worker gets a held case early only to report that no host has its devices.
        early = {run.case for run in runs if run.start < scenario.collection_seconds}
        assert all(scenario.jobs[case].devices for case in early & scenario.held)


def test_a_revision_takes_cases_from_the_workers_and_adds_new_ones():
    planner = planned([Job("m", 3), Job("m", 2), Job("m", 1)])
    wide = Job("m", 1).widened(isolated=False)
    planner.handle(events.Revised({0: None, 1: wide, 3: wide}), 0)
    assert planner.handle(events.Asked(0), 0)[0].cases == [2]
    planner.handle(events.CaseBegan(0), 0)
    commands = []
    for slot in (0, 1):
        commands += planner.handle(events.Asked(slot), 1)
        commands += planner.handle(events.WorkerGone(slot), 1)
    assert commands[-1].reservation.cases == (1, 3)


def test_a_cheap_fixture_that_links_all_modules_does_not_put_them_in_one_shard():
    fixtures = [Fixture(f"m{n}", f"m{n}", seconds=0.3) for n in range(4)]
    cheap = len(fixtures)
    fixtures.append(Fixture("s[1]", "s", seconds=0.05))
    jobs = []
    for n in range(4):
        jobs.append(Job(f"m{n}", 0.001, fixtures=(n, cheap)))
        jobs += [Job(f"m{n}", 0.001, fixtures=(n,))] * 3
    parts, _ = split([f"m{n // 4}::t{n % 4}" for n in range(16)], jobs, fixtures, 2)
    assert parts.count(1) == 8
    for first_of_module in range(0, 16, 4):
        assert len(set(parts[first_of_module : first_of_module + 4])) == 1

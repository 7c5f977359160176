"""The planner of shared devices against a simulated run.

After every event, the simulation's checker compares what is reserved with each device's size.
"""

import random
import statistics
from collections import Counter

import pytest

from pytest_ciresults.planning.jobs import Fixture, Job, Slot
from pytest_ciresults.planning.memory_queue import need_of
from pytest_ciresults.results.records import NO_DEVICE
from pytest_ciresults.util.amounts import Amount
from tests.harness import slow
from tests.planning.test_planner import made_up_scenario
from tests.simulation import one_host_scenario

GIB = 2**30
AMOUNTS = [None, None, Amount(share=0.3), *(Amount(gib * GIB) for gib in (1, 1, 2, 8, 20, 99))]


def declaring(gib, seconds, **more):
    return Job("m", seconds, memory=Amount(int(gib * GIB)), **more)


def play_shared(jobs, gibs, places, cpu_workers=0, **options):
    """On one host, whose devices have the sizes ``gibs``."""
    scenario = one_host_scenario(jobs, len(gibs), places=places, **options)
    scenario.sizes = {slot.device: gib * GIB for slot, gib in zip(scenario.slots, gibs)}
    scenario.slots = scenario.slots * places + [Slot((0, NO_DEVICE))] * cpu_workers
    return scenario.play()


def made_up_shared_scenario(chance, seed):
    scenario = made_up_scenario(chance)
    scenario.seed = seed
    scenario.places = chance.randint(1, 5)
    devices = sorted({slot.device for slot in scenario.slots})
    cpu_slots = [Slot((0, NO_DEVICE))] * chance.choice([0, 2])
    scenario.slots = [Slot(device) for device in devices] * scenario.places + cpu_slots
    scenario.sizes = {
        (host, name): chance.choice([16, 24]) * GIB
        for host, names in enumerate(scenario.hosts)
        for name in names
    }
    scenario.jobs = [
        job._replace(
            memory=chance.choice(AMOUNTS),
            peak=chance.choice([None, GIB, 5 * GIB]),
            needs_device=bool(job.devices) or chance.random() < 0.8,
            is_isolated=chance.random() < 0.1,
        )
        for job in scenario.jobs
    ]
    scenario.footprint = chance.choice([0, GIB // 2])
    scenario.startup = chance.choice([0, 1])
    scenario.leaks = {case: 6 * GIB for case in range(len(scenario.jobs)) if chance.random() < 0.1}
    scenario.bad_devices = {device for device in devices[1:] if chance.random() < 0.1}
    return scenario


def running_at_start_of(run, runs):
    """The runs on its devices, itself included."""
    return [
        other
        for other in runs
        if set(other.devices) & set(run.devices) and other.start <= run.start < other.end
    ]


@pytest.mark.parametrize("seed", [*range(3), *map(slow, range(3, 12))])
def test_each_case_runs_once_no_device_has_too_much_reserved_and_the_run_ends(seed):
    chance = random.Random(seed)
    for _ in range(25):
        scenario = made_up_shared_scenario(chance, seed)
        played = scenario.play()
        played.assert_each_case_ran_once_besides_retries()
        assert not played.locked
        for run in played.runs:
            size = scenario.sizes.get(run.devices[0])
            together = running_at_start_of(run, played.runs)
            if size and len(together) > 1:
                assert len(together) <= scenario.places
                assert sum(need_of(scenario.jobs[other.case], size) for other in together) <= size


def test_a_case_whose_need_is_unknown_has_the_device_to_itself_and_starts_no_more_workers():
    played = play_shared([Job("m", 1.0)] * 6, [24], places=4)
    assert played.now == 6
    assert len(played.workers) == 1


def test_a_large_case_is_not_starved_and_small_ones_fill_the_wait_without_delaying_it():
    jobs = [declaring(10, 40), declaring(20, 10)] + [declaring(6, 3)] * 60
    runs = play_shared(jobs, [24], places=4).runs
    assert next(run.start for run in runs if run.case == 1) == 40
    assert len([run for run in runs if run.case > 1 and run.end <= 40]) == 26


def test_a_case_goes_only_to_a_device_that_is_large_enough():
    large_jobs = [declaring(30, 1)] * 4 + [declaring(30, 1, devices=2)]
    runs = play_shared(large_jobs + [declaring(1, 1)] * 20, [16, 40, 40], places=2).runs
    devices = {device for run in runs if run.case < len(large_jobs) for device in run.devices}
    assert devices == {(0, "1"), (0, "2")}


def test_a_worker_that_keeps_memory_is_replaced_when_the_memory_is_needed():
    played = play_shared([declaring(20, 2), declaring(20, 1)], [24], places=2, leaks={0: 10 * GIB})
    assert len({run.worker for run in played.runs}) == 2


def test_cases_without_a_device_run_beside_the_others():
    jobs = [Job("m", 1.0)] * 4 + [Job("m", 1.0, needs_device=False)] * 8
    played = play_shared(jobs, [24], places=1, cpu_workers=2)
    assert played.now == 4
    assert Counter(run.devices[0] for run in played.runs) == {(0, "0"): 4, (0, NO_DEVICE): 8}


def test_cases_stay_with_their_costly_fixtures():
    costs = {f"m{n}::data": 5.0 for n in range(8)}
    jobs = [
        declaring(1, 0.1, fixtures=(n // 10,))._replace(module=f"m{n // 10}") for n in range(80)
    ]
    fixtures = [Fixture(key, "data", seconds=5.0) for key in costs]
    played = play_shared(jobs, [24], places=4, fixtures=fixtures, fixture_seconds=costs)
    assert played.setups == dict.fromkeys(costs, 1)


def test_a_fixture_that_all_cases_use_does_not_keep_them_from_sharing():
    played = play_shared(
        [declaring(gib, None, fixtures=(0,)) for gib in (4, 4, 4, 23, 23)],
        [24],
        places=3,
        seconds=[3, 3, 3, 1, 1],
        fixtures=[Fixture("setup", "setup", lasting=True)],
        fixture_seconds={"setup": 0.0},
    )
    assert played.now == 5


def test_a_group_has_its_device_to_itself():
    jobs = [declaring(1, 1, group="g"), declaring(1, 1, group="g"), declaring(1, 1)]
    assert play_shared(jobs, [24], places=3).now == 3


def mixed_needs(seed):
    """(GiB, seconds) of 240 cases: 70% small, 20% middling and 10% large."""
    chance = random.Random(seed)
    needs = [chance.uniform(1, 2) for _ in range(168)]
    needs += [chance.uniform(6, 10) for _ in range(48)]
    needs += [20] * 24
    chance.shuffle(needs)
    return [(gib, chance.lognormvariate(0, 0.6)) for gib in needs]


@pytest.mark.slow
def test_a_mix_of_needs_ends_near_its_bound():
    ratios = []
    for cases in map(mixed_needs, range(5)):
        bound_by_memory = sum(gib * seconds for gib, seconds in cases) / (2 * 24)
        bound_by_places = sum(seconds for _, seconds in cases) / (2 * 8)
        played = play_shared([declaring(*case) for case in cases], [24, 24], places=8)
        ratios.append(played.now / max(bound_by_memory, bound_by_places))
    assert statistics.median(ratios) < 1.08

"""The planner of shared devices against a simulated run, which checks every promise against the device's size."""

import random
import statistics
from collections import Counter

import pytest

from pytest_ciresults.planning.jobs import Fixture, Job, Slot
from pytest_ciresults.planning.memory_queue import need_of
from pytest_ciresults.results.records import NO_DEVICE
from pytest_ciresults.util.amounts import Amount
from tests.planning.test_planner import made_up_run
from tests.simulation import SharedSimulation

GIB = 2**30


def declaring(gib, seconds, **more):
    return Job("m", seconds, memory=Amount(int(gib * GIB)), **more)


def shared(jobs, sizes, places, cpu_workers=0, seconds=None, **options):
    ids = [str(number) for number in range(len(sizes))]
    slots = [Slot((0, each)) for each in ids * places + [NO_DEVICE] * cpu_workers]
    run = SharedSimulation(jobs, seconds or [job.seconds for job in jobs], [ids], slots, **options)
    return run.share([ids], {(0, name): size * GIB for name, size in zip(ids, sizes)}, places)


def beside(run, ran):
    return [
        x for x in run.runs if set(x.devices) & set(ran.devices) and x.start <= ran.start < x.end
    ]


@pytest.mark.parametrize("seed", range(12))
def test_each_case_runs_once_no_device_is_promised_too_much_and_the_run_ends(seed):
    chance = random.Random(seed)
    for _ in range(25):
        hosts, plain = made_up_run(chance)
        places, devices = chance.randint(1, 5), sorted({slot.device for slot in plain.slots})
        slots = [Slot(each) for each in devices * places + [(0, NO_DEVICE)] * chance.choice([0, 2])]
        sizes = {
            (host, name): chance.choice([16, 24]) * GIB
            for host, names in enumerate(hosts)
            for name in names
        }
        amounts = [
            None,
            None,
            Amount(share=0.3),
            *(Amount(gib * GIB) for gib in (1, 1, 2, 8, 20, 99)),
        ]
        jobs = [
            job._replace(
                memory=chance.choice(amounts),
                peak=chance.choice([None, GIB, 5 * GIB]),
                needs_device=bool(job.devices) or chance.random() < 0.8,
                is_isolated=chance.random() < 0.1,
            )
            for job in plain.jobs
        ]
        options = {
            "fixtures": plain.fixtures,
            "fixture_seconds": plain.fixture_seconds,
            "mishaps": plain.mishaps,
        }
        run = SharedSimulation(jobs, plain.seconds, hosts, slots, seed=seed, **options).share(
            hosts, sizes, places
        )
        run.footprint, run.startup = chance.choice([0, GIB // 2]), chance.choice([0, 1])
        run.leaks = {case: 6 * GIB for case in range(len(jobs)) if chance.random() < 0.1}
        run.bad = {device for device in devices[1:] if chance.random() < 0.1}
        assert (
            Counter(each.case for each in run.play().runs)
            == Counter(range(len(jobs))) + run.retried
        )
        assert not run.locked
        for ran in run.runs:
            if (size := sizes.get(ran.devices[0])) and len(together := beside(run, ran)) > 1:
                assert len(together) <= places
                assert sum(need_of(jobs[each.case], size) for each in together) <= size


def test_a_case_whose_need_is_unknown_has_the_device_to_itself_and_starts_no_more_workers():
    run = shared([Job("m", 1.0)] * 6, [24], 4).play()
    assert (run.now, len(run.workers)) == (6, 1)


def test_a_large_case_is_not_starved_and_small_ones_fill_the_wait_without_delaying_it():
    jobs = [declaring(10, 40), declaring(20, 10), *[declaring(6, 3)] * 60]
    run = shared(jobs, [24], 4).play()
    assert next(each.start for each in run.runs if each.case == 1) == 40
    assert sum(each.case > 1 and each.end <= 40 for each in run.runs) == 26


def test_a_case_goes_only_to_a_device_that_is_large_enough():
    jobs = [*[declaring(30, 1)] * 4, declaring(30, 1, devices=2), *[declaring(1, 1)] * 20]
    run = shared(jobs, [16, 40, 40], 2).play()
    assert {device for each in run.runs if each.case < 5 for device in each.devices} == {
        (0, "1"),
        (0, "2"),
    }


def test_a_worker_that_keeps_memory_is_replaced_when_the_room_is_needed():
    run = shared([declaring(20, 2), declaring(20, 1)], [24], 2)
    run.leaks = {0: 10 * GIB}
    assert len({each.worker for each in run.play().runs}) == 2


def test_cases_without_a_device_run_beside_the_others():
    run = shared(
        [Job("m", 1.0)] * 4 + [Job("m", 1.0, needs_device=False)] * 8, [24], 1, cpu_workers=2
    ).play()
    assert (run.now, Counter(each.devices[0][1] for each in run.runs)) == (
        4,
        {"0": 4, NO_DEVICE: 8},
    )


def test_cases_stay_with_their_costly_fixtures():
    costs = {f"m{n}::data": 5.0 for n in range(8)}
    jobs = [
        declaring(1, 0.1, fixtures=(n // 10,))._replace(module=f"m{n // 10}") for n in range(80)
    ]
    fixtures = [Fixture(key, "data", seconds=5.0) for key in costs]
    assert shared(jobs, [24], 4, fixtures=fixtures, fixture_seconds=costs).play().setups == Counter(
        costs.keys()
    )


def test_a_fixture_that_all_cases_use_does_not_keep_them_from_sharing():
    jobs = [declaring(gib, None, fixtures=(0,)) for gib in (4, 4, 4, 23, 23)]
    options = {
        "fixtures": [Fixture("setup", "setup", lasting=True)],
        "fixture_seconds": {"setup": 0.0},
    }
    assert shared(jobs, [24], 3, seconds=[3, 3, 3, 1, 1], **options).play().now == 5


def test_a_group_has_its_device_to_itself():
    assert (
        shared([declaring(1, 1, group="g"), declaring(1, 1, group="g"), declaring(1, 1)], [24], 3)
        .play()
        .now
        == 3
    )


def mixed_needs(seed):
    """(GiB, seconds) of 240 cases: 70% small, 20% middling and 10% large."""
    chance = random.Random(seed)
    needs = (
        [chance.uniform(1, 2) for _ in range(168)]
        + [chance.uniform(6, 10) for _ in range(48)]
        + [20] * 24
    )
    chance.shuffle(needs)
    return [(gib, chance.lognormvariate(0, 0.6)) for gib in needs]


def test_a_mix_of_needs_ends_near_its_bound():
    ratios = []
    for cases in map(mixed_needs, range(5)):
        bound = max(
            sum(gib * seconds for gib, seconds in cases) / 48,
            sum(seconds for _, seconds in cases) / 16,
        )
        ratios.append(shared([declaring(*case) for case in cases], [24, 24], 8).play().now / bound)
    assert statistics.median(ratios) < 1.08

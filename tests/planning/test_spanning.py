"""Cases whose ranks need more devices than any one host has."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ciresults.planning.jobs import Job, Slot
from pytest_ciresults.planning.spanning import best_layout, spread
from pytest_ciresults.util.amounts import amount
from tests.simulation import Scenario


@pytest.mark.parametrize(
    ("ranks", "sizes", "layout"),
    [
        (16, [8, 8, 8], [8, 8]),
        (12, [8, 4, 8], [6, 6]),
        (11, [8, 8], [6, 5]),
        (12, [4, 8], [8, 4]),
        (3, [1, 1, 1, 1], [1, 1, 1]),
        (17, [8, 8], []),
    ],
)
def test_the_fewest_hosts_get_even_shares(ranks, sizes, layout):
    assert best_layout(ranks, sizes) == layout


@given(st.lists(st.integers(1, 8), min_size=1, max_size=5), st.integers(1, 40))
def test_every_rank_gets_a_device(sizes, ranks):
    counts = spread(ranks, sizes)
    assert sum(counts) == min(ranks, sum(sizes))
    assert all(count <= size for count, size in zip(counts, sizes))


def play(devices, jobs, **options):
    hosts = [[str(number) for number in range(size)] for size in devices]
    slots = [Slot((host, name)) for host, names in enumerate(hosts) for name in names]
    checker = Scenario(jobs, [job.seconds for job in jobs], hosts, slots, **options).play()
    checker.assert_each_case_ran_once_besides_retries()
    return checker


def spanning(devices, seconds=10.0):
    return Job("test_wide.py", seconds, devices=devices, may_span_hosts=True)


def hosts_of(run):
    return sorted({host for host, _ in run.devices})


def test_such_cases_get_whole_hosts_side_by_side():
    checker = play([2, 2, 2, 2], [spanning(3), spanning(4)])
    assert [len(run.devices) for run in checker.runs] == [4, 4]
    assert checker.now == 10


def test_the_other_hosts_go_on_with_ordinary_cases():
    checker = play([2, 2, 2], [spanning(4), *[Job("test_a.py", 5.0)] * 4])
    assert checker.now == 10


def test_a_case_that_fits_one_host_stays_on_one():
    (run,) = play([2, 4], [spanning(3)]).runs
    assert run.devices == ((1, "0"), (1, "1"), (1, "2"))


def test_a_case_waits_for_the_hosts_that_give_it_its_usual_layout():
    checker = play([4, 4, 2, 2, 2], [spanning(6), spanning(6)])
    assert [hosts_of(run) for run in checker.runs] == [[0, 1], [0, 1]]


def test_a_case_that_takes_all_hosts_goes_last():
    checker = play([2, 2], [spanning(4), Job("test_a.py", 5.0)])
    assert [run.case for run in checker.runs] == [1, 0]


@pytest.mark.parametrize("job", [spanning(5), spanning(4)._replace(may_span_hosts=False)])
def test_a_warm_worker_gets_the_case_that_cannot_be_served_and_reports_the_lack(job):
    (run,) = play([2, 2], [job]).runs
    assert run.worker is not None


@pytest.mark.parametrize("seed", range(20))
def test_no_device_is_booked_twice_under_crashes_and_locks(seed):
    jobs = [spanning(3), spanning(5), spanning(4), Job("test_b.py", 3.0, devices=2)]
    checker = play([2, 2, 2], [*jobs, *[Job("test_a.py", 2.0)] * 8], seed=seed, mishaps=0.2)
    for first in checker.runs:
        for second in checker.runs:
            if first is not second and first.start <= second.start < first.end - 1e-9:
                assert set(first.devices).isdisjoint(second.devices)


def test_narrower_cases_do_not_keep_its_hosts_from_being_free_together():
    narrow = [Job("test_b.py", 7.0 + number % 3, devices=2) for number in range(40)]
    checker = play([2, 2, 2, 2], [spanning(6), spanning(4, 500), spanning(4, 500), *narrow])
    assert max(run.start for run in checker.runs if run.case in (1, 2)) < 20


def test_it_takes_the_hosts_that_have_its_memory():
    sizes = {(host, name): (8 if host else 2) * 2**30 for host in range(3) for name in "01"}
    job = spanning(4)._replace(memory=amount("4GiB"))
    (run,) = play([2, 2, 2], [job], places=1, sizes=sizes).runs
    assert hosts_of(run) == [1, 2]

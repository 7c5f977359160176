"""The planner against a simulated run."""

import heapq
import itertools
import random
from collections import Counter, deque

import pytest

from pytest_ciresults.scheduling.batches import ALL_DEVICES, Job
from pytest_ciresults.scheduling.planner import Lane, Planner


class Simulation:
    """Plays the controller and its workers. ``runs`` gets (case, host, devices, start, end, worker)."""

    def __init__(self, jobs, seconds, hosts, lanes, *, chance=None, mishaps=0.0, module_seconds=None):
        self.jobs, self.seconds, self.lanes, self.mishaps = jobs, seconds, lanes, mishaps
        self.chance = chance or random.Random(0)
        self.planner = Planner(jobs, module_seconds or {}, hosts, lanes, self.recall)
        self.batches = [deque() for _ in lanes]
        self.now, self.events, self.order = 0.0, [], itertools.count()
        self.runs, self.workers, self.retried, self.retired = [], [], Counter(), {}

    def recall(self, lane, wanted):
        return len([self.batches[lane].pop() for _ in range(min(wanted, len(self.batches[lane])))])

    def after(self, seconds, *call):
        heapq.heappush(self.events, (self.now + seconds, next(self.order), call))

    def play(self):
        self.start_processes()
        while self.events:
            self.now, _, (function, *arguments) = heapq.heappop(self.events)
            function(*arguments)
        return self

    def start_processes(self):
        for booking in self.planner.bookings_to_start():
            self.planner.booking_started(booking)
            end = self.now + self.seconds[booking.case]
            self.runs.append((booking.case, booking.host, booking.devices, self.now, end, None))
            self.after(self.seconds[booking.case], self.booking_ends, booking)
        lanes, wanted = self.planner.lanes_to_start()
        for lane in lanes[:wanted]:
            self.planner.started(lane)
            self.workers.append([self.lanes[lane], self.now, None])
            self.after(self.chance.random() * self.mishaps, self.go_on, lane, len(self.workers) - 1, None)

    def booking_ends(self, booking):
        self.planner.booking_gone(booking)
        if self.chance.random() < self.mishaps:
            self.recover(booking.case, booking.host, booking.devices[0])
        self.start_processes()

    def go_on(self, lane, worker, finishing):
        if finishing is not None and self.chance.random() < self.mishaps:
            assert self.planner.crashed(lane) == finishing
            self.batches[lane].clear()
            self.recover(finishing, *self.lanes[lane][:2])
            return self.leave(lane, worker)
        appetite = self.chance.choice([0, 30]) if self.mishaps else 0
        if not self.batches[lane] and (batch := self.planner.next_batch(lane, finishing, {}, appetite)):
            self.batches[lane] += batch.cases
        if finishing is not None:
            self.planner.completed(lane)
        if not self.batches[lane]:
            return self.after(self.chance.random() * self.mishaps, self.leave, lane, worker)
        case, (host, device, _) = self.batches[lane].popleft(), self.lanes[lane]
        self.runs.append((case, host, (device,), self.now, self.now + self.seconds[case], worker))
        return self.after(self.seconds[case], self.go_on, lane, worker, case)

    def recover(self, case, host, device):
        if self.chance.random() < 0.5:
            self.retried[case] += 1
            self.planner.retry(case)
        if self.chance.random() < 0.2 and (host, device) != self.lanes[0][:2]:
            self.retired.setdefault((host, device), self.now)
            self.planner.retire(host, device)

    def leave(self, lane, worker):
        self.workers[worker][2] = self.now
        self.planner.gone(lane)
        self.start_processes()


def one_host(jobs, devices, **options):
    ids = [str(number) for number in range(devices)]
    seconds = options.pop("seconds", None) or [job.seconds for job in jobs]
    return Simulation(jobs, seconds, [ids], [Lane(0, each) for each in ids], **options).play()


@pytest.mark.parametrize("seed", range(12))
def test_each_case_runs_once_alone_where_it_must_and_the_run_ends(seed):
    chance = random.Random(seed)
    for _ in range(40):
        hosts = [[str(n) for n in range(chance.randint(1, 5))] for _ in range(chance.randint(1, 3))]
        lanes = [
            Lane(host, ids[n % len(ids)], chance.random() < 0.8)
            for host, ids in enumerate(hosts)
            for n in range(chance.randint(1, 7))
        ]
        seconds = [chance.choice([0.001, 0.5, 9]) * (0.1 + chance.random()) for _ in range(chance.randint(0, 60))]
        needs = [0] * 10 + [1, 2, 3, 9, ALL_DEVICES]
        jobs = [
            Job(f"m{n // 9}", chance.choice([None, each]), chance.choice([None] * 5 + ["g"]), chance.choice(needs))
            for n, each in enumerate(seconds)
        ]
        run = Simulation(jobs, seconds, hosts, lanes, chance=chance, mishaps=chance.choice([0, 0.15])).play()
        assert run.planner.finished
        assert Counter(case for case, *_ in run.runs) == Counter(range(len(jobs))) + run.retried
        for case, host, devices, start, end, worker in run.runs:
            if worker is not None:
                assert run.retired or jobs[case].devices in (0, 9) or jobs[case].devices > max(map(len, hosts))
                continue
            assert len(devices) == (len(hosts[host]) if jobs[case].devices == ALL_DEVICES else jobs[case].devices)
            assert all(start <= run.retired.get((host, device), start) for device in devices)
            others = [(lane.host, (lane.device,), began, left) for lane, began, left in run.workers]
            others += [each[1:5] for each in run.runs if each[5] is None and each[0] != case]
            assert not [x for x in others if x[0] == host and set(x[1]) & set(devices) and x[2] < end and start < x[3]]
        if not run.mishaps:
            assert len({each[5] for each in run.runs if jobs[each[0]].group and not jobs[each[0]].devices}) <= 1


def test_cases_start_longest_first():
    run = one_host([Job("m", seconds) for seconds in (1, 5, 2, 4, 3)], 2)
    assert [case for case, *_ in run.runs] == [1, 3, 4, 2, 0]


def test_no_case_waits_behind_a_slow_one_while_a_device_is_idle():
    run = one_host([Job("m")] * 50, 2, seconds=[100] + [1] * 49)
    assert run.now == 100


def test_cases_cheaper_than_their_modules_fixtures_stay_together():
    jobs = [Job(f"m{n // 10}", 0.1) for n in range(40)]
    run = one_host(jobs, 2, module_seconds={f"m{n}": 3.0 for n in range(4)})
    assert len({(jobs[case].module, worker) for case, *_, worker in run.runs}) == 4


def test_a_brisk_worker_gets_several_modules_but_no_long_case_or_group_with_them():
    jobs = [Job("long", 5)] * 2 + [Job(f"m{n // 2}", 0.002) for n in range(6)] + [Job("grouped", 0.001, "db")]
    planner = Planner(jobs, {}, [["0"]], [Lane(0, "0")], lambda lane, wanted: 0)
    batches = []
    while batch := planner.next_batch(0, None, {}, appetite=5):
        batches.append(batch.cases)
        for _ in batch.cases:
            planner.completed(0)
    assert batches == [[0], [1], [2, 3, 4, 5], [6, 7], [8]]


def test_wide_cases_pack_and_leave_no_device_idle():
    jobs = [Job("m", 10, devices=need) for need in (2, 4, ALL_DEVICES, 4, 2, 2, 2)] + [Job("m", 5)] * 16
    assert one_host(jobs, 8).now == 40


def test_a_case_that_decides_the_length_of_the_run_does_not_wait_for_wide_ones():
    assert one_host([Job("m", 10, devices=4)] * 4 + [Job("m", 100)], 8).now == 100


def test_wide_cases_of_one_group_take_turns():
    assert one_host([Job("m", 10, "db", 2)] * 2, 4).now == 20


def test_a_crashed_case_rejoins_its_group():
    planner = Planner([Job("m", 1, "db")] * 3, {}, [["0", "1"]], [Lane(0, "0"), Lane(0, "1")], lambda lane, wanted: 0)
    planner.next_batch(0, None, {})
    planner.retry(planner.crashed(0))
    assert planner.next_batch(1, None, {}).cases == [0, 1, 2]

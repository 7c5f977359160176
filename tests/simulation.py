"""Faults for the planner's simulator, and an observer that checks the planner's invariants.

A test describes a run as a ``Scenario``, and ``play`` returns the ``Checker`` that watched it.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_ciresults.planning import events
from pytest_ciresults.planning.costs import Costs
from pytest_ciresults.planning.jobs import Device, Fixture, Job, NextAttempt, Slot
from pytest_ciresults.planning.planner import Planner
from pytest_ciresults.planning.sharing import SharingPlanner
from pytest_ciresults.planning.simulate import Observer, Simulator
from pytest_ciresults.planning.workers import is_cpu


@dataclass
class Scenario:
    """A suite, the hardware, and what goes wrong."""

    jobs: list[Job]
    seconds: list[float]
    """How long each case really takes, whatever its job says."""
    hosts: Sequence[Sequence[str]]
    slots: Sequence[Slot]
    fixtures: Sequence[Fixture] = ()
    fixture_seconds: Mapping[str, float] = field(default_factory=dict)
    """How long each fixture really takes, by its key."""
    startup: float = 0.0
    deadline: float | None = None

    seed: float = 0
    mishaps: float = 0.0
    """The chance of a crash in each case. It also brings delays, locks and retired devices."""
    locking: bool = False
    bad_devices: Collection[Device] = ()
    """Every case fails on these, and gets one retry."""
    broken_cases: Collection[int] = ()
    """These fail everywhere, and get one retry."""

    collection_seconds: float | None = None
    """How long the all-devices collection takes, if one runs beside the workers."""
    held: Collection[int] = ()
    revised: Mapping[int, Job | None] = field(default_factory=dict)

    places: int | None = None
    """How many cases a device runs at once, if devices are shared."""
    sizes: Mapping[Device, int] = field(default_factory=dict)
    footprint: int = 0
    """The bytes that each worker holds at first."""
    leaks: Mapping[int, int] = field(default_factory=dict)
    """By case, the bytes that it leaves behind."""

    def new_planner(self, locking):
        collector = None
        if self.collection_seconds is not None:
            collector = events.Reservation((), (events.HostDevices(0, tuple(self.hosts[0])),))
        if self.places is None:
            return Planner(self.hosts, self.slots, locking, collector)
        return SharingPlanner(self.hosts, self.slots, locking, collector, self.sizes, self.places)

    def play(self):
        kind = FaultySimulator if self.places is None else SharedSimulator
        return kind(self).play()


@dataclass
class Lifetime:
    """When a worker was on its device."""

    device: Device
    start: float
    end: float | None = None


class Checker(Observer):
    """Asserts what must hold at every moment, and keeps what the tests look at afterwards.

    Attributes:
        now: The time of the latest event. After the run, that is its length.
        workers: The lifetime of each, by its number.
        retried: By case, how often it had to run again.
        retired: By device, when that happened.
        locked: The devices whose locks the run holds.
        setups: By the fixture's key, how often it was set up.
    """

    def __init__(self, scenario, planner, locking):
        super().__init__()
        self.scenario = scenario
        self.planner = planner
        self.now = 0.0
        self.workers = []
        self.retried = Counter()
        self.retired = {}
        self.locked = set()
        self.setups = Counter()
        self._locking = locking
        self._worker_in = {}

    def planner_answered(self, event, commands, now):
        self.now = now
        self._note_event(event)
        for command in commands:
            self._check_command(command)
        if isinstance(self.planner, SharingPlanner):
            self._check_memory()

    def _note_event(self, event):
        if isinstance(event, events.WorkerGone):
            self._worker_in.pop(event.slot).end = self.now
        elif isinstance(event, events.Locked) and event.granted:
            self.locked.update(event.devices)
        elif isinstance(event, events.DeviceFailed):
            self.retired.setdefault(event.device, self.now)
        elif isinstance(event, events.FixtureUsed):
            self.setups[event.key] += 1
        elif isinstance(event, events.Retry):
            self.retried[event.attempt.case] += 1
        if isinstance(event, (events.WorkerGone, events.FreshGone)) and event.retry:
            self.retried[event.retry.case] += 1

    def _check_command(self, command):
        if isinstance(command, events.StartWorker):
            self._check_new_worker(command.slot)
        elif isinstance(command, events.StartFresh) and command.reservation.cases:
            assert len(command.reservation.cases) == 1, "no scenario has cases share a process"
            assert not self._locking or self.locked.issuperset(command.reservation.devices)
        elif isinstance(command, events.Unlock):
            self.locked.difference_update(command.devices)
        elif isinstance(command, events.RetireDevice):
            self.retired[command.device] = self.now

    def _check_new_worker(self, slot):
        device = self.scenario.slots[slot].device
        assert slot not in self._worker_in
        assert not self._locking or device in self.locked or is_cpu(device)
        self._worker_in[slot] = Lifetime(device, self.now)
        self.workers.append(self._worker_in[slot])
        most_workers = 100 + 20 * len(self.scenario.jobs)
        assert len(self.workers) < most_workers, "workers come and go for ever"

    def _check_memory(self):
        for memory in self.planner.memory.values():
            busy = [usage for usage in memory.usages.values() if usage.is_busy]
            assert len(busy) <= memory.places
            reserved = sum(max(usage.reserved_bytes, usage.teardown_bytes) for usage in busy)
            assert reserved <= memory.capacity

    def assert_each_case_ran_once_besides_retries(self):
        once_each = Counter(range(len(self.scenario.jobs)))
        assert Counter(run.case for run in self.runs) == once_each + self.retried


class Fixtures:
    """The fixtures of one worker, as pytest keeps them.

    A fixture stays until its scope ends or another parameter is needed.
    """

    def __init__(self, jobs, fixtures, seconds):
        self.jobs = jobs
        self.fixtures = fixtures
        self.seconds = seconds
        self.held = {}

    def set_up_for(self, case):
        """Yields the key and the cost of each fixture that the case must set up."""
        job = self.jobs[case]
        self.held = {
            name: key
            for name, key in self.held.items()
            if "::" not in key or key.startswith(f"{job.module}::")
        }
        for number in job.fixtures:
            fixture = self.fixtures[number]
            if self.held.get(fixture.name) != fixture.key:
                self.held[fixture.name] = fixture.key
                yield fixture.key, self.seconds[fixture.key]


class FaultySimulator(Simulator):
    """Processes that take the scenario's real times, and have its faults.

    Attributes:
        retries: By case, how many it has been given.
        fixtures_in: By slot, those of its worker.
        in_teardown: By slot, while its worker tears a case down: whether that case has failed.
    """

    def __init__(self, scenario):
        self.scenario = scenario
        self.chance = random.Random(scenario.seed)
        locking = scenario.locking
        if scenario.mishaps and self.chance.random() < 0.5:
            locking = True
        planner = scenario.new_planner(locking)
        costs = Costs(scenario.jobs, scenario.fixtures)
        super().__init__(planner, scenario.slots, costs, Checker(scenario, planner, locking))
        self.retries = Counter()
        self.fixtures_in = {}
        self.in_teardown = {}

    def play(self):
        scenario = self.scenario
        plan = events.Planned(
            jobs=scenario.jobs,
            fixtures=scenario.fixtures,
            startup=scenario.startup,
            deadline=scenario.deadline,
            held=scenario.held,
        )
        # As in a real run, workers start before the cases are known.
        self.tell(events.Tick())
        self.after(0, self.tell, plan)
        self.run()
        while not self.planner.is_over:
            self.after(0.1, self.tell, events.Tick())
            self.run()
        return self.observer

    def delay(self):
        return self.chance.random() * self.scenario.mishaps

    def crashes(self):
        return self.chance.random() < self.scenario.mishaps

    def is_lock_granted(self):
        return self.chance.random() < 0.7

    # ---- Workers ----

    def start_worker(self, worker):
        scenario = self.scenario
        fixtures = Fixtures(scenario.jobs, scenario.fixtures, scenario.fixture_seconds)
        self.fixtures_in[worker.slot] = fixtures
        self.after(scenario.startup + self.delay(), self.step, worker)

    def ask(self, worker):
        failed = self.in_teardown.get(worker.slot, False)
        self.tell(events.Asked(worker.slot, after_failure=failed, can_wait=True))

    def begin_case(self, worker, case):
        elapsed = 0.0
        for key, seconds in self.fixtures_in[worker.slot].set_up_for(case):
            elapsed += seconds
            self.after(elapsed, self.tell, events.FixtureUsed(worker.slot, key, seconds))
        return elapsed + self.scenario.seconds[case]

    def schedule_case_end(self, worker, case, seconds):
        if self.crashes():
            self.after(seconds, self.crash, worker, case)
        else:
            self.after(seconds, self.end_case, worker, case)

    def end_case(self, worker, case):
        scenario = self.scenario
        failed = worker.device in scenario.bad_devices or case in scenario.broken_cases
        if failed and not worker.is_leaving:
            worker.cases.clear()
        # As in a real worker, the question for more cases comes before the result of the case.
        self.in_teardown[worker.slot] = failed
        self.step(worker)
        del self.in_teardown[worker.slot]
        process = str(worker.number)
        if failed and not self.retries[case]:
            self.tell(events.Tried(case, worker.device, process, "will be retried"))
            self.tell(events.Retry(self.next_attempt(case, worker.device)))
        elif scenario.bad_devices or scenario.broken_cases:
            self.tell(events.Tried(case, worker.device, process, "other" if failed else "passed"))

    def crash(self, worker, case):
        self.exit(worker, retry=self.after_crash(case, worker.device))

    def leave(self, worker):
        self.after(self.delay(), self.exit, worker)

    # ---- Fresh processes ----

    def start_fresh(self, reservation):
        if reservation.cases:
            super().start_fresh(reservation)
        else:
            self.after(self.scenario.collection_seconds, self.end_collection, reservation)

    def fresh_seconds(self, cases):
        return [self.scenario.seconds[case] for case in cases]

    def end_fresh(self, reservation):
        retry = None
        if self.crashes():
            retry = self.after_crash(reservation.cases[0], reservation.devices[0])
        self.tell(events.FreshGone(reservation, retry=retry))

    def end_collection(self, reservation):
        self.tell(events.Revised(self.scenario.revised))
        self.after(self.delay(), self.tell, events.FreshGone(reservation))

    # ---- Retries ----

    def after_crash(self, case, device):
        """The device may turn out bad, unless it is the first. Returns the case's retry, if any."""
        if self.chance.random() < 0.2 and device != self.scenario.slots[0].device:
            self.tell(events.DeviceFailed(device))
        if self.chance.random() < 0.5:
            return self.next_attempt(case, device)
        return None

    def next_attempt(self, case, failed_on):
        self.retries[case] += 1
        return NextAttempt(case, avoid=frozenset([failed_on]))


class SharedSimulator(FaultySimulator):
    """Workers that also report their memory, and that cannot wait in a teardown."""

    def __init__(self, scenario):
        super().__init__(scenario)
        self.leaked_by = Counter()

    def ask(self, worker):
        if worker.slot in self.in_teardown:
            failed = self.in_teardown[worker.slot]
            self.tell(events.Asked(worker.slot, after_failure=failed, can_wait=False))
        else:
            self.report_memory(worker)
            super().ask(worker)

    def end_case(self, worker, case):
        super().end_case(worker, case)
        self.leaked_by[worker.number] += self.scenario.leaks.get(case, 0)
        self.report_memory(worker)
        if case in self.scenario.leaks:
            # A worker that has grown drops the cases that it was given, and asks again.
            worker.cases.clear()

    def report_memory(self, worker):
        leaked = self.leaked_by[worker.number]
        kept = {"": leaked} if leaked else {}
        self.tell(events.Holds(worker.slot, self.scenario.footprint + leaked, kept))


def one_host_scenario(jobs, devices, seconds=None, **options):
    """One slot on each device. Without ``seconds``, each case takes what its job says."""
    names = [str(number) for number in range(devices)]
    slots = [Slot((0, name)) for name in names]
    return Scenario(jobs, seconds or [job.seconds for job in jobs], [names], slots, **options)


def one_host(jobs, devices, seconds=None, **options):
    return one_host_scenario(jobs, devices, seconds, **options).play()


def planned(jobs, devices=2, fixtures=()):
    """A planner whose workers have been started, for a test that tells it the events itself."""
    planner = one_host_scenario(jobs, devices).new_planner(locking=False)
    planner.handle(events.Tick(), 0)
    planner.handle(events.Planned(jobs, fixtures), 0)
    return planner

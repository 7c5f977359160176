"""Plays the dispatcher and its workers against the real planner, in no time."""

from __future__ import annotations

import heapq
import itertools
import random
from collections import Counter, deque
from typing import NamedTuple

from pytest_ciresults.planning import events
from pytest_ciresults.planning.jobs import NextAttempt, Slot
from pytest_ciresults.planning.planner import Planner
from pytest_ciresults.planning.sharing import SharingPlanner
from pytest_ciresults.results.records import NO_DEVICE


class Ran(NamedTuple):
    case: int
    devices: tuple
    start: float
    end: float
    worker: int | None
    """None for a fresh process."""


class Fixtures:
    """What pytest does in one worker: a fixture stays until its scope ends or another parameter is needed."""

    def __init__(self, jobs, fixtures, seconds):
        self.jobs, self.fixtures, self.seconds, self.held = jobs, fixtures, seconds, {}

    def set_up_for(self, case):
        """Yields the key and the cost of each fixture that the case must set up."""
        module = self.jobs[case].module
        needed = [self.fixtures[each] for each in self.jobs[case].fixtures]
        self.held = {
            name: key
            for name, key in self.held.items()
            if "::" not in key or key.startswith(f"{module}::")
        }
        for fixture in needed:
            if self.held.get(fixture.name) != fixture.key:
                self.held[fixture.name] = fixture.key
                yield fixture.key, self.seconds[fixture.key]


class Simulation:
    """``mishaps`` is the chance of a crash in each case. It also brings delays, locks and retired devices.

    Every case fails on a device in ``bad``, and a case in ``broken`` fails everywhere. Both get one retry.
    """

    bad = broken = frozenset()
    deadline = None
    held = frozenset()
    startup = 0.0

    def __init__(
        self, jobs, seconds, hosts, slots, *, fixtures=(), fixture_seconds=None, seed=0, mishaps=0.0
    ):
        self.jobs, self.seconds, self.slots, self.mishaps = jobs, seconds, slots, mishaps
        self.fixtures, self.fixture_seconds = fixtures, fixture_seconds or {}
        self.chance = random.Random(seed)
        self.locking = bool(mishaps) and self.chance.random() < 0.5
        self.planner = Planner(hosts, slots, self.locking)
        self.now, self.agenda, self.order = 0.0, [], itertools.count()
        self.batches = [deque() for _ in slots]
        self.worker_in, self.asking, self.leaving = {}, set(), set()
        self.runs, self.workers, self.retried, self.retired, self.locked = (
            [],
            [],
            Counter(),
            {},
            set(),
        )
        self.setups = Counter()

    def after(self, seconds, *call):
        heapq.heappush(self.agenda, (self.now + seconds, next(self.order), call))

    def delay(self):
        return self.chance.random() * self.mishaps

    def play(self):
        self.tell(events.Tick())
        self.after(
            0,
            self.tell,
            events.Planned(self.jobs, self.fixtures, self.startup, self.deadline, self.held),
        )
        while self.agenda or not self.planner.is_over:
            if not self.agenda:
                self.after(0.1, self.tell, events.Tick())
            self.now, _, (function, *arguments) = heapq.heappop(self.agenda)
            function(*arguments)
            assert len(self.workers) < 100 + 20 * len(self.jobs), "workers come and go for ever"
        return self

    def tell(self, event):
        for command in self.planner.handle(event, self.now):
            getattr(self, f"on_{type(command).__name__.lower()}")(*command)

    # ---- Commands ----

    def on_lock(self, devices):
        granted = self.chance.random() < 0.7
        self.locked.update(devices if granted else ())
        self.tell(events.Locked(devices, granted))

    def on_condemn(self, device, cases):
        self.retired[device] = self.now

    def on_unlock(self, devices):
        self.locked.difference_update(devices)

    def on_startworker(self, slot):
        assert slot not in self.worker_in
        assert not self.locking or self.slots[slot].device in {*self.locked, (0, NO_DEVICE)}
        self.worker_in[slot] = (
            len(self.workers),
            Fixtures(self.jobs, self.fixtures, self.fixture_seconds),
        )
        self.workers.append([self.slots[slot].device, self.now, None])
        self.after(self.startup + self.delay(), self.go_on, slot)

    def on_give(self, slot, cases, stealable, alone):
        self.asking.remove(slot)
        self.batches[slot] += cases
        self.after(0, self.go_on, slot)

    def on_sendaway(self, slot):
        self.leaving.add(slot)
        if slot in self.asking:
            self.asking.remove(slot)
            self.after(0, self.go_on, slot)

    def on_recall(self, slot, number, all_or_none):
        batch = self.batches[slot]
        number = 0 if all_or_none and len(batch) < number else min(number, len(batch))
        self.tell(events.Stolen(slot, len([batch.pop() for _ in range(number)])))

    def on_startfresh(self, reservation):
        if not reservation.cases:
            self.after(self.collection_seconds, self.collection_ends, reservation)
            return
        devices = tuple((reservation.host, name) for name in reservation.devices)
        assert not self.locking or self.locked.issuperset(devices)
        (case,) = reservation.cases
        self.runs.append(Ran(case, devices, self.now, self.now + self.seconds[case], None))
        self.after(self.seconds[case], self.fresh_ends, reservation, devices)

    # ---- Processes ----

    def collect_beside(self, hosts, seconds, revised):
        """An all-devices collection that takes ``seconds``, and then changes the jobs in ``revised``."""
        self.collection_seconds, self.revised = seconds, revised
        self.planner = Planner(
            hosts, self.slots, self.locking, events.Reservation((), 0, tuple(hosts[0]))
        )

    def collection_ends(self, reservation):
        self.tell(events.Revised(self.revised))
        self.after(self.delay(), self.tell, events.FreshGone(reservation))

    def fresh_ends(self, reservation, devices):
        retry = (
            self.recover(reservation.cases[0], devices[0])
            if self.chance.random() < self.mishaps
            else None
        )
        self.tell(events.FreshGone(reservation, (), retry))

    def go_on(self, slot, after_failure=False):
        if slot in self.leaving:
            self.after(self.delay(), self.leave, slot, None)
        elif not self.batches[slot]:
            self.asking.add(slot)
            self.ask(slot, after_failure)
        else:
            self.run(slot, self.batches[slot].popleft())

    def ask(self, slot, after_failure):
        self.tell(events.Asked(slot, after_failure=after_failure, can_wait=True))

    def run(self, slot, case):
        worker, fixtures = self.worker_in[slot]
        self.tell(events.CaseBegan(slot))
        spent = 0.0
        for key, seconds in fixtures.set_up_for(case):
            spent += seconds
            self.setups[key] += 1
            self.after(spent, self.tell, events.FixtureUsed(slot, key, seconds))
        spent += self.seconds[case]
        self.runs.append(Ran(case, (self.slots[slot].device,), self.now, self.now + spent, worker))
        self.after(
            spent, self.crash if self.chance.random() < self.mishaps else self.end, slot, case
        )

    def end(self, slot, case):
        """As in a real worker, the question for more cases comes before the end of the case."""
        device, process = self.slots[slot].device, str(self.worker_in[slot][0])
        failed = device in self.bad or case in self.broken
        if failed and slot not in self.leaving:
            self.batches[slot].clear()
        self.go_on(slot, failed)
        if failed and not self.retried[case]:
            self.retried[case] += 1
            self.tell(events.Tried(case, device, process, "will be retried"))
            self.tell(events.Retry(NextAttempt(case, 2, frozenset([device]))))
        elif self.bad or self.broken:
            self.tell(events.Tried(case, device, process, "other" if failed else "passed"))

    def crash(self, slot, case):
        self.leave(slot, self.recover(case, self.slots[slot].device))

    def recover(self, case, device):
        if self.chance.random() < 0.2 and device != self.slots[0].device:
            self.retired.setdefault(device, self.now)
            self.tell(events.DeviceFailed(device))
        if self.chance.random() < 0.5:
            self.retried[case] += 1
            return NextAttempt(case, self.retried[case] + 1, frozenset([device]))
        return None

    def leave(self, slot, retry):
        self.workers[self.worker_in.pop(slot)[0]][2] = self.now
        self.batches[slot].clear()
        self.leaving.discard(slot)
        self.tell(events.WorkerGone(slot, retry=retry))


class SharedSimulation(Simulation):
    """Each worker holds ``footprint`` at first, and a case in ``leaks`` leaves that many bytes behind."""

    footprint = 0
    leaks = {}  # noqa: RUF012

    def share(self, hosts, sizes, places):
        self.planner = SharingPlanner(hosts, self.slots, self.locking, None, sizes, places)
        self.in_teardown, self.leaked = set(), {}
        return self

    def tell(self, event):
        super().tell(event)
        for room in self.planner.rooms.values():
            busy = [tenant for tenant in room.tenants.values() if tenant.is_busy]
            assert len(busy) <= room.places
            assert sum(max(tenant.promise, tenant.ending) for tenant in busy) <= room.capacity

    def on_startworker(self, slot):
        super().on_startworker(slot)
        self.leaked[slot] = 0

    def end(self, slot, case):
        self.in_teardown.add(slot)
        super().end(slot, case)
        self.in_teardown.discard(slot)
        self.leaked[slot] += self.leaks.get(case, 0)
        self.hold(slot)
        if case in self.leaks:  # the worker asks again
            self.batches[slot].clear()

    def hold(self, slot):
        leaked = self.leaked[slot]
        self.tell(events.Holds(slot, self.footprint + leaked, {"": leaked} if leaked else {}))

    def ask(self, slot, after_failure):
        if slot not in self.in_teardown:
            self.hold(slot)
        self.tell(
            events.Asked(slot, after_failure=after_failure, can_wait=slot not in self.in_teardown)
        )


def one_host(jobs, devices, seconds=None, kind=Simulation, **options):
    ids = [str(number) for number in range(devices)]
    slots = [Slot((0, each)) for each in ids]
    return kind(jobs, seconds or [job.seconds for job in jobs], [ids], slots, **options).play()


def planned(jobs, devices=2, fixtures=()):
    """A planner whose workers have been started, for a test that tells it the events itself."""
    planner = Planner(
        [[str(n) for n in range(devices)]], [Slot((0, str(n))) for n in range(devices)]
    )
    planner.handle(events.Tick(), 0)
    planner.handle(events.Planned(jobs, fixtures), 0)
    return planner

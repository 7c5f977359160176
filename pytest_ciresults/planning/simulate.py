"""Playing a run against the real planner in no time, to tell how long it would take."""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Callable, NamedTuple

from ..results.records import Case, places_of
from . import events
from .costs import Costs
from .estimates import for_env_type, module_of, timings_from, with_timings
from .jobs import Device, Fixture, Job, NextAttempt, Slot
from .planner import Planner
from .shards import split

# ---- The simulator ----


class CaseRun(NamedTuple):
    """One attempt at a case."""

    case: int
    devices: tuple[Device, ...]
    start: float
    seconds: float
    """With the fixtures that it sets up."""
    worker: int | None
    """The worker's number, or None for a fresh process."""

    @property
    def end(self) -> float:
        return self.start + self.seconds


class Observer:
    """Hears all that happens in a simulation, and keeps the runs of the cases."""

    def __init__(self) -> None:
        self.runs: list[CaseRun] = []

    def case_began(self, run: CaseRun) -> None:
        self.runs.append(run)

    def planner_answered(
        self, event: events.Event, commands: Sequence[events.Command], now: float
    ) -> None:
        """The commands have not been carried out yet."""


@dataclass
class SimulatedWorker:
    slot: int
    device: Device
    number: int
    """Workers are counted in the order in which they start."""
    cases: deque[int] = field(default_factory=deque)
    """Given and not yet begun."""
    fixtures: set[int] = field(default_factory=set)
    is_asking: bool = False
    is_leaving: bool = False


class Simulator:
    """Stands in for the controller and all processes of a run.

    It is a discrete-event simulation. The agenda has the calls that are due at some later time.
    ``run`` moves the clock to the earliest and makes that call, which may tell the planner an
    event. The planner's commands are carried out at once, and put more calls on the agenda.

    A worker goes from one ``step`` to the next. In each it leaves if it was told to, or else runs
    its next case, or else asks for more. A worker that asks takes no step until it has an answer.

    In this class nothing goes wrong: processes start and exit in no time, cases take what ``costs``
    says, and a worker keeps every fixture. A subclass brings in delays and faults by overriding
    the methods under "What the processes do".

    Attributes:
        now: The seconds since the run began.
        workers: By slot, the latest worker that was started there.
        _agenda: A heap. Calls that are due at the same time are made in the order of their adding.
    """

    def __init__(
        self, planner: Planner, slots: Sequence[Slot], costs: Costs, observer: Observer
    ) -> None:
        self.planner = planner
        self.observer = observer
        self.now = 0.0
        self.workers: dict[int, SimulatedWorker] = {}
        self._slots = slots
        self._costs = costs
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._call_numbers = count()
        self._worker_numbers = count()

    def after(self, seconds: float, function: Callable[..., None], *arguments: object) -> None:
        call: Callable[[], None] = partial(function, *arguments)
        heapq.heappush(self._agenda, (self.now + seconds, next(self._call_numbers), call))

    def run(self) -> None:
        """Go on until nothing is due any more."""
        while self._agenda:
            self.now, _, call = heapq.heappop(self._agenda)
            call()

    def tell(self, event: events.Event) -> None:
        commands = self.planner.handle(event, self.now)
        self.observer.planner_answered(event, commands, self.now)
        for command in commands:
            self._carry_out(command)

    def _carry_out(self, command: events.Command) -> None:
        """``Unlock`` and ``RetireDevice`` ask nothing of a process."""
        if isinstance(command, events.Give):
            worker = self.workers[command.slot]
            assert worker.is_asking
            worker.cases += command.cases
            self._wake(worker)
        elif isinstance(command, events.Shutdown):
            worker = self.workers[command.slot]
            worker.is_leaving = True
            if worker.is_asking:
                self._wake(worker)
        elif isinstance(command, events.StartWorker):
            device = self._slots[command.slot].device
            worker = SimulatedWorker(command.slot, device, next(self._worker_numbers))
            self.workers[command.slot] = worker
            self.start_worker(worker)
        elif isinstance(command, events.StartFresh):
            self.start_fresh(command.reservation)
        elif isinstance(command, events.Steal):
            self.tell(events.Stolen(command.slot, self.steal(command)))
        elif isinstance(command, events.Lock):
            self.tell(events.Locked(command.devices, self.is_lock_granted()))

    def _wake(self, worker: SimulatedWorker) -> None:
        worker.is_asking = False
        self.after(0.0, self.step, worker)

    def step(self, worker: SimulatedWorker) -> None:
        if worker.is_leaving:
            self.leave(worker)
        elif worker.cases:
            case = worker.cases.popleft()
            self.tell(events.CaseBegan(worker.slot))
            seconds = self.begin_case(worker, case)
            self.observer.case_began(
                CaseRun(case, (worker.device,), self.now, seconds, worker.number)
            )
            self.schedule_case_end(worker, case, seconds)
        else:
            worker.is_asking = True
            self.ask(worker)

    def exit(self, worker: SimulatedWorker, retry: NextAttempt | None = None) -> None:
        worker.cases.clear()
        self.tell(events.WorkerGone(worker.slot, retry=retry))

    # ---- What the processes do ----

    def start_worker(self, worker: SimulatedWorker) -> None:
        self.after(0.0, self.step, worker)

    def ask(self, worker: SimulatedWorker) -> None:
        self.tell(events.Asked(worker.slot))

    def begin_case(self, worker: SimulatedWorker, case: int) -> float:
        """Set up its fixtures. Returns how long they and the case take."""
        seconds = sum(self._costs.in_sequence([case], worker.fixtures))
        worker.fixtures.update(self._costs.jobs[case].fixtures)
        return seconds

    def schedule_case_end(self, worker: SimulatedWorker, case: int, seconds: float) -> None:
        self.after(seconds, self.step, worker)

    def steal(self, command: events.Steal) -> int:
        """Returns how many cases were taken."""
        cases = self.workers[command.slot].cases
        if command.all_or_none and len(cases) < command.number:
            return 0
        number = min(command.number, len(cases))
        for _ in range(number):
            cases.pop()
        return number

    def leave(self, worker: SimulatedWorker) -> None:
        self.exit(worker)

    def start_fresh(self, reservation: events.Reservation) -> None:
        devices = reservation.devices
        elapsed = 0.0
        for case, seconds in zip(reservation.cases, self.fresh_seconds(reservation.cases)):
            self.observer.case_began(CaseRun(case, devices, self.now + elapsed, seconds, None))
            elapsed += seconds
        self.after(elapsed, self.end_fresh, reservation)

    def fresh_seconds(self, cases: Sequence[int]) -> Iterable[float]:
        """How long each of the cases takes in one fresh process."""
        return self._costs.in_sequence(cases, ())

    def end_fresh(self, reservation: events.Reservation) -> None:
        self.tell(events.FreshGone(reservation))

    def is_lock_granted(self) -> bool:
        return True


def _runs_on_one_host(
    jobs: Sequence[Job], fixtures: Sequence[Fixture], devices: int
) -> list[CaseRun]:
    names = [str(number) for number in range(devices)]
    slots = [Slot((0, name)) for name in names]
    observer = Observer()
    simulator = Simulator(Planner([names], slots), slots, Costs(jobs, fixtures), observer)
    simulator.tell(events.Planned(jobs, fixtures))
    simulator.run()
    return observer.runs


# ---- Recorded suites, for ``ciresults plan`` ----


class Prediction(NamedTuple):
    devices: int
    """Of each shard."""
    shards: int
    wall_seconds: float | None
    """None if a case needs more devices."""
    idle_share: float | None
    limiting_case: str
    """The case that would end last, or the one that needs most devices."""
    limiting_seconds: float
    needs_devices: int
    """The most that a case has had."""


class Suite:
    """Some recorded tests, with the median of each one's timings.

    Results tell only which case paid for a fixture, not which others used it. So a fixture is taken
    to serve every case in its scope, or if it has a parameter, those that have it in their id.
    """

    def __init__(self, cases: Sequence[Case], tests: Container[str]) -> None:
        widths = {
            case.test: len(places_of(case)) for case in cases if case.name and case.test in tests
        }
        self.nodeids = list(widths)
        timings = for_env_type(timings_from(cases), None)
        # A case that has no timing, such as a skip, takes the seconds of its row.
        row_seconds = {case.test: case.seconds for case in cases}
        timings = timings._replace(cases={**row_seconds, **timings.cases})

        keys = [_FixtureKey.parse(key) for key in timings.fixtures]
        by_module: defaultdict[str, list[int]] = defaultdict(list)
        for number, key in enumerate(keys):
            by_module[key.module].append(number)
        jobs = []
        for nodeid, width in widths.items():
            module = module_of(nodeid)
            candidates = by_module[""] + by_module[module]
            used = tuple(number for number in candidates if keys[number].serves(nodeid))
            jobs.append(Job(module, devices=width if width > 1 else 0, fixtures=used))
        fixtures = [key.fixture for key in keys]
        self.jobs, self.fixtures = with_timings(self.nodeids, jobs, fixtures, timings)

    def on(self, devices: int, shards: int) -> Prediction:
        widest = max(range(len(self.jobs)), key=lambda case: self.jobs[case].devices)
        needs = max(self.jobs[widest].devices, 1)
        if needs > devices:
            seconds = self.jobs[widest].seconds or 0.0
            return Prediction(devices, shards, None, None, self.nodeids[widest], seconds, needs)
        parts, _ = split(self.nodeids, self.jobs, self.fixtures, shards)
        work = 0.0
        last_runs = []
        for part in sorted(set(parts)):
            cases = [case for case, own_part in enumerate(parts) if own_part == part]
            jobs = [self.jobs[case] for case in cases]
            runs = _runs_on_one_host(jobs, self.fixtures, devices)
            work += sum(run.seconds * len(run.devices) for run in runs)
            # Of the cases that end together, the one that began last is named.
            last = max(reversed(runs), key=lambda run: run.end)
            last_runs.append(last._replace(case=cases[last.case]))
        limiting = max(last_runs, key=lambda run: run.end)
        idle_share = 1 - work / (limiting.end * devices * shards) if limiting.end else 0.0
        return Prediction(
            devices=devices,
            shards=shards,
            wall_seconds=round(limiting.end, 3),
            idle_share=round(max(idle_share, 0.0), 4),
            limiting_case=self.nodeids[limiting.case],
            limiting_seconds=self.jobs[limiting.case].seconds or 0.0,
            needs_devices=needs,
        )


class _FixtureKey(NamedTuple):
    """The parts of a recorded ``Fixture.key``, which is ``scope::name[parameter]``."""

    fixture: Fixture
    scope: str
    """A node id, or empty for the session."""
    parameter: str

    @classmethod
    def parse(cls, key: str) -> _FixtureKey:
        name, bracket, rest = key.partition("[")
        scope = name.rpartition("::")[0]
        fixture = Fixture(key, name, lasting=not scope and not bracket)
        return cls(fixture, scope, parameter=rest[:-1])

    @property
    def module(self) -> str:
        """Empty if its scope is wider than a module."""
        path = module_of(self.scope)
        return path if path.endswith(".py") else ""

    def serves(self, nodeid: str) -> bool:
        return nodeid.startswith(self.scope) and self.parameter in nodeid.partition("[")[2]

"""Playing recorded timings against the planner, to tell how long a run would take on other hardware."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Container, Iterable, Sequence
from functools import partial
from itertools import count
from typing import Callable, NamedTuple

from ..results.records import Case
from . import events
from .costs import Costs
from .estimates import for_env_type, module_of, timings_from, with_timings
from .jobs import Fixture, Job, Slot
from .planner import Planner
from .shards import split


class Forecasted(NamedTuple):
    devices: int
    """Of each shard."""
    shards: int
    wall_seconds: float
    idle_share: float
    limiting_case: str
    """The case that would end last."""
    limiting_seconds: float


class Suite:
    """Some tests, with the median of each one's timings."""

    def __init__(self, cases: Sequence[Case], tests: Container[str]) -> None:
        widths = {
            case.test: len(case.devices) for case in cases if case.name and case.test in tests
        }
        self.nodeids, timings = list(widths), for_env_type(timings_from(cases), None)
        # Results tell only which case paid for a fixture. So it is taken to serve its whole scope, or its parameter.
        scopes = {key: key.partition("[")[0].rpartition("::")[0] for key in timings.fixtures}
        fixtures = [
            Fixture(key, key.partition("[")[0], not scope and "[" not in key)
            for key, scope in scopes.items()
        ]
        by_module: dict[str, list[int]] = {}
        for number, scope in enumerate(scopes.values()):
            by_module.setdefault(
                module_of(scope) if scope.partition("::")[0].endswith(".py") else "", []
            ).append(number)

        def serves(fixture: Fixture, nodeid: str) -> bool:
            parameter = fixture.key.partition("[")[2][:-1]
            return nodeid.startswith(scopes[fixture.key]) and parameter in nodeid.partition("[")[2]

        jobs = []
        for nodeid, width in widths.items():
            near = (*by_module.get("", ()), *by_module.get(module_of(nodeid), ()))
            own = tuple(number for number in near if serves(fixtures[number], nodeid))
            jobs.append(Job(module_of(nodeid), devices=width * (width > 1), fixtures=own))
        never_ran = {
            case.test: case.seconds for case in cases
        }  # a skip has no timing, and takes no time
        timings = timings._replace(cases={**never_ran, **timings.cases})
        self.jobs, self.fixtures = with_timings(self.nodeids, jobs, fixtures, timings)

    def on(self, devices: int, shards: int) -> Forecasted:
        parts, _ = split(self.nodeids, self.jobs, self.fixtures, shards)
        plays = []
        for part in range(1, shards + 1):
            cases = [case for case, own in enumerate(parts) if own == part]
            # A case with more devices than there are is taken to ask for all.
            jobs = [
                self.jobs[case]._replace(devices=min(self.jobs[case].devices, devices))
                for case in cases
            ]
            plays += [(_Play(jobs, self.fixtures, devices), cases)] if cases else []
        slowest, cases = max(plays, key=lambda each: each[0].end)
        idle = (
            1 - sum(play.work for play, _ in plays) / (slowest.end * devices * shards)
            if slowest.end
            else 0.0
        )
        last = cases[slowest.last]
        seconds = self.jobs[last].seconds or 0.0
        return Forecasted(
            devices,
            shards,
            round(slowest.end, 3),
            round(max(idle, 0.0), 4),
            self.nodeids[last],
            seconds,
        )


class _Play:
    """One host, whose processes start in no time."""

    def __init__(self, jobs: Sequence[Job], fixtures: Sequence[Fixture], devices: int) -> None:
        names = [str(number) for number in range(devices)]
        self._planner, self._costs = (
            Planner([names], [Slot((0, name)) for name in names]),
            Costs(jobs, fixtures),
        )
        self._now = self.end = self.work = 0.0
        self.last = 0
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self._batches = [deque[int]() for _ in names]
        self._held = [set[int]() for _ in names]
        self._asking: set[int] = set()
        self._leaving: set[int] = set()
        self._tell(events.Planned(jobs, fixtures))
        while self._agenda:
            self._now, _, call = heapq.heappop(self._agenda)
            call()

    def _after(self, seconds: float, call: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self._now + seconds, next(self._order), call))

    def _tell(self, event: events.Event) -> None:
        for command in self._planner.handle(event, self._now):
            if isinstance(command, events.Steal):  # no news is late here, so none is refused
                batch = self._batches[command.slot]
                taken = [batch.pop() for _ in range(min(command.number, len(batch)))]
                self._tell(events.Stolen(command.slot, len(taken)))
            elif isinstance(command, events.StartFresh):
                seconds = self._spend(
                    command.reservation.cases, set(), len(command.reservation.devices)
                )
                self._after(seconds, partial(self._tell, events.FreshGone(command.reservation)))
            elif isinstance(command, (events.StartWorker, events.Give, events.Shutdown)):
                self._batches[command.slot] += getattr(command, "cases", ())
                self._leaving.update([command.slot] * isinstance(command, events.Shutdown))
                if command.slot in self._asking or isinstance(command, events.StartWorker):
                    self._asking.discard(command.slot)
                    self._after(0.0, partial(self._go_on, command.slot))

    def _go_on(self, slot: int) -> None:
        if slot in self._leaving:
            self._leaving.remove(slot)
            self._batches[slot].clear()
            self._held[slot].clear()
            self._tell(events.WorkerGone(slot))
        elif self._batches[slot]:
            case = self._batches[slot].popleft()
            self._tell(events.CaseBegan(slot))
            self._after(self._spend([case], self._held[slot], 1), partial(self._go_on, slot))
        else:
            self._asking.add(slot)
            self._tell(events.Asked(slot))

    def _spend(self, cases: Iterable[int], held: set[int], devices: int) -> float:
        seconds = 0.0
        for case in cases:
            seconds += sum(self._costs.in_sequence([case], held))
            held.update(self._costs.jobs[case].fixtures)
            if self._now + seconds >= self.end:
                self.end, self.last = self._now + seconds, case
        self.work += seconds * devices
        return seconds

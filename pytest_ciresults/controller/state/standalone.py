"""The scheduler of ``--ci-standalone``, where no process outlives its file or its case."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...planning import events as planner
from ...protocol import messages
from .actions import NOTHING, AnnounceCollection, ListCases, Steps
from .collectors import Collectors
from .scheduler import Scheduler
from .setup import Limits
from .workers import Assignment, Place, Worker, Workers

if TYPE_CHECKING:
    from ...planning.jobs import Job
    from .exits import ProcessExit
    from .setup import Clock, Scheduling, Setup
    from .table import Table


class StandaloneScheduler(Scheduler):
    """To the planner, each slot still has a warm worker, so all its rules hold.

    But that worker has no process at first. This class asks for a case in its name, and starts a
    fresh process for the answer. When that process ends, so has the worker, and the planner starts
    another. A case that needs several devices gets them by a reservation, as in any run.

    If collecting takes a while, each slot gets one case as a head start.

    Attributes:
        _idle: The slots whose worker has no process yet.
        _startups: By file, the seconds that its process has taken to start and collect.
        _early: By slot, the case of the head start.
        _begun_early: The slots that have begun theirs. The planner hears that after the plan.
    """

    _collectors: Collectors

    def __init__(
        self, setup: Setup, scheduling: Scheduling, clock: Clock, table: Table, workers: Workers
    ) -> None:
        super().__init__(setup, scheduling, clock, table, workers)
        self._clock = clock
        self._idle: set[int] = set()
        self._early: dict[int, int] = {}
        self._begun_early: list[int] = []
        self._startups: dict[str, float] = {}
        self._head_start_at: float | None = None
        self._is_planned = False

    # ---- The workers of the slots ----

    def _start_warm(self, slot: int) -> Steps:
        yield from self._measure_if_empty(slot)
        self._idle.add(slot)
        if self._is_planned:
            self._dialogue.post(planner.Asked(slot, can_wait=True))

    def _give(self, command: planner.Give) -> Steps:
        """Of a group, the planner takes back the cases that the process does not run."""
        jobs = self.cases.collection.jobs
        cases = command.cases if jobs[command.cases[0]].shares_process else command.cases[:1]
        return self._start_process(command.slot, cases, command.alone or not self._setup.shares)

    def _start_process(self, slot: int, cases: Sequence[int], is_alone: bool = True) -> Steps:
        self._idle.remove(slot)
        addresses = self.cases.addresses_of(cases, self._table)
        own = {case: each._replace(is_alone=is_alone) for case, each in addresses.items()}
        return self._workers.start_fresh(Assignment(own, fills_slot=True), [Place(slot)])

    def _shut_down(self, slot: int) -> Steps:
        """A process ends after its case anyway."""
        if slot in self._idle:
            self._idle.remove(slot)
            self._dialogue.post(planner.WorkerGone(slot))
        return NOTHING

    def on_started(self, worker: Worker) -> Steps:
        if self._is_planned:
            return super().on_started(worker)
        self._begun_early.append(worker.slot)
        return NOTHING

    def _after_warm(self, worker: Worker, exit: ProcessExit) -> Steps:
        return self._tell(
            planner.WorkerGone(worker.slot, not exit.is_unreachable, worker.next_attempt)
        )

    # ---- Collecting ----

    def _start_collection(self, reservation: planner.Reservation, slot: int) -> Steps:
        self._collectors = Collectors(self._setup, self._table, self._workers, slot, reservation)
        return self._workers.start(self._collectors.lister)

    def on_listing(self, news: messages.FoundFile | messages.Listed) -> Steps:
        if isinstance(news, messages.Listed):
            yield from self._collectors.on_listed(news)
        elif not (self._is_stopped or self._is_closed):
            self._collectors.on_found_file(news)
            yield from self._collectors.start_more()

    def on_collected(self, worker: Worker, collected: messages.Collected) -> Steps:
        now = self._clock.now
        if worker.file:
            self._startups[worker.file] = now - (worker.connected_at or now)
        if worker.file and self._head_start_at is None:
            self._head_start_at = now + Limits.collection_before_head_start
        return NOTHING if self._is_closed else self._collectors.on_collected(worker, collected)

    def on_finishing(self, worker: Worker, finishing: messages.Finishing) -> Steps:
        """Whatever a file does while it is imported costs only that file."""
        return NOTHING if worker.file else super().on_finishing(worker, finishing)

    def _after_collector(
        self, worker: Worker, reservation: planner.Reservation, exit: ProcessExit, time: float
    ) -> Steps:
        collectors = self._collectors
        yield from collectors.on_exit(worker, exit, time)
        if collectors.has_failed:
            yield from self.stop()
        if not self._is_stopped:
            yield from collectors.start_more()
        if collectors.are_done:
            yield from self._plan()
            yield from self._tell(planner.FreshGone(reservation))

    # ---- The plan ----

    def on_tick(self) -> Steps:
        """The plan itself comes when the last collector has gone."""
        is_due = self._head_start_at is not None and self._clock.now >= self._head_start_at
        is_over = self._is_planned or self._is_stopped or self._is_closed
        if is_due and self._idle and self._allows_head_start and not is_over:
            yield from self._give_head_start()
        yield from self._carry_out(self._dialogue.tick())

    @property
    def _allows_head_start(self) -> bool:
        return self._scheduling.allows_head_start and not self._setup.shares

    def _give_head_start(self) -> Steps:
        lister = self._collectors.lister
        so_far = self._collectors.tree.so_far()
        jobs = self.cases.begin_head_start(so_far, lister.placed.env_type)
        taken = set(self._early.values())
        simple = [
            case
            for case, job in enumerate(jobs)
            if not (job.devices or job.group or so_far.addresses[case].ranks or case in taken)
        ]
        if (deadline := self._scheduling.deadline) is not None:
            time_left = deadline - self._clock.now
            simple = [case for case in simple if (jobs[case].seconds or 0.0) <= time_left]
        simple.sort(key=lambda case: (jobs[case].rank, -(jobs[case].seconds or 0.0)))
        for slot, case in zip(sorted(self._idle), simple):
            self._early[slot] = case
            yield from self._start_process(slot, [case])

    def _plan(self) -> Steps:
        """Also in a run that has stopped, whose head start must still come to its rows."""
        collectors = self._collectors
        collected = collectors.tree.selection(collectors.is_whole)
        self._table.stems = collectors.tree.stems(self._table.uncollected)
        yield AnnounceCollection(collectors.lister, collected.nodeids)
        assert self._scheduling.standalone
        if self._scheduling.standalone.only_lists:
            yield ListCases(collected.nodeids)
            collected = messages.Collected(0, None)
        if not self._is_stopped:
            yield from self._table.select(collected)
        self.cases.settle(collected, collectors.lister.placed.env_type)
        planned = yield from self.cases.plan_if_ready()
        assert isinstance(planned, planner.Planned)
        self._is_planned = True
        jobs = [self._for_planner(case, job) for case, job in enumerate(planned.jobs)]
        self._dialogue.post(planned._replace(jobs=jobs, given=self._early))
        for slot in self._begun_early:
            self._dialogue.post(planner.CaseBegan(slot))
        for slot in sorted(self._idle):
            self._dialogue.post(planner.Asked(slot, can_wait=True))

    def _for_planner(self, case: int, job: Job) -> Job:
        """Each worker is new, so it needs no other isolation, and pays for its file's import."""
        startup = self._startups.get(self.cases.collection.addresses[case].path, 0.0)
        seconds = None if job.seconds is None else job.seconds + startup
        return job._replace(is_isolated=False, seconds=seconds)

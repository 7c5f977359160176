"""Which cases a planned run has, once its processes have collected, and which of their attempts count."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Callable

from ..compat.pytest import remember_as_not_new
from ..config.settings import settings_of
from ..planning import events
from ..planning.estimates import Timings, for_env_type, with_timings
from ..planning.forecast import Forecast
from ..planning.jobs import Fixture, Job
from ..protocol import messages
from ..protocol.worker_config import Address
from ..util.clock import now
from ..util.text import counted, one_line
from .dispatcher import Dispatcher
from .doubtful_skips import DoubtfulSkips
from .executors.base import Executor
from .head_start import HeadStart, cases_to_hold
from .terminal import say
from .widening import Widening
from .workers import ExecutorEvent, State

TIME_FOR_STRAGGLERS = (
    10.0  # at least; the run begins without workers that take twice as long to start as others
)


class CaseList:
    """Stands between the executors and the dispatcher, and tells the planner what there is to run.

    Where nothing is hidden from the workers, all must collect the same, and that is the run's collection.

    Where each sees one of several devices, the all-devices collection is the run's, and ``Widening`` says which of
    its cases a worker may run. The workers do not wait for it: see ``HeadStart``.

    Wherever a case has less than plain pytest would give it, ``DoubtfulSkips`` looks at its attempt.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        timings: Callable[[], Mapping[str, Timings]],
        tell_planner: Callable[[events.Event], None],
        most_devices: int,
        widens: bool,
    ) -> None:
        """``most_devices`` is how many one process can be given."""
        self._dispatcher = dispatcher
        self._config = dispatcher.config
        self._fleet = dispatcher.fleet
        self._read_timings = timings
        self._tell_planner = tell_planner
        self._most_devices = most_devices
        self._widening = Widening(has_one_worker=len(self._fleet.slots) == 1) if widens else None
        self._head_start: HeadStart | None = None
        self._skips = DoubtfulSkips(dispatcher, self)
        self._timings: Timings | None = None
        self._env_type: str | None = None
        """That of the first warm worker to have collected."""
        self._first_collected_at = 0.0
        self._refusals = 0
        self._must_wait = False
        self._has_lost_all_devices_collection = False
        self._after_group: set[int] = set()
        """The widened cases before which the earlier cases of their groups run again."""
        self.collection: messages.Collected | None = None
        """The run's cases, by the positions that the planner uses."""
        self._is_planned = False
        self.forecast: Forecast | None = None

    # ---- Events on their way to the dispatcher ----

    def hear(self, executor: Executor, event: ExecutorEvent) -> None:
        briefing = executor.worker.briefing
        if briefing.view == "narrow" and not briefing.only:
            if isinstance(event, messages.Collected):
                self._dispatcher.pass_on(executor, event)
                return
            if (
                isinstance(event, messages.NotCollected)
                or getattr(event, "hook", "") == "pytest_collectreport"
            ):
                return
            if isinstance(event, messages.Started):
                assert executor.numbering
                event = event._replace(case=executor.numbering.to_run[event.case])
            if self._head_start:
                self._head_start.hear(executor, event)
                return
        self._skips.take_note(executor, event)
        self._dispatcher.pass_on(executor, event)

    def could_get_more(self, executor: Executor, case: int) -> bool:
        briefing = executor.worker.briefing
        if not (briefing.doubts_skips and self.collection):
            return False
        if self.collection.marks.get(case) == "skip" and not self._has_lost_all_devices_collection:
            return False
        job = self.collection.jobs[case]
        if job.devices > max(self._most_devices, 1) or job.shares_process:
            return False
        shares_device = (
            settings_of(self._config).ci_share > 1 and not briefing.only and self._most_devices > 0
        )
        return briefing.collects_for_itself or shares_device

    def is_marked_xfail(self, case: int) -> bool:
        assert self.collection
        return self.collection.marks.get(case) == "xfail"

    def earlier_in_group(self, case: int) -> list[int]:
        """Those that have run in the same process, before it."""
        assert self.collection
        jobs = self.collection.jobs
        if (
            jobs[case].group is None
            or jobs[case].is_isolated
            or jobs[case].devices > 1
            or not self._most_devices
        ):
            return []
        group = (each for each, job in enumerate(jobs) if job.group == jobs[case].group)
        in_order = self._in_pytest_order(
            [each for each in group if each == case or _runs_in_worker(jobs[each])]
        )
        return list(in_order[: in_order.index(case)])

    def run_again(self, executor: Executor, case: int, after_group: bool) -> None:
        assert self.collection
        if self._dispatcher.is_ending:
            return
        if after_group:
            self._after_group.add(case)
        if executor.worker.briefing.view == "no device" and not self.earlier_in_group(case):
            self._tell_planner(events.MoveToDevice(case))
        else:
            self._tell_planner(events.Widen(case, self.collection.jobs[case].is_isolated))

    def end_void_attempts(self) -> None:
        if self._head_start:
            for executor in self._head_start.stuck_in_void_attempts():
                self._fleet.dismiss(executor.worker)

    # ---- Collections ----

    def accepts(self, executor: Executor, collected: messages.Collected) -> bool:
        """Note a warm worker's collection. False if it is not fit to run the run's cases."""
        if self._widening:
            is_fit = self._widening.accepts(executor, collected)
        else:
            self.collection = self.collection or collected
            is_fit = self.collection.nodeids == collected.nodeids
        if is_fit and self._env_type is None:
            self._first_collected_at = now()
            self._env_type = executor.worker.placed.env_type
        return is_fit

    def lose_pinned_worker(self, env_type: str) -> None:
        """It has refused to start. If all do so, as a suite that insists on two devices makes them, all is widened."""
        self._refusals += 1
        if self._refusals == len(self._fleet.slots):
            self._env_type = self._env_type or env_type

    @property
    def awaits_all_devices_collection(self) -> bool:
        if self._head_start:
            return not self._head_start.is_over
        return self._widening is not None and self.collection is None

    def take_all_devices_collection(self, whole: messages.Collected) -> None:
        """The all-devices collection has come."""
        if not (self._widening and self._head_start and self.collection):
            self.collection = whole
            return
        jobs, fixtures = self._timed(whole)
        merged = self._widening.merge(self.collection, whole, jobs)
        self.collection = merged.collection
        self._announce(whole, merged.jobs, fixtures)
        self._tell_planner(events.Revised(merged.revised))
        self._head_start.end(void=merged.revised)

    def lose_all_devices_collection(self) -> None:
        """The run is ending without it. What has run meanwhile gets its rows, but no skip can be believed."""
        self._has_lost_all_devices_collection = True
        if self._head_start:
            self._head_start.end(void=())

    # ---- The plan ----

    def plan_if_ready(self, deadline: float | None) -> None:
        """Waiting for all workers lets a collection that differs stop the run before any case."""
        if self._is_planned or self._env_type is None or not self._have_workers_collected():
            return
        self._timings = self._timings or for_env_type(self._read_timings(), self._env_type)
        if self._widening and self.collection is None:
            first = self._widening.first_collection
            self._must_wait = self._must_wait or bool(first and not self._allows_head_start(first))
            if self._must_wait or not first:
                return
            self.collection = first
            self._head_start = HeadStart(
                self._skips.take_note, self._dispatcher.pass_on, self._dispatcher.fail_run
            )
        assert self.collection
        self._is_planned = True
        jobs, fixtures = self._timed(self.collection)
        if self._widening:
            jobs = self._widening.plan(self.collection, jobs)
        held = cases_to_hold(self.collection) if self._head_start else set()
        if not self._head_start:
            self._announce(self.collection, jobs, fixtures)
        self._tell_planner(
            events.Planned(jobs, fixtures, self._fleet.startup or 0.0, deadline, held)
        )

    def _have_workers_collected(self) -> bool:
        fleet = self._fleet
        patience = max(TIME_FOR_STRAGGLERS, fleet.startup or 0.0)
        are_starting = any(
            each.state is State.STARTING and each.briefing.view != "whole" for each in fleet.workers
        )
        return not are_starting or now() >= self._first_collected_at + patience

    def _allows_head_start(self, narrow: messages.Collected) -> bool:
        """Not where a pinned worker cannot tell which cases are selected, or where one case decides for many."""
        config, briefing = self._config, self._fleet.briefing
        names_cases = any("::" in argument for argument in config.args) or config.getoption(
            "lf", False
        )
        selects_among_all = briefing.shard_timings is not None or briefing.done is not None
        if (
            names_cases
            or selects_among_all
            or briefing.unit
            or briefing.shares
            or len(self._fleet.slots) == 1
        ):
            return False
        # A long case that had to wait could not start first.
        held = cases_to_hold(narrow)
        jobs = self._timed(narrow)[0] if held else ()
        if any((jobs[case].seconds or 0.0) > (self._fleet.startup or 0.0) for case in held):
            return False
        # A fresh process beside a worker needs the dispatcher from its first moment.
        needs_dispatcher = any(job.is_isolated and job.group is not None for job in narrow.jobs)
        return not needs_dispatcher and all(slot.can_be_cleared for slot in self._fleet.slots)

    def _timed(self, collection: messages.Collected) -> tuple[list[Job], Sequence[Fixture]]:
        assert self._timings
        slots = self._fleet.slots
        jobs, fixtures = with_timings(
            collection.nodeids, collection.jobs, collection.fixtures, self._timings
        )
        if self._fleet.briefing.shares:
            from .sharing import for_sharing

            return for_sharing(
                collection.nodeids, jobs, self._timings.peaks, self._fleet.briefing
            ), fixtures
        if slots.devices == len(slots):
            for case, job in enumerate(
                jobs
            ):  # a worker with a device to itself is all that such a case asks for
                if job.devices == 1 and not job.shares_process:
                    jobs[case] = job._replace(devices=0)
        return jobs, fixtures

    def _announce(
        self, collected: messages.Collected, jobs: Sequence[Job], fixtures: Sequence[Fixture]
    ) -> None:
        """The run's cases are settled."""
        config, workers = self._config, len(self._fleet.slots)
        assert self.collection
        assert self._timings
        if workers > 1:
            for notice in collected.notices:
                say(config, f"ciresults: {notice}")
        if config.get_verbosity() >= 0 and not config.getoption("no_header", False):
            say(config, f"{counted(workers, 'worker')} [{counted(collected.selected, 'item')}]\n")
        remember_as_not_new(config, collected.nodeids)
        self.forecast = Forecast(
            self.collection.nodeids, jobs, fixtures, self._timings, self._most_devices
        )
        self._dispatcher.record.recorder.usual_seconds = self.forecast.begin

    # ---- For the planned run ----

    def addresses_of(self, cases: Sequence[int]) -> dict[int, Address]:
        """In the order in which one process must run them."""
        assert self.collection
        earlier = {
            each
            for case in self._after_group.intersection(cases)
            for each in self.earlier_in_group(case)
        }
        prelude = earlier.difference(cases)
        addresses = self.collection.addresses
        in_order = self._in_pytest_order([*cases, *prelude])
        return {case: addresses[case]._replace(is_prelude=case in prelude) for case in in_order}

    def _in_pytest_order(self, cases: Sequence[int]) -> Sequence[int]:
        return self._widening.in_pytest_order(cases) if self._widening else sorted(cases)

    def name_those_that_never_fit(self, withheld: Sequence[int]) -> None:
        assert self.collection
        assert self.forecast
        limit = settings_of(self._config).ci_deadline - (self._fleet.startup or 0.0)
        usual = {self.collection.nodeids[case]: self.forecast.expected(case) for case in withheld}
        for nodeid in [nodeid for nodeid, seconds in usual.items() if seconds > limit][:10]:
            text = f"{nodeid} takes {usual[nodeid]:.0f} s, so it needs a longer deadline"
            self._dispatcher.record.remark(one_line(text))


def _runs_in_worker(job: Job) -> bool:
    return job.devices in (0, 1) and not job.is_isolated

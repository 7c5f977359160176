"""A run that our planner schedules: turning executors' events into the planner's, and carrying out its commands."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Callable

import pytest

from ..compat.execnet import Spec
from ..compat.pytest import warn
from ..compat.xdist import collection_difference, stop_status_line
from ..config.settings import settings_of
from ..planning import events
from ..planning.estimates import Timings
from ..planning.forecast import Forecast
from ..planning.planner import Planner
from ..protocol import messages, scratch
from ..results.records import NO_DEVICE
from ..util.clock import now
from ..util.errors import usage_errors
from ..util.text import counted
from .case_list import CaseList
from .dispatcher import Dispatcher
from .executors.base import Executor
from .executors.cpu import CpuExecutor
from .executors.fresh import FreshExecutor
from .executors.ranks import RanksExecutor
from .executors.warm import WarmExecutor
from .health import DeviceHealth
from .launch import RESTARTS_PER_WORKER
from .next_attempts import NextAttempts
from .pinning import widens
from .workers import ExecutorEvent, Gone, State

if TYPE_CHECKING:
    from ..planning.sharing import SharingPlanner


class PlannedRun:
    """Takes the place of xdist's loop. xdist still counts as the run's controller for other plugins."""

    def __init__(
        self,
        config: pytest.Config,
        dispatcher: Dispatcher,
        timings: Callable[[], Mapping[str, Timings]],
        deadline: float | None,
    ) -> None:
        self._config = config
        self._dispatcher = dispatcher
        self._fleet = dispatcher.fleet
        self._timings = timings
        self._deadline = deadline
        self._restarts_on_failure = settings_of(config).ci_restart_on_failure
        self._warm: dict[int, WarmExecutor] = {}
        """By slot."""
        self._reservations: dict[Executor, events.Reservation] = {}
        self._cases: CaseList | None = None
        """Made once the hosts are known."""
        self._sharing: SharingPlanner | None = None
        self._is_stopped = False
        self._interruption: str | None = None
        self._attempts = NextAttempts(self._tell, lambda: self._collection.jobs)
        self._health = DeviceHealth(
            dispatcher, lambda device: self._tell(events.DeviceFailed(device))
        )
        self._to_check: set[Executor] = set()
        """Those whose devices must be checked once they are gone."""
        self._unfit: set[Executor] = set()
        """Workers that the run can do without, and that lack some of the cases which the plan has for them."""
        self._failed_starts: set[int] = set()
        """The slots in which a pinned worker has ended before it had collected."""
        self._crashes = 0
        self._followers: dict[type, Callable[[Any, Any], None]] = {
            messages.Collected: self._on_collected,
            messages.Ask: self._on_ask,
            messages.Holding: self._on_holding,
            messages.Started: self._on_started,
            messages.FixtureTimed: self._on_fixture_timed,
            messages.Ended: self._on_ended,
            messages.Finishing: self._on_finishing,
            Gone: self._on_gone,
        }
        dispatcher.scheduling, dispatcher.next_attempts = self, self._attempts

    @property
    def forecast(self) -> Forecast | None:
        return self._cases.forecast if self._cases else None

    @property
    def _collection(self) -> messages.Collected:
        assert self._cases
        assert self._cases.collection
        return self._cases.collection

    # ---- The loop ----

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        stop_status_line(self._config)

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_setupnodes(self, specs: list[Spec]) -> Generator[None, None, None]:
        """xdist starts a worker for each spec that is left in the list. We start them when the planner says so."""
        yield
        specs.clear()
        if self._fleet.briefing.shares:
            from .sharing import find_sizes

            settings = settings_of(self._config)
            with usage_errors(pytest.UsageError):
                self._sizes = find_sizes(self._config, self._fleet)
                self._fleet.slots.add_for_sharing(settings.ci_share, settings.ci_cpu_workers)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        fleet, self._session = self._fleet, session
        fleet.nodes().specs[:] = fleet.slots.specs
        # A bare socket server cannot give a case a process on other devices.
        pools = [
            host.facts.pool.combinable_ids if host.runs_errands else () for host in fleet.hosts
        ]
        collector, largest = None, max(pools, key=len)
        if len(largest) > 1 and widens(self._config, fleet.hosts[pools.index(largest)].facts.pool):
            collector = events.Reservation((), pools.index(largest), largest)
            fleet.briefing = fleet.briefing._replace(view="narrow")
        elif any(widens(self._config, host.facts.pool) for host in fleet.hosts):
            raise pytest.UsageError(
                "behind a bare socket= a worker sees one device, so cases that need more would skip or vanish; "
                "use --px with popen//via=, or pass --ci-no-widen if the suite has no such case"
            )
        settings = settings_of(self._config)
        self._cases = CaseList(
            self._dispatcher, self._timings, self._tell, len(largest), widens=collector is not None
        )
        if collector or (settings.ci_widen and (settings.ci_cpu_workers or settings.ci_share > 1)):
            fleet.briefing = fleet.briefing._replace(doubts_skips=True)
            self._dispatcher.tell = self._cases.hear
        if fleet.briefing.shares:
            from ..planning.sharing import SharingPlanner

            places = settings.ci_share
            self._sharing = SharingPlanner(
                pools, fleet.slots, bool(fleet.locks), collector, self._sizes, places
            )
            self._attempts.has_shared = self._has_shared
        self._planner = self._sharing or Planner(pools, fleet.slots, bool(fleet.locks), collector)
        fleet.inbox.tickers.append(self._on_tick)
        self._tell(events.Tick())
        fleet.inbox.run_until(lambda: self._planner.is_over)
        if self._interruption:
            raise session.Interrupted(self._interruption)
        record = self._dispatcher.record
        if self._planner.withheld and not self._is_stopped and record.recorder.unreached:
            record.met_deadline = True
            self._cases.name_those_that_never_fit(self._planner.withheld)
            raise session.Interrupted("the rest would not end before the deadline")
        record.must_reach_every_case = True
        return True

    def _on_tick(self) -> None:
        for host in self._fleet.newly_lost_hosts():
            self._health.lose(host)
        if not self._dispatcher.is_ending:
            assert self._cases
            self._cases.end_void_attempts()
            self._plan_if_ready()
            self._tell(events.Tick())

    def _plan_if_ready(self) -> None:
        assert self._cases
        self._stop_if_asked()
        if not self._is_stopped:
            self._cases.plan_if_ready(self._deadline)

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self) -> None:
        if self._cases and self._cases.awaits_all_devices_collection:
            self._dispatcher.is_ending = True
            self._cases.lose_all_devices_collection()

    def _tell(self, event: events.Event) -> None:
        for command in self._planner.handle(event, now()):
            self._carry_out(command)

    def _carry_out(self, command: events.Command) -> None:
        fleet = self._fleet
        if isinstance(command, events.Give):
            self._give(command)
        elif isinstance(command, events.Steal):
            worker = self._warm[command.slot].worker
            count = worker.host.run(
                scratch.steal_tickets, worker.scratch, command.number, command.all_or_none
            )
            self._tell(events.Stolen(command.slot, count or 0))
        elif isinstance(command, events.StartWorker):
            self._start_worker(command.slot)
        elif isinstance(command, events.StartFresh):
            self._start_fresh(command.reservation)
        elif isinstance(command, events.Shutdown):
            self._warm[command.slot].send_away()
        elif isinstance(command, events.Lock):
            assert fleet.locks
            with usage_errors(pytest.UsageError):
                granted = fleet.locks.try_take(
                    (fleet.hosts[host], name) for host, name in command.devices
                )
            self._tell(events.Locked(command.devices, granted))
        elif isinstance(command, events.RetireDevice):
            self._health.tell_of_bad_card(
                command.device, [self._collection.nodeids[case] for case in command.cases]
            )
        elif fleet.locks:
            fleet.locks.release([(fleet.hosts[host], name) for host, name in command.devices])

    def _give(self, command: events.Give) -> None:
        executor, cases = self._warm[command.slot], command.cases
        worker, retried = (
            executor.worker,
            [case for case in cases if case in self._attempts.retried]
            if self._attempts.retried
            else [],
        )
        issued = command.stealable and worker.host.run(
            scratch.issue_tickets, worker.scratch, len(cases)
        )
        if numbering := executor.numbering:
            cases, retried = (
                [numbering.to_worker[case] for case in each] for each in (cases, retried)
            )
        worker.send(messages.RunCases(cases, bool(issued), retried, command.alone))

    def _start_worker(self, slot: int) -> None:
        fleet, tell = self._fleet, self._dispatcher.tell
        tells_failures = self._restarts_on_failure or self._health.has_hook
        if self._sharing and fleet.slots[slot].device[1] == NO_DEVICE:
            self._warm[slot] = CpuExecutor(
                fleet, tell, slot, self._collection, self._need_devices, tells_failures
            )
        else:
            self._warm[slot] = WarmExecutor(
                fleet, tell, slot, asks=True, tells_failures=tells_failures
            )
            # A worker that starts beside running cases may find no memory for its imports.
            beside = (
                each.worker.slot
                for each in self._warm.values()
                if each.worker.state is State.WORKING
            )
            device = fleet.slots[slot].device
            self._warm[slot].is_optional = bool(self._sharing) and any(
                fleet.slots[n].device == device for n in beside
            )
        if self._sharing:
            from .sharing import measure_if_empty

            if measured := measure_if_empty(self._config, fleet, slot):
                self._tell(measured)
        self._warm[slot].start()

    def _need_devices(self, cases: Sequence[int] | None) -> None:
        if not self._dispatcher.is_ending:
            self._tell(events.NeedDevices(cases))

    def _start_fresh(self, reservation: events.Reservation) -> None:
        fleet, tell, slot = (
            self._fleet,
            self._dispatcher.tell,
            self._fleet.slots.on(reservation.host),
        )
        executor: Executor
        if reservation.cases:
            assert self._cases
            addresses = self._cases.addresses_of(reservation.cases)
            cases = {
                case: each._replace(is_retry=case in self._attempts.retried)
                for case, each in addresses.items()
            }
            if len(cases) == 1 and cases[reservation.cases[0]].ranks:
                executor = RanksExecutor(fleet, tell, slot, reservation.devices, cases)
            else:
                executor = FreshExecutor(
                    fleet, tell, slot, reservation.devices, cases, sees_all=reservation.sees_all
                )
        else:  # the all-devices collection
            executor = WarmExecutor(
                fleet, tell, slot, devices=reservation.devices, asks=True, view="whole"
            )
        self._reservations[executor] = reservation
        executor.start()

    # ---- What executors say ----

    def follow(self, executor: Executor, event: ExecutorEvent) -> None:
        if follower := self._followers.get(type(event)):
            follower(executor, event)

    def _on_collected(self, executor: Executor, collected: messages.Collected) -> None:
        assert self._cases
        if executor in self._reservations:  # the all-devices collection has done its work
            executor.send_away()
            self._tell_plugins_of(executor, collected)
            self._cases.take_all_devices_collection(collected)
        elif self._cases.accepts(executor, collected):
            if executor.worker.briefing.view != "narrow":
                self._tell_plugins_of(executor, collected)
        elif executor.is_optional or executor.worker.briefing.view == "narrow":
            self._unfit.add(executor)
            executor.send_away()
        else:
            report = collection_difference(
                self._collection.nodeids, collected.nodeids, executor.worker.name
            )
            self._config.hook.pytest_collectreport(report=report)
            self._stop()
        self._plan_if_ready()

    def _tell_plugins_of(self, executor: Executor, collected: messages.Collected) -> None:
        self._session.testscollected = collected.selected
        self._config.hook.pytest_xdist_node_collection_finished(
            node=executor.worker.node, ids=collected.nodeids
        )

    def _on_ask(self, executor: Executor, ask: messages.Ask) -> None:
        if executor in self._reservations or executor in self._unfit:
            return
        must_leave = ask.after_failure and self._restarts_on_failure
        if must_leave:
            self._to_check.add(executor)  # its devices are checked once it is off them
        elif ask.after_failure:
            self._health.check(executor)
        self._stop_if_asked()
        # pytest would raise the error of a fixture that found no memory again for each later case.
        execution = (
            self._dispatcher.record.recorder.running(executor.node) if ask.after_failure else None
        )
        must_leave |= bool(execution and execution.is_crowded_out)
        self._tell(
            events.Asked(executor.worker.slot, not must_leave, ask.after_failure, ask.can_wait)
        )

    def _on_holding(self, executor: Executor, holding: messages.Holding) -> None:
        if self._sharing and executor not in self._reservations:
            self._tell(events.Holds(executor.worker.slot, *holding))

    def _on_started(self, executor: Executor, _: messages.Started) -> None:
        if executor not in self._reservations:
            self._tell(events.CaseBegan(executor.worker.slot))

    def _on_fixture_timed(self, executor: Executor, timed: messages.FixtureTimed) -> None:
        if executor not in self._reservations:
            self._tell(events.FixtureUsed(executor.worker.slot, timed.key, timed.seconds))

    def _on_ended(self, executor: Executor, _: messages.Ended) -> None:
        self._stop_if_asked()
        if retry := self._attempts.take(executor):
            self._tell(events.Retry(retry))

    def _on_finishing(self, executor: Executor, finishing: messages.Finishing) -> None:
        name = executor.worker.name
        is_fresh = bool(executor.worker.briefing.only)  # there, an error costs only its case
        can_do_without = executor.is_optional or _is_pinned_and_starting(executor)
        if can_do_without and not executor.latest and finishing.cause not in ("done", "interrupt"):
            return  # it could not start, which its end will tell
        if finishing.cause == "usage error" and not is_fresh:
            raise pytest.UsageError(finishing.details)
        if finishing.cause == "internal error" and not is_fresh:
            raise RuntimeError(f"pytest broke down in worker {name}:\n{finishing.details}")
        if finishing.cause == "stop":
            self._stop(finishing.details)
        elif finishing.cause == "exit":
            self._stop(f"worker {name} ended before its cases did: {finishing.details}")
        elif finishing.cause == "interrupt":
            self._stop(f"worker {name} received keyboard-interrupt")

    def run_again(self, executor: Executor, started: messages.Started) -> None:
        if not self._attempts.can_retry(started):
            raise NotImplementedError
        self._attempts.run_again(executor, started)

    def _has_shared(self, executor: Executor) -> bool:
        is_a_tenant = executor not in self._reservations and executor.worker.briefing.devices
        return bool(
            is_a_tenant and self._sharing and self._sharing.has_shared(executor.worker.slot)
        )

    def _on_gone(self, executor: Executor, gone: Gone) -> None:
        worker, retry = executor.worker, self._attempts.take(executor)
        died = worker.finishing is None and worker.leave_by is None and not gone.unreachable
        if (
            died
            or executor in self._to_check
            or (executor in self._reservations and executor.saw_failure)
        ):
            self._to_check.discard(executor)
            self._health.check(executor)
        if died and not executor.saw_failure and self._attempts.is_in_a_chain(executor.latest):
            # The rest of them may skip for want of the earlier ones.
            self._dispatcher.fail_run(
                f"worker {worker.name} died among cases that depend on each other"
            )
        self._stop_if_asked()
        if reservation := self._reservations.pop(executor, None):
            self._after_fresh_process(executor, gone, reservation)
            self._tell(events.FreshGone(reservation, tuple(executor.unbegun), retry))
            return
        is_unfit = self._closes_slot(executor, gone)
        # A case that times out is the case's own fault. Any other end that we did not ask for could repeat for ever.
        is_timeout = gone.postmortem.timed_out and gone.postmortem.findings.state == "in a case"
        latest = executor.latest if executor.saw_failure else None
        is_excused = latest and (
            latest.quarantined or (retry and latest.case in self._attempts.retried)
        )
        has_crashed = (died and not (is_timeout or is_excused)) or (
            worker.finishing and not executor.was_sent_away
        )
        if has_crashed and not is_unfit:
            self._count_crash(worker.name)
        del self._warm[worker.slot]
        self._tell(
            events.WorkerGone(
                worker.slot, replaceable=not (gone.unreachable or is_unfit), retry=retry
            )
        )
        self._plan_if_ready()

    def _after_fresh_process(
        self, executor: Executor, gone: Gone, reservation: events.Reservation
    ) -> None:
        assert self._cases
        if gone.unreachable and not self._fleet.slots.give_up_way_of(executor.worker.slot):
            for device in executor.devices:
                self._tell(events.DeviceFailed(device))
        if not reservation.cases and self._cases.awaits_all_devices_collection:
            # The dispatcher has said how the process ended.
            self._dispatcher.fail_run("the suite could not be collected with all devices in view")
            self._stop()
            self._cases.lose_all_devices_collection()

    def _closes_slot(self, executor: Executor, gone: Gone) -> bool:
        """Whether another worker in its place would be as unfit. If so, the user is told."""
        assert self._cases
        name = executor.worker.name
        never_began = executor.is_optional and not (executor.latest or executor.was_sent_away)
        if executor in self._unfit and not executor.is_optional:
            warn(
                self._config,
                f"worker {name} has collected other cases than the first workers, and is not used",
            )
        elif never_began and isinstance(executor, CpuExecutor):
            warn(
                self._config,
                "the suite does not start without a device, so --ci-cpu-workers is not used",
            )
            self._need_devices(None)
        elif never_began or executor in self._unfit:
            warn(
                self._config,
                f"worker {name} could not start beside running cases, so its device has one fewer",
            )
        elif not gone.unreachable and self._has_refused_one_device(executor, gone):
            warn(
                self._config,
                "the suite does not start with one device in view, so fewer cases run side by side",
            )
            self._cases.lose_pinned_worker(executor.worker.placed.env_type)
        else:
            return False
        return True

    def _has_refused_one_device(self, executor: Executor, gone: Gone) -> bool:
        """An end without a reason may be bad luck, so the slot gets one more worker."""
        worker = executor.worker
        if not _is_pinned_and_starting(executor) or executor.was_sent_away:
            return False
        has_failed_before = worker.slot in self._failed_starts
        self._failed_starts.add(worker.slot)
        return bool(has_failed_before or worker.finishing or gone.postmortem.error)

    def _count_crash(self, worker: str) -> None:
        given = self._config.getoption("maxworkerrestart")
        allowed = RESTARTS_PER_WORKER * len(self._fleet.slots) if given is None else int(given)
        self._crashes += 1
        if self._crashes > allowed and not self._is_stopped:
            remark = f"worker {worker} crashed, and --max-worker-restart allows only {counted(allowed, 'restart')}"
            self._dispatcher.record.tally.remarks.append(remark)
            self._stop()

    # ---- Stopping ----

    def _stop_if_asked(self) -> None:
        if reason := self._session.shouldfail or self._session.shouldstop:
            self._stop(str(reason))

    def _stop(self, interruption: str | None = None) -> None:
        """Let running cases end, and begin no more. With a reason, the run counts as interrupted."""
        self._interruption = self._interruption or interruption
        if not self._is_stopped:
            self._is_stopped = True
            self._tell(events.Stop())
            for fresh in self._reservations:
                fresh.send_away()


def _is_pinned_and_starting(executor: Executor) -> bool:
    """Whether it is a warm worker that sees fewer devices than plain pytest would, and has not collected."""
    return (
        isinstance(executor, WarmExecutor)
        and executor.worker.briefing.view == "narrow"
        and not executor.has_collected
    )

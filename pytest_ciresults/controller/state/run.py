"""The state of a run, and the way of each event through it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Callable

from ...protocol import messages
from ...protocol.worker_config import Role, View
from ...util.text import inert, one_line
from . import events
from .actions import (
    NOTHING,
    QUESTIONS,
    WRITES,
    Action,
    Conclude,
    Log,
    Remark,
    Say,
    Send,
    Steps,
    Warn,
    WriteHost,
)
from .attempts import Attempts
from .decide import Decision, as_published
from .exits import ExitKind, ProcessExit
from .report import LOG_FINISH, LOG_START, HookCall, Report
from .setup import Clock, Limits, Scheduling, Setup
from .table import Table, Test, TestState
from .workers import OF_THE_PROCESS, Assignment, Place, Worker, Workers

if TYPE_CHECKING:
    from ...planning.forecast import Forecast
    from .scheduler import Scheduler


class RunState:
    """Everything that the controller knows of a run. It changes only in ``handle``.

    Its parts, of which each uses only those above it:

    - ``Table``: each test that has begun, with its attempts.
    - ``Workers``: each process that has not exited.
    - ``Scheduler``: who gets which cases. There is none where xdist or pytest hands them out.
    - ``Attempts``: what a worker's news means for its test.

    This class takes each event to the part that it concerns. It has two rules of its own: what
    follows from the exit of a process, and how a waiting worker gets its one-shot workers.

    The parts are generators that yield actions. Some actions are questions, whose answer decides
    what comes next. For example, another plugin may change a report while it is being logged. So
    ``handle`` returns at a question, and goes on from there when the answer comes as the next
    event. If another event comes instead, an interrupt has cut the steps short. They are dropped,
    and ``Closed`` then finds in the table what is left to do.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._clock = Clock()
        self.table = Table(setup)
        self._workers = Workers(setup, self._clock)
        self._scheduler: Scheduler | None = None
        if setup.scheduling:
            kind = _kind_of_scheduler(setup.scheduling)
            self._scheduler = kind(setup, setup.scheduling, self._clock, self.table, self._workers)
        self._attempts = Attempts(setup, self._clock, self.table, self._scheduler)
        self._steps: Steps | None = None
        self._actions: list[Action] = []
        # What workers have said in a head start that cannot be acted on until it is over.
        self._postponed: list[events.Heard] = []
        self._must_reach_every_case = False
        self._is_closing = False
        self._on_event: dict[type, Callable[[Any], Steps]] = {
            events.Joined: self._on_joined,
            events.Connected: self._on_connected,
            events.Reconnecting: self._on_reconnecting,
            events.Heard: self._on_heard,
            events.Overheard: self._on_overheard,
            events.WentDown: self._on_went_down,
            events.Exited: self._on_exited,
            events.Replied: self._on_replied,
            events.Measured: self._on_measured,
            events.HostLost: self._on_host_lost,
            events.Tick: self._on_tick,
            events.StopRequested: self._on_stop_requested,
            events.LoopEnded: self._on_loop_ended,
            events.Closing: self._on_closing,
            events.Closed: self._on_closed,
        }
        self._on_message: dict[type, Callable[[Worker, Any, float], Steps]] = {
            messages.Placed: self._on_placed,
            messages.NotCollected: self.table.add_uncollected,
            messages.FoundFile: self._on_listing,
            messages.Listed: self._on_listing,
            messages.Collected: self._on_collected,
            messages.Ask: self._on_ask,
            messages.Holding: self._on_holding,
            messages.Started: self._on_started,
            messages.Restarted: self._on_restarted,
            messages.Logging: self._on_logging,
            messages.FixtureTimed: self._on_fixture_timed,
            messages.StartOneShot: self._on_start_one_shot,
            messages.Ended: self._on_ended,
            messages.Finishing: self._on_finishing,
            Report: self._on_report,
            HookCall: self._on_hook_call,
            ProcessExit: self._on_exit,
        }

    def handle(self, event: events.Event, now: float) -> list[Action]:
        """``now`` is in seconds, on any clock that never steps back."""
        self._clock.now = now
        steps = self._steps
        self._steps = None
        if self._actions:  # an interrupt has kept the last call from returning them
            self._actions = [action for action in self._actions if isinstance(action, WRITES)]
        actions = self._actions
        if type(event) in events.ANSWERS:
            assert steps, "an answer must follow its question"
            next_actions: Iterator[Action] = _resumed(steps, event)
        else:
            next_actions = steps = self._on_event[type(event)](event)
        for action in next_actions:
            actions.append(action)
            if type(action) in QUESTIONS:
                self._steps = steps
                break
        self._actions = []
        return actions

    # ---- What a driver may ask ----

    @property
    def is_over(self) -> bool:
        """Whether our own scheduler has nothing running, and will start nothing more."""
        return self._scheduler is not None and self._scheduler.is_over

    @property
    def forecast(self) -> Forecast | None:
        return self._scheduler.cases.forecast if self._scheduler else None

    def as_published(self, worker: Worker, report: Report) -> Report:
        """For a report that pytest is about to log without asking us."""
        test = _running(worker)
        return as_published(test, report) if test else report

    # ---- Events ----

    def _on_joined(self, event: events.Joined) -> Steps:
        self._workers.add(event.worker)
        event.worker.connected_at = self._clock.now
        return NOTHING

    def _on_connected(self, event: events.Connected) -> Steps:
        event.worker.connected_at = self._clock.now
        return NOTHING

    def _on_reconnecting(self, event: events.Reconnecting) -> Steps:
        event.worker.connected_at = None
        return NOTHING

    def _on_heard(self, event: events.Heard) -> Steps:
        worker = event.worker
        message = event.message
        if type(message) in OF_THE_PROCESS:
            self._workers.note(worker, message)
        translated = worker.translate(message, self._clock.now)
        return NOTHING if translated is None else self._hear(worker, translated, event.time)

    def _hear(self, worker: Worker, message: events.Message, time: float) -> Steps:
        if worker.may_have_head_start and self._must_wait_for_head_start(worker, message):
            self._postponed.append(events.Heard(worker, message, time))
            return NOTHING
        if worker.role is Role.RANK:
            return self._hear_rank(worker, message, time)
        return self._on_message[type(message)](worker, message, time)

    def _hear_rank(self, worker: Worker, message: events.Message, time: float) -> Steps:
        assert worker.assignment
        assert worker.assignment.ranks
        said = yield from worker.assignment.ranks.hear(worker, message)
        for joint in said:
            yield from self._on_message[type(joint)](worker.assignment.workers[0], joint, time)

    def _on_overheard(self, event: events.Overheard) -> Steps:
        test = _running(event.worker)
        return self._attempts.overhear_report(test, event.report) if test else NOTHING

    def _on_went_down(self, event: events.WentDown) -> Steps:
        event.worker.is_down = True
        if one_shot := event.worker.one_shot:
            for worker in one_shot.workers:  # they are on the same device
                yield from worker.dismiss()

    def _on_exited(self, event: events.Exited) -> Steps:
        worker = event.worker
        if worker.is_fresh:
            yield from self._blame_first_case(worker, event)
        self._workers.alive.remove(worker)
        exit = worker.note_exit(event.postmortem, event.is_unreachable)
        yield from self._hear(worker, exit, event.time)
        yield from self._end_head_start()

    def _on_replied(self, event: events.Replied) -> Steps:
        assert self._scheduler
        return self._scheduler.on_replied(event)

    def _on_measured(self, event: events.Measured) -> Steps:
        assert self._scheduler
        return self._scheduler.on_measured(event)

    def _on_host_lost(self, event: events.HostLost) -> Steps:
        name = self.setup.hosts[event.host].name
        if not self._is_closing:  # Slurm ends all parts of a cancelled job at once
            yield Remark(f"lost the connection to {name}; its devices are no longer used")
        if self._scheduler:
            yield from self._scheduler.on_host_lost(event.host)
            return
        # xdist cannot take cases back from a worker, so the whole run stops.
        for worker in list(self._workers.alive):
            if worker.host == event.host and worker.role is Role.XDIST:
                yield Send(worker, messages.Shutdown())

    def _on_tick(self, _: events.Tick) -> Steps:
        yield from self._workers.end_slow_starts()
        for worker in list(self._workers.alive):
            if worker.assignment and worker.assignment.ranks:
                yield from worker.assignment.ranks.keep_together()
            elif self._is_stuck_in_discarded_test(worker):
                yield from worker.dismiss()
        if self._scheduler:
            yield from self._scheduler.on_tick()

    def _on_stop_requested(self, event: events.StopRequested) -> Steps:
        return self._attempts.stop(event.reason)

    def _on_loop_ended(self, _: events.LoopEnded) -> Steps:
        assert self._scheduler
        yield from self._scheduler.on_loop_ended()
        self._must_reach_every_case = not self._scheduler.is_interrupted

    def _on_closing(self, _: events.Closing) -> Steps:
        self._is_closing = True
        if self._scheduler:
            self._scheduler.close()
        return self._end_head_start()

    def _on_closed(self, event: events.Closed) -> Steps:
        for worker in list(self._workers.alive):
            yield from worker.dismiss()
        yield from self._attempts.close_all(event.reason, event.time)
        yield from self.table.close_selection(event.time)
        totals = self.table.totals()._replace(
            must_reach_every_case=self._must_reach_every_case,
            met_deadline=self._scheduler is not None and self._scheduler.met_deadline,
        )
        yield Conclude(totals)

    # ---- A head start ----

    def _must_wait_for_head_start(self, worker: Worker, message: events.Message) -> bool:
        """Until it is known which attempts count, nobody knows what a failure or an exit means."""
        assert self._scheduler
        cases = self._scheduler.cases
        if not cases.is_head_start:
            return False
        if isinstance(message, messages.Ask) and worker.is_pinned:
            return message.after_failure or cases.is_head_start_too_long
        return isinstance(message, (messages.Finishing, ProcessExit))

    def _is_stuck_in_discarded_test(self, worker: Worker) -> bool:
        test = worker.test
        if test is None or test.state is not TestState.DISCARDED:
            return False
        return self._clock.now > test.discarded_at + Limits.discarded_attempt

    def _end_head_start(self) -> Steps:
        """Catch up, if the all-devices collection has just come or been lost."""
        if self._scheduler is None or self._scheduler.cases.is_head_start:
            return
        for test in list(self.table.open):
            if test.start is None:
                if test.case in self._scheduler.cases.revised:
                    self.table.discard(test, self._clock.now)
                yield from self._attempts.advance(test)
        while self._postponed:
            heard = self._postponed.pop(0)
            yield from self._hear(heard.worker, heard.message, heard.time)

    # ---- What workers say ----

    def _on_placed(self, worker: Worker, placed: messages.Placed, _: float) -> Steps:
        if worker.view is View.NONE:
            return
        host = self.setup.hosts[worker.host]
        host = replace(host, ip=placed.ip, env_type=placed.env_type, platform=placed.platform)
        if worker.role is Role.MAIN:
            host = replace(host, devices=worker.devices)
        yield WriteHost(worker.host, host)

    def _on_listing(
        self, _: Worker, news: messages.FoundFile | messages.Listed, __: float
    ) -> Steps:
        assert self._scheduler
        return self._scheduler.on_listing(news)

    def _on_collected(self, worker: Worker, collected: messages.Collected, _: float) -> Steps:
        has_whole_suite = not worker.file and worker.role is not Role.LISTER
        if worker.view is View.ALL and has_whole_suite:
            yield from self.table.select(collected)
        if self._scheduler:
            yield from self._scheduler.on_collected(worker, collected)
            yield from self._end_head_start()

    def _on_ask(self, worker: Worker, ask: messages.Ask, _: float) -> Steps:
        if worker.is_fresh:
            return worker.answer_ask()
        assert self._scheduler
        return self._scheduler.on_ask(worker, ask)

    def _on_holding(self, worker: Worker, holding: messages.Holding, _: float) -> Steps:
        if self._scheduler and worker.role is Role.WARM:
            yield from self._scheduler.on_holding(worker, holding)

    def _on_started(self, worker: Worker, started: messages.Started, time: float) -> Steps:
        waiting_worker = worker.waiting_worker
        if waiting_worker is None:
            yield from self._attempts.begin(worker, started, time)
        elif test := _running(waiting_worker):
            worker.test = test
            worker.latest = test
            test.attempt.startup = worker.unreported_startup
            if started.log:
                yield from self._attempts.set_logs(test, [started.log])
        if self._scheduler and worker.fills_slot:
            yield from self._scheduler.on_started(worker)

    def _on_restarted(self, worker: Worker, _: messages.Restarted, time: float) -> Steps:
        if test := _running(worker):
            yield from self._attempts.restart(test, time)

    def _on_logging(self, worker: Worker, logging: messages.Logging, _: float) -> Steps:
        if test := _running(worker):
            yield from self._attempts.set_logs(test, logging.paths)

    def _on_fixture_timed(self, worker: Worker, timed: messages.FixtureTimed, _: float) -> Steps:
        if test := _running(worker):
            test.fixtures += (timed,)
        if self._scheduler and worker.role is Role.WARM:
            yield from self._scheduler.on_fixture_timed(worker, timed)

    def _on_report(self, worker: Worker, report: Report, _: float) -> Steps:
        if test := _running(worker):
            yield from self._attempts.hear_report(test, report)
        else:  # a session fixture has failed in its teardown, after the worker's last case
            yield Log(worker.waiting_worker or worker, report)

    def _on_hook_call(self, worker: Worker, call: HookCall, _: float) -> Steps:
        test = _running(worker)
        if test and call.name in (LOG_START, LOG_FINISH):
            yield from self._attempts.hear_hook(test, call)
        else:
            yield call

    def _on_ended(self, worker: Worker, ended: messages.Ended, time: float) -> Steps:
        test = _running(worker)
        worker.test = None
        if test is None:
            return NOTHING
        if ended.peak_memory is not None:
            test.attempt.peak_memory = ended.peak_memory
        if worker.waiting_worker:
            return NOTHING  # the attempt goes on until the waiting worker has torn down
        return self._attempts.end(test, time, ended.seconds)

    def _on_finishing(self, worker: Worker, finishing: messages.Finishing, _: float) -> Steps:
        if self._scheduler and not worker.waiting_worker:
            yield from self._scheduler.on_finishing(worker, finishing)

    # ---- One-shot workers ----

    def _on_start_one_shot(self, worker: Worker, request: messages.StartOneShot, _: float) -> Steps:
        test = _running(worker)
        if test is None or self._is_closing:
            return
        address = request.address._replace(is_retry=request.address.is_retry or test.was_retried)
        worker.one_shot = Assignment({test.case: address}, waiting_worker=worker, request=request)
        devices = test.started.devices or worker.devices
        yield from self._workers.start_fresh(worker.one_shot, [Place(worker.slot, devices)])

    def _after_one_shot(self, worker: Worker, exit: ProcessExit, time: float) -> Steps:
        """``worker`` is the waiting one. It gets another one-shot worker, or goes on."""
        assert worker.one_shot
        request = worker.one_shot.request
        worker.one_shot = None
        test = _running(worker)
        if test is None or request is None:
            return
        attempt = test.attempt
        # Only our own scheduler can take a retry to another device.
        is_retried_here = attempt.decision is Decision.RETRY and self._scheduler is None
        if is_retried_here or attempt.decision is Decision.PLUGIN_RERUN:
            yield from self._attempts.end(test, time)
            yield from self._attempts.begin(worker, test.started, time, test)
            yield from self._on_start_one_shot(worker, request, time)
            return
        has_failed = bool(attempt.failures) or any(each.has_failed for each in attempt.reports)
        interruption = exit.finishing if exit.kind is ExitKind.INTERRUPTED else None
        yield Send(
            worker, messages.OneShotEnded(has_failed, self._attempts.stop_reason, interruption)
        )

    # ---- Exits ----

    def _blame_first_case(self, worker: Worker, event: events.Exited) -> Steps:
        """A fresh worker that dies before any case would do so again, so its first is blamed."""
        assert worker.assignment
        if self._is_closing or worker.has_begun or worker.was_dismissed or worker.was_shut_down:
            return
        if event.is_unreachable and not worker.waiting_worker:
            return  # the planner can take its cases to another host
        position, address = next(
            (position, address)
            for position, address in enumerate(worker.addresses)
            if not address.is_prelude
        )
        started = messages.Started(
            case=position,
            nodeid=address.nodeid,
            file=address.path,
            line=None,
            level=address.level,
            retries=address.retries,
            quarantined=address.quarantined,
        )
        location = (address.path, None, address.nodeid.partition("::")[2])
        log_start = HookCall(LOG_START, {"nodeid": address.nodeid, "location": location})
        time = round(event.time - (self._clock.now - worker.started_at), 3)
        yield from self._on_heard(events.Heard(worker, started, time))
        yield from self._on_heard(events.Heard(worker, log_start, time))

    def _on_exit(self, worker: Worker, exit: ProcessExit, time: float) -> Steps:
        waiting_worker = worker.waiting_worker
        if waiting_worker and waiting_worker.is_down:
            return  # that worker's own exit gives the case its row
        if worker.test and worker.test.state is TestState.DISCARDED:
            # Plain pytest might never run the case, so neither its hang nor its crash counts.
            exit = exit._replace(kind=ExitKind.DISMISSED)
            worker.test = None
        if worker.role is Role.XDIST and exit.kind is not ExitKind.FINISHED:
            # xdist ends with a good status even if it has had no worker left for some cases.
            self._must_reach_every_case |= not self._is_closing
        if exit.kind is not ExitKind.INTERRUPTED:  # or else the run's end gives the case its row
            yield from self._account_for(worker, exit, time)
        if waiting_worker:
            yield from self._after_one_shot(waiting_worker, exit, time)
        elif self._scheduler:
            yield from self._scheduler.on_exit(worker, exit, time)

    def _account_for(self, worker: Worker, exit: ProcessExit, time: float) -> Steps:
        """An exit in a case is that attempt's crash or timeout. Elsewhere no case is to blame."""
        if worker.test and self._is_closing:
            return
        test = _running(worker)
        if worker.file and not worker.has_collected:
            return  # its file gets the error
        if test is None:
            if exit.kind not in (ExitKind.FINISHED, ExitKind.DISMISSED, ExitKind.UNREACHABLE):
                yield from _tell_of_exit_outside_cases(worker, exit)
            return
        postmortem = exit.postmortem
        hung_outside = postmortem.timed_out and postmortem.findings.state != "in a case"
        hung_afterwards = hung_outside and "teardown" in test.attempt.phases
        is_one_shot = worker.waiting_worker is not None
        worker.test = None
        if not hung_afterwards:
            yield from self._attempts.crash(test, exit, time, is_one_shot)
        if not is_one_shot:
            yield from self._attempts.end(test, time)
        if hung_afterwards:
            yield from _tell_of_exit_outside_cases(worker, exit)


def _kind_of_scheduler(scheduling: Scheduling) -> type[Scheduler]:
    """No run pays for the import of one that it does not use."""
    if scheduling.standalone:
        from .standalone import StandaloneScheduler

        return StandaloneScheduler
    from .scheduler import Scheduler

    return Scheduler


def _tell_of_exit_outside_cases(worker: Worker, exit: ProcessExit) -> Steps:
    name = exit.worker_name
    if worker.is_fresh:
        who = f"after {worker.addresses[-1].nodeid} had ended"
    elif exit.finishing:
        who = f"worker {name}, after its last case"
    else:
        who = f"worker {name}, outside any case"
    yield Warn(f"{who}: {exit.postmortem.cause}")
    if exit.finishing is None or exit.postmortem.timed_out:
        yield Say(inert(f"[{name}] {exit.describe()}"))
    latest = worker.latest.started if worker.latest else None
    if exit.postmortem.is_native_crash and latest and not latest.quarantined:
        text = f"worker {name} crashed after {latest.nodeid}, which would fail plain pytest too"
        yield Remark(one_line(text), fails_run=True)


def _running(worker: Worker) -> Test | None:
    """None between cases, and once the end of the run has given its test a row."""
    test = worker.test
    return test if test and test.attempts else None


def _resumed(steps: Steps, answer: events.Event) -> Iterator[Action]:
    try:
        return chain([steps.send(answer)], steps)
    except StopIteration:
        return NOTHING

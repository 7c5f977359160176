"""The dispatcher: every event of every executor comes here, in the main thread, whoever schedules the run."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Callable, Protocol

import pytest

from ..compat.pytest import warn
from ..compat.xdist import Relayed
from ..config.settings import settings_of
from ..protocol import messages
from ..recording.recorder import RESULT_OF_DEATH
from ..recording.run_record import RunRecord
from ..results.records import Host
from ..util.clock import wall_time
from ..util.text import inert
from .executors.base import Executor
from .fleet import Fleet
from .postmortem import Postmortem
from .terminal import say
from .workers import ExecutorEvent, Gone, State

RELAYED = "ciresults_relayed"  # set on a report that the dispatcher has logged for one of its executors


class Scheduling(Protocol):
    """Who hands out the cases: our planner, or xdist. It hears each event after the dispatcher has recorded it."""

    def follow(self, executor: Executor, event: ExecutorEvent) -> None: ...

    def run_again(self, executor: Executor, started: messages.Started) -> None:
        """The executor has died in this case. Raises NotImplementedError if the case cannot be handed out again."""


class Dispatcher:
    """Records what executors say, logs their reports in pytest, and decides what follows a death.

    When a process dies in a case, that attempt is a crash or a timeout, and other plugins may ask for
    another attempt through xdist's ``pytest_handlecrashitem``. When it dies anywhere else, no case is to
    blame, and there is a warning.

    A warm worker that needs a fresh process for its case asks for one here, and waits.
    """

    def __init__(self, config: pytest.Config, fleet: Fleet, record: RunRecord) -> None:
        self.config = config
        self.fleet = fleet
        self.record = record
        self.scheduling: Scheduling | None = None
        """None in a run without workers."""
        self.tell: Callable[[Executor, ExecutorEvent], None] = self.handle
        """What executors call. ``--ci-widen`` puts itself in between."""
        self.is_ending = False
        self._recorder = record.recorder
        self._stand_ins: dict[Executor, Executor] = {}
        """By the warm executor that waits for it."""
        self._collection_reports: set[str] = set()
        self._handlers: dict[type, Callable[[Any, Any], None]] = {
            messages.Placed: self._on_placed,
            messages.NotCollected: self._on_not_collected,
            messages.Collected: self._on_collected,
            messages.Started: self._on_started,
            messages.Restarted: self._on_restarted,
            messages.FixtureTimed: self._on_fixture_timed,
            messages.RunFresh: self._on_run_fresh,
            messages.Ended: self._on_ended,
            Relayed: self._on_relayed,
            Gone: self._on_gone,
        }
        self._collections_left = 1

    def handle(self, executor: Executor, event: ExecutorEvent) -> None:
        if handler := self._handlers.get(type(event)):
            handler(executor, event)
        if self.scheduling and not self.is_ending and not _caller_of(executor):
            self.scheduling.follow(executor, event)

    def expect_collections(self, count: int) -> None:
        """Under ``--dist each``, every worker's cases count."""
        self._collections_left = count

    def remark(self, text: str) -> None:
        """Tell the terminal, the journal and the summary of something that went wrong with the run itself."""
        self.record.tally.remarks.append(text)
        warn(self.config, text)

    # ---- Collection ----

    def _on_placed(self, executor: Executor, placed: messages.Placed) -> None:
        worker = executor.worker
        if not worker.briefing.only:
            devices = worker.host.facts.pool.ids if self.scheduling else worker.briefing.devices
            self._recorder.saw_host(Host(worker.host.facts.name, placed.ip, placed.env_type, placed.platform, devices))
            settings = settings_of(self.config)
            if settings.ci_preload and settings.ci_isolate and hasattr(self.config.option, "dist"):
                self.fleet.start_template_for(worker)
            if not settings.ci_widen:
                self.record.tally.pool_sizes[placed.ip] = len(worker.host.facts.pool.combinable_ids)

    def _on_not_collected(self, executor: Executor, file: messages.NotCollected) -> None:
        self._recorder.not_collected(executor.worker.name, executor.worker.placed, file)

    def _on_collected(self, executor: Executor, collected: messages.Collected) -> None:
        if self._collections_left:
            self._collections_left -= 1
            self._recorder.select((self._recorder.selected or 0) + collected.selected, collected.shard)

    # ---- A case ----

    def _on_started(self, executor: Executor, started: messages.Started) -> None:
        executor.running = executor.latest = started
        worker = executor.worker
        if not _caller_of(executor):  # or else the caller has begun it
            self._recorder.begin(executor.node, worker.name, worker.placed, started, worker.heard_at)

    def _on_restarted(self, executor: Executor, _: messages.Restarted) -> None:
        if execution := self._recorder.running(executor.node):
            execution.retry(executor.worker.heard_at)

    def _on_fixture_timed(self, executor: Executor, timed: messages.FixtureTimed) -> None:
        if execution := self._recorder.running(executor.node):
            execution.add_fixture(timed)

    def _on_ended(self, executor: Executor, ended: messages.Ended) -> None:
        executor.running = None
        if not _caller_of(executor):
            self._recorder.end(executor.node, executor.worker.heard_at, ended.seconds)

    def postpone(self, executor: Executor, reports: Sequence[pytest.TestReport], ended: messages.Ended) -> None:
        """In place of ``Ended``: record the attempt but keep it from pytest, as another will give the verdict."""
        started, executor.running = executor.running, None
        if started and (execution := self._recorder.running(executor.node)):
            for report in reports:
                execution.add(report)
            self._recorder.await_retry(executor.node, started.case, executor.worker.heard_at, ended.seconds)

    def _on_relayed(self, executor: Executor, event: Relayed) -> None:
        hook, arguments = getattr(self.config.hook, event.hook), event.arguments
        if event.hook == "pytest_runtest_logreport":
            self._log(executor, arguments["report"])
        elif event.hook == "pytest_warning_recorded":
            hook.call_historic(kwargs=arguments)
        elif event.hook != "pytest_collectreport":
            hook(**arguments)
        elif (text := str(arguments["report"].longrepr)) not in self._collection_reports:  # each worker tells it
            self._collection_reports.add(text)
            hook(**arguments)

    def _log(self, executor: Executor, report: pytest.TestReport) -> None:
        if executor.node is not None:
            vars(report)["node"] = executor.node
        setattr(report, RELAYED, True)
        self.config.hook.pytest_runtest_logreport(report=report)
        executor.saw_failure |= report.failed

    # ---- A fresh process for a warm worker's case ----

    def _on_run_fresh(self, caller: Executor, request: messages.RunFresh) -> None:
        from .executors.fresh import FreshExecutor
        from .executors.ranks import RanksExecutor

        assert caller.running
        if not self.is_ending:
            cases, devices = {caller.running.case: request.address}, caller.running.devices
            kind = RanksExecutor if request.address.ranks else FreshExecutor
            fresh = kind(self.fleet, self.tell, caller.worker.slot, devices, cases, (caller, request))
            self._stand_ins[caller] = fresh
            fresh.start()

    def _after_stand_in(self, fresh: Executor, run_again: bool) -> None:
        assert fresh.caller
        caller, request = fresh.caller
        if self._stand_ins.pop(caller, None) is None:
            return  # the caller has died meanwhile
        if run_again and (execution := self._recorder.running(caller.node)):
            execution.retry(wall_time())
            self._on_run_fresh(caller, request)
            return
        finishing, stop = fresh.worker.finishing, self._session.shouldfail or self._session.shouldstop or ""
        interruption = finishing if finishing and finishing.cause in ("exit", "interrupt") else None
        caller.worker.send(messages.FreshEnded(fresh.saw_failure, str(stop), interruption))

    # ---- Deaths ----

    def _on_gone(self, executor: Executor, gone: Gone) -> None:
        if stand_in := self._stand_ins.pop(executor, None):
            for worker in stand_in.workers:  # they are on the same device
                self.fleet.dismiss(worker)
            self.fleet.inbox.run_until(lambda: all(each.state is State.GONE for each in stand_in.workers))
        run_again = self._account_for(executor, gone)
        if executor.caller:
            self._after_stand_in(executor, run_again)

    def _account_for(self, executor: Executor, gone: Gone) -> bool:
        """Give a process's end its row or its warning. Returns whether its case will run again."""
        worker, postmortem, caller = executor.worker, gone.postmortem, _caller_of(executor)
        ends_run = ("exit", "interrupt") if worker.briefing.only else ("exit", "interrupt", "usage error")
        was_interrupted = worker.finishing and worker.finishing.cause in ends_run
        if was_interrupted or (caller and caller not in self._stand_ins):
            return False  # the run, or the caller's own death, gives the case its row
        execution = self._recorder.running(executor.node)
        if executor.running and execution:
            if self.is_ending:
                return False
            if not (execution.is_complete and postmortem.timed_out and postmortem.findings.state != "in a case"):
                return self._report_death(executor, executor.running, postmortem)
            self._on_ended(executor, messages.Ended(wall_time() - execution.start.time))  # it hung only afterwards
        elif postmortem.is_clean_exit if worker.finishing else worker.leave_by is not None or gone.unreachable:
            return False
        self._warn_of(executor, postmortem)
        return False

    def _warn_of(self, executor: Executor, postmortem: Postmortem) -> None:
        worker = executor.worker
        if worker.briefing.only:
            who = f"after {worker.briefing.only[-1].nodeid} had ended"
        else:
            who = f"worker {worker.name}, {'after its last case' if worker.finishing else 'outside any case'}"
        warn(self.config, f"{who}: {postmortem.cause}")
        if not worker.finishing or postmortem.timed_out:
            say(self.config, inert(f"[{worker.name}] {postmortem.describe()}"))

    def _report_death(self, executor: Executor, started: messages.Started, postmortem: Postmortem) -> bool:
        """Returns whether the case will run again."""
        execution, caller = self._recorder.running(executor.node), _caller_of(executor)
        assert execution
        nodeid, name = execution.start.nodeid, execution.start.nodeid.partition("::")[2].replace("::", ".")
        location = (execution.start.file, started.line and started.line - 1, name or nodeid)
        where = "" if caller else f"worker {executor.worker.name!r}"
        if where and not postmortem.timed_out:
            where += f" crashed while running {nodeid!r}"  # xdist's words, which people search their logs for
        when: Any = "???"  # as in xdist's own report of a crash
        seconds = execution.unreported_seconds(wall_time())
        report = pytest.TestReport(nodeid, location, {}, "failed", postmortem.describe(where), when, duration=seconds)
        setattr(report, RESULT_OF_DEATH, postmortem.result)
        if executor.node is not None:
            vars(report)["node"] = executor.node
        request = _RetryRequest(self.config, None if caller else self.scheduling, executor, started)
        self.config.hook.pytest_handlecrashitem(crashitem=nodeid, report=report, sched=request)
        if report.outcome == "rerun" and not request.was_made:  # type: ignore[comparison-overlap]
            report.outcome = "failed"
        self._log(executor, report)
        self.config.hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
        executor.running, executor.saw_failure = None, True
        if caller is None and request.was_made:
            self._recorder.await_retry(executor.node, started.case, wall_time())
        elif caller is None:
            self._recorder.end(executor.node, wall_time())
        return request.was_made

    # ---- The session ----

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def pytest_keyboard_interrupt(self) -> None:
        """Cases that have ended keep their results, even if their last messages are still in the inbox."""
        self.is_ending = True
        self.fleet.inbox.drain()

    # Before any summary, so that a crash of a worker while it exits is in all of them.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Any:
        self.is_ending = True
        self.fleet.end_all()
        self.record.tally.advice += self.fleet.startups.advice(max(len(self.fleet.slots), 1))
        return (yield)


def _caller_of(executor: Executor) -> Executor | None:
    return executor.caller[0] if executor.caller else None


class _RetryRequest:
    """What ``pytest_handlecrashitem`` takes for a scheduler. pytest-rerunfailures asks it for a crashed case again."""

    def __init__(
        self, config: pytest.Config, scheduling: Scheduling | None, executor: Executor, started: messages.Started
    ) -> None:
        self.config = config
        self.was_made = False
        self._scheduling, self._executor, self._started = scheduling, executor, started

    def mark_test_pending(self, nodeid: str) -> None:
        with suppress(NotImplementedError):  # older releases of pytest-rerunfailures let it end the run
            if self._scheduling:
                self._scheduling.run_again(self._executor, self._started)
            self.was_made = True

"""The dispatcher: every event of every executor comes here, in the main thread, whoever schedules the run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Callable, Protocol

import pytest

from ..compat.pytest import warn
from ..compat.xdist import Relayed
from ..config.settings import settings_of
from ..protocol import messages
from ..recording.execution import QUARANTINED, Execution
from ..recording.recorder import RESULT_OF_DEATH
from ..recording.run_record import RunRecord
from ..recording.second_attempts import NoSkipAfterFailure
from ..results.records import Attempt, Host
from ..util.clock import wall_time
from ..util.text import counted, inert, one_line
from .executors.base import Executor
from .fleet import Fleet
from .logs import bring_home, tell_of_death
from .postmortem import Postmortem
from .retries import Retries
from .terminal import say
from .workers import ExecutorEvent, Gone, State

RELAYED = "ciresults_relayed"  # set on a report that the dispatcher has logged for one of its executors


class Scheduling(Protocol):
    """Who hands out the cases: our planner, or xdist. It hears each event after the dispatcher has recorded it."""

    def follow(self, executor: Executor, event: ExecutorEvent) -> None: ...

    def run_again(self, executor: Executor, started: messages.Started) -> None:
        """The executor has died in this case. Raises NotImplementedError if the case cannot be handed out again."""


class Planning(Scheduling, Protocol):
    """What only our planner can do: take a failed case to another device."""

    def can_retry(self, started: messages.Started) -> bool: ...

    def after_attempt(self, executor: Executor, started: messages.Started, last: Attempt, retry: bool) -> None: ...

    def is_crowded_out(self, executor: Executor, report: pytest.TestReport) -> bool: ...


class Dispatcher:
    """Records what executors say, logs their reports in pytest, and decides what follows a death.

    When a process dies in a case, that attempt is a crash or a timeout, and other plugins may ask for
    another attempt through xdist's ``pytest_handlecrashitem``. When it dies anywhere else, no case is to
    blame, and there is a warning.

    A warm worker that needs a fresh process for its case asks for one here, and waits.

    A failed case with retries left goes back to our planner. In a run without it, such a case has had a
    fresh process from the start, and gets another on the same device.
    """

    def __init__(self, config: pytest.Config, fleet: Fleet, record: RunRecord) -> None:
        self.config = config
        self.fleet = fleet
        self.record = record
        self.scheduling: Scheduling | None = None
        """None in a run without workers."""
        self.planning: Planning | None = None
        self.tell: Callable[[Executor, ExecutorEvent], None] = self.handle
        """What executors call. ``--ci-widen`` puts itself in between."""
        self.is_ending = False
        self._recorder = record.recorder
        self._retries = Retries(self._recorder, self._publish, record.remark, self._is_crowded_out)
        self._stand_ins: dict[Executor, Executor] = {}
        """By the warm executor that waits for it."""
        self._collection_reports: set[str] = set()
        self._handlers: dict[type, Callable[[Any, Any], None]] = {
            messages.Placed: self._on_placed,
            messages.NotCollected: self._on_not_collected,
            messages.Collected: self._on_collected,
            messages.Started: self._on_started,
            messages.Restarted: self._on_restarted,
            messages.Logging: self._on_logging,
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
        if self.scheduling and not self.is_ending and not executor.caller:
            self.scheduling.follow(executor, event)

    def expect_collections(self, count: int) -> None:
        """Under ``--dist each``, every worker's cases count."""
        self._collections_left = count

    # ---- Collection ----

    def _on_placed(self, executor: Executor, placed: messages.Placed) -> None:
        worker = executor.worker
        if not worker.briefing.only and worker.briefing.view != "no device":
            devices = worker.host.facts.pool.ids if self.scheduling else worker.briefing.devices
            settings, facts = settings_of(self.config), worker.host.facts
            host = Host(facts.name, placed.ip, placed.env_type, placed.platform, devices)
            if worker.briefing.shares:
                memory = tuple(worker.host.sizes.get(each, 0) for each in devices)
                host = replace(host, memory=memory, share=settings.ci_share, cpu_workers=settings.ci_cpu_workers)
            self._recorder.saw_host(host)
            self.record.tally.may_overlap = len({each.device for each in self.fleet.slots}) < len(self.fleet.slots)
            if settings.ci_preload and settings.ci_isolate and hasattr(self.config.option, "dist"):
                self.fleet.start_template_for(worker)
            if not settings.ci_widen:
                self.record.tally.pool_sizes[placed.ip] = len(worker.host.facts.pool.combinable_ids)

    def _on_not_collected(self, executor: Executor, file: messages.NotCollected) -> None:
        self._recorder.not_collected(executor.worker.name, executor.worker.placed, file)

    def _on_collected(self, executor: Executor, collected: messages.Collected) -> None:
        if self._collections_left:
            self._collections_left -= 1
            self.record.note_code()
            count = (self._recorder.selected or 0) + collected.selected
            self._recorder.select(count, collected.shard, collected.resumed)
            if collected.resumed:
                left, dropped = counted(collected.selected, "case"), self._recorder.dropped
                gone = f"; {counted(dropped, 'row')} of cases that are not selected will go" if dropped > 0 else ""
                say(self.config, f"ciresults: resuming with {left} to run; {self._recorder.done} done{gone}")
            for line, text in collected.unmatched:
                name = os.path.basename(settings_of(self.config).ci_quarantine or "")
                warn(self.config, f"{name}:{line}: this quarantine entry matches no collected case: {text}")

    # ---- A case ----

    def _on_started(self, executor: Executor, started: messages.Started) -> None:
        executor.running = executor.latest = started
        worker = executor.worker
        if not executor.caller:  # or else the caller has begun it
            executor.logs = [started.log] if started.log else ()
            self._recorder.begin(executor.node, worker.name, worker.placed, started, worker.heard_at)
            if started.retries or worker.briefing.shares:
                self._watch(executor)
        elif started.log:
            self._on_logging(executor, messages.Logging([started.log]))

    def _watch(self, owner: Executor) -> None:
        if owner.running and (self.planning is None or self.planning.can_retry(owner.running)):
            self._retries.watch(owner, owner.running, owner.worker.briefing.shares)

    def _is_crowded_out(self, owner: Executor, report: pytest.TestReport) -> bool:
        return self.planning is not None and self.planning.is_crowded_out(owner, report)

    def _on_restarted(self, executor: Executor, _: messages.Restarted) -> None:
        self._retries.release(executor.owner)
        if execution := self._recorder.running(executor.node):
            execution.retry(executor.worker.heard_at)
            self._watch(executor.owner)

    def _on_logging(self, executor: Executor, logging: messages.Logging) -> None:
        self._fetch_logs(executor, [path for path in executor.logs if path not in logging.paths])
        executor.logs = logging.paths
        self._recorder.logs_to(executor.node, logging.paths)

    def _fetch_logs(self, executor: Executor, paths: Sequence[str]) -> None:
        if not executor.worker.host.is_local and (folder := settings_of(self.config).ci_logs):
            bring_home(executor.worker.host, paths, folder)

    def _on_fixture_timed(self, executor: Executor, timed: messages.FixtureTimed) -> None:
        if execution := self._recorder.running(executor.node):
            execution.add_fixture(timed)

    def _on_ended(self, executor: Executor, ended: messages.Ended) -> None:
        started, executor.running = executor.running, None
        if ended.peak_memory is not None and (execution := self._recorder.running(executor.node)):
            execution.saw_peak(ended.peak_memory)
        if executor.logs:
            self._fetch_logs(executor, executor.logs)
        if started and not executor.caller:
            self._conclude(executor, started, executor.worker.heard_at, ended.seconds)

    def _conclude(self, owner: Executor, started: messages.Started, time: float, seconds: float | None = None) -> bool:
        """Give the case its row, or have it wait for a retry. Returns whether it waits."""
        execution = self._recorder.running(owner.node)
        retry = bool(self.planning and self._retries.is_due(owner, started))
        if retry and execution:
            self._recorder.await_retry(owner.node, started.case, time, seconds)
            self._announce_retry(execution)
        else:
            self._recorder.end(owner.node, time, seconds)
        if self.planning and execution and not self.is_ending:
            self.planning.after_attempt(owner, started, execution.last_attempt, retry)
        return retry

    def _announce_retry(self, execution: Execution) -> None:
        NoSkipAfterFailure.register(self.config, self._recorder)
        start, attempt = execution.start, execution.last_attempt
        self._recorder.saw_rerun |= not attempt.crowded_out
        why = attempt.message.strip().partition("\n")[0][:200]
        where = f"{attempt.result} on device {'+'.join(start.devices)}"
        say(
            self.config,
            one_line(f"ciresults: retrying {start.nodeid}{' alone' * attempt.crowded_out} ({where}: {why})"),
        )

    def postpone(self, executor: Executor, reports: Sequence[pytest.TestReport], ended: messages.Ended) -> None:
        """In place of ``Ended``: record the attempt but keep it from pytest, as another will give the verdict."""
        started, executor.running = executor.running, None
        self._retries.release(executor)
        if started and (execution := self._recorder.running(executor.node)):
            for report in reports:
                execution.add(report)
            self._recorder.await_retry(executor.node, started.case, executor.worker.heard_at, ended.seconds)

    def _on_relayed(self, executor: Executor, event: Relayed) -> None:
        hook, arguments = getattr(self.config.hook, event.hook), event.arguments
        if event.hook == "pytest_runtest_logreport":
            report = arguments["report"]
            if executor.node is not None:
                vars(report)["node"] = executor.node
            setattr(report, RELAYED, True)
            if not self._retries.holds(executor.owner, event):
                hook(report=report)
            executor.saw_failure |= report.failed or hasattr(report, QUARANTINED)
        elif event.hook == "pytest_warning_recorded":
            hook.call_historic(kwargs=arguments)
        elif event.hook != "pytest_collectreport":
            if event.hook != "pytest_runtest_logfinish" or not self._retries.holds(executor.owner, event):
                hook(**arguments)
        elif (text := str(arguments["report"].longrepr)) not in self._collection_reports:  # each worker tells it
            self._collection_reports.add(text)
            hook(**arguments)

    def _publish(self, event: Relayed) -> None:
        getattr(self.config.hook, event.hook)(**event.arguments)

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
        is_ours = not (self.planning or run_again) and caller.running and self._retries.is_due(caller, caller.running)
        if (run_again or is_ours) and (execution := self._recorder.running(caller.node)):
            execution.retry(wall_time(), execution.start if is_ours else None)
            if is_ours:
                self._announce_retry(execution)
                request = request._replace(address=request.address._replace(is_retry=True))
            self._watch(caller)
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
        request.is_refused = self._retries.is_ours(executor.owner, started)
        self.config.hook.pytest_handlecrashitem(crashitem=nodeid, report=report, sched=request)
        if report.outcome == "rerun" and not request.was_made:  # type: ignore[comparison-overlap]
            report.outcome = "failed"
        self._on_relayed(executor, Relayed("pytest_runtest_logreport", {"report": report}))
        self._on_relayed(executor, Relayed("pytest_runtest_logfinish", {"nodeid": nodeid, "location": location}))
        tell_of_death(executor.worker.host, executor.logs, postmortem)
        self._fetch_logs(executor, executor.logs)
        executor.running, executor.saw_failure = None, True
        if caller is None and request.was_made:
            self._recorder.await_retry(executor.node, started.case, wall_time())
        elif caller is None:
            self._conclude(executor, started, wall_time())
        return request.was_made

    # ---- The session ----

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def pytest_keyboard_interrupt(self) -> None:
        """Cases that have ended keep their results, even if their last messages are still in the inbox."""
        self.is_ending = True
        self.fleet.inbox.drain()
        self._retries.publish_the_rest()

    # Before any summary, so that a crash of a worker while it exits is in all of them.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Any:
        self.is_ending = True
        self.fleet.end_all()
        self._retries.publish_the_rest()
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
        self.was_made = self.is_refused = False
        self._scheduling, self._executor, self._started = scheduling, executor, started

    def mark_test_pending(self, nodeid: str) -> None:
        with suppress(NotImplementedError):  # older releases of pytest-rerunfailures let it end the run
            if self._scheduling and not self.is_refused:
                self._scheduling.run_again(self._executor, self._started)
            self.was_made = not self.is_refused

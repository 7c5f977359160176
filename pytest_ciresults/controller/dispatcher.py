"""The dispatcher: every event of every executor comes here, in the main thread, whoever schedules the run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Callable, Protocol

import pytest

from ..compat.pytest import warn
from ..compat.xdist import Relayed
from ..config.settings import settings_of
from ..protocol import messages
from ..recording.execution import QUARANTINED, Execution
from ..recording.run_record import RunRecord
from ..recording.second_attempts import NoSkipAfterFailure
from ..results.records import Host
from ..util.clock import wall_time
from ..util.text import counted, one_line
from .crashes import offer_to_plugins, report_of_death, warn_of_death, with_teardown
from .executors.base import Executor
from .logs import bring_home, tell_of_death
from .next_attempts import NextAttempts
from .postmortem import Postmortem
from .retries import Retries
from .terminal import say
from .worker_pool import Fleet
from .workers import ExecutorEvent, Gone, State

RELAYED = (
    "ciresults_relayed"  # set on a report that the dispatcher has logged for one of its executors
)


class Scheduling(Protocol):
    """Who hands out the cases: our planner, or xdist. It hears each event after the dispatcher has recorded it."""

    def follow(self, executor: Executor, event: ExecutorEvent) -> None: ...

    def run_again(self, executor: Executor, started: messages.Started) -> None:
        """The executor has died in this case. Raises NotImplementedError if the case cannot be handed out again."""


class Dispatcher:
    """Records what executors say, logs their reports in pytest, and decides what follows a death.

    When a process dies in a case, that attempt is a crash or a timeout, and other plugins may ask for
    another attempt through xdist's ``pytest_handlecrashitem``. When it dies anywhere else, no case is to
    blame. There is a warning, and the run fails if the tests' own code has crashed the process.

    A warm worker that cannot leave its device for a case that needs a fresh process asks for one here, and waits.

    A failed case with retries left goes back to our planner. In a run without it, such a case has had a
    fresh process from the start, and gets another on the same device.
    """

    def __init__(self, config: pytest.Config, fleet: Fleet, record: RunRecord) -> None:
        self.config = config
        self.fleet = fleet
        self.record = record
        self.scheduling: Scheduling | None = None
        """None in a run without workers."""
        self.next_attempts: NextAttempts | None = None
        """Set where our planner schedules, which alone can take a failed case to another device."""
        self.tell: Callable[[Executor, ExecutorEvent], None] = self.handle
        """What executors call. A run that hides devices puts its own checks in between."""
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
        self._collection_sizes: list[int] = []

    def handle(self, executor: Executor, event: ExecutorEvent) -> None:
        self.take_note(executor, event)
        self.pass_on(executor, event)

    def take_note(self, executor: Executor, event: ExecutorEvent) -> None:
        if handler := self._handlers.get(type(event)):
            handler(executor, event)

    def pass_on(self, executor: Executor, event: ExecutorEvent) -> None:
        if self.scheduling and not self.is_ending and not executor.caller:
            self.scheduling.follow(executor, event)

    def expect_collections(self, count: int) -> None:
        """Under ``--dist each``, every worker's cases count."""
        self._collections_left = count

    def fail_run(self, why: str) -> None:
        """For a failure that belongs to no case."""
        self.record.remark(one_line(why))
        self.record.has_failed_outside_cases = True

    # ---- Collection ----

    def _on_placed(self, executor: Executor, placed: messages.Placed) -> None:
        worker = executor.worker
        if not worker.briefing.only and worker.briefing.view != "no device":
            devices = worker.host.facts.pool.ids if self.scheduling else worker.briefing.devices
            settings, facts = settings_of(self.config), worker.host.facts
            host = Host(facts.name, placed.ip, placed.env_type, placed.platform, devices)
            if worker.briefing.shares:
                memory = tuple(worker.host.sizes.get(each, 0) for each in devices)
                host = replace(
                    host,
                    memory=memory,
                    share=settings.ci_share,
                    cpu_workers=settings.ci_cpu_workers,
                )
            self._recorder.saw_host(host)
            self.record.tally.may_overlap = self.fleet.slots.devices < len(self.fleet.slots)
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
            self._collection_sizes.append(collected.selected)
            # A worker counts before it has told of its cases, or one that never does would not be missed.
            count = sum(self._collection_sizes) + self._collections_left * max(
                self._collection_sizes
            )
            self._recorder.select(count, collected.shard, collected.resumed)
            if collected.resumed:
                left, dropped = counted(collected.selected, "case"), self._recorder.dropped
                gone = (
                    f"; {counted(dropped, 'row')} of cases that are not selected will go"
                    if dropped > 0
                    else ""
                )
                say(
                    self.config,
                    f"ciresults: resuming with {left} to run; {self._recorder.done} done{gone}",
                )
            for line, text in collected.unmatched:
                name = os.path.basename(settings_of(self.config).ci_quarantine or "")
                warn(
                    self.config,
                    f"{name}:{line}: this quarantine entry matches no collected case: {text}",
                )

    # ---- A case ----

    def _on_started(self, executor: Executor, started: messages.Started) -> None:
        executor.running = executor.latest = started
        worker = executor.worker
        if not executor.caller:  # or else the caller has begun it
            executor.logs = [started.log] if started.log else ()
            self._recorder.begin(
                executor.node, worker.name, worker.placed, started, worker.heard_at
            )
            if started.retries or worker.briefing.shares:
                self._watch(executor)
        elif started.log:
            self._on_logging(executor, messages.Logging([started.log]))

    def _watch(self, owner: Executor) -> None:
        if owner.running and (
            self.next_attempts is None or self.next_attempts.can_retry(owner.running)
        ):
            self._retries.watch(owner, owner.running, owner.worker.briefing.shares)

    def _is_crowded_out(self, owner: Executor) -> bool:
        return self.next_attempts is not None and self.next_attempts.is_crowded_out(owner)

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

    def _conclude(
        self, owner: Executor, started: messages.Started, time: float, seconds: float | None = None
    ) -> None:
        """Give the case its row, or have it wait for a retry."""
        execution = self._recorder.running(owner.node)
        retry = bool(self.next_attempts and self._retries.settle(owner, started))
        if retry and execution:
            self._recorder.await_retry(owner.node, started.case, time, seconds)
            self._announce_retry(execution)
        else:
            self._recorder.end(owner.node, time, seconds)
        if self.next_attempts and execution and not self.is_ending:
            self.next_attempts.after_attempt(owner, started, execution.last_attempt, retry)

    def _announce_retry(self, execution: Execution) -> None:
        NoSkipAfterFailure.register(self.config, self._recorder)
        start, attempt = execution.start, execution.last_attempt
        self._recorder.saw_rerun |= not attempt.crowded_out
        if attempt.crowded_out:
            warn(
                self.config,
                one_line(
                    f"{start.nodeid} failed on a device that it shared, so it runs again alone"
                ),
            )
        why = attempt.message.strip().partition("\n")[0][:200]
        where = f"{attempt.result} on device {'+'.join(start.devices)}"
        say(
            self.config,
            one_line(
                f"ciresults: retrying {start.nodeid}{' alone' * attempt.crowded_out} ({where}: {why})"
            ),
        )

    def postpone(
        self, executor: Executor, reports: Sequence[pytest.TestReport], ended: messages.Ended
    ) -> None:
        """In place of ``Ended``: record the attempt but keep it from pytest, as another will give the verdict."""
        started, executor.running = executor.running, None
        self._retries.release(executor)
        if started and (execution := self._recorder.running(executor.node)):
            for report in reports:
                execution.add(report)
            self._recorder.await_retry(
                executor.node, started.case, executor.worker.heard_at, ended.seconds
            )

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
            if event.hook != "pytest_runtest_logfinish" or not self._retries.holds(
                executor.owner, event
            ):
                hook(**arguments)
        elif (
            text := str(arguments["report"].longrepr)
        ) not in self._collection_reports:  # each worker tells it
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
            cases = {caller.running.case: request.address}
            devices = caller.running.devices or caller.worker.briefing.devices
            kind = RanksExecutor if request.address.ranks else FreshExecutor
            fresh = kind(
                self.fleet, self.tell, caller.worker.slot, devices, cases, (caller, request)
            )
            self._stand_ins[caller] = fresh
            fresh.start()

    def _after_stand_in(self, fresh: Executor, run_again: bool) -> None:
        assert fresh.caller
        caller, request = fresh.caller
        if self._stand_ins.pop(caller, None) is None:
            return  # the caller has died meanwhile
        is_ours = (
            not (self.next_attempts or run_again)
            and caller.running
            and self._retries.settle(caller, caller.running)
        )
        if (run_again or is_ours) and (execution := self._recorder.running(caller.node)):
            execution.retry(wall_time(), execution.start if is_ours else None)
            if is_ours:
                self._announce_retry(execution)
                request = request._replace(address=request.address._replace(is_retry=True))
            self._watch(caller)
            self._on_run_fresh(caller, request)
            return
        finishing, stop = (
            fresh.worker.finishing,
            self._session.shouldfail or self._session.shouldstop or "",
        )
        interruption = finishing if finishing and finishing.cause in ("exit", "interrupt") else None
        caller.worker.send(messages.FreshEnded(fresh.saw_failure, str(stop), interruption))

    # ---- Deaths ----

    def _on_gone(self, executor: Executor, gone: Gone) -> None:
        if stand_in := self._stand_ins.pop(executor, None):
            for worker in stand_in.workers:  # they are on the same device
                self.fleet.dismiss(worker)
            self.fleet.inbox.run_until(
                lambda: all(each.state is State.GONE for each in stand_in.workers)
            )
        run_again = self._account_for(executor, gone)
        if executor.caller:
            self._after_stand_in(executor, run_again)

    def _account_for(self, executor: Executor, gone: Gone) -> bool:
        """Give a process's end its row or its warning. Returns whether its case will run again."""
        worker, postmortem = executor.worker, gone.postmortem
        ends_run = (
            ("exit", "interrupt") if worker.briefing.only else ("exit", "interrupt", "usage error")
        )
        was_interrupted = worker.finishing and worker.finishing.cause in ends_run
        if was_interrupted or (executor.caller and executor.owner not in self._stand_ins):
            return False  # the run, or the caller's own death, gives the case its row
        execution = self._recorder.running(executor.node)
        if executor.running and execution:
            if self.is_ending:
                return False
            if not (
                execution.is_complete
                and postmortem.timed_out
                and postmortem.findings.state != "in a case"
            ):
                return self._report_death(executor, execution, postmortem)
            self._on_ended(
                executor, messages.Ended(wall_time() - execution.start.time)
            )  # it hung only afterwards
        elif (
            postmortem.is_clean_exit
            if worker.finishing
            else worker.leave_by is not None or gone.unreachable
        ):
            return False
        warn_of_death(self.config, worker, postmortem)
        latest = executor.latest
        was_dismissed = worker.finishing is None and worker.leave_by is not None
        if postmortem.is_native_crash and latest and not (latest.quarantined or was_dismissed):
            self.fail_run(
                f"worker {worker.name} crashed after {latest.nodeid}, which would fail plain pytest too"
            )
        return False

    def _report_death(
        self, executor: Executor, execution: Execution, postmortem: Postmortem
    ) -> bool:
        """Returns whether another plugin has its case run again."""
        started, caller = executor.running, executor.caller
        assert started

        def run_again() -> None:
            if self.scheduling and not caller:
                self.scheduling.run_again(executor, started)

        report = report_of_death(executor, execution, postmortem)
        is_ours = self._retries.is_ours(executor.owner, started)
        runs_again = offer_to_plugins(self.config, report, None if is_ours else run_again)
        where = {"nodeid": report.nodeid, "location": report.location}
        for each in with_teardown(report):
            self._on_relayed(executor, Relayed("pytest_runtest_logreport", {"report": each}))
        self._on_relayed(executor, Relayed("pytest_runtest_logfinish", where))
        tell_of_death(executor.worker.host, executor.logs, postmortem)
        self._fetch_logs(executor, executor.logs)
        executor.running, executor.saw_failure = None, True
        if caller is None and runs_again:
            self._recorder.await_retry(executor.node, started.case, wall_time())
        elif caller is None:
            self._conclude(executor, started, wall_time())
        return runs_again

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

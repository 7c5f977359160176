"""The life of an attempt: from a worker's first word of it to its row, or to the next attempt."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import starmap
from typing import TYPE_CHECKING, Callable

from ...protocol import messages
from ...results.records import FAILING
from ...util.text import headline, one_line
from . import rows
from .actions import (
    NOTHING,
    AddExitToLogs,
    FetchLogs,
    Log,
    OfferCrash,
    Remark,
    Say,
    Steps,
    Warn,
    WriteStart,
)
from .decide import (
    AFTER_FAILURE,
    PUBLISHED,
    Decision,
    as_published,
    as_recorded,
    decide,
)
from .report import LOG_FINISH, LOG_START, HookCall, Report
from .table import Attempt, Table, Test, TestState

if TYPE_CHECKING:
    from .events import CrashOffered, Logged
    from .exits import ProcessExit
    from .scheduler import Scheduler
    from .setup import Clock, Setup
    from .workers import Worker

# Once this many cases have failed for good the build is broken, and retries only waste devices.
LEAST_FAILURES_TO_GIVE_UP = 10
SHARE_TO_GIVE_UP = 0.02


class Attempts:
    """Notes what workers say of their attempts in the table, and acts on what ``decide`` says.

    Each public method only changes an attempt, and then calls ``advance``, which takes the attempt
    as far through these steps as it can go:

    1. Admit it: note what it is allowed, and write its start. In a head start this waits for the
       all-devices collection, which alone can tell whether the attempt counts.
    2. Decide. Until the decision is to publish, the attempt's reports are held.
    3. Publish. Other plugins may change a report in pytest's hook, so what counts for the row is
       the report as it comes back.
    4. Close it, once it has ended. The test gets its row, or waits for another attempt.

    Attributes:
        stop_reason: Why pytest wants no more cases to begin, as the last logged report has shown.
    """

    def __init__(
        self, setup: Setup, clock: Clock, table: Table, scheduler: Scheduler | None
    ) -> None:
        self._setup = setup
        self._clock = clock
        self._table = table
        self._scheduler = scheduler
        self._retries_have_stopped = False
        self.stop_reason = ""

    # ---- News ----

    def begin(
        self, worker: Worker, started: messages.Started, time: float, known: Test | None = None
    ) -> Steps:
        """``known`` is the test, where the same worker begins it again."""
        if self._scheduler and worker.is_pinned and started.case in self._scheduler.cases.revised:
            test = Test(started)
            self._table.discard(test, self._clock.now)
        else:
            test = self._table.begin(started, known)
        worker.test = test
        worker.latest = test
        test.attempts.append(Attempt(test, worker, time, (started.log,) if started.log else ()))
        return self.advance(test)

    def restart(self, test: Test, time: float) -> Steps:
        """Another plugin runs the test again in the same process."""
        attempt = test.attempt
        if not attempt.phases and not attempt.failures:
            attempt.since = time  # nothing has been reported, so there is nothing to record
            return
        attempt.until = time
        attempt.was_restarted = True
        test.attempts.append(Attempt(test, attempt.worker, time, is_first_in_process=False))
        yield from self.advance(test)

    def set_logs(self, test: Test, paths: Sequence[str]) -> Steps:
        test.attempt.logs = paths
        if test.start:
            test.start = test.start._replace(logs=rows.in_log_folder(self._setup, paths))
            yield WriteStart(test.start)

    def hear_report(self, test: Test, report: Report) -> Steps:
        attempt = test.attempt
        if _repeats_a_phase(attempt, report):
            return self._restart_unannounced(test, report, self.hear_report)
        attempt.note(report)
        attempt.held.append(report)
        return self.advance(test)

    def overhear_report(self, test: Test, report: Report) -> Steps:
        """pytest has logged the report already."""
        attempt = test.attempt
        if _repeats_a_phase(attempt, report):
            return self._restart_unannounced(test, report, self.overhear_report)
        attempt.note(report)
        self._count(attempt, report)
        if attempt.decision is not Decision.UNDECIDED:
            return NOTHING
        attempt.decision = Decision.FINAL
        return self.advance(test)

    def _restart_unannounced(
        self, test: Test, report: Report, hear: Callable[[Test, Report], Steps]
    ) -> Steps:
        yield from self.restart(test, report.time)
        yield from hear(test, report)

    def hear_hook(self, test: Test, call: HookCall) -> Steps:
        """For the start and the finish that pytest logs around a case's reports."""
        attempt = test.attempt
        # Under -v the start shows what is running, so it is not held for a mere chance of a retry.
        may_give_up = attempt.could_get_more or test.reasons_in_group is not None
        if call.name == LOG_START and attempt.is_admitted and not (may_give_up or attempt.held):
            yield call
        else:
            attempt.held.append(call)
            yield from self.advance(test)

    def end(self, test: Test, time: float, measured: float | None = None) -> Steps:
        test.attempt.until = time
        test.attempt.measured = measured
        return self.advance(test)

    def crash(self, test: Test, exit: ProcessExit, time: float, is_one_shot: bool) -> Steps:
        """Report the end of the process that was running the test. ``end`` must follow."""
        attempt = test.attempt
        start = test.start
        assert start
        where = ""
        if not is_one_shot:
            where = f"worker {exit.worker_name!r}"
        if where and not exit.postmortem.timed_out:
            # These are xdist's words, which people search their logs for.
            where += f" crashed while running {start.nodeid!r}"
        report = Report(
            when="teardown" if attempt.has_left_call else "call",
            outcome="failed",
            duration=rows.unreported_seconds(attempt.phases, time - attempt.since),
            time=time,
            message=exit.describe(where),
            cut=exit.postmortem.result,
        )
        name = start.nodeid.partition("::")[2].replace("::", ".") or start.nodeid
        location = (start.file, start.line - 1 if start.line else None, name)
        # Attempts must not multiply, so no other plugin may rerun a test that we retry.
        is_ours = test.was_retried or attempt.decision in AFTER_FAILURE
        may_rerun = not is_ours and (is_one_shot or self._can_run_elsewhere(test))
        offered: CrashOffered = yield OfferCrash(
            attempt.worker, start.nodeid, location, report, may_rerun
        )
        attempt.has_crashed = True
        attempt.peak_memory = exit.postmortem.findings.peak_memory or attempt.peak_memory
        if self._scheduler is None and not is_one_shot:
            attempt.may_retry = False  # only the worker that has gone could have asked for one
        attempt.is_rerun_wanted = offered.is_rerun_wanted
        for made in offered.reports:
            attempt.note(made)
        attempt.held += offered.reports
        attempt.held.append(HookCall(LOG_FINISH, {"nodeid": start.nodeid, "location": location}))
        if attempt.logs:
            for writer, paths in attempt.worker.logs_by_writer(attempt.logs):
                yield AddExitToLogs(writer, paths, exit)
        yield from self.advance(test)

    # ---- The steps ----

    def advance(self, test: Test) -> Steps:
        if test.state is TestState.DISCARDED:
            yield from self._drop(test)
            return
        while test.attempts:
            attempt = test.attempts[0]
            if not attempt.is_admitted:
                if self._scheduler and self._scheduler.cases.is_head_start:
                    return
                yield from self._admit(attempt)
            if attempt.failures and attempt.had_company is None:
                yield from self._note_first_failure(attempt)
            attempt.decision = decide(attempt)
            if attempt.held and attempt.decision in PUBLISHED:
                yield from self._publish(attempt)
            if attempt.until is None:
                return
            yield from self._close(attempt, attempt.until)

    def _admit(self, attempt: Attempt) -> Steps:
        test = attempt.test
        started = test.started
        usual = None
        if self._scheduler:
            cases = self._scheduler.cases
            attempt.could_get_more = cases.could_get_more(attempt.worker, test.case)
            attempt.is_marked_xfail = cases.is_marked_xfail(test.case)
            usual = cases.usual_seconds(test.case)
        # The worker gives no retries to a case that is quarantined, refused, or under a launcher.
        if (started.retries or self._setup.shares) and self._can_run_elsewhere(test):
            # Failed attempts that another plugin has made count too, so attempts never multiply.
            attempt.may_retry = (
                test.failed_attempts < started.retries and not self._retries_have_stopped
            )
            is_shielded = started.quarantined or test.was_crowded_out
            attempt.may_run_alone = self._setup.shares and not is_shielded
        if attempt.is_first_in_process:
            yield self._table.write_start(attempt, usual)
        attempt.is_admitted = True

    def _can_run_elsewhere(self, test: Test) -> bool:
        """Alone in a new process, a case of a dependency group would skip, and hide its failure."""
        return self._scheduler is None or not self._scheduler.cases.is_in_dependency_group(test)

    def _note_first_failure(self, attempt: Attempt) -> Steps:
        """What is true at this moment decides, whatever happens while the attempt tears down."""
        attempt.had_company = bool(self._scheduler and self._scheduler.has_company(attempt.worker))
        table = self._table
        limit = max(LEAST_FAILURES_TO_GIVE_UP, SHARE_TO_GIVE_UP * (table.selected or 0))
        if table.broken < limit or decide(attempt) is not Decision.RETRY:
            return
        attempt.may_retry = False
        if not self._retries_have_stopped:
            self._retries_have_stopped = True
            text = f"{table.broken} cases have failed for good, so no more failures were retried"
            yield Remark(text)

    def _publish(self, attempt: Attempt) -> Steps:
        while attempt.held:
            item = attempt.held.pop(0)  # one at a time, so that an interrupt leaves the rest
            if isinstance(item, HookCall):
                yield item
                continue
            report = item
            if report.outcome != "passed":
                report = as_published(attempt.test, report)
                if report.is_rewritten and not item.is_rewritten:
                    attempt.logs = ()  # its worker has not kept the log of a skip
            # It counts as it is, should an interrupt come before the answer.
            attempt.reports.append(report)
            logged: Logged = yield Log(attempt.worker, report)
            attempt.reports.pop()
            self._count(attempt, logged.report)
            if logged.stop_reason:
                yield from self.stop(logged.stop_reason)

    def _count(self, attempt: Attempt, report: Report) -> None:
        attempt.reports.append(report)
        if report.outcome == "rerun":
            self._table.saw_rerun = True

    def stop(self, reason: str) -> Steps:
        self.stop_reason = reason
        if self._scheduler:
            yield from self._scheduler.stop(reason)

    def _close(self, attempt: Attempt, time: float) -> Steps:
        test = attempt.test
        if attempt.held:
            self._record_unpublished(attempt)
        self._table.close(attempt)
        if attempt.logs:
            yield from starmap(FetchLogs, attempt.worker.logs_by_writer(attempt.logs))
        if attempt.was_restarted:
            return
        result = test.history[-1].record.result
        if attempt.decision is Decision.FINAL:
            yield from self._table.finish(test, time)
        else:
            yield self._table.write_wait(test)
        if attempt.decision in AFTER_FAILURE:
            yield from self._note_retry(attempt)
        if self._scheduler:
            yield from self._scheduler.after_attempt(attempt, result)

    def _record_unpublished(self, attempt: Attempt) -> None:
        for item in attempt.held:
            if isinstance(item, Report):
                self._count(attempt, as_recorded(attempt, item))

    def _note_retry(self, attempt: Attempt) -> Steps:
        test = attempt.test
        assert test.start
        nodeid = test.start.nodeid
        test.was_retried = True
        if attempt.decision is Decision.ALONE:
            test.was_crowded_out = True
            text = f"{nodeid} failed on a device that it shared, so it runs again alone"
            yield Warn(one_line(text))
            what = f"{nodeid} alone"
        else:
            test.unpublished = attempt
            self._table.saw_rerun = True
            what = nodeid
        record = test.history[-1].record
        why = headline(record.message)
        where = f"{record.result} on device {'+'.join(test.start.devices)}"
        if len(self._setup.hosts) > 1:
            where += f" of {self._setup.hosts[attempt.worker.host].name}"
        yield Say(one_line(f"ciresults: retrying {what} ({where}: {why})"))

    def _drop(self, test: Test) -> Steps:
        """Plain pytest might never run a discarded test, so only harm to other cases counts."""
        for attempt in test.attempts:
            for failure in attempt.failures:
                if failure.shared_teardowns:
                    text = "a fixture that cases had shared failed in its teardown"
                    yield Remark(one_line(f"{text}: {failure.message}"), fails_run=True)
            attempt.failures = ()

    # ---- The end of the run ----

    def close_all(self, reason: str, time: float) -> Steps:
        """What still runs is interrupted, and a retry that never came leaves its failure."""
        for test in list(self._table.open):
            yield from self.advance(test)  # an interrupt may have come while it was being closed
            if test.attempts:
                yield from self._interrupt(test.attempt, reason, time)
            elif test.history:
                yield from self._leave_waiting(test)

    def _interrupt(self, attempt: Attempt, reason: str, time: float) -> Steps:
        test = attempt.test
        if attempt.decision is Decision.RETRY:
            test.unpublished = None  # pytest hears of one failure, the latest
        if attempt.decision is Decision.ALONE or attempt.skips:
            self._record_unpublished(attempt)
        else:
            yield from self._publish(attempt)
        yield from self._publish_earlier_failure(test)
        interruption = Report("call", "failed", time=time, message=reason, cut="interrupted")
        attempt.reports.append(interruption)
        attempt.decision = Decision.FINAL
        attempt.until = time
        self._table.close(attempt)
        yield from self._table.finish_early(test, time)

    def _leave_waiting(self, test: Test) -> Steps:
        last = test.history[-1]
        if test.state is TestState.RUNNING:  # an interrupt has come just before its row
            yield from self._table.finish(test, last.stay.end)
            return
        yield from self._publish_earlier_failure(test)
        if last.record.crowded_out or last.record.result not in FAILING:
            test.history.append(rows.never_again(last))
        yield from self._table.finish_early(test, last.stay.end)

    def _publish_earlier_failure(self, test: Test) -> Steps:
        if attempt := test.unpublished:
            test.unpublished = None
            yield from self._publish(attempt)


def _repeats_a_phase(attempt: Attempt, report: Report) -> bool:
    """Some plugins run a test again without logging another start."""
    if report.when not in attempt.phases or report.when == "teardown":
        return False
    return report.subtest is None and report.cut is None

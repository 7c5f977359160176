"""The one table of tests and their attempts."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING

from msgspec import Struct, field

from ...protocol import messages
from ...recording.totals import Totals
from ...results import records
from ...results.records import Case, Shard, Start
from ...util.text import counted
from . import rows
from .actions import Say, Steps, TakeOver, Warn, WriteRow, WriteSelection, WriteStart, WriteWait
from .decide import Decision
from .report import HookCall, Report
from .setup import Setup

if TYPE_CHECKING:
    from ...planning.jobs import Device
    from .workers import Worker


class TestState(Enum):
    RUNNING = auto()
    WAITING = auto()
    """For another attempt."""
    DONE = auto()
    """It has its row."""
    DISCARDED = auto()
    """It began in a head start, and plain pytest would not have run it in that way."""


class Attempt(Struct, eq=False):
    """One try at a test. ``decide`` looks only at this, its test and its worker."""

    test: Test
    worker: Worker
    """The one that has begun it, even if a one-shot worker does the work."""
    since: float
    logs: Sequence[str] = ()
    """As the worker's host names them."""
    is_first_in_process: bool = True
    """False if another plugin has run the test again in the same process."""

    # What it is allowed. These are set as it is admitted, which a head start delays.
    is_admitted: bool = False
    could_get_more: bool = False
    """Whether another process could give it more devices or more memory."""
    is_marked_xfail: bool = False
    may_retry: bool = False
    may_run_alone: bool = False

    # What has happened.
    phases: dict[str, float] = field(default_factory=dict)
    """The seconds of each phase that has been reported."""
    has_left_call: bool = False
    failures: tuple[Report, ...] = ()
    skips: tuple[Report, ...] = ()
    had_company: bool | None = None
    """Whether other cases had used its device meanwhile. It is noted at the first failure."""
    has_crashed: bool = False
    is_rerun_wanted: bool = False
    """Whether another plugin has asked for another attempt after the crash."""
    was_restarted: bool = False
    """Whether it has ended because another plugin began the next in the same process."""
    until: float | None = None
    """None while it runs."""
    measured: float | None = None
    """How long the process had the test, by the worker's own clock."""
    peak_memory: int | None = None
    startup: float = 0.0
    """How long its one-shot worker took to start."""

    # What has become of it.
    decision: Decision = Decision.UNDECIDED
    held: list[Report | HookCall] = field(default_factory=list)
    """What pytest has not heard."""
    reports: list[Report] = field(default_factory=list)
    """What counts for the row."""

    def note(self, report: Report) -> None:
        if report.subtest is None:
            self.phases[report.when] = self.phases.get(report.when, 0.0) + report.duration
            if report.when != "setup" or report.outcome != "passed":
                self.has_left_call = True
        if report.outcome == "passed":
            return
        if report.has_failed:
            self.failures += (report,)
        else:
            self.skips += (report,)


class Test(Struct, eq=False):
    """A case from its first start to its row."""

    started: messages.Started
    """What the latest process to begin it has told."""
    state: TestState = TestState.RUNNING
    attempts: list[Attempt] = field(default_factory=list)
    """Those that are not in ``history`` yet. Only during a head start is there more than one."""
    history: list[rows.PastAttempt] = field(default_factory=list)
    start: Start | None = None
    """As the journal has it, with the place of the latest attempt."""
    fixtures: tuple[messages.FixtureTimed, ...] = ()

    # What its earlier attempts mean for the next.
    failed_attempts: int = 0
    """How many attempts have failed in this run, by the test's own fault."""
    failed_on: frozenset[Device] = frozenset()
    was_retried: bool = False
    """Whether we have had it run again after a failure, and not another plugin."""
    was_crowded_out: bool = False
    reasons_in_group: Sequence[str] | None = None
    """Set while it is tried without its group, to the reasons with which it gave up there."""
    needs_group: bool = False
    """Whether the earlier cases of its group must run before it, to leave their state."""
    unpublished: Attempt | None = None
    """The failure that pytest must hear of after all, if the run ends before its retry does."""
    discarded_at: float = 0.0

    @property
    def case(self) -> int:
        """Its position in the run's collection."""
        return self.started.case

    @property
    def attempt(self) -> Attempt:
        """The one that is running."""
        return self.attempts[-1]


class Table:
    """Every test that has begun, and the lines that the journal and the CSV get for it.

    A test enters when a worker first begins it. Two cases can share a node id, so a test is found
    by its position in the collection. Under ``--dist each`` every worker runs every position, and
    each of those is a test of its own. So a position leads back to a test only while that waits.

    Attributes:
        open: The tests without a row, in the order in which they began.
        selected: How many cases the run has set out to run. None until it has collected.
        done, failed: How many selected cases have a row, and how many rows fail the gate.
        broken: How many tests have failed for good in this run, by their own fault.
        saw_rerun: Whether any attempt has failed and been followed by another.
        stems: By the path in a node id, the Case Names that are more than a file's stem.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.open: dict[Test, None] = {}
        self.selected: int | None = None
        self.done = 0
        self.failed = 0
        self.broken = 0
        self.saw_rerun = False
        self.stems: Mapping[str, str] = {}
        # A test that is done is let go, since a large suite would pay for it in every collection
        # of garbage.
        self._by_case: dict[int, Test | None] = {}
        self._done_earlier = 0
        self._begun = 0
        self._unfinished = 0
        self._next_sequence = 0
        self._latest_start = 0.0
        self._collection_sizes: list[int] = []
        self._is_empty_by_design = False
        self._uncollected: dict[str, tuple[Worker, messages.NotCollected]] = {}
        # Their rows wait for the selection, in a resumed run to follow the rows that are taken
        # over, and in a standalone run for their Case Names.
        self._unwritten: list[tuple[Worker, messages.NotCollected, float]] | None = None
        if setup.resumption or (setup.scheduling and setup.scheduling.standalone):
            self._unwritten = []
        # This is None once the selection has told what to take over.
        self._resumption = setup.resumption
        # The cases that had a row in the resumed run and must run again, by node id.
        self._reopened: dict[str, list[Start]] = {}

    def __contains__(self, case: object) -> bool:
        return case in self._by_case

    def get(self, case: int) -> Test | None:
        """None before it has begun, and once it has its row."""
        return self._by_case.get(case)

    @property
    def unreached(self) -> int:
        return max((self.selected or 0) - self._done_earlier - self._begun, 0)

    @property
    def running(self) -> list[Start]:
        return [test.start for test in self.open if test.start and test.state is TestState.RUNNING]

    def totals(self) -> Totals:
        return Totals(
            selected=self.selected,
            unreached=self.unreached,
            unfinished=self._unfinished,
            is_empty_by_design=self._is_empty_by_design,
            saw_rerun=self.saw_rerun,
        )

    # ---- The selection ----

    def select(self, collected: messages.Collected) -> Steps:
        sizes = self._collection_sizes
        if len(sizes) == self._setup.collections:
            return
        sizes.append(collected.selected)
        # A worker counts before it has told of its cases. If it never did, nobody would miss them.
        count = sum(sizes) + (self._setup.collections - len(sizes)) * max(sizes)
        yield from self._select(count, collected.shard, collected.resumed)
        if collected.split_notice and len(sizes) == 1:
            yield Say(f"ciresults: {collected.split_notice}")
        for line, text in collected.unmatched:
            place = f"{self._setup.quarantine_file}:{line}"
            yield Warn(f"{place}: this quarantine entry matches no collected case: {text}")

    def _select(self, count: int, shard: Shard | None, resumed: messages.Resumed | None) -> Steps:
        resumption = self._resumption
        done = len(resumed.done) if resumed else 0
        self._done_earlier = done
        self.selected = count + done
        kept = resumed
        if resumption and not (resumed and self.selected):
            # The collection broke off or found nothing, as after a typo. The earlier run stands.
            earlier = resumption.earlier
            kept = None
            shard = earlier.shard
            self.selected = earlier.selected or 0
            self._done_earlier = resumption.cases
        yield WriteSelection(self.selected, shard)
        self._is_empty_by_design = bool(done or (shard and shard.digest))
        if resumption is None:
            yield from self._write_unwritten()
            return
        had_errors = any(file.failed for _, file in self._uncollected.values())
        inherited = resumption.inheritance(kept, self._uncollected, had_errors)
        self._is_empty_by_design &= bool(done or not inherited.cases)
        yield from self._take_over(inherited)
        if resumed:
            line = f"ciresults: resuming with {counted(count, 'case')} to run; {done} done"
            dropped = resumption.cases - len(inherited.cases) - len(inherited.running)
            if dropped > 0:
                line += f"; {counted(dropped, 'row')} of cases that are not selected will go"
            yield Say(line)

    def _take_over(self, inherited: records.Run) -> Steps:
        self.done = len(inherited.cases)
        self._next_sequence = len(inherited.cases) + len(inherited.running)
        self.saw_rerun |= any(case.flaky for case in inherited.cases)
        reopened: dict[str, list[Start]] = {}
        for start in inherited.running:
            self.saw_rerun |= any(attempt.is_broken for attempt in start.earlier)
            reopened.setdefault(start.nodeid, []).append(start)
        yield TakeOver(inherited)
        self._resumption = None
        self._reopened = reopened
        yield from self._write_unwritten()

    def _write_unwritten(self) -> Steps:
        while self._unwritten:
            yield from self._write_uncollected(*self._unwritten.pop(0))
        self._unwritten = None

    def add_uncollected(self, worker: Worker, file: messages.NotCollected, time: float) -> Steps:
        """One row for a file that failed to import or skipped itself, however many say so."""
        if file.nodeid in self._uncollected:
            return
        self._uncollected[file.nodeid] = (worker, file)
        if self._unwritten is None:
            yield from self._write_uncollected(worker, file, time)
        else:
            self._unwritten.append((worker, file, time))

    @property
    def uncollected(self) -> Collection[str]:
        return self._uncollected.keys()

    def _write_uncollected(self, worker: Worker, file: messages.NotCollected, time: float) -> Steps:
        path = file.nodeid.partition("::")[0] or "session"
        started = messages.Started(-1, file.nodeid, path, None, "")
        start = rows.start_of(
            self._setup, started, worker, self._next_sequence, self._in_order(time)
        )
        start = self._with_stem(start)
        self._next_sequence += 1
        result: records.Result = "error" if file.failed else "skip"
        attempt = records.Attempt(result, message=self._setup.keepable(file.message))
        yield WriteStart(start)
        yield self._row(start.ended(start.time, (attempt,), 0.0, self._setup.utc_offset))

    # ---- One test ----

    def begin(self, started: messages.Started, known: Test | None = None) -> Test:
        test = known or self._by_case.get(started.case)
        if test is None or test.state is not TestState.WAITING:
            test = Test(started)
            self._by_case[started.case] = test
            self.open[test] = None
        test.started = started
        test.state = TestState.RUNNING
        return test

    def discard(self, test: Test, now: float) -> None:
        test.state = TestState.DISCARDED
        test.discarded_at = now
        self.open.pop(test, None)
        if self._by_case.get(test.case) is test:
            del self._by_case[test.case]

    def write_start(self, attempt: Attempt, usual: float | None) -> WriteStart:
        """For the first attempt in each process. ``usual`` is the seconds that it should take."""
        test = attempt.test
        if test.start is None:
            self._begun += 1
            if self._reopened:
                self._reopen(test)
        if test.start is None:
            sequence = self._next_sequence
            time = self._in_order(attempt.since)
            attempt.since = time
            since = None
        else:
            sequence = test.start.sequence
            time = test.start.time
            since = attempt.since
        test.start = rows.start_of(
            self._setup, test.started, attempt.worker, sequence, time, since, usual, attempt.logs
        )
        if self.stems:
            test.start = self._with_stem(test.start)
        if since is None:
            self._next_sequence += 1  # only now, so that an interrupt leaves no gap
        return WriteStart(test.start)

    def _with_stem(self, start: Start) -> Start:
        stem = self.stems.get(start.nodeid.partition("::")[0], "")
        return start._replace(stem=records.recordable(stem))

    def _reopen(self, test: Test) -> None:
        if starts := self._reopened.get(records.recordable(test.started.nodeid)):
            test.start = starts.pop(0)
            test.history = rows.history_of(test.start)

    def _in_order(self, time: float) -> float:
        # The threads of two workers may stamp their messages and queue them in opposite orders.
        if time > self._latest_start:
            self._latest_start = time
        return self._latest_start

    def close(self, attempt: Attempt) -> None:
        """Move the oldest of a test's attempts to its history."""
        test = attempt.test
        if attempt.reports or attempt.is_first_in_process:
            past = rows.fold(self._setup, attempt)
            if past.record.result in records.FAILING:
                _count_failure(attempt, past.record)
            test.history.append(past)
        if attempt.measured is not None:
            rows.check_durations(test.history, attempt.measured)
        if attempt.decision is not Decision.FINAL and not attempt.was_restarted:
            test.state = TestState.WAITING
        del test.attempts[0]

    def write_wait(self, test: Test) -> WriteWait:
        assert test.start
        return WriteWait(test.start._replace(earlier=rows.with_stays(test.history)))

    def finish(self, test: Test, time: float) -> Steps:
        # The test stays open until its row is on the way, so an interrupt cannot lose the row.
        yield self._row(rows.case_of(self._setup, test, time))
        test.state = TestState.DONE
        del self.open[test]
        if self._by_case.get(test.case) is test:
            self._by_case[test.case] = None
        test.history.clear()
        test.start = None
        test.unpublished = None

    def finish_early(self, test: Test, time: float) -> Steps:
        """The run is over, and the test has no verdict, or not the one that was planned."""
        self._unfinished += 1
        yield from self.finish(test, time)

    def close_selection(self, time: float) -> Steps:
        """Keep what a resumed run has not got round to."""
        if self._resumption:
            yield from self._select(0, None, None)
        yield from self._write_unwritten()
        while self._reopened:
            _, starts = self._reopened.popitem()
            for start in starts:
                self._unfinished += 1
                yield self._row(start.cut_short(time, self._setup.utc_offset, rows.NEVER_AGAIN))

    def _row(self, case: Case) -> WriteRow:
        if case.name:  # a file that was not collected has a row, but is no selected case
            self.done += 1
        if case.fails_gate:
            self.failed += 1
            if case.result in records.BROKEN:
                self.broken += 1
        return WriteRow(case)


def _count_failure(attempt: Attempt, record: records.Attempt) -> None:
    if record.is_broken:
        attempt.test.failed_attempts += 1
    # Another plugin's rerun in the same process is no failure, as the test may yet pass.
    has_failed = any(report.outcome == "failed" or report.is_excused for report in attempt.reports)
    if has_failed or attempt.has_crashed:
        attempt.worker.saw_failure = True

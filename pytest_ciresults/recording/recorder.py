"""Keeping track of every running case, and handing on one record for each."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Callable, Protocol

import pytest

from ..protocol.messages import NotCollected, Placed, Resumed, Started
from ..results.records import FAILING, Case, Host, Result, Run, Shard, Start, recordable
from ..util.clock import wall_time
from ..util.text import storable
from .execution import PHASES, Execution, has_failed

if TYPE_CHECKING:
    from ..config.settings import Settings
    from .resumption import Resumption

# Set on a report that stands for the death of a process: "crash" or "timeout".
RESULT_OF_DEATH = "ciresults_result"
_RECORDED = "ciresults_recorded"


class Output(Protocol):
    def host(self, host: Host) -> None: ...
    def selected(self, count: int, shard: Shard | None) -> None: ...
    def take_over(self, inherited: Run) -> None: ...
    def started(self, start: Start) -> None: ...
    def waits(self, start: Start) -> None: ...
    def ended(self, case: Case) -> None: ...


class Recorder:
    """Lives in the main process. The dispatcher tells it when a case begins and ends, and pytest's hook the rest.

    A running case is filed under the ``node`` of its reports, which is None for the main process's own.
    """

    def __init__(
        self, run: Run, output: Output | None, log_folder: str, settings: Settings
    ) -> None:
        """``log_folder`` is as the journal should name it."""
        self.run = run
        self.listeners: list[Callable[[Case], object]] = []
        self.selected: int | None = None
        self.shard: Shard | None = None
        self.inherited: Sequence[Case] = ()
        """The rows that this run has taken over from the one that it resumes."""
        self.done = self.dropped = 0
        """How many rows of that run are of selected cases that need not run again, and how many are not selected."""
        self.usual_seconds: Callable[[int], float | None] = lambda case: None
        self.left_unfinished = 0
        self.saw_rerun = False
        self._output = output
        self.resumption: Resumption | None = None
        """Set until the selection tells what to take over."""
        self._log_folder, self._keeps_all_logs = log_folder, settings.ci_logs_keep == "all"
        self._lists_first_device = settings.ci_csv_first_device
        self._begun = 0
        self._next_sequence = 0
        self._latest_start = 0.0
        self._running: dict[Hashable, Execution] = {}
        self._awaiting_retry: dict[int, Execution] = {}
        self._reopened: dict[str, list[Start]] = {}
        """The cases that had a row in the resumed run and must run again, by node id."""
        self._uncollected: dict[str, tuple[str, Placed, NotCollected]] = {}
        self.hosts: set[Host] = set()

    @property
    def unreached(self) -> int:
        return max((self.selected or 0) - self._begun, 0)

    def saw_host(self, host: Host) -> None:
        if self._output and host not in self.hosts:
            self._output.host(host)
        self.hosts.add(host)

    def select(self, count: int, shard: Shard | None, resumed: Resumed | None = None) -> None:
        self.done = len(resumed.done) if resumed else 0
        self._begun += self.done
        self.selected, self.shard = count + self.done, shard
        if self.resumption and not (resumed and self.selected):
            # The collection broke off or found nothing, as after a typo. The earlier run stands as it was.
            earlier, resumed = self.resumption.earlier, None
            self.selected, self.shard, shard = earlier.selected or 0, earlier.shard, earlier.shard
            self._begun += sum(bool(case.name) for case in earlier.cases) + len(earlier.running)
        if self._output:
            self._output.selected(self.selected, shard)
        self._take_over(resumed)

    def _take_over(self, resumed: Resumed | None) -> None:
        resumption, self.resumption = self.resumption, None
        if not (resumption and self._output):
            return
        had_errors = any(file.failed for *_, file in self._uncollected.values())
        inherited = resumption.inheritance(resumed, self._uncollected, had_errors)
        self._output.take_over(replace(inherited, hosts=tuple(set(inherited.hosts) - self.hosts)))
        self.hosts.update(inherited.hosts)
        self.dropped = resumption.cases - len(inherited.cases) - len(inherited.running)
        self.inherited, self._next_sequence = (
            inherited.cases,
            len(inherited.cases) + len(inherited.running),
        )
        self.saw_rerun |= any(case.flaky for case in inherited.cases)
        for start in inherited.running:
            self.saw_rerun |= any(attempt.is_broken for attempt in start.earlier)
            self._reopened.setdefault(start.nodeid, []).append(start)
        for row in self._uncollected.values():
            self._add_uncollected(*row)

    def begin(
        self, node: Hashable, worker: str, place: Placed, started: Started, time: float
    ) -> None:
        execution = self._awaiting_retry.pop(started.case, None)
        if execution is None:
            self._begun += 1
            if self._reopened and (same := self._reopened.get(recordable(started.nodeid))):
                execution = Execution(same.pop(0), self._keeps_all_logs)
        start = self._start(worker, place, started, time, execution.start if execution else None)
        if execution:
            execution.retry(time, start)
        self._running[node] = execution or Execution(start, self._keeps_all_logs)
        if self._output:
            self._output.started(start)

    def _start(
        self, worker: str, place: Placed, started: Started, time: float, first: Start | None = None
    ) -> Start:
        """``first`` is the start of the case's first attempt, if this is a later one."""
        if first is None:
            if (
                time > self._latest_start
            ):  # two workers' threads may stamp and queue in opposite orders
                self._latest_start = time
            self._next_sequence += 1
        return Start(
            first.sequence if first else self._next_sequence - 1,
            first.time if first else self._latest_start,
            recordable(started.nodeid),
            storable(started.file),
            started.line,
            started.level and recordable(started.level),
            place.ip,
            place.env_type,
            started.devices or place.devices,
            worker,
            started.quarantined,
            started.memory,
            self.usual_seconds(started.case),
            self._in_log_folder([started.log]) if started.log else (),
            (),
            time if first else None,
            self._lists_first_device,
        )

    def _in_log_folder(self, paths: Sequence[str]) -> tuple[str, ...]:
        return tuple(f"{self._log_folder}/{path.rpartition('/')[2]}" for path in paths)

    def logs_to(self, node: Hashable, paths: Sequence[str]) -> None:
        if execution := self._running.get(node):
            execution.start = execution.start._replace(logs=self._in_log_folder(paths))
            if self._output:
                self._output.started(execution.start)

    def running(self, node: Hashable) -> Execution | None:
        return self._running.get(node)

    @property
    def under_way(self) -> list[Start]:
        return [execution.start for execution in self._running.values()]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        execution = self._running.get(getattr(report, "node", None))
        if execution is None or hasattr(report, _RECORDED):
            return
        if report.outcome != "passed":
            self.saw_rerun |= str(report.outcome) == "rerun"
        if report.when in PHASES and not hasattr(report, RESULT_OF_DEATH):
            execution.add(report)
        elif has_failed(report):
            execution.cut(
                getattr(report, RESULT_OF_DEATH, "crash"), str(report.longrepr), wall_time()
            )
        elif report.skipped:  # pytest-forked's word for a crash of a case that is expected to fail
            execution.cut("xfail", getattr(report, "wasxfail", ""), wall_time())

    def add_ahead_of_pytest(self, report: pytest.TestReport) -> None:
        """For the report of a failed attempt, which pytest may never hear of."""
        self.pytest_runtest_logreport(report)
        setattr(report, _RECORDED, True)

    def end(self, node: Hashable, time: float, seconds: float | None = None) -> None:
        if execution := self._running.get(node):
            self._emit(
                execution.record(max(time, execution.start.time), self.run.utc_offset, seconds),
                node,
            )

    def await_retry(
        self, node: Hashable, case: int, time: float, seconds: float | None = None
    ) -> None:
        """Another process will take the case up."""
        execution = self._running[node]
        execution.leave_process(time, seconds)
        self._awaiting_retry[case] = self._running.pop(node)
        if self._output:
            self._output.waits(execution.start._replace(earlier=execution.attempts))

    def not_collected(self, worker: str, place: Placed, file: NotCollected) -> None:
        """One row for a file that failed to import or skipped itself, however many workers say so."""
        if file.nodeid not in self._uncollected:
            self._uncollected[file.nodeid] = worker, place, file
            if not self.resumption:  # or its row would come before those that are taken over
                self._add_uncollected(worker, place, file)

    def _add_uncollected(self, worker: str, place: Placed, file: NotCollected) -> None:
        started = Started(-1, file.nodeid, file.nodeid.partition("::")[0] or "session", None, "")
        execution = Execution(self._start(worker, place, started, wall_time()))
        if self._output:
            self._output.started(execution.start)
        result: Result = "error" if file.failed else "skip"
        execution.cut(result, file.message, execution.start.time)
        self._emit(execution.record(execution.start.time, self.run.utc_offset))

    def end_all(self, reason: str) -> None:
        """The run is over: what still runs is interrupted, and a retry that never came leaves its failure."""
        if self.resumption:
            self.select(0, None)
        now = wall_time()
        for node, execution in list(self._running.items()):
            self.left_unfinished += 1
            execution.cut("interrupted", reason, now)
            self.end(node, now)
        why = "the run ended before this case could run again"
        while self._awaiting_retry:
            _, execution = self._awaiting_retry.popitem()
            self.left_unfinished += 1
            last = execution.attempts[-1]
            assert last.stay
            if (
                last.crowded_out or last.result not in FAILING
            ):  # a skip on too few devices is no verdict either
                execution.retry(last.stay.end, execution.start._replace(logs=()))
                execution.cut(
                    "interrupted",
                    f"{why} {'alone' if last.crowded_out else 'with all devices'}",
                    last.stay.end,
                )
            self._emit(execution.record(last.stay.end, self.run.utc_offset))
        while self._reopened:
            for start in self._reopened.popitem()[1]:
                self.left_unfinished += 1
                self._emit(start.cut_short(now, self.run.utc_offset, why))

    def _emit(self, case: Case, node: Hashable = "nobody") -> None:
        # The case stays listed until it is written, so an interrupt in between cannot lose it.
        if self._output:
            self._output.ended(case)
        self._running.pop(node, None)
        for listener in self.listeners:
            listener(case)

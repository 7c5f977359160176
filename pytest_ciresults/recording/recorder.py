"""Keeping track of every running case, and handing on one record for each."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Callable, Protocol

import pytest

from ..protocol.messages import NotCollected, Placed, Started
from ..results.records import Case, Host, Result, Run, Shard, Start
from ..util.clock import wall_time
from ..util.text import storable
from .execution import PHASES, Execution

# Set on a report that stands for the death of a process: "crash" or "timeout".
RESULT_OF_DEATH = "ciresults_result"
LONGEST_NAME = 100_000  # characters; the CSV's reader takes cells of ten times that


class Output(Protocol):
    def host(self, host: Host) -> None: ...
    def selected(self, count: int, shard: Shard | None) -> None: ...
    def started(self, start: Start) -> None: ...
    def ended(self, case: Case) -> None: ...


class Recorder:
    """Lives in the main process. The dispatcher tells it when a case begins and ends, and pytest's hook the rest.

    A running case is filed under the ``node`` of its reports, which is None for the main process's own.
    """

    def __init__(self, run: Run, output: Output | None) -> None:
        self.run = run
        self.listeners: list[Callable[[Case], object]] = []
        self.selected: int | None = None
        self.shard: Shard | None = None
        self.left_unfinished = 0
        self.saw_rerun = False
        self._output = output
        self._begun = 0
        self._next_sequence = 0
        self._latest_start = 0.0
        self._running: dict[Hashable, Execution] = {}
        self._awaiting_retry: dict[int, tuple[Execution, float]] = {}
        self._uncollected: set[str] = set()
        self._hosts: set[Host] = set()

    @property
    def unreached(self) -> int:
        return max((self.selected or 0) - self._begun, 0)

    def saw_host(self, host: Host) -> None:
        if self._output and host not in self._hosts:
            self._hosts.add(host)
            self._output.host(host)

    def select(self, count: int, shard: Shard | None) -> None:
        self.selected, self.shard = count, shard
        if self._output:
            self._output.selected(count, shard)

    def begin(self, node: Hashable, worker: str, place: Placed, started: Started, time: float) -> None:
        if started.case in self._awaiting_retry:
            execution, _ = self._awaiting_retry.pop(started.case)
            devices = started.devices or place.devices
            execution.retry(
                time, execution.start._replace(worker=worker, ip=place.ip, env_type=place.env_type, devices=devices)
            )
        else:
            self._begun += 1
            execution = Execution(self._start(worker, place, started, time))
        self._running[node] = execution
        if self._output:
            self._output.started(execution.start)

    def _start(self, worker: str, place: Placed, started: Started, time: float) -> Start:
        if time > self._latest_start:  # two workers' threads may stamp and queue in opposite orders
            self._latest_start = time
        self._next_sequence += 1
        return Start(
            self._next_sequence - 1,
            self._latest_start,
            _readable(started.nodeid),
            storable(started.file),
            started.line,
            started.level and _readable(started.level),
            place.ip,
            place.env_type,
            started.devices or place.devices,
            worker,
        )

    def running(self, node: Hashable) -> Execution | None:
        return self._running.get(node)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        execution = self._running.get(getattr(report, "node", None))
        if execution is None:
            return
        if report.outcome != "passed":
            self.saw_rerun |= str(report.outcome) == "rerun"
        if report.when in PHASES:
            execution.add(report)
        elif report.skipped:  # pytest-forked's word for a crash of a case that is expected to fail
            execution.cut("xfail", getattr(report, "wasxfail", ""), wall_time())
        elif not report.passed:
            execution.cut(getattr(report, RESULT_OF_DEATH, "crash"), str(report.longrepr), wall_time())

    def end(self, node: Hashable, time: float, seconds: float | None = None) -> None:
        if execution := self._running.get(node):
            self._emit(execution.record(max(time, execution.start.time), self.run.utc_offset, seconds), node)

    def await_retry(self, node: Hashable, case: int, time: float, seconds: float | None = None) -> None:
        """Another process will take the case up."""
        self._running[node].leave_process(time, seconds)
        self._awaiting_retry[case] = self._running.pop(node), time

    def not_collected(self, worker: str, place: Placed, file: NotCollected) -> None:
        """One row for a file that failed to import or skipped itself, however many workers say so."""
        if file.nodeid in self._uncollected:
            return
        self._uncollected.add(file.nodeid)
        started = Started(-1, file.nodeid, file.nodeid.partition("::")[0] or "session", None, "")
        execution = Execution(self._start(worker, place, started, wall_time()))
        if self._output:
            self._output.started(execution.start)
        result: Result = "error" if file.failed else "skip"
        execution.cut(result, file.message, execution.start.time)
        self._emit(execution.record(execution.start.time, self.run.utc_offset))

    def end_all(self, reason: str) -> None:
        """The run is over: what still runs is interrupted, and a retry that never came leaves its crash."""
        now = wall_time()
        for node, execution in list(self._running.items()):
            self.left_unfinished += 1
            execution.cut("interrupted", reason, now)
            self.end(node, now)
        while self._awaiting_retry:
            _, (execution, time) = self._awaiting_retry.popitem()
            self.left_unfinished += 1
            if not execution.has_failed:  # it had skipped on too few devices, which is no verdict
                execution.retry(time)
                execution.cut("interrupted", "the run ended before this case could run with all devices", time)
            self._emit(execution.record(time, self.run.utc_offset))

    def _emit(self, case: Case, node: Hashable = "nobody") -> None:
        # The case stays listed until it is written, so an interrupt in between cannot lose it.
        if self._output:
            self._output.ended(case)
        self._running.pop(node, None)
        for listener in self.listeners:
            listener(case)


def _readable(name: str) -> str:
    """We must be able to read all that we write. A digest keeps two long names apart."""
    name = storable(name)
    if len(name) <= LONGEST_NAME:
        return name
    from hashlib import sha256

    return f"{name[:LONGEST_NAME]}...{sha256(name.encode()).hexdigest()[:16]}"

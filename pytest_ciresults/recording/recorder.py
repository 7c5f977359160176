"""Keeping track of every running case, and handing on one record for each."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Callable, NamedTuple, Protocol

import pytest

from ..internals import crash_message
from ..results.records import Case, Host, Result, Run, Shard, Start
from ..util.text import storable
from .clock import Clock
from .execution import ENDING, Execution, skip_reason

Location = tuple[str, "int | None", str]


class Seat(NamedTuple):
    """A process that runs cases, and where it is."""

    worker: str
    ip: str
    env_type: str
    devices: tuple[str, ...]


class Journal(Protocol):
    def host(self, host: Host) -> None: ...
    def selected(self, count: int, shard: Shard | None) -> None: ...
    def started(self, start: Start) -> None: ...
    def ended(self, case: Case) -> None: ...


class Recorder:
    """Lives in the main process. A runner is an xdist node, or None for the main process itself."""

    def __init__(self, run: Run, clock: Clock) -> None:
        self.run = run
        self.clock = clock
        self.journal: Journal | None = None
        self.listeners: list[Callable[[Case], object]] = []
        self.levels: dict[str, str] = {}
        self.aliases: dict[str, str] = {}
        self.selected: int | None = None
        self.shard: Shard | None = None
        self.left_unfinished = 0
        self._begun = 0
        self._next_sequence = 0
        self._latest_start = 0.0
        self._running: dict[Hashable, Execution] = {}
        self._awaiting_retry: dict[str, list[tuple[Execution, float]]] = {}
        self._uncollected: set[str] = set()
        self._hosts: set[Host] = set()

    @property
    def unreached(self) -> int:
        return max((self.selected or 0) - self._begun, 0)

    def saw_host(self, host: Host) -> None:
        if self.journal and host not in self._hosts:
            self._hosts.add(host)
            self.journal.host(host)

    def select(self, count: int, shard: Shard | None) -> None:
        self.selected, self.shard = count, shard
        if self.journal:
            self.journal.selected(count, shard)

    def begin(self, runner: Hashable, seat: Seat, nodeid: str, location: Location, time: float) -> None:
        """Called at the start of each attempt."""
        if runner in self._running:
            self._running[runner].retry(time)
            return
        if self._awaiting_retry.get(nodeid):
            execution, _ = self._awaiting_retry[nodeid].pop()
            execution.start = execution.start._replace(**seat._asdict())
            execution.retry(time)
        else:
            self._begun += 1
            execution = Execution(self._start(seat, nodeid, location, time))
        self._running[runner] = execution
        if self.journal:
            self.journal.started(execution.start)

    def _start(self, seat: Seat, nodeid: str, location: Location, time: float) -> Start:
        if time > self._latest_start:  # two workers' threads may stamp and queue in opposite orders
            self._latest_start = time
        self._next_sequence += 1
        file, line, _ = location
        return Start(
            self._next_sequence - 1, self._latest_start, storable(self.aliases.get(nodeid, nodeid)),
            storable(file), line + 1 if line is not None and line >= 0 else None, self.levels.get(nodeid, ""),
            seat.ip, seat.env_type, seat.devices, seat.worker,
        )  # fmt: skip

    def is_running(self, runner: Hashable) -> bool:
        return runner in self._running

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        runner = getattr(report, "node", None)
        execution = self._running.get(runner)
        if execution is None:
            return
        if not hasattr(report, ENDING):
            execution.add(report)
            return
        now = self.clock()
        execution.cut(getattr(report, ENDING), str(report.longrepr), now)
        if runner is None or hasattr(report, "worker_id"):  # a fresh process died, and its runner lives on
            return
        if str(report.outcome) == "rerun":
            self._awaiting_retry.setdefault(report.nodeid, []).append((self._running.pop(runner), now))
        else:
            self.end(runner, now)

    def charge_fixture(self, runner: Hashable, scope: str, seconds: float) -> None:
        if execution := self._running.get(runner):
            if scope == "session":
                execution.session_fixture_seconds += seconds
            else:
                execution.module_fixture_seconds += seconds

    def end(self, runner: Hashable, time: float) -> None:
        if execution := self._running.get(runner):
            case = execution.record(max(time, execution.start.time), self.run.utc_offset)
            self._emit(case, runner)

    def not_collected(self, seat: Seat, report: pytest.CollectReport) -> None:
        """One row for a file that failed to import or skipped itself, however many workers say so."""
        if report.nodeid in self._uncollected:
            return
        self._uncollected.add(report.nodeid)
        path = report.nodeid.partition("::")[0] or "session"
        execution = Execution(self._start(seat, report.nodeid, (path, None, ""), self.clock()))
        if self.journal:
            self.journal.started(execution.start)
        result: Result = "error" if report.failed else "skip"
        message = crash_message(report) if report.failed else skip_reason(report)
        execution.cut(result, message, execution.start.time)
        self._emit(execution.record(execution.start.time, self.run.utc_offset))

    def end_all(self, reason: str) -> None:
        """The run is over: what still runs is interrupted, and a retry that never came leaves its crash."""
        now = self.clock()
        for runner, execution in list(self._running.items()):
            self.left_unfinished += 1
            execution.cut("interrupted", reason, now)
            self.end(runner, now)
        while self._awaiting_retry:
            for execution, time in self._awaiting_retry.popitem()[1]:
                self.left_unfinished += 1
                self._emit(execution.record(time, self.run.utc_offset))

    def _emit(self, case: Case, runner: Hashable = "nobody") -> None:
        # The case stays listed until it is written, so an interrupt in between cannot lose it.
        if self.journal:
            self.journal.ended(case)
        self._running.pop(runner, None)
        for listener in self.listeners:
            listener(case)

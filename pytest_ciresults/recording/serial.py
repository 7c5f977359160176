"""Feeding the recorder in a run without workers."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ..results.records import Host, Shard
from .catalog import levels_of
from .recorder import Location, Recorder, Seat


class SerialFeed:
    def __init__(self, recorder: Recorder, host: Host, seat: Seat) -> None:
        self._recorder = recorder
        self._host = host
        self._seat = seat
        self._shard: Shard | None = None
        self.devices_by_case: dict[str, tuple[str, ...]] = {}
        """For cases that run elsewhere than on this process's device."""

    def set_shard(self, shard: Shard) -> None:
        self._shard = shard

    def pytest_collection(self) -> None:
        self._recorder.saw_host(self._host)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._recorder.not_collected(self._seat, report)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._recorder.levels = levels_of(session.config, session.items)
        self._recorder.select(len(session.items), self._shard)

    def pytest_runtest_logstart(self, nodeid: str, location: Location) -> None:
        seat = self._seat
        if nodeid in self.devices_by_case:
            seat = seat._replace(devices=self.devices_by_case[nodeid])
        self._recorder.begin(None, seat, nodeid, location, self._recorder.clock())

    # Not logfinish, which comes once per attempt.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        handled = yield
        self._recorder.end(None, self._recorder.clock())
        return handled

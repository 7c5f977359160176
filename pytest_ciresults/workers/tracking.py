"""Feeding the recorder in a run with workers, and explaining the death of one."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

import pytest

from ..guardian.postmortem import Postmortem, collect_findings
from ..internals import Node, exit_status, mend_scope_scheduler
from ..recording.execution import ENDING
from ..recording.recorder import Location, Seat
from ..recording.session import RecordedSession
from ..results.records import Host, Shard
from ..util.text import inert
from .fleet import Fleet


class Tracking:
    def __init__(self, config: pytest.Config, fleet: Fleet, recording: RecordedSession) -> None:
        self._on_every_worker = config.getoption("dist") == "each"
        self._fleet = fleet
        self._recording = recording
        self._recorder = recording.recorder
        self._collections = 0
        self._shard: Shard | None = None
        self._postmortem: Postmortem | None = None
        """Of the worker that has just gone down. None if it was interrupted."""
        fleet.handlers.update(ready=self._on_ready, catalog=self._on_catalog, fixture=self._recorder.charge_fixture)

    def pytest_xdist_setupnodes(self) -> None:
        controller = self._fleet.controller
        controller.listen("logstart", self._on_start)
        controller.listen("runtest_protocol_complete", self._on_complete)
        controller.listen("collectreport", self._on_collect_report)
        self._recording.before_interrupt = controller.deliver_waiting_results

    def pytest_configure_node(self, node: Node) -> None:
        self._fleet.controller.stamp_events(node, self._recorder.clock)

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self) -> Generator[None, object, object]:
        scheduler = yield
        mend_scope_scheduler(scheduler)
        return scheduler

    def _on_ready(self, node: Node, ip: str, env_type: str, platform: str, devices: list[str]) -> None:
        worker = self._fleet.worker(node)
        worker.seat = Seat(worker.seat.worker, ip, env_type, tuple(devices))
        facts = worker.station.host.facts
        self._recorder.saw_host(Host(facts.name, ip, env_type, platform, facts.pool.ids))

    def _on_catalog(self, node: Node, levels: dict[str, str], aliases: dict[str, str], shard: Any) -> None:
        self._recorder.levels.update(levels)
        self._recorder.aliases.update(aliases)
        self._shard = self._shard or (shard and Shard(*shard))

    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._collections += 1
        if self._collections <= (len(self._fleet.stations) if self._on_every_worker else 1):
            self._recorder.select((self._recorder.selected or 0) + len(ids), self._shard)

    def _on_start(self, node: Node, time: float, nodeid: str, location: Location) -> None:
        self._recorder.begin(node, self._fleet.worker(node).seat, nodeid, location, time)

    def _on_complete(self, node: Node, time: float, **_: object) -> None:
        self._recorder.end(node, time)

    def _on_collect_report(self, node: Node, time: float, rep: pytest.CollectReport) -> None:
        worker = self._fleet.worker(node)
        if not worker.station.sole_case:  # there it becomes the error of that one case
            self._recorder.not_collected(worker.seat, rep)

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodedown(self, node: Node, error: object) -> None:
        self._postmortem = None
        if error is None or error == "keyboard-interrupt":
            return
        self._recording.lost_a_worker = True
        worker, raised = self._fleet.worker(node), "" if isinstance(error, str) else str(error)
        findings = worker.station.host.run(collect_findings, worker.scratch)
        self._postmortem = Postmortem(exit_status(node.gateway), **findings) if findings else Postmortem(error=raised)
        if self._postmortem.timeout:
            self._fleet.controller.forgive_crash()
        if findings and not self._recorder.is_running(node):
            self._fleet.say(inert(f"[{node.gateway.id}] {self._postmortem.describe()}"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        node: Node = vars(report)["node"]
        if not self._recorder.is_running(node):
            self._on_start(node, self._recorder.clock(), crashitem, report.location)
        # xdist heads the failure with the file's name.
        report.location = (*report.location[:2], crashitem.partition("::")[2].replace("::", ".") or crashitem)
        if self._postmortem is None:
            setattr(report, ENDING, "interrupted")
            return
        setattr(report, ENDING, self._postmortem.result)
        cause, _, details = self._postmortem.describe().partition("\n")
        where = f"worker {node.gateway.id!r}" if self._postmortem.timeout else report.longrepr
        report.longrepr = f"{cause} ({where})\n{details}".rstrip()

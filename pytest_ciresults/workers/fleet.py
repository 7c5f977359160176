"""The controller's view of its workers: seating each on a device, and following it until it is gone."""

from __future__ import annotations

import json
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Callable

import pytest

from ..errors import usage_errors
from ..internals import Channel, Controller, Gateway, Node, Spec, dismiss, exit_status, mend_scope_scheduler
from ..placement import describe_devices, variables_for
from ..processes.postmortem import Postmortem, collect_findings
from ..recording.execution import ENDING
from ..recording.recorder import Location, Seat
from ..recording.session import RecordedSession
from ..results import records
from .briefing import WORKERINPUT_KEY, Briefing, SoleCase, brief, new_scratch
from .hosts import Host, Hosts

RESTARTS_PER_WORKER = 4  # as xdist allows with -n


@dataclass(eq=False)
class Station:
    """A place for a worker. A crashed worker's replacement takes the same one."""

    spec: Spec
    host: Host
    lane: int
    """Counts the stations of its host."""
    devices: tuple[str, ...]
    sole_case: SoleCase | None = None
    locks: tuple[str, ...] = ()


@dataclass(eq=False)
class Worker:
    station: Station
    scratch: str
    seat: Seat
    channel: Channel = None
    postmortem: Postmortem | None = None
    interrupted: bool = False


class Fleet:
    def __init__(self, config: pytest.Config, hosts: Hosts, recording: RecordedSession) -> None:
        self._config = config
        self._hosts = hosts
        self._recording = recording
        self._recorder = recording.recorder
        self._stations_by_spec: dict[int, Station] = {}
        self._workers: dict[str, Worker] = {}
        self._collections = 0
        self._shard: records.Shard | None = None
        self.stations: list[Station] = []
        self.scheduled = False
        self.extra_input: dict[str, object] = {}
        self.handlers: dict[str, Callable[..., None]] = {
            "ready": self._on_ready,
            "catalog": self._on_catalog,
            "fixture": self._recorder.charge_fixture,
        }
        """For what workers tell us, each called with the node first."""

    def worker(self, node: Node) -> Worker:
        return self._workers[node.gateway.id]

    def adopt(self, station: Station) -> None:
        """The worker that is next started from the station's spec sits there."""
        self._stations_by_spec[id(station.spec)] = station

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Spec]) -> None:
        self.controller = Controller(self._config)
        self.controller.limit_restarts(RESTARTS_PER_WORKER * len(specs))
        self.controller.listen("logstart", self._on_start)
        self.controller.listen("runtest_protocol_complete", self._on_complete)
        self.controller.listen("collectreport", self._on_collect_report)
        self._recording.before_interrupt = self.controller.deliver_waiting_results
        with usage_errors(pytest.UsageError):
            for spec in specs:
                if not spec.socket:
                    self._add_station(spec, self._hosts.behind(spec, self.controller.group))

    def _add_station(self, spec: Spec, host: Host) -> Station:
        ids = host.facts.pool.ids
        station = Station(spec, host, host.lanes, (ids[host.lanes % len(ids)],) if ids else ())
        if ids and not host.lanes and (spec.via or not spec.popen):
            self.say(f"ciresults: {host.facts.name}: {describe_devices(self._config, host.facts.pool, ids)}")
        host.lanes += 1
        self.stations.append(station)
        self.adopt(station)
        return station

    def pytest_xdist_newgateway(self, gateway: Gateway) -> None:
        with usage_errors(pytest.UsageError):
            station = self._stations_by_spec.get(id(gateway.spec))
            station = station or self._add_station(gateway.spec, self._hosts.behind_server(gateway))
            facts, devices = station.host.facts, station.devices
            variables = variables_for(self._config, facts.pool, devices) if devices else {}
        briefing = Briefing(
            facts, station.lane, devices, new_scratch(facts.temp_dir), bool(gateway.spec.socket),
            self.scheduled, station.sole_case, station.locks,
        )  # fmt: skip
        brief(gateway, briefing, variables)
        seat = Seat(gateway.id, facts.ip.replace(".", "_"), facts.env_type, devices or (str(station.lane),))
        self._workers[gateway.id] = Worker(station, briefing.scratch, seat)

    def pytest_configure_node(self, node: Node) -> None:
        if node.gateway.id not in self._workers:
            return

        def receive(message: str) -> None:
            kind, *details = json.loads(message)
            self.controller.post(partial(self.handlers[kind], node, *details))

        self.controller.stamp_events(node, self._recorder.clock)
        channel = self.worker(node).channel = node.gateway.newchannel()
        channel.setcallback(receive)
        node.workerinput[WORKERINPUT_KEY] = {"channel": channel, **self.extra_input}

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self) -> Generator[None, object, object]:
        scheduler = yield
        mend_scope_scheduler(scheduler)
        return scheduler

    def _on_ready(self, node: Node, ip: str, env_type: str, platform: str, devices: list[str]) -> None:
        worker = self.worker(node)
        worker.seat = Seat(worker.seat.worker, ip, env_type, tuple(devices))
        facts = worker.station.host.facts
        self._recorder.saw_host(records.Host(facts.name, ip, env_type, platform, facts.pool.ids))

    def _on_catalog(self, node: Node, levels: dict[str, str], aliases: dict[str, str], shard: Any) -> None:
        self._recorder.levels.update(levels)
        self._recorder.aliases.update(aliases)
        self._shard = self._shard or (shard and records.Shard(*shard))

    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._collections += 1
        each = self._config.getoption("dist") == "each"
        if self._collections <= (len(self.stations) if each else 1):
            self._recorder.select((self._recorder.selected or 0) + len(ids), self._shard)

    def _on_start(self, node: Node, time: float, nodeid: str, location: Location) -> None:
        self._recorder.begin(node, self._workers[node.gateway.id].seat, nodeid, location, time)

    def _on_complete(self, node: Node, time: float, **_: object) -> None:
        self._recorder.end(node, time)

    def _on_collect_report(self, node: Node, time: float, rep: pytest.CollectReport) -> None:
        self._recorder.not_collected(self.worker(node).seat, rep)

    @pytest.hookimpl(tryfirst=True)
    def pytest_testnodedown(self, node: Node, error: object) -> None:
        if error is None:
            return
        worker = self.worker(node)
        worker.interrupted = error == "keyboard-interrupt"
        self._recording.lost_a_worker |= not worker.interrupted
        findings = worker.station.host.run(collect_findings, worker.scratch)
        if findings:
            worker.postmortem = Postmortem(exit_status(node.gateway), **findings)
            if worker.postmortem.timeout:
                self.controller.forgive_crash()
            if not self._recorder.is_running(node):
                self.say(f"[{node.gateway.id}] {worker.postmortem.describe()}")
        if not self.scheduled:
            dismiss(node.gateway)

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        node = getattr(report, "node", None)
        if node is None:
            return
        worker = self.worker(node)
        if not self._recorder.is_running(node):
            self._on_start(node, self._recorder.clock(), crashitem, report.location)
        postmortem = worker.postmortem or Postmortem()
        if worker.interrupted:
            setattr(report, ENDING, "interrupted")
        else:
            setattr(report, ENDING, "timeout" if postmortem.timeout else "crash")
            cause, _, details = postmortem.describe().partition("\n")
            where = report.longrepr if not postmortem.timeout else f"worker {node.gateway.id!r}"
            report.longrepr = f"{cause} ({where})\n{details}".rstrip()

    def say(self, line: str) -> None:
        if terminal := self._config.pluginmanager.getplugin("terminalreporter"):
            terminal.write_line(line)

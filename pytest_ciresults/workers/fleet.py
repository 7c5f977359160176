"""The controller's workers: seating each on a device, and keeping that device for as long as it lives."""

from __future__ import annotations

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Callable

import pytest

from ..config.settings import for_workers, settings_of
from ..guardian.postmortem import clear_scratch
from ..internals import Channel, Controller, Gateway, Node, Spec, dismiss
from ..placement import describe_devices, variables_for
from ..recording.recorder import Seat
from ..util.errors import usage_errors
from .briefing import WORKERINPUT_KEY, Briefing, SoleCase, brief, new_scratch
from .hosts import Host, Hosts
from .turns import Claim, Turns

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

    @property
    def claims(self) -> list[Claim]:
        return [(self.host, device) for device in self.devices]


@dataclass(eq=False)
class Worker:
    station: Station
    scratch: str
    seat: Seat
    channel: Channel = None


class Fleet:
    def __init__(self, config: pytest.Config, hosts: Hosts, turns: Turns | None, scheduled: bool) -> None:
        self._config = config
        self._hosts = hosts
        self._turns = turns
        self._scheduled = scheduled
        self._stations_by_spec: dict[int, Station] = {}
        self._workers: dict[str, Worker] = {}
        self._size = 0
        self.stations: list[Station] = []
        self.extra_input: dict[str, object] = {}
        """Sent to every worker."""
        self.handlers: dict[str, Callable[..., None]] = {}
        """For what workers tell us, each called with the node first."""

    def worker(self, node: Node) -> Worker:
        return self._workers[node.gateway.id]

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Spec]) -> None:
        self._size = len(specs)
        self.controller = Controller(self._config)
        self.controller.limit_restarts(RESTARTS_PER_WORKER * len(specs))
        self.controller.outlive_lost_hosts()
        with usage_errors(pytest.UsageError):
            for spec in specs:
                if not spec.socket:
                    self._add_station(spec, self._hosts.behind(spec, self.controller.group))
            if self._turns:
                self._wait_for_turn(self._turns, specs)

    def _add_station(self, spec: Spec, host: Host) -> Station:
        ids = host.facts.pool.ids
        station = Station(spec, host, host.lanes, (ids[host.lanes % len(ids)],) if ids else ())
        if ids and not host.lanes and (spec.via or not spec.popen):
            self.say(f"ciresults: {host.facts.name}: {describe_devices(self._config, host.facts.pool, ids)}")
        host.lanes += 1
        self.stations.append(station)
        self._stations_by_spec[id(spec)] = station
        return station

    def _wait_for_turn(self, turns: Turns, specs: Sequence[Spec]) -> None:
        if len(self.stations) < len(specs):
            raise pytest.UsageError("--ci-lock-devices cannot lock behind a bare socket=; use --px with popen//via=")
        if self._scheduled:  # it starts the others as their devices come free
            taken = turns.wait_for_any([station.claims for station in self.stations])
            self.controller.start_only([spec for spec, ours in zip(specs, taken) if ours])
        else:
            turns.wait_for_any([[claim for station in self.stations for claim in station.claims]])

    def pytest_xdist_newgateway(self, gateway: Gateway) -> None:
        config = self._config
        with usage_errors(pytest.UsageError):
            station = self._stations_by_spec.get(id(gateway.spec))
            station = station or self._add_station(gateway.spec, self._hosts.behind_server(gateway))
            facts, devices = station.host.facts, station.devices
            variables = variables_for(config, facts.pool, devices) if devices else {}
        briefing = Briefing(
            facts, station.lane, devices, new_scratch(facts.temp_dir), bool(gateway.spec.socket), self._scheduled,
            station.sole_case, self._turns.paths(station.host, devices) if self._turns else (),
            # xdist's `each` loses cases when it replaces a worker twice.
            replaceable=not gateway.spec.socket and config.getoption("dist") != "each",
        )  # fmt: skip
        brief(gateway, briefing, {**variables, **for_workers(settings_of(config), config.rootpath)})
        seat = Seat(gateway.id, facts.ip.replace(".", "_"), facts.env_type, devices or (str(station.lane),))
        self._workers[gateway.id] = Worker(station, briefing.scratch, seat)

    def pytest_configure_node(self, node: Node) -> None:
        def receive(message: str) -> None:
            kind, *details = json.loads(message)
            self.controller.post(partial(self.handlers[kind], node, *details))

        channel = self.worker(node).channel = node.gateway.newchannel()
        channel.setcallback(receive)
        node.workerinput[WORKERINPUT_KEY] = {"channel": channel, **self.extra_input}
        node.workerinput["workercount"] = self._size

    def pytest_testnodedown(self, node: Node, error: object) -> None:
        def forget() -> None:
            self.forget(node)
            self.release_idle_devices()

        if not self._scheduled and (error is not None or self._turns):
            dismiss(node.gateway, partial(self.controller.post, forget))

    def station_for(self, host: Host, devices: tuple[str, ...], case: SoleCase) -> Station:
        """For a worker that runs one case on several devices."""
        usual = next(station for station in self.stations if station.host is host and not station.spec.socket)
        return Station(copy.copy(usual.spec), host, usual.lane, devices, case)

    def try_take_turn(self, station: Station) -> bool:
        return self._turns is None or self._turns.try_take(station.claims)

    def start(self, station: Station) -> Node | None:
        """None if its host cannot be reached any more."""
        self._stations_by_spec[id(station.spec)] = station
        try:
            return self.controller.start_worker(station.spec)
        except ConnectionError as error:
            self.say(f"ciresults: cannot start a worker on {station.host.facts.name}: {error}")
            return None
        finally:
            del self._stations_by_spec[id(station.spec)]

    def forget(self, node: Node) -> None:
        """Its process is gone."""
        if worker := self._workers.pop(node.gateway.id, None):
            worker.station.host.run(clear_scratch, worker.scratch)

    def release_idle_devices(self) -> None:
        if self._turns:
            self._turns.keep_only(claim for worker in self._workers.values() for claim in worker.station.claims)

    def say(self, line: str) -> None:
        if terminal := self._config.pluginmanager.getplugin("terminalreporter"):
            terminal.write_line(line)

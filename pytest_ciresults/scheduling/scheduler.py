"""The planner behind xdist's scheduler interface: it answers workers, and starts and ends them."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Callable

import pytest

from ..config.settings import settings_of
from ..internals import EXIT_REQUEST, Node, collection_difference, dismiss, send_batch
from ..recording.session import RecordedSession
from ..util.errors import usage_errors
from ..workers.briefing import SoleCase
from ..workers.fleet import Fleet, Station
from ..workers.turns import POLL_SECONDS
from . import tickets
from .batches import Job
from .bookings import Booking
from .estimates import Timings, estimate, for_env_type, module_of
from .health import Health
from .pace import Pace
from .planner import Lane, Planner


@dataclass
class _Process:
    """A worker from its start until it is gone. It has a lane or a booking."""

    station: Station
    lane: int = -1
    booking: Booking | None = None
    collected: bool = False
    special: list[Any] | None = None
    asking: bool = False
    """It asked before there was a plan."""
    sent_away: bool = False
    down: bool = False
    suspect: bool = False
    victim: int | None = None
    """The case that it took down."""
    cases_left: int = 1
    """For a booking."""
    pace: Pace = field(default_factory=Pace)


class Scheduler:
    def __init__(
        self,
        config: pytest.Config,
        fleet: Fleet,
        recording: RecordedSession,
        timings: Callable[[], Mapping[str, Timings]],
    ) -> None:
        self.config = config
        self._fleet = fleet
        self._recording = recording
        self._timings = timings
        self._restart_on_failure = settings_of(config).ci_restart_on_failure
        self._health = Health(config, recording.tally.remarks)
        self._processes: dict[Node, _Process] = {}
        self._by_lane: dict[int, Node] = {}
        self._planner: Planner | None = None
        self._nodeids: Sequence[str] = ()
        self._has_collection = False
        self._sole_cases: dict[int, SoleCase] = {}
        self._last_victim = -1
        self._lost_lanes: set[int] = set()
        self._retry_timer: threading.Timer | None = None
        fleet.handlers.update(ask=self._on_ask, needs=self._on_needs)
        fleet.extra_input["tell_failures"] = self._restart_on_failure or self._health.can_ask

    # ---- What xdist calls ----

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> Scheduler:
        self._controller = self._fleet.controller
        self._hosts = list(dict.fromkeys(station.host for station in self._fleet.stations))
        for node in self._controller.take_over_workers():
            self._follow(node, self._fleet.stations.index(self._fleet.worker(node).station))
        self.schedule()
        return self

    @property
    def nodes(self) -> list[Node]:
        return [node for node, process in self._processes.items() if not process.down]

    @property
    def collection_is_completed(self) -> bool:
        live = [process for process in self._processes.values() if not process.down]
        return self._planner is not None or (bool(live) and all(each.collected for each in live))

    @property
    def tests_finished(self) -> bool:
        return self._planner is not None and self._planner.finished

    @property
    def has_pending(self) -> bool:
        return self._planner is not None

    def add_node(self, node: Node) -> None:
        """We have followed it since it started."""

    def add_node_collection(self, node: Node, collection: Sequence[str], group_names: object = None) -> None:
        process = self._processes[node]
        process.collected = True
        if process.booking:
            self._controller.count_collected(len(self._nodeids))
        elif not self._has_collection:
            self._has_collection = True
            self._nodeids = collection
        elif difference := collection_difference(self._nodeids, collection, node):
            self.config.hook.pytest_collectreport(report=difference)
            self._controller.stop()

    def schedule(self) -> None:
        self._controller.post(self._reconcile)

    def mark_test_complete(self, node: Node, item_index: int, duration: float = 0) -> None:
        process = self._processes[node]
        if process.booking:
            process.cases_left = 0
        elif self._planner:
            self._planner.completed(process.lane)

    def remove_node(self, node: Node) -> str | None:
        process = self._processes[node]
        victim, process.victim = process.victim, None
        if victim is None:
            return None
        self._last_victim = victim
        return self._nodeids[victim]

    def mark_test_pending(self, item: str) -> None:
        """pytest-rerunfailures wants the case that has just crashed again."""
        assert self._planner
        self._planner.retry(self._last_victim)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if process := self._processes.get(getattr(report, "node", None)):
            process.pace.add(report)
            if process.booking:
                process.suspect |= report.failed

    def pytest_testnodedown(self, node: Node, error: object) -> None:
        process = self._processes[node]
        if process.down:
            return
        process.down = True
        if error is not None:
            process.suspect = True
            if process.booking:
                process.victim = process.booking.case if process.cases_left else None
            elif self._planner:
                process.victim = self._planner.crashed(process.lane)
        elif not (process.sent_away or self._controller.stopping or self._controller.stops_because_of(node)):
            reason, _ = node.workeroutput.get(EXIT_REQUEST, ("no reason given", None))
            self._controller.stop(f"worker {node.gateway.id} ended before its cases did: {reason}")
        dismiss(node.gateway, partial(self._controller.post, partial(self._on_gone, node)))

    # ---- What workers tell us ----

    def _on_needs(self, node: Node, special: list[Any]) -> None:
        self._processes[node].special = special
        self.schedule()

    def _on_ask(self, node: Node, finishing: int | None, failed: bool) -> None:
        process, planner = self._processes[node], self._planner
        if process.down:
            return
        if process.booking:
            is_first = process.cases_left and finishing is None and not self._controller.stopping
            self._answer(node, [0] if is_first else None)
            return
        if planner is None:
            process.asking = True
            return
        if failed:
            planner.dismiss(process.lane, finishing)
            process.suspect = self._restart_on_failure or process.sent_away  # asked once it is off the device
            if not process.suspect:
                self._check_health(process)
        if process.suspect or process.sent_away or self._controller.stopping:
            planner.dismiss(process.lane, finishing)
            self._answer(node, None)
            return
        paces = {
            each.lane: pace for each in self._processes.values() if (pace := each.pace.seconds()) and each.lane >= 0
        }
        batch = planner.next_batch(process.lane, finishing, paces, process.pace.appetite())
        process.pace = Pace(len(batch.cases) if batch else 0)
        scratch, host = self._fleet.worker(node).scratch, process.station.host
        issued = batch and not batch.tied and host.run(tickets.issue, scratch, len(batch.cases))
        self._answer(node, batch.cases if batch else None, bool(issued))

    def _answer(self, node: Node, cases: list[int] | None, with_tickets: bool = False) -> None:
        if cases is None:
            self._processes[node].sent_away = True
            node.shutdown()
        else:
            send_batch(node, cases=cases, tickets=with_tickets)

    def _recall(self, lane: int, wanted: int) -> int:
        worker = self._fleet.worker(self._by_lane[lane])
        return worker.station.host.run(tickets.recall, worker.scratch, wanted) or 0

    def _on_gone(self, node: Node) -> None:
        process = self._processes.pop(node)
        self._fleet.forget(node)
        if self._planner:
            if process.booking:
                self._planner.booking_gone(process.booking)
            else:
                self._planner.gone(process.lane)
            if process.suspect:
                self._check_health(process)
        self._by_lane.pop(process.lane, None)
        self._reconcile()

    def _check_health(self, process: _Process) -> None:
        assert self._planner
        station = process.station
        for device in self._health.unhealthy(station.host.facts.name, station.devices):
            self._planner.retire(self._hosts.index(station.host), device)

    # ---- Keeping the right processes alive ----

    def _reconcile(self) -> None:
        waits_for_turn = False
        if not self._controller.stopping:
            self._plan_when_ready()
            with usage_errors(pytest.UsageError):
                waits_for_turn = self._start_processes()
        self._fleet.release_idle_devices()
        if waits_for_turn:
            if not (self._retry_timer and self._retry_timer.is_alive()):
                self._retry_timer = threading.Timer(POLL_SECONDS, self._controller.post, [self._retry])
                self._retry_timer.daemon = True
                self._retry_timer.start()
        elif not self._processes:
            self._recording.lost_a_worker |= not (self.tests_finished or self._controller.stopping)
            self._controller.let_end()

    def _retry(self) -> None:
        self._retry_timer = None
        self._reconcile()

    def _plan_when_ready(self) -> None:
        live = [(node, process) for node, process in self._processes.items() if not process.down]
        if self._planner or not self.collection_is_completed or any(each.special is None for _, each in live):
            return
        first_node, first = live[0]
        timings = for_env_type(self._timings(), self._fleet.worker(first_node).seat.env_type)
        jobs = list(map(Job, map(module_of, self._nodeids), estimate(self._nodeids, timings)))
        lanes = [
            Lane(self._hosts.index(each.host), each.devices[0] if each.devices else str(each.lane), each.host.reachable)
            for each in self._fleet.stations
        ]
        shares_devices = len({lane[:2] for lane in lanes}) < len(lanes)
        for case, group, devices, sole_case in first.special or ():
            # A worker that has a device to itself already is what a case on one device asks for.
            jobs[case] = jobs[case]._replace(group=group, devices=devices if devices != 1 or shares_devices else 0)
            if devices:
                self._sole_cases[case] = SoleCase(*sole_case)
        # A bare socket server cannot give a case a fresh process.
        pools = [host.facts.pool.ids if host.reachable else () for host in self._hosts]
        self._planner = Planner(jobs, timings.modules, pools, lanes, self._recall)
        self._controller.stop_announcing_workers()
        for lane in self._lost_lanes:
            self._planner.close_lane(lane)
        for process in self._processes.values():
            self._planner.started(process.lane)
        for node, process in live:
            if process.asking:
                self._on_ask(node, None, False)

    def _start_processes(self) -> bool:
        """Returns whether one more would start if another run let go of a device."""
        planner, fleet, waits = self._planner, self._fleet, False
        lanes = [lane for lane in range(len(fleet.stations)) if lane not in {*self._by_lane, *self._lost_lanes}]
        wanted = len(lanes)
        if planner:
            for booking in planner.bookings_to_start():
                waits |= not self._start_booking(planner, booking)
            lanes, wanted = planner.lanes_to_start()
        for lane in lanes:
            if not wanted:
                break
            if not fleet.try_take_turn(fleet.stations[lane]):
                waits = True
            elif node := fleet.start(fleet.stations[lane]):
                wanted -= 1
                self._follow(node, lane)
            else:
                self._lost_lanes.add(lane)
                if planner:
                    planner.close_lane(lane)
        return waits

    def _start_booking(self, planner: Planner, booking: Booking) -> bool:
        station = self._fleet.station_for(self._hosts[booking.host], booking.devices, self._sole_cases[booking.case])
        if not self._fleet.try_take_turn(station):
            return False
        if node := self._fleet.start(station):
            planner.booking_started(booking)
            self._processes[node] = _Process(station, booking=booking)
        else:  # the host is lost
            for device in booking.devices:
                planner.retire(booking.host, device)
            self.schedule()
        return True

    def _follow(self, node: Node, lane: int) -> None:
        self._processes[node] = _Process(self._fleet.stations[lane], lane)
        self._by_lane[lane] = node
        if self._planner:
            self._planner.started(lane)

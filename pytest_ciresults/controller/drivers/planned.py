"""A run with our own scheduler. Its loop takes the place of xdist's."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Callable

import pytest

from ...compat.pytest import remember_as_not_new, show_as_collected
from ...compat.xdist import collection_difference
from ...config.settings import settings_of
from ...devices.cores import find_cores
from ...protocol import scratch
from ...util.errors import CiResultsError, usage_errors
from ...util.text import counted, one_line
from ..event_queue import EventQueue
from ..hosts import name_of
from ..launch import RESTARTS_PER_WORKER
from ..pinning import widens
from ..progress import ProgressWatch
from ..state import actions, events
from ..state.setup import Scheduling, Standalone
from ..terminal import hides_header, say
from .base import Driver, RunParts

if TYPE_CHECKING:
    from collections.abc import Mapping

    from ...devices.locks import Outcome
    from ...devices.memory import Capacity
    from ..cluster import Cluster
    from ..hosts import HostLink

# One slow import must not hold up the rest. And each import may take some of a device's memory.
FEWEST_COLLECTORS = 2
MOST_COLLECTORS = 16


class PlannedDriver(Driver):
    """To other plugins, xdist still counts as the controller of the run."""

    def __init__(self, parts: RunParts, cluster: Cluster) -> None:
        scheduling = _scheduling_of(parts, cluster)
        run = parts.run._replace(
            doubts_skips=scheduling.doubts_skips,
            pool_sizes=tuple(map(len, scheduling.pools)),
            tells_failures=scheduling.restarts_on_failure or _checks_health(parts.config),
        )
        super().__init__(parts, cluster, EventQueue(), run, scheduling)
        self._locks = parts.launch.locks
        self._progress = ProgressWatch(self.config, self.state, self.record, by_default=True)
        self.config.pluginmanager.register(self._progress)

    def _ways_to_act(self) -> dict[type, Callable[[Any], events.Event | None]]:
        return {
            **super()._ways_to_act(),
            actions.SendWithTickets: self._send_with_tickets,
            actions.StealTickets: self._steal_tickets,
            actions.TakeLocks: self._take_locks,
            actions.ReleaseLocks: self._release_locks,
            actions.Measure: self._measure,
            actions.CheckDevice: self._check_device,
            actions.AnnounceCollection: self._announce_collection,
            actions.RejectCollection: self._reject_collection,
            actions.FailCollection: self._fail_collection,
            actions.ListCases: self._list_cases,
            actions.Inform: self._inform,
            actions.AnnounceCases: self._announce_cases,
            actions.Abort: self._abort,
        }

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool:
        self.pool.nodes.specs[:] = self.cluster.specs  # other plugins count the workers by them
        with usage_errors(pytest.UsageError):
            self.tick()
            self.run_until(lambda: self.state.is_over)
        self.handle(events.LoopEnded())
        return True

    def tick(self) -> None:
        super().tick()
        self._progress.tick()

    # ---- Hosts ----

    def _send_with_tickets(self, action: actions.SendWithTickets) -> None:
        process = self.pool.process_of(action.worker)
        assert process

        def send(were_issued: bool | None) -> None:
            process.send(action.message._replace(with_tickets=bool(were_issued)))

        issue = partial(scratch.issue_tickets, process.scratch, len(action.message.cases))
        process.host.submit(self.queue, issue, send)

    def _steal_tickets(self, action: actions.StealTickets) -> events.Event | None:
        process = self.pool.process_of(action.worker)
        assert process
        steal = action.question
        take = partial(scratch.steal_tickets, process.scratch, steal.number, steal.all_or_none)
        return process.host.submit(self.queue, take, lambda took: events.Replied(steal, took or 0))

    def _take_locks(self, action: actions.TakeLocks) -> events.Event | None:
        locks = self._locks
        assert locks
        host = self.cluster.hosts[action.question.devices[0][0]]
        names = [name for _, name in action.question.devices]

        def reply(outcome: Outcome | None) -> events.Replied:
            return events.Replied(action.question, locks.note(host, names, outcome))

        return host.submit(self.queue, locks.request(host, names), reply)

    def _release_locks(self, action: actions.ReleaseLocks) -> None:
        assert self._locks
        self._locks.release([(self.cluster.hosts[host], name) for host, name in action.devices])

    def _measure(self, action: actions.Measure) -> events.Event | None:
        from ...devices.memory import capacities  # most runs do not share devices

        number, name = action.device
        host = self.cluster.hosts[number]

        def reply(known: Mapping[str, Capacity] | None) -> events.Measured | None:
            if not known or name not in known:
                return None
            return events.Measured(action.device, known[name].free, known[name].size)

        stated = settings_of(self.config).ci_device_memory
        return host.submit(self.queue, partial(capacities, host.facts.pool, stated), reply)

    # ---- pytest ----

    def _check_device(self, check: actions.CheckDevice) -> events.DeviceChecked:
        """The hook is the user's own code, and has no time limit."""
        hook = self.config.hook.pytest_ciresults_device_healthy
        try:
            is_healthy = hook(config=self.config, device=check.device, host=check.host)
        except Exception as error:  # such as a probe that timed out on a wedged driver
            complaint = f"could not be checked (pytest_ciresults_device_healthy raised {error!r})"
            return events.DeviceChecked(one_line(complaint))
        return events.DeviceChecked(None if is_healthy is None or is_healthy else "is unhealthy")

    def _announce_collection(self, action: actions.AnnounceCollection) -> None:
        self.session.testscollected = len(action.nodeids)
        node = self.pool.node_of(action.worker)
        self.config.hook.pytest_xdist_node_collection_finished(node=node, ids=action.nodeids)

    def _reject_collection(self, action: actions.RejectCollection) -> None:
        report = collection_difference(action.expected, action.found, action.worker.name)
        self.config.hook.pytest_collectreport(report=report)

    def _fail_collection(self, action: actions.FailCollection) -> None:
        report = pytest.CollectReport(action.nodeid, "failed", action.why, [])
        self.config.hook.pytest_collectreport(report=report)
        self._pass_on_stop()

    def _list_cases(self, action: actions.ListCases) -> None:
        say(self.config, "\n".join([*action.nodeids, ""]))
        show_as_collected(self.config, len(action.nodeids))

    def _inform(self, action: actions.Inform) -> None:
        if not hides_header(self.config):
            say(self.config, f"ciresults: {action.line}")

    def _announce_cases(self, action: actions.AnnounceCases) -> None:
        config = self.config
        if not (hides_header(config) or config.option.collectonly):
            workers = counted(len(self.cluster.slots), "worker")
            say(config, f"{workers} [{counted(len(action.nodeids), 'item')}]\n")
        remember_as_not_new(config, action.nodeids)

    def _abort(self, abort: actions.Abort) -> None:
        if abort.cause == "interrupted":
            raise self.session.Interrupted(abort.text)
        if abort.cause == "usage error":
            raise pytest.UsageError(abort.text)
        raise RuntimeError(abort.text)


def _scheduling_of(parts: RunParts, cluster: Cluster) -> Scheduling:
    config = parts.config
    settings = settings_of(config)
    # A bare socket server cannot give a case a process on other devices.
    pools = [host.facts.pool.combinable_ids if host.takes_calls else () for host in cluster.hosts]
    largest = max(pools, key=len)
    largest_host = cluster.hosts[pools.index(largest)]
    hides_devices = len(largest) > 1 and widens(config, largest_host.facts.pool)
    if not hides_devices and any(widens(config, host.facts.pool) for host in cluster.hosts):
        raise CiResultsError(
            "behind a bare socket= a worker sees one device, so cases that need more would skip or "
            "vanish; use --px with popen//via=, or pass --ci-no-widen if the suite has no such case"
        )
    shares_or_hides = hides_devices or settings.ci_cpu_workers > 0 or settings.ci_share > 1
    most_restarts = config.getoption("maxworkerrestart")
    if most_restarts is None:
        most_restarts = RESTARTS_PER_WORKER * len(cluster.slots)
    return Scheduling(
        pools=pools,
        routes=[None if spec.socket else name_of(spec) for spec in cluster.specs],
        timings=parts.timings.remembered(),
        history=parts.timings.history,
        hides_devices=hides_devices,
        allows_head_start=_can_select_alone(parts),
        doubts_skips=settings.ci_widen and shares_or_hides,
        uses_locks=parts.launch.locks is not None,
        restarts_on_failure=settings.ci_restart_on_failure,
        may_retire_devices=bool(settings.ci_retries) or _checks_health(config),
        most_restarts=int(most_restarts),
        deadline=parts.deadline,
        time_limit=settings.ci_deadline,
        standalone=_standalone_of(parts, cluster, largest_host) if settings.ci_standalone else None,
    )


def _standalone_of(parts: RunParts, cluster: Cluster, collecting_host: HostLink) -> Standalone:
    if any(spec.socket for spec in cluster.specs):
        raise CiResultsError(
            "--ci-standalone cannot start processes behind a bare socket=; "
            "use --px with popen//via="
        )
    cores = collecting_host.facts.cores or find_cores()
    return Standalone(
        collectors=min(max(cores.usable, FEWEST_COLLECTORS), MOST_COLLECTORS),
        shard=settings_of(parts.config).ci_shard,
        shard_timings=parts.run.shard_timings,
        done=parts.run.done,
        only_last_failed=parts.config.getoption("lf", False),
        only_lists=parts.launch.only_lists,
    )


def _checks_health(config: pytest.Config) -> bool:
    return bool(config.hook.pytest_ciresults_device_healthy.get_hookimpls())


def _can_select_alone(parts: RunParts) -> bool:
    """A pinned worker cannot tell which cases are selected, if that depends on all the others."""
    config = parts.config
    if parts.launch.only_lists:
        return False
    if any("::" in argument for argument in config.args) or config.getoption("lf", False):
        return False
    return parts.run.shard_timings is None and parts.run.done is None and parts.run.unit is None

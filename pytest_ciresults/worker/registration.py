"""Registering the plugins that a process needs for its part in the run.

Each is imported only if it is needed, which keeps a worker's start short.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from ..config.settings import settings_of
from ..protocol.worker_config import Connection, Role, View, WorkerConfig
from .cases import Cases
from .collection import Collection
from .fixtures import FixtureTimer
from .one_shot import OneShotCases, tear_down_for_next
from .placement import place

if TYPE_CHECKING:
    from .clocks import Clocks
    from .logs import Logs
    from .memory import MemoryMeter
    from .selection import ResumeSelection, ShardSelection


def run_cases_here(config: pytest.Config, connection: Connection | WorkerConfig) -> None:
    """A process that only collects, as under ``--collect-only``, has no connection."""
    worker_config = connection.config if isinstance(connection, Connection) else connection
    sharding, resuming = _register_selections(config, worker_config)
    if not isinstance(connection, Connection) or worker_config.host is None:
        return
    connection.link.send(place(config, worker_config))
    logs = _register_logs(config, worker_config)
    meter = _register_meter(config, connection)
    clocks = _start_clocks(config, connection)

    register = config.pluginmanager.register
    collection = Collection(
        config, connection, sharding=sharding, resuming=resuming, meter=meter, clocks=clocks
    )
    register(collection)
    cases = Cases(connection, collection, logs=logs, meter=meter, clocks=clocks)
    register(cases)
    if not worker_config.file:  # or else no fixture is shared, and all count as the case's time
        register(FixtureTimer(lambda: cases.running, cases.fixture_used))
    if worker_config.role is Role.LISTER:
        from .standalone.lister import Lister

        register(Lister(config, connection.link))
    if worker_config.run.doubts_skips:
        from .skips import OrdinarySkips

        register(OrdinarySkips())
    if worker_config.asks_for_cases:
        from .loop import AskingLoop

        loop = AskingLoop(connection, collection, cases, meter)
        register(loop)
        tear_down = loop.tear_down_after_one_shot
    else:
        tear_down = tear_down_for_next
    register(
        OneShotCases(connection, collection, cases, meter=meter, clocks=clocks, tear_down=tear_down)
    )


def _register_selections(
    config: pytest.Config, worker_config: WorkerConfig
) -> tuple[ShardSelection | None, ResumeSelection | None]:
    """Returns those whose choice the controller must be told."""
    register = config.pluginmanager.register
    if worker_config.is_fresh:
        from .selection import FreshSelection, OnlyFiles

        may_widen = worker_config.view is not View.ALL and worker_config.run.doubts_skips
        if not worker_config.collects_all:
            register(OnlyFiles(config, [case.path for case in worker_config.cases]))
        register(FreshSelection(worker_config.cases, may_widen))
    elif worker_config.file:
        from .selection import OnlyFiles

        register(OnlyFiles(config, [worker_config.file]))
    if worker_config.has_own_collection:
        from .selection import NarrowCollection

        register(NarrowCollection())
    is_standalone = settings_of(config).ci_standalone and worker_config.role is not Role.MAIN
    if worker_config.is_fresh or worker_config.has_own_collection or is_standalone:
        return None, None  # another process selects the run's cases

    run = worker_config.run
    shard = settings_of(config).ci_shard
    sharding = None
    if shard and run.shard_timings:
        from .selection import ShardSelection

        sharding = ShardSelection(*shard, run.shard_timings)
        register(sharding)
    resuming = None
    if run.done is not None:
        from .selection import ResumeSelection

        resuming = ResumeSelection(run.done)
        register(resuming)
    return sharding, resuming


def _register_logs(config: pytest.Config, worker_config: WorkerConfig) -> Logs | None:
    settings = settings_of(config)
    if not settings.ci_logs:
        return None
    from .logs import Logs

    logs = Logs(config, settings.ci_logs, settings.ci_logs_keep == "all", worker_config.rank)
    config.pluginmanager.register(logs)
    return logs


def _register_meter(config: pytest.Config, connection: Connection) -> MemoryMeter | None:
    worker_config = connection.config
    if not (settings_of(config).measures_memory and worker_config.devices):
        return None
    from .memory import MemoryMeter

    meter = MemoryMeter(config, worker_config, connection.watchdog)
    config.pluginmanager.register(meter)
    return meter


def _start_clocks(config: pytest.Config, connection: Connection) -> Clocks | None:
    if connection.watchdog is None:
        return None
    from .clocks import Clocks

    clocks = Clocks(connection.watchdog, settings_of(config).ci_timeout)
    config.pluginmanager.register(clocks)
    return clocks

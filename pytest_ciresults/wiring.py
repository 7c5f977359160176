"""Putting the parts together for this process's role, at each stage of pytest's start-up."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial

import pytest

from .config.settings import Settings, for_children, for_workers, settings_of
from .internals import Spec
from .launch import Launch, runs_cases
from .placement import place, set_variables
from .recording.catalog import LateHooks
from .recording.fixture_costs import FixtureCosts
from .recording.recorder import Seat
from .recording.serial import SerialFeed
from .recording.session import SESSION_BEGAN, RecordedSession
from .results.records import Host
from .scheduling.demands import Demands
from .scheduling.estimates import Timings, for_env_type
from .scheduling.history import TimingCache, read_history
from .scheduling.selection import ShardSelection, SoleSelection
from .util.errors import usage_errors
from .workers.briefing import Briefing, receive_briefing
from .workers.worker import WorkerSide

_LAUNCH = pytest.StashKey[Launch]()
_WORKER = pytest.StashKey[WorkerSide]()
_BEGUN = pytest.StashKey[bool]()


@usage_errors(pytest.UsageError)
def before_conftests(config: pytest.Config) -> None:
    config.stash[_BEGUN] = True
    settings = settings_of(config)
    if settings.in_worker:
        if arrival := receive_briefing():
            config.stash[_WORKER] = WorkerSide(config, arrival)
        return
    config.add_cleanup(set_variables(for_children(settings)))
    if settings.manages_run:
        config.stash[_LAUNCH] = Launch(config, settings)
        config.stash[_LAUNCH].pin_early()


@usage_errors(pytest.UsageError)
def before_workers(config: pytest.Config) -> None:
    if _BEGUN not in config.stash:  # the plugin was named in conftest.py
        before_conftests(config)
    if _LAUNCH in config.stash and runs_cases(config.option):
        config.stash[_LAUNCH].decide()


@usage_errors(pytest.UsageError)
def configure(config: pytest.Config) -> None:
    settings = settings_of(config)
    if any(key.startswith("golden_") for key in settings.given):
        from .watchpoints.plugin import flags

        flags.configure(config, settings)
    if _WORKER in config.stash:
        _configure_worker(config, settings, config.stash[_WORKER])
    elif _LAUNCH in config.stash:
        _configure_main(config, settings, config.stash[_LAUNCH])
    elif not settings.in_worker:
        config.pluginmanager.register(_SettingsRelay(settings))


def after_failure(config: pytest.Config, options: object, exit_status: int) -> None:
    if _LAUNCH in config.stash and runs_cases(options) and SESSION_BEGAN not in config.stash:
        from .recording.false_start import record_false_start

        record_false_start(config, settings_of(config), int(exit_status))


class _SettingsRelay:
    """Where only goldens are asked for, workers need the settings and nothing else."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, config: pytest.Config, specs: Sequence[Spec]) -> None:
        for spec in specs:
            spec.env.update(for_workers(self._settings, config.rootpath))


def _configure_worker(config: pytest.Config, settings: Settings, worker: WorkerSide) -> None:
    register, briefing = config.pluginmanager.register, worker.briefing
    worker.connect()
    demands = Demands(config, briefing, worker.guard)
    demands.environment = worker.first_environment
    register(demands)
    if briefing.sole_case:
        register(SoleSelection(config, briefing.sole_case))
    else:
        register(LateHooks(config, in_worker=True))
        register(FixtureCosts(partial(worker.tell, "fixture")))
        if settings.ci_shard:
            timings = Timings(*json.loads(worker.input["timings"]))
            register(ShardSelection(*settings.ci_shard, timings, worker.set_shard))
    if briefing.scheduled:
        from .scheduling.feed import Feed

        register(Feed(config, worker, demands))


def _configure_main(config: pytest.Config, settings: Settings, launch: Launch) -> None:
    register = config.pluginmanager.register
    # Before the result file is opened, as it may be the history.
    history, launch.notices = read_history(settings.ci_history) if settings.ci_history else ({}, [])
    # A split never depends on this machine's Env Type, nor on its cache.
    shard_timings = for_env_type(history, None)
    register(launch)
    if not runs_cases(config.option):
        if settings.ci_shard:
            register(ShardSelection(*settings.ci_shard, shard_timings, lambda shard: None))
        return
    recording = RecordedSession(config, settings)
    cache = TimingCache(config)
    register(cache)
    recording.recorder.listeners.append(cache.add)
    if launch.distributed:
        _configure_controller(config, launch, recording, history if settings.ci_history else None, cache)
    else:
        _configure_serial(config, launch, recording, shard_timings)


def _configure_controller(
    config: pytest.Config,
    launch: Launch,
    recording: RecordedSession,
    history: dict[str, Timings] | None,
    cache: TimingCache,
) -> None:
    from .scheduling.scheduler import Scheduler
    from .workers.fleet import Fleet
    from .workers.hosts import Hosts
    from .workers.tracking import Tracking

    register = config.pluginmanager.register
    fleet = Fleet(config, Hosts(launch.local, launch.survey_arguments(launch.request)), launch.turns, launch.scheduled)
    register(fleet)
    register(Tracking(config, fleet, recording))
    if settings_of(config).ci_shard:
        fleet.extra_input["timings"] = json.dumps(for_env_type(history or {}, None))
    if launch.scheduled:
        register(Scheduler(config, fleet, recording, lambda: history or cache.read()))


def _configure_serial(config: pytest.Config, launch: Launch, recording: RecordedSession, timings: Timings) -> None:
    register, local, shard = config.pluginmanager.register, launch.local, settings_of(config).ci_shard
    assert local
    pinned = local.pool.ids[:1]
    here = place(config, local, pinned, lane=0)
    host = Host(local.name, here.ip, here.env_type, here.platform, pinned)
    feed = SerialFeed(recording.recorder, host, Seat("main", here.ip, here.env_type, here.devices))
    demands = Demands(config, Briefing(local, 0, pinned, local.temp_dir), guard=None)
    demands.on_devices = feed.devices_by_case.__setitem__
    register(feed)
    register(demands)
    register(LateHooks(config, in_worker=False))
    register(FixtureCosts(partial(recording.recorder.charge_fixture, None)))
    if shard:
        register(ShardSelection(*shard, timings, feed.set_shard))

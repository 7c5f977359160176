"""Putting the parts together for this process's role, at each stage of pytest's start-up."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial

import pytest

from .errors import CiResultsError, usage_errors
from .internals import Spec
from .launch import Launch, runs_cases
from .placement import place, set_variables
from .recording.catalog import LateHooks
from .recording.fixture_costs import FixtureCosts
from .recording.recorder import Seat
from .recording.serial import SerialFeed
from .recording.session import RecordedSession
from .results.records import Host
from .settings import Settings, for_children, for_workers, settings_of
from .workers.briefing import receive_briefing
from .workers.worker import WorkerSide

_LAUNCH = pytest.StashKey[Launch]()
_WORKER = pytest.StashKey[WorkerSide]()
_BEGUN = pytest.StashKey[bool]()


@usage_errors(pytest.UsageError)
def before_conftests(config: pytest.Config) -> None:
    config.stash[_BEGUN] = True
    settings = settings_of(config)
    if settings.manages_run and os.name != "posix":
        raise CiResultsError("the --ci-* options need a POSIX system; on Windows, run pytest under WSL")
    if settings.in_worker:
        if arrival := receive_briefing():
            config.stash[_WORKER] = WorkerSide(config, arrival, [])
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
    if not settings.in_worker:
        config.pluginmanager.register(_SettingsRelay(settings))
    if any(key.startswith("golden_") for key in settings.given):
        from .goldens import flags

        flags.configure(config, settings)
    if _WORKER in config.stash:
        _configure_worker(config, config.stash[_WORKER])
    elif _LAUNCH in config.stash and runs_cases(config.option):
        _configure_main(config, settings, config.stash[_LAUNCH])


class _SettingsRelay:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_setupnodes(self, config: pytest.Config, specs: Sequence[Spec]) -> None:
        for spec in specs:
            spec.env.update(for_workers(self._settings, config.rootpath))


def _configure_worker(config: pytest.Config, worker: WorkerSide) -> None:
    worker.connect()
    config.pluginmanager.register(LateHooks(config, in_worker=True))
    config.pluginmanager.register(FixtureCosts(partial(worker.tell, "fixture")))


def _configure_main(config: pytest.Config, settings: Settings, launch: Launch) -> None:
    register = config.pluginmanager.register
    if settings.ci_csv_append and not settings.ci_csv:
        raise CiResultsError("--ci-csv-append has no file to add to; also pass --ci-csv=PATH")
    only_fixtures = config.getoption("setuponly", False) or config.getoption("setupplan", False)
    recording = RecordedSession(config, settings, None if only_fixtures else settings.ci_csv)
    register(launch)
    if launch.distributed:
        from .workers.fleet import Fleet
        from .workers.hosts import Hosts

        register(Fleet(config, Hosts(launch.local, launch.survey_arguments(launch.request)), recording))
        return
    assert launch.local
    here = place(config, launch.local, launch.local.pool.ids[:1], lane=0)
    host = Host(launch.local.name, here.ip, here.env_type, here.platform, launch.local.pool.ids[:1])
    register(SerialFeed(recording.recorder, host, Seat("main", here.ip, here.env_type, here.devices), lambda: None))
    register(LateHooks(config, in_worker=False))
    register(FixtureCosts(partial(recording.recorder.charge_fixture, None)))

"""The life of pytest's main process, from before conftest.py to its exit status."""

from __future__ import annotations

import os
import signal
import sys
import traceback
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from ..compat.pytest import status_after
from ..config.settings import Settings, settings_of
from ..devices.launchers import is_scheduler, rank_of
from ..planning.estimates import for_env_type
from ..protocol.watchdog import Exiting, Reporting, Stopping
from ..protocol.worker_config import Connection, Role, RunConfig, WorkerConfig
from ..recording.inputs import inputs_of
from ..recording.invocation import invocation_of
from ..recording.run_record import RunRecord
from ..util.atomic import write_errors
from ..util.clock import now
from ..util.environment import set_variables
from ..util.errors import CiResultsError, usage_errors
from ..util.open_files import allow_open_files
from ..watchdog.handles import MainWatchdog
from .drivers.base import PLUGIN_NAME, Driver, RunParts
from .history import TimingCache, read_history
from .launch import Launch, Mode, starts_run
from .other_plugins import OtherPlugins
from .terminal import hides_header, say

if TYPE_CHECKING:
    from ..config.quarantine import Entry


class MainProcess:
    """Takes a run through pytest's start-up, and closes its record however pytest ends.

    1. Before conftest.py loads, it opens the record, starts the watchdog, and makes the ``Launch``.
    2. Before xdist reads its options, the launch decides on devices and workers.
    3. ``configure`` registers the driver for that decision.

    A run with only ``--golden-*`` options has neither a launch nor a record. One that runs no
    cases, as under ``--collect-only``, has no record.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = settings_of(config)
        self._pid = os.getpid()
        self._first_environment = dict(os.environ)
        self._rank = rank_of(os.environ)
        self._launch: Launch | None = None
        self._record: RunRecord | None = None
        self._watchdog: MainWatchdog | None = None
        self._has_begun = False
        self._in_session = False
        self._deadline: float | None = None

    def around_conftests(self) -> Generator[None, None, None]:
        try:
            self._begin()
            return (yield)
        except KeyboardInterrupt as interrupt:
            raise SystemExit(self._interrupted(interrupt)) from None

    def around_session(self) -> Generator[None, int, int]:
        self._in_session = True
        try:
            self._begin()
            if self._record and self._record.files:
                self._record.note_inputs(inputs_of(self._config, self._first_environment))
            if self._launch and self._record:
                with usage_errors(pytest.UsageError):
                    self._launch.decide()
            status = yield
        except KeyboardInterrupt as interrupt:
            # pytest does not expect one everywhere, as during the terminal summary.
            status = self._interrupted(interrupt)
        except BaseException as error:
            self._close(status_after(error), error)
            raise
        if self._watchdog and self._watchdog.terminated:
            status = pytest.ExitCode.INTERRUPTED
        return self._close(status)

    @usage_errors(pytest.UsageError)
    def _begin(self) -> None:
        """Put the run on record before anything else can go wrong."""
        if self._has_begun:
            return
        self._has_begun = True
        config = self._config
        settings = self._settings
        options = config.option if self._in_session else config.known_args_namespace
        if settings.manages_run and starts_run(settings, options):
            only_shows = any(
                getattr(options, name, False) for name in ("setuponly", "setupplan", "collectonly")
            )
            writes_files = not (only_shows or is_scheduler(os.environ))
            self._record = RunRecord(config, settings, writes_files, self._rank)
            config.add_cleanup(self._close_unless_in_session)
        if settings.mistake:
            raise CiResultsError(settings.mistake)
        config.add_cleanup(set_variables(settings.for_children()))
        if settings.manages_run:
            self._launch = Launch(config, settings, self._rank)
        if self._launch and self._record:
            _check_outputs(settings)
            allow_open_files(0)
            self._launch.look_for_slurm_job()
            if settings.ci_deadline:
                self._deadline = now() + settings.ci_deadline
            if MainWatchdog.possible() and not getattr(options, "usepdb", False):
                files = self._record.files
                csv_path, run_id = files.own_place if files else (None, "")
                self._watchdog = MainWatchdog(
                    run_id, csv_path, settings.ci_csv_append, self._deadline
                )
            self._launch.before_conftests()

    def configure(self) -> Connection | WorkerConfig | None:
        """Returns a connection if this process runs the cases, and a config if it only collects."""
        config = self._config
        settings = self._settings
        launch = self._launch
        register = config.pluginmanager.register
        if launch is None:
            from .settings_relay import SettingsRelay

            register(SettingsRelay(config))
            return None
        register(launch)
        history, notices = read_history(settings.ci_history) if settings.ci_history else ({}, [])
        launch.notices += notices
        quarantine: tuple[Entry, ...] = ()
        if settings.ci_quarantine:
            from ..config.quarantine import read_quarantine

            quarantine = read_quarantine(settings.ci_quarantine)
        if self._record:
            self._record.resume_if_possible(launch.local.facts.pool if launch.local else None)
        resumption = self._record.resumption if self._record else None
        run = RunConfig(
            settings=settings.portable(config.rootpath),
            launched=self._rank,
            unit=launch.unit,
            # A split never depends on this machine's Env Type, nor on what it remembers.
            shard_timings=for_env_type(history, None) if settings.ci_shard else None,
            done=resumption.done if resumption else None,
            quarantine=quarantine,
            shares=launch.shares,
            # xdist's `each` loses cases when it replaces a worker twice.
            replaces_workers=config.getoption("dist", None) != "each",
        )
        if self._record is None:
            return WorkerConfig(Role.MAIN, run)
        timings = TimingCache(config, history, self._record)
        for plugin in (self, self._record, self._record.tally, timings):
            register(plugin)
        self._record.warn_of_restart()
        other_plugins = OtherPlugins(config, run, is_serial=launch.mode is Mode.SERIAL)
        parts = RunParts(config, launch, self._record, timings, other_plugins, run, self._deadline)
        if launch.mode is Mode.SERIAL:
            from .drivers.serial import SerialDriver

            driver = SerialDriver(parts)
            register(driver, PLUGIN_NAME)
            return driver.connection()
        from .drivers.await_hosts import AwaitHosts

        register(AwaitHosts(parts))
        return None

    def leaves_goldens_to_rank_0(self) -> bool:
        """Not if this process has merely inherited the variables of a rank."""
        if is_scheduler(os.environ):
            return True
        if self._rank is None or not self._rank.number:
            return False
        if self._rank.has_launcher:
            return True
        files = self._record.files if self._record else None
        return bool(files and files.has_company)

    def pytest_sessionstart(self) -> None:
        if self._record:
            self._record.note_invocation(invocation_of(self._config, self._first_environment))
        if self._watchdog:
            self._watchdog.relay_signals()

    @pytest.hookimpl(trylast=True, specname="pytest_sessionstart")
    def pytest_sessionstart_last(self) -> None:
        notices = list(self._record.notices) if self._record else []
        # A nested pytest has merely inherited its options, and a test may read its output.
        if self._launch and hides_header(self._config) and not self._settings.parent:
            notices += self._launch.all_notices()
        for notice in notices:
            say(self._config, f"ciresults: {notice}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        if self._watchdog:
            with usage_errors(pytest.UsageError):
                self._watchdog.confirm_started()
        try:
            return (yield)
        finally:
            if self._watchdog:
                self._watchdog.deadline = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if self._watchdog and excinfo.type is KeyboardInterrupt:
            self._watchdog.deadline = None
            self._watchdog.tell(Stopping(terminated=False))
        if self._watchdog and self._record and self._watchdog.met_deadline:
            self._record.met_deadline = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self._watchdog:
            self._watchdog.tell(Reporting())

    @staticmethod
    def _interrupted(interrupt: KeyboardInterrupt) -> int:
        sys.stderr.write(f"\nciresults: the run was interrupted: {str(interrupt) or 'Ctrl-C'}\n")
        return int(pytest.ExitCode.INTERRUPTED)

    def _close_unless_in_session(self) -> None:
        """pytest has given up before its session, as over an unknown option."""
        if self._in_session:
            return
        error = sys.exc_info()[1]
        if isinstance(error, KeyboardInterrupt):
            self._close(-signal.SIGINT, error)
        elif error:
            self._close(status_after(error), error)
        else:
            self._close(pytest.ExitCode.INTERNAL_ERROR)

    def _close(self, status: int, error: BaseException | None = None) -> int:
        record = self._record
        self._record = None
        if record is None or os.getpid() != self._pid:
            return status
        try:
            driver = self._config.pluginmanager.getplugin(PLUGIN_NAME)
            if isinstance(driver, Driver):
                driver.close_without_session()
            return record.close(status, called_wrongly=isinstance(error, pytest.UsageError))
        finally:
            if self._watchdog:
                self._watchdog.finish(
                    Exiting(record.lines_on_crash() if _exits_with_pytest() else {})
                )


def _check_outputs(settings: Settings) -> None:
    if settings.ci_csv_append and not settings.ci_csv:
        raise CiResultsError("--ci-csv-append has no file to add to; also pass --ci-csv=PATH")
    if settings.ci_resume and (settings.ci_csv_append or not settings.ci_csv):
        raise CiResultsError(
            "--ci-resume needs a file of its own; pass --ci-csv=PATH, and no --ci-csv-append"
        )
    if settings.ci_logs:
        with write_errors(settings.ci_logs):
            settings.ci_logs.mkdir(parents=True, exist_ok=True)


def _exits_with_pytest() -> bool:
    """False where a program calls ``pytest.main``, and may go on to do anything."""
    functions = [frame.f_code.co_name for frame, _ in traceback.walk_stack(None)]
    is_pytest = sys.argv[0].endswith(("/pytest", "/py.test", "/pytest/__main__.py"))
    return is_pytest and functions.count("pytest_cmdline_main") <= 1  # a test can call it too

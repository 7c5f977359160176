"""The main process's first decisions: which devices, and whether there will be workers."""

from __future__ import annotations

from contextlib import suppress
from typing import Callable

import pytest

from .config.settings import Settings
from .devices.survey import Survey, survey
from .internals import coverage_expects_workers, uncaptured
from .placement import DeviceRequest, describe_devices, requested_devices, set_variables, variables_for
from .util.errors import CiResultsError
from .workers.hosts import Host
from .workers.turns import Turns

_ONLY_INFORM = (
    "collectonly",
    "showfixtures",
    "show_fixtures_per_test",
    "cacheshow",
    "markers",
    "help",
    "version",
)


def runs_cases(options: object) -> bool:
    return not any(getattr(options, name, None) for name in _ONLY_INFORM)


def _stays_in_process(options: object) -> bool:
    processes = getattr(options, "numprocesses", 0)  # absent under `-p no:xdist`
    debugging = getattr(options, "usepdb", False) or getattr(options, "trace", False)
    return processes == 0 or (debugging and processes in (None, "auto", "logical"))


class Launch:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._unpin: Callable[[], None] = lambda: None
        self._surveys: dict[DeviceRequest, Survey] = {}
        self._hosts: dict[Survey, Host] = {}
        self.request = DeviceRequest(False)
        self.local: Survey | None = None
        """None if all workers are remote."""
        self.distributed = False
        self.scheduled = False
        """Whether our scheduler runs the workers."""
        self.notices: list[str] = []
        self.turns: Turns | None = None
        # Its parent holds its device, and waiting for another could close a circle.
        if settings.ci_lock_devices and not (settings.parent and settings.parent["locks"]):
            self.turns = Turns(settings.ci_lock_dir, settings.ci_label or f"pytest in {config.rootpath}", self._say)
            config.add_cleanup(self.turns.keep_only)

    def pin_early(self) -> None:
        """A run without workers must be pinned before conftest.py loads, so also before its hooks can speak."""
        options = self._config.known_args_namespace
        if self._settings.ci_devices and runs_cases(options) and _stays_in_process(options):
            with suppress(CiResultsError):  # a hook may yet supply the devices
                self._pin(self._survey(requested_devices(self._config)))

    def decide(self) -> None:
        """Before xdist reads its options."""
        config, option = self._config, self._config.option
        self._unpin()
        self.request = requested_devices(config)
        if _stays_in_process(option):
            if hasattr(option, "numprocesses"):
                option.numprocesses = 0
        else:
            self._choose_workers()
        if self.turns and not self.request.pin:
            raise CiResultsError("--ci-lock-devices has no devices to lock; also pass --ci-devices")
        if self._settings.ci_restart_on_failure and not self.scheduled:
            raise CiResultsError("--ci-restart-on-failure needs our own workers; leave out --dist, -n0 and --pdb")
        if not self.distributed:
            self.local = self._survey(self.request)
            self._pin(self.local)

    def _choose_workers(self) -> None:
        option, settings = self._config.option, self._settings
        # Where someone else's scheduler is installed, it too is the user's choice.
        other_schedulers = self._config.hook.pytest_xdist_make_scheduler.get_hookimpls()
        dist_chosen = option.dist != "no" or option.distload
        wants_ours = self.request.pin or settings.ci_history or settings.ci_restart_on_failure
        needs_worker = settings.ci_timeout or settings.ci_restart_on_failure
        if option.tx and not option.numprocesses:
            self.distributed = bool(dist_chosen or wants_ours or needs_worker)
            if self.distributed and not dist_chosen:
                option.dist = "load"
        else:
            self.distributed = bool(option.numprocesses or self.request.pin or needs_worker)
        if not self.distributed:
            return
        self.scheduled = bool(wants_ours and not dist_chosen and not other_schedulers)
        if option.numprocesses or not option.tx or any(map(_is_local, option.tx)):
            self.local = self._survey(self.request)
        devices = len(self.local.pool.devices) if self.local else 0
        if option.numprocesses in ("auto", "logical") and devices:
            option.numprocesses = devices
        elif not option.numprocesses and not option.tx:
            option.numprocesses = devices or 1
        if getattr(option, "px", None):  # by default a proxy serves one gateway at a time, and our agent is another
            option.px = [spec if "execmodel=" in spec else f"{spec}//execmodel=thread" for spec in option.px]
        coverage_expects_workers(self._config)

    def _survey(self, request: DeviceRequest) -> Survey:
        if request not in self._surveys:
            self._surveys[request] = survey(*self.survey_arguments(request))
        return self._surveys[request]

    def survey_arguments(self, request: DeviceRequest) -> tuple[tuple[str, ...] | None, str, bool]:
        return request.ids, self._settings.ci_platform, request.pin

    def _pin(self, host: Survey) -> None:
        if host.pool.devices:
            if self.turns:
                claims = [(self._hosts.setdefault(host, Host(host, local=True)), host.pool.ids[0])]
                self.turns.keep_only(claims)
                self.turns.wait_for_any([claims])
            self._unpin = set_variables(variables_for(self._config, host.pool, host.pool.ids[:1]))
            self._config.add_cleanup(self._unpin)

    def _say(self, line: str) -> None:
        if terminal := self._config.pluginmanager.getplugin("terminalreporter"):
            terminal.write_line(line)
            terminal.flush()
        else:
            with uncaptured(self._config):
                print(line, flush=True)

    def pytest_report_header(self) -> list[str]:
        lines = list(self.notices)
        if self.local and self.local.pool.devices:
            pool = self.local.pool
            lines.insert(0, describe_devices(self._config, pool, pool.ids if self.distributed else pool.ids[:1]))
        return [f"ciresults: {line}" for line in lines]


def _is_local(tx: str) -> bool:
    keys = {part.partition("=")[0].rpartition("*")[2] for part in tx.split("//")}
    return "popen" in keys and "via" not in keys

"""The main process's first decisions: which devices, and whether there will be workers."""

from __future__ import annotations

from contextlib import suppress
from typing import Callable

import pytest

from .devices.survey import Survey, survey
from .errors import CiResultsError
from .internals import coverage_expects_workers
from .placement import DeviceRequest, describe_devices, requested_devices, set_variables, variables_for
from .settings import Settings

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
        self.request = DeviceRequest(False)
        self.local: Survey | None = None
        """None if all workers are remote."""
        self.distributed = False
        self.dist_chosen = False
        """Whether the user picked one of xdist's schedulers."""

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
        if not self.distributed:
            self.local = self._survey(self.request)
            self._pin(self.local)

    def _choose_workers(self) -> None:
        option, settings = self._config.option, self._settings
        self.dist_chosen = option.dist != "no" or option.distload
        needs_worker = settings.ci_timeout or settings.ci_restart_on_failure
        if option.tx and not option.numprocesses:
            self.distributed = bool(self.dist_chosen or self.request.pin or settings.ci_history or needs_worker)
            if self.distributed and not self.dist_chosen:
                option.dist = "load"
        else:
            self.distributed = bool(option.numprocesses or self.request.pin or needs_worker)
        if not self.distributed:
            return
        if option.numprocesses or not option.tx or any(map(_is_local, option.tx)):
            self.local = self._survey(self.request)
        devices = len(self.local.pool.devices) if self.local else 0
        if option.numprocesses in ("auto", "logical") and devices:
            option.numprocesses = devices
        elif not option.numprocesses and not option.tx:
            option.numprocesses = devices or 1
        coverage_expects_workers(self._config)

    def _survey(self, request: DeviceRequest) -> Survey:
        if request not in self._surveys:
            self._surveys[request] = survey(*self.survey_arguments(request))
        return self._surveys[request]

    def survey_arguments(self, request: DeviceRequest) -> tuple[tuple[str, ...] | None, str, bool]:
        return request.ids, self._settings.ci_platform, request.pin

    def _pin(self, host: Survey) -> None:
        if host.pool.devices:
            self._unpin = set_variables(variables_for(self._config, host.pool, host.pool.ids[:1]))
            self._config.add_cleanup(self._unpin)

    def pytest_report_header(self) -> list[str]:
        if not (self.local and self.local.pool.devices):
            return []
        pool = self.local.pool
        return [f"ciresults: {describe_devices(self._config, pool, pool.ids if self.distributed else pool.ids[:1])}"]


def _is_local(tx: str) -> bool:
    keys = {part.partition("=")[0].rpartition("*")[2] for part in tx.split("//")}
    return "popen" in keys and "via" not in keys

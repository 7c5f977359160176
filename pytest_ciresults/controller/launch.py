"""The main process's first decisions: which devices, whether there will be workers, and who schedules them."""

from __future__ import annotations

import os
from contextlib import suppress
from enum import Enum, auto
from typing import Callable

import pytest

from ..compat.execnet import workers_inherit
from ..compat.plugins import coverage_expects_workers
from ..compat.table import Use, complaint
from ..config.settings import Settings
from ..devices.launchers import Rank, check_rank_is_known, is_scheduler
from ..devices.survey import SurveyRequest, survey
from ..util.environment import set_variables
from ..util.errors import CiResultsError
from .hosts import HostLink
from .locks import DeviceLocks
from .pinning import describe_devices, pins_by_hook, requested_devices, variables_for, widens
from .terminal import say

RESTARTS_PER_WORKER = 4  # as xdist allows with -n

_UNITS = ("loadfile", "loadscope", "loadgroup")
_ONLY_INFORM = (
    "collectonly",
    "showfixtures",
    "show_fixtures_per_test",
    "cacheshow",
    "markers",
    "help",
    "version",
)


class Mode(Enum):
    SERIAL = auto()
    """The main process runs the cases."""
    XDIST = auto()
    """xdist starts the workers, and one of its schedulers or another plugin's hands out the cases."""
    PLANNED = auto()
    """Our planner does both."""


def runs_cases(options: object) -> bool:
    return not any(getattr(options, name, None) for name in _ONLY_INFORM)


class Launch:
    def __init__(self, config: pytest.Config, settings: Settings, rank: Rank | None) -> None:
        self._config = config
        self._settings = settings
        self._unpin: Callable[[], None] = lambda: None
        self._hosts: dict[SurveyRequest, HostLink] = {}
        self.request = SurveyRequest(None, settings.ci_platform, pin=False)
        self.local: HostLink | None = None
        """None if all workers are remote."""
        self.mode = Mode.SERIAL
        self.own_devices: tuple[str, ...] = ()
        """What the main process sees, in a run without workers."""
        self.shares = False
        """Whether the planner must know of memory, or of workers without a device."""
        self.unit: str | None = None
        """The ``--dist`` mode, if it only tells our planner which cases to keep together."""
        self.notices: list[str] = []
        self.locks: DeviceLocks | None = None
        self._launcher = rank.launcher if rank and rank.is_certain else None
        """Set if a launcher has shared the devices out. Each rank would otherwise start workers on all of them."""
        if is_scheduler(os.environ):
            self._launcher = "msrun"
        # A pytest that a test starts takes no locks: its parent holds its device, and waiting could close a circle.
        if settings.ci_lock_devices and not (settings.parent and settings.parent["locks"]):
            who = settings.ci_label or f"pytest in {config.rootpath}"
            self.locks = DeviceLocks(settings.ci_lock_dir, who, lambda line: say(config, line))
            config.add_cleanup(self.locks.release_all)

    def pin_early(self) -> None:
        """A run without workers must be pinned before conftest.py loads, so also before its hooks can speak."""
        if (
            self._settings.ci_devices
            and not self._launcher
            and _stays_in_process(self._config.known_args_namespace)
        ):
            with suppress(CiResultsError):  # a hook may yet supply the devices
                self._pin(self._survey(requested_devices(self._config)))

    def decide(self) -> None:
        """Before xdist reads its options."""
        option = self._config.option
        self._unpin()
        check_rank_is_known(os.environ)
        if (
            self._launcher and os.environ.get("PMI_FD", "").isdigit()
        ):  # MPI_Init reaches MPICH's launcher through it
            workers_inherit(int(os.environ["PMI_FD"]))
        self.request = requested_devices(self._config)
        if self._launcher and self.request.pin:
            if self.locks:
                raise CiResultsError(
                    f"{self._launcher} shares out the devices; leave out --ci-lock-devices"
                )
            self.request = self.request._replace(wanted=None, pin=False)
            self.notices.append(
                f"--ci-devices is not used, as {self._launcher} shares out the devices"
            )
        self._wants_no_workers = _stays_in_process(option)
        if not self._wants_no_workers:
            self._choose_workers()
        elif hasattr(option, "numprocesses"):
            option.numprocesses = 0
        if self.locks and not self.request.pin:
            raise CiResultsError("--ci-lock-devices has no devices to lock; also pass --ci-devices")
        if self._settings.ci_restart_on_failure and self.mode is not Mode.PLANNED:
            raise CiResultsError(
                "--ci-restart-on-failure needs this plugin's scheduler; leave out --dist, -n0 and --pdb"
            )
        self._check_sharing()
        self._check_recovery()
        if self.mode is Mode.SERIAL:
            self.local = self._survey(self.request)
            self._pin(self.local)

    def _check_sharing(self) -> None:
        settings = self._settings
        asked = [
            flag
            for flag, on in [
                ("--ci-share", settings.ci_share > 1),
                ("--ci-cpu-workers", settings.ci_cpu_workers),
            ]
            if on
        ]
        self.shares = settings.shares_devices and self.mode is Mode.PLANNED and self.request.pin
        if asked and (self._launcher or self._wants_no_workers):
            self.notices.append(f"{asked[0]} is not used without this plugin's workers")
        elif asked and not self.shares:
            raise CiResultsError(
                f"{asked[0]} needs this plugin's scheduler; pass --ci-devices, and no --dist=load"
            )

    def _check_recovery(self) -> None:
        """These options often stand in an ini file. So where they cannot work, most say so and let the run go on."""
        settings, option = self._settings, self._config.option
        if settings.ci_retries and self.mode is Mode.XDIST and not self._launcher:
            raise CiResultsError(
                f"--ci-retries needs this plugin's scheduler; leave out --dist={option.dist}"
            )
        if settings.ci_retries and (self._launcher or self.mode is Mode.SERIAL):
            self.notices.append(
                f"--ci-retries is not used {f'under {self._launcher}' if self._launcher else 'without workers'}"
            )
        if self.mode is Mode.PLANNED and 0 < settings.ci_retries <= (
            getattr(option, "reruns", None) or 0
        ):
            self.notices.append(
                "--reruns uses up --ci-retries, so no retry goes to another device; raise --ci-retries"
            )
        if settings.ci_progress and self.mode is Mode.SERIAL:
            self.notices.append("--ci-progress is not used without workers")
        if settings.ci_resume and getattr(option, "dist", None) == "each":
            raise CiResultsError(
                "--ci-resume cannot tell the workers of --dist=each apart; leave one of them out"
            )
        is_own_history = settings.ci_csv and any(
            map(settings.ci_csv.is_relative_to, settings.ci_history)
        )
        if settings.ci_resume and settings.ci_shard and is_own_history:
            raise CiResultsError(
                "this run's results would change the shards before --ci-resume; keep --ci-csv out of --ci-history"
            )
        if settings.ci_logs and (lacking := complaint(Use.CAPTURE)):
            raise CiResultsError(lacking)
        if settings.ci_logs and getattr(option, "capture", None) != "fd":
            self.notices.append(
                "the logs get only tracebacks, since -s or --capture sends the output elsewhere"
            )

    def _choose_workers(self) -> None:
        option, settings = self._config.option, self._settings
        # Where someone else's scheduler is installed, it too is the user's choice.
        other_schedulers = self._config.hook.pytest_xdist_make_scheduler.get_hookimpls()
        dist_chosen = option.dist != "no" or option.distload
        # The ranks of a launcher must all run the same cases, so none may retry or leave one out by itself.
        shows_progress = (
            settings.ci_progress and not settings.parent
        )  # a nested pytest has merely inherited it
        steers = not self._launcher and (
            settings.ci_retries or settings.ci_deadline or shows_progress
        )
        wants_planner = (
            self.request.pin or settings.ci_history or settings.ci_restart_on_failure or steers
        )
        needs_worker = settings.ci_timeout or settings.ci_restart_on_failure or steers
        only_tx = option.tx and not option.numprocesses
        if not (
            needs_worker
            or (
                dist_chosen or wants_planner if only_tx else option.numprocesses or self.request.pin
            )
        ):
            return
        if not only_tx or any(map(_is_local, option.tx)):
            self.local = self._survey(self.request)
        if self.request.pin and option.dist in _UNITS and not option.distload:
            self.unit = option.dist
        may_widen = self._may_widen(
            has_remote_workers=only_tx and not all(map(_is_local, option.tx))
        )
        if may_widen and (other_schedulers or option.dist == "each"):
            scheduler = (
                f"the scheduler of {other_schedulers[0].plugin_name}"
                if other_schedulers
                else "--dist=each"
            )
            raise CiResultsError(
                f"under {scheduler} each worker sees one device, so cases that need more would skip or vanish; "
                "leave that out, or pass --ci-no-widen if the suite has no such case"
            )
        is_ours = (
            wants_planner and (self.unit or may_widen or not dist_chosen) and not other_schedulers
        )
        self.mode = Mode.PLANNED if is_ours else Mode.XDIST
        needed = [Use.OWN_WORKERS, Use.OWN_LOOP] if is_ours else []
        if is_ours or needs_worker:
            needed.append(Use.WATCHDOGS)
        if may_widen:
            needed.append(Use.MARKS)
        if lacking := complaint(*needed):
            raise CiResultsError(lacking)
        if only_tx and not dist_chosen:
            option.dist = "load"
        devices = len(self.local.facts.pool.devices) if self.local else 0
        if option.numprocesses in ("auto", "logical") and devices:
            option.numprocesses = devices
        elif not option.numprocesses and not option.tx:
            option.numprocesses = devices or 1
        if (
            only_tx and option.maxworkerrestart is None
        ):  # xdist sets none, so a crash at import would never end
            option.maxworkerrestart = str(RESTARTS_PER_WORKER * sum(map(_count, option.tx)))
        if getattr(
            option, "px", None
        ):  # by default a proxy serves one gateway at a time, and our agent is another
            option.px = [
                spec if "execmodel=" in spec else f"{spec}//execmodel=thread" for spec in option.px
            ]
        coverage_expects_workers(self._config)

    def _may_widen(self, has_remote_workers: bool) -> bool:
        """The devices of other hosts are known only after xdist has taken the options."""
        settings = self._settings
        if not (settings.ci_widen and self.request.pin):
            return False
        if self.local and widens(self._config, self.local.facts.pool):
            return True
        may_have_several = self.request.wanted is None or len(self.request.wanted) > 1
        may_hide = (
            settings.ci_platform != "cpu"
            or pins_by_hook(self._config)
            or "ci_widen" in settings.given
        )
        return has_remote_workers and may_have_several and may_hide

    def _survey(self, request: SurveyRequest) -> HostLink:
        if request not in self._hosts:
            self._hosts[request] = HostLink(survey(*request), is_local=True)
        return self._hosts[request]

    def _pin(self, host: HostLink) -> None:
        pool = host.facts.pool
        if pool.devices:
            self.own_devices = pool.combinable_ids if widens(self._config, pool) else pool.ids[:1]
            if self.locks:
                self.locks.wait_for([(host, device) for device in self.own_devices])
            self._unpin = set_variables(variables_for(self._config, pool, self.own_devices))
            self._config.add_cleanup(self._unpin)

    def all_notices(self) -> list[str]:
        return [*self.notices, *(self.local.facts.pool.notices if self.local else ())]

    def pytest_report_header(self) -> list[str]:
        lines = self.all_notices()
        if self.local and (pool := self.local.facts.pool).devices:
            in_use = self.own_devices if self.mode is Mode.SERIAL else pool.ids
            lines.insert(0, describe_devices(self._config, pool, in_use))
        return [f"ciresults: {line}" for line in lines]


def _stays_in_process(options: object) -> bool:
    processes = getattr(options, "numprocesses", 0)  # absent under `-p no:xdist`
    debugging = getattr(options, "usepdb", False) or getattr(options, "trace", False)
    return processes == 0 or (debugging and processes in (None, "auto", "logical"))


def _is_local(tx: str) -> bool:
    keys = {part.partition("=")[0].rpartition("*")[2] for part in tx.split("//")}
    return "popen" in keys and "via" not in keys


def _count(tx: str) -> int:
    times = tx.partition("*")[0]
    return int(times) if times.isdigit() else 1

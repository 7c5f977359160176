"""The main process's first decisions: which devices, which workers, and who schedules them."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from enum import Enum, auto
from typing import TYPE_CHECKING, Callable

import pytest

from ..compat.execnet import workers_inherit
from ..compat.plugins import coverage_expects_workers
from ..compat.table import Use, complaint
from ..config.conftests import load_only_shared_conftests
from ..config.options import STEPWISE_OPTIONS
from ..config.settings import Settings
from ..devices.launchers import Rank, check_rank_is_known, is_scheduler
from ..devices.survey import SurveyRequest, survey
from ..util.environment import set_variables
from ..util.errors import CiResultsError, NoDeviceError
from .hosts import HostLink
from .locks import DeviceLocks
from .pinning import describe_devices, pins_by_hook, requested_devices, variables_for, widens
from .terminal import say

if TYPE_CHECKING:
    from .slurm.job import SlurmJob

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
    """xdist starts the workers, and its scheduler or another plugin's hands out the cases."""
    PLANNED = auto()
    """Our planner does both."""


def starts_run(settings: Settings, options: object) -> bool:
    """A standalone run needs its workers even to say which cases there are."""
    informing = {name for name in _ONLY_INFORM if getattr(options, name, None)}
    return not informing or (settings.ci_standalone and informing == {"collectonly"})


class Launch:
    """Chooses a run's devices and its ``Mode``, and rewrites xdist's options to match.

    The run stays serial unless the user asks for workers, or one of our options needs them. With
    workers, our planner schedules if an option asks for what only it can do, and the user has
    chosen no other scheduler. Options that the mode cannot honour give an error or a notice.

    It is not whole when it is made, because pytest's hook order forces two steps on it:

    1. ``before_conftests`` pins a run that is sure to be serial, by the options alone, since an
       import in conftest.py may initialise a device.
    2. ``decide`` comes after that, since hooks in conftest.py may name the devices, and before
       xdist reads its options. It undoes the first step, and sets the attributes below.

    Attributes:
        mode: Who runs the cases.
        request: The devices to look for on each host.
        local: This host. None if all workers are remote.
        own_devices: What the main process sees, in a run without workers.
        shares: Whether the planner must know of memory, or of workers without a device.
        unit: The ``--dist`` mode, if it only tells our planner which cases to keep together.
        only_lists: Whether the workers of a standalone run are there for ``--collect-only``.
        slurm_job: Set if workers will run on other nodes of the job around this process.
        workers_asked: The number of ``-n``, which is then for all nodes together.
        lack_of_devices: Why this node of that job gets no worker, if it has no devices.
        notices: For the header.
    """

    def __init__(self, config: pytest.Config, settings: Settings, rank: Rank | None) -> None:
        self._config = config
        self._settings = settings
        self._unpin: Callable[[], None] = lambda: None
        self._hosts: dict[SurveyRequest, HostLink] = {}
        self.mode = Mode.SERIAL
        self.request = SurveyRequest(None, settings.ci_platform, pin=False)
        self.local: HostLink | None = None
        self.own_devices: tuple[str, ...] = ()
        self.shares = False
        self.unit: str | None = None
        self.only_lists = False
        self.slurm_job: SlurmJob | None = None
        self.workers_asked = 0
        self.lack_of_devices: NoDeviceError | None = None
        self.notices: list[str] = []
        # A launcher shares the devices out. Or else each rank would start workers on all of them.
        self._launcher = rank.launcher if rank and rank.is_certain else None
        if is_scheduler(os.environ):
            self._launcher = "msrun"
        self.locks: DeviceLocks | None = None
        # A pytest that a test starts takes no locks, as it would wait for its parent's.
        parent_has_locks = settings.parent and settings.parent["locks"]
        if settings.ci_lock_devices and not parent_has_locks:
            who = settings.ci_label or f"pytest in {config.rootpath}"
            self.locks = DeviceLocks(settings.ci_lock_dir, who, lambda line: say(config, line))
            config.add_cleanup(self.locks.release_all)

    def look_for_slurm_job(self) -> None:
        """Its time limit becomes the deadline, which the watchdog must know at its start."""
        settings = self._settings
        if not (settings.ci_devices and "SLURM_JOB_ID" in os.environ):
            return
        if self._launcher or settings.parent:
            return  # a rank or a test has only its own devices
        from .slurm.use import use_of_job

        use = use_of_job(settings)
        self.slurm_job = use.job
        self.notices += use.notices
        settings.ci_deadline = use.deadline or settings.ci_deadline

    def before_conftests(self) -> None:
        is_serial = _stays_in_process(self._config.known_args_namespace)
        if self._launcher:
            return
        if is_serial and self._settings.ci_devices:
            with suppress(CiResultsError):  # a hook may yet supply the devices
                self._pin(self._survey(requested_devices(self._config)))
        elif not is_serial and self._settings.ci_standalone:
            load_only_shared_conftests(self._config)

    def decide(self) -> None:
        option = self._config.option
        self._unpin()
        check_rank_is_known(os.environ)
        self.request = requested_devices(self._config)
        if self._launcher:
            self._defer_to_launcher()
        wants_no_workers = _stays_in_process(option)
        if self.slurm_job and (wants_no_workers or option.tx):
            self._stay_off_other_nodes(self.slurm_job, wants_no_workers)
        if self._settings.ci_standalone:
            self._prepare_standalone(wants_no_workers)
        if not wants_no_workers:
            self._choose_workers()
        elif hasattr(option, "numprocesses"):
            option.numprocesses = 0
        if self.locks and not self.request.pin:
            raise CiResultsError("--ci-lock-devices has no devices to lock; also pass --ci-devices")
        if self._settings.ci_restart_on_failure and self.mode is not Mode.PLANNED:
            raise CiResultsError(
                "--ci-restart-on-failure needs this plugin's scheduler; "
                "leave out --dist, -n0 and --pdb"
            )
        if self._settings.ci_standalone and self.mode is not Mode.PLANNED:
            raise CiResultsError("--ci-standalone needs this plugin's scheduler; leave out --dist")
        is_planned_on_devices = self.mode is Mode.PLANNED and self.request.pin
        self.shares = self._settings.shares_devices and is_planned_on_devices
        self._check_sharing(wants_no_workers)
        # These options often stand in an ini file. So where they cannot work, most only say so.
        self._check_retries()
        if self._settings.ci_progress and self.mode is Mode.SERIAL:
            self.notices.append("--ci-progress is not used without workers")
        self._check_resuming()
        self._check_logs()
        if self.mode is Mode.SERIAL:
            self.local = self._survey(self.request)
            self._pin(self.local)

    def _defer_to_launcher(self) -> None:
        descriptor = os.environ.get("PMI_FD", "")  # MPI_Init reaches MPICH's launcher through it
        if descriptor.isdigit():
            workers_inherit(int(descriptor))
        if not self.request.pin:
            return
        reason = f"{self._launcher} shares out the devices"
        if self.locks:
            raise CiResultsError(f"{reason}; leave out --ci-lock-devices")
        self.request = self.request._replace(wanted=None, pin=False)
        self.notices.append(f"--ci-devices is not used, as {reason}")
        if self._launcher == "srun":
            self.notices.append(
                "each task of this srun is a rank, and runs every case; "
                "to spread the cases over the job's devices, start pytest without srun"
            )

    def _stay_off_other_nodes(self, job: SlurmJob, wants_no_workers: bool) -> None:
        """With ``--tx``, the user has said where workers run."""
        self.slurm_job = None
        if not wants_no_workers:
            return
        here = socket.gethostname().partition(".")[0]
        if job.own_node is None and all(node.name != here for node in job.nodes):
            raise CiResultsError(
                f"this shell is on no node of Slurm job {job.id}, and -n0 or --pdb runs the cases "
                "in it; put `srun --nodes=1 --ntasks=1 --pty` before the command"
            )
        self.notices.append(f"without workers, only this node of Slurm job {job.id} is used")

    # ---- Options that the mode cannot honour ----

    def _prepare_standalone(self, wants_no_workers: bool) -> None:
        """The ini key gives way to a debugger or a launcher, which a user starts in the folder."""
        settings = self._settings
        option = self._config.option
        if wants_no_workers or self._launcher:
            if "ci_standalone" in settings.from_command_line:
                raise CiResultsError(
                    "--ci-standalone needs workers, which -n0, --pdb and launchers rule out; "
                    "go to the case's folder, and run it there without --ci-standalone"
                )
            settings.ci_standalone = False
            self.notices.append("ci_standalone is not used without this plugin's workers")
        elif any(getattr(option, name, False) for name in STEPWISE_OPTIONS):
            raise CiResultsError(
                "--sw needs all cases in one process; with --ci-standalone use --lf"
            )
        elif option.collectonly:
            self.only_lists = True
            option.collectonly = False  # or xdist would start no workers

    def _check_sharing(self, wants_no_workers: bool) -> None:
        if self._settings.ci_share > 1:
            flag = "--ci-share"
        elif self._settings.ci_cpu_workers:
            flag = "--ci-cpu-workers"
        else:
            return
        if self._launcher or wants_no_workers:
            self.notices.append(f"{flag} is not used without this plugin's workers")
        elif not self.shares:
            raise CiResultsError(
                f"{flag} needs this plugin's scheduler; pass --ci-devices, and no --dist=load"
            )

    def _check_retries(self) -> None:
        retries = self._settings.ci_retries
        option = self._config.option
        if not retries:
            return
        if self._launcher:
            self.notices.append(f"--ci-retries is not used under {self._launcher}")
        elif self.mode is Mode.SERIAL:
            self.notices.append("--ci-retries is not used without workers")
        elif self.mode is Mode.XDIST:
            raise CiResultsError(
                f"--ci-retries needs this plugin's scheduler; leave out --dist={option.dist}"
            )
        reruns = getattr(option, "reruns", None) or 0
        if self.mode is Mode.PLANNED and retries <= reruns:
            self.notices.append(
                "--reruns uses up --ci-retries, so no retry goes to another device; "
                "raise --ci-retries"
            )

    def _check_resuming(self) -> None:
        settings = self._settings
        if not settings.ci_resume:
            return
        if getattr(self._config.option, "dist", None) == "each":
            raise CiResultsError(
                "--ci-resume cannot tell the workers of --dist=each apart; leave one of them out"
            )
        if settings.ci_shard and settings.is_csv_in_history:
            raise CiResultsError(
                "this run's results would change the shards before --ci-resume; "
                "keep --ci-csv out of --ci-history"
            )

    def _check_logs(self) -> None:
        if not self._settings.ci_logs:
            return
        if lacking := complaint(Use.CAPTURE):
            raise CiResultsError(lacking)
        if getattr(self._config.option, "capture", None) != "fd":
            self.notices.append(
                "the logs get only tracebacks, since -s or --capture sends the output elsewhere"
            )

    # ---- Workers ----

    def _choose_workers(self) -> None:
        """Leaves the run serial if nothing asks for workers."""
        option = self._config.option
        settings = self._settings
        pins = self.request.pin
        dist_chosen = option.dist != "no" or option.distload
        only_tx = bool(option.tx) and not option.numprocesses
        needs_planner = self._needs_own_scheduler()
        wants_planner = needs_planner or pins or settings.ci_history
        needs_worker = needs_planner or settings.ci_timeout
        asks_for_workers = option.numprocesses or pins
        if only_tx:  # without --dist, xdist itself ignores --tx
            asks_for_workers = dist_chosen or wants_planner
        if not (needs_worker or asks_for_workers):
            return
        if self.slurm_job:
            self._survey_own_node(self.slurm_job)
        elif not only_tx or any(map(_is_local, option.tx)):
            self.local = self._survey(self.request)
        if pins and option.dist in _UNITS and not option.distload:
            self.unit = option.dist
        has_remote_workers = only_tx and not all(map(_is_local, option.tx))
        may_widen = self._may_widen(has_remote_workers or self.slurm_job is not None)
        # Where someone else's scheduler is installed, it too is the user's choice.
        other_schedulers = self._config.hook.pytest_xdist_make_scheduler.get_hookimpls()
        if may_widen and other_schedulers:
            raise _cannot_widen(f"the scheduler of {other_schedulers[0].plugin_name}")
        if may_widen and option.dist == "each":
            raise _cannot_widen("--dist=each")
        may_plan = (self.unit or may_widen or not dist_chosen) and not other_schedulers
        self.mode = Mode.PLANNED if wants_planner and may_plan else Mode.XDIST
        self._check_compatibility(needs_watchdogs=bool(needs_worker), may_widen=may_widen)
        if only_tx and not dist_chosen:
            option.dist = "load"
        self._set_up_xdist(only_tx)
        coverage_expects_workers(self._config)

    def _needs_own_scheduler(self) -> bool:
        """Whether an option works only if our scheduler hands the cases to a worker."""
        settings = self._settings
        if settings.ci_restart_on_failure or settings.ci_standalone:
            return True
        if self._launcher:
            return False  # its ranks must all run the same cases, so none may retry or skip one
        # A nested pytest has merely inherited --ci-progress.
        shows_progress = settings.ci_progress and not settings.parent
        return bool(settings.ci_retries or settings.ci_deadline or shows_progress)

    def _check_compatibility(self, needs_watchdogs: bool, may_widen: bool) -> None:
        """Whether the installed pytest and xdist have the non-public parts that the run uses."""
        needed = []
        if self.mode is Mode.PLANNED:
            needed += [Use.OWN_WORKERS, Use.OWN_LOOP, Use.WATCHDOGS]
        elif needs_watchdogs:
            needed.append(Use.WATCHDOGS)
        if self._settings.ci_standalone:
            needed.append(Use.STANDALONE)
        if self.slurm_job:
            needed.append(Use.SLURM)
        if may_widen:
            needed.append(Use.MARKS)
        if lacking := complaint(*needed):
            raise CiResultsError(lacking)

    def _set_up_xdist(self, only_tx: bool) -> None:
        option = self._config.option
        devices = len(self.local.facts.pool.devices) if self.local else 0
        if self.slurm_job:  # the real number is known once the nodes have been asked
            self.workers_asked = option.numprocesses if isinstance(option.numprocesses, int) else 0
            option.numprocesses = 1
        elif option.numprocesses in ("auto", "logical") and devices:
            option.numprocesses = devices
        elif not option.numprocesses and not option.tx:
            option.numprocesses = devices or 1
        if only_tx and option.maxworkerrestart is None:
            # xdist sets no limit here, so a crash at import would never end.
            option.maxworkerrestart = str(RESTARTS_PER_WORKER * sum(map(_count, option.tx)))
        if getattr(option, "px", None):
            # By default a proxy serves one gateway at a time, and our host agent is another.
            option.px = [
                spec if "execmodel=" in spec else f"{spec}//execmodel=thread" for spec in option.px
            ]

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

    # ---- This host's devices ----

    def _survey(self, request: SurveyRequest) -> HostLink:
        if request not in self._hosts:
            self._hosts[request] = HostLink(survey(*request), is_local=True)
        return self._hosts[request]

    def _survey_own_node(self, job: SlurmJob) -> None:
        if job.own_node is None:
            return
        try:
            facts = survey(*self.request)
        except NoDeviceError as lack:
            self.lack_of_devices = lack
        else:
            self.local = HostLink(facts._replace(name=job.own_node), is_local=True)

    def _pin(self, host: HostLink) -> None:
        pool = host.facts.pool
        if pool.devices:
            self.own_devices = pool.combinable_ids if widens(self._config, pool) else pool.ids[:1]
            if self.locks:
                self.locks.wait_for([(host, device) for device in self.own_devices])
            self._unpin = set_variables(variables_for(self._config, pool, self.own_devices))
            self._config.add_cleanup(self._unpin)

    def all_notices(self) -> list[str]:
        of_pool = self.local.facts.pool.notices if self.local else ()
        return [*self.notices, *of_pool]

    def pytest_report_header(self) -> list[str]:
        lines = self.all_notices()
        pool = self.local.facts.pool if self.local else None
        if pool and pool.devices and not self.slurm_job:  # which lists all its nodes together
            in_use = self.own_devices if self.mode is Mode.SERIAL else pool.ids
            lines.insert(0, describe_devices(self._config, pool, in_use))
        return [f"ciresults: {line}" for line in lines]


def _cannot_widen(scheduler: str) -> CiResultsError:
    return CiResultsError(
        f"under {scheduler} each worker sees one device, so cases that need more would skip or "
        "vanish; leave that out, or pass --ci-no-widen if the suite has no such case"
    )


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

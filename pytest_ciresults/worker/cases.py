"""Running cases in this process, and telling the dispatcher what only this process knows of them."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Callable

import pytest

from ..compat.plugins import cancel_pytest_timeout
from ..compat.pytest import crash_message, run_only_once, skip_reason, tear_down_for, warn
from ..config.settings import settings_of
from ..protocol import messages
from ..protocol.reports import SHARED_TEARDOWNS
from ..protocol.watchdog import FAMILY_VARIABLE
from ..protocol.worker_config import Connection, Role, View, WorkerConfig
from ..util.clock import now
from .catalog import Catalog
from .fixtures import WORTH_TELLING, FixtureTimer
from .placement import place
from .plans import Plan, Plans, Refusals

if TYPE_CHECKING:
    from .clocks import Clocks
    from .logs import Logs
    from .memory import MemoryMeter
    from .selection import ResumeSelection, ShardSelection

_RUN_LEVEL_HOOKS = ("environment", "devices", "device_env", "device_healthy", "case_finished")
_NOTHING = messages.Holding(0, {})


def run_cases_here(config: pytest.Config, connection: Connection | WorkerConfig) -> None:
    """Register all that this process needs for its part in the run."""
    register, shard = config.pluginmanager.register, settings_of(config).ci_shard
    worker_config = connection.config if isinstance(connection, Connection) else connection
    sharding = resuming = None
    if worker_config.is_fresh:
        from .selection import FreshSelection

        register(
            FreshSelection(config, worker_config.cases, may_widen=worker_config.view is View.SOME)
        )
    elif shard and worker_config.run.shard_timings and not worker_config.has_own_collection:
        from .selection import ShardSelection

        register(sharding := ShardSelection(*shard, worker_config.run.shard_timings))
    if (
        worker_config.run.done is not None
        and not worker_config.is_fresh
        and not worker_config.has_own_collection
    ):
        from .selection import ResumeSelection

        register(resuming := ResumeSelection(worker_config.run.done))
    if worker_config.has_own_collection:
        from .selection import NarrowCollection

        register(NarrowCollection())
    if (
        not isinstance(connection, Connection) or worker_config.host is None
    ):  # as under --collect-only
        return
    connection.link.send(place(config, worker_config))
    register(cases := Cases(config, connection, sharding, resuming))
    register(FixtureTimer(lambda: cases.running, cases.fixture_used))
    if worker_config.run.doubts_skips:
        from .skips import OrdinarySkips

        register(OrdinarySkips())
    if worker_config.asks_for_cases:
        from .loop import AskingLoop

        register(AskingLoop(connection, cases))


class Cases:
    def __init__(
        self,
        config: pytest.Config,
        connection: Connection,
        sharding: ShardSelection | None,
        resuming: ResumeSelection | None,
    ) -> None:
        self._config = config
        self._worker_config, self._link, self._environment, guard, self._imports = connection
        self._sharding, self._resuming = sharding, resuming
        self._logs: Logs | None = None
        if folder := (settings := settings_of(config)).ci_logs:
            from .logs import Logs

            self._logs = Logs(
                config, folder, settings.ci_logs_keep == "all", self._worker_config.rank
            )
            config.pluginmanager.register(self._logs)
        self.meter: MemoryMeter | None = None
        if settings.measures_memory and self._worker_config.devices:
            from .memory import MemoryMeter

            config.pluginmanager.register(meter := MemoryMeter(config, self._worker_config))
            self.meter = meter
        self._clocks: Clocks | None = None
        if guard:
            from .clocks import Clocks

            self._clocks = Clocks(guard, settings_of(config).ci_timeout)
        self._hooks_in_time = self._run_level_hooks()
        self._pid = self._pid_of_case = os.getpid()
        self._as_collected: list[pytest.Item] = []
        self._catalog = Catalog(config, ())
        self.plans: Plans
        """Set once the cases are collected."""
        self._plan = Plan()
        self._attempts = 0
        self._is_used = False
        self._set_up_here: set[str] = set()
        self._torn_down_for_others: list[str] = []
        """The keys of the shared fixtures that the running case has torn down, and that earlier cases have used."""
        self.running: pytest.Item | None = None
        self.after_fresh: Callable[[pytest.Item, pytest.Item | None, bool], None] = _tear_down
        """Leaves this process's own fixtures ready for the next case. It is told whether the case failed."""

    # ---- Collection ----

    def _run_level_hooks(self) -> set[tuple[str, str]]:
        # A serial run has every conftest.py by the time that a case finishes.
        names = _RUN_LEVEL_HOOKS if settings_of(self._config).in_worker else _RUN_LEVEL_HOOKS[:-1]
        hooks = (getattr(self._config.hook, f"pytest_ciresults_{name}") for name in names)
        return {(hook.name, each.plugin_name) for hook in hooks for each in hook.get_hookimpls()}

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        self._environment = self._environment or dict(os.environ)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            message = crash_message(report) if report.failed else skip_reason(report)
            self._link.send(messages.NotCollected(report.nodeid, report.failed, message))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        self._as_collected = list(items)
        return (yield)

    # The worker is still starting until every other plugin is done.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        config, worker_config, items = self._config, self._worker_config, session.items
        if (
            worker_config.view is View.SOME and not worker_config.is_fresh and sys.exc_info()[1]
        ):  # a hook has refused to go on
            return
        for hook, file in sorted(self._run_level_hooks() - self._hooks_in_time):
            warn(
                config,
                f"{hook} is not used: this file loads too late. Move the hook to the top-level conftest.py.",
                file,
            )
        catalog = self._catalog = Catalog(config, items)
        plans = self.plans = Plans(config, worker_config, catalog, items)
        if plans.cut_off:
            from .skips import HiddenDependencies

            config.pluginmanager.register(HiddenDependencies(plans.cut_off))
        # Ranks are judged by their real outcomes, and the controller excuses the verdict.
        if plans.quarantine and worker_config.role is not Role.RANK:
            from .quarantine import ExcusedFailures

            config.pluginmanager.register(ExcusedFailures(plans.quarantine, self._is_quarantined))
        if any(plan.refusal for plan in plans.all):
            config.pluginmanager.register(Refusals(plans.of))
        shard = self._sharding.shard if self._sharding else None
        if worker_config.asks_for_cases and not worker_config.is_fresh:
            collected = catalog.for_planner(worker_config, shard, self._as_collected, plans.address)
        else:
            collected = messages.Collected(len(items), shard)
        resumed = self._resuming.resumed if self._resuming else None
        unmatched = plans.unmatched(self._as_collected)
        self._link.send(
            collected._replace(imports=self._imports(), resumed=resumed, unmatched=unmatched)
        )
        if self.meter:
            self._link.send(self.meter.first_holding(collected))
        if self._clocks:
            self._clocks.end_attempt()

    @pytest.hookimpl(trylast=True, wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        self._hand_back()
        return (yield)

    def _is_quarantined(self) -> bool:
        return self.running is not None and self._plan.quarantined

    def _hand_back(self) -> None:
        """xdist's own loop may wait for its scheduler now, and does not say so. Ours says when it waits."""
        if self._clocks and not self._worker_config.asks_for_cases:
            self._clocks.wait()

    # ---- One case ----

    # Not logstart and logfinish, which come once for each attempt that another plugin makes.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if self.running is not None:  # another plugin runs the protocol again from within
            return (yield)
        if os.getpid() != self._pid:  # a fork that has strayed into pytest, as from an import
            os._exit(0)
        plan = self.plans.of(item)
        if (
            item in self.plans.retried
            and self._is_used
            and not (self._worker_config.is_fresh or plan.refusal)
        ):
            plan = plan._replace(fresh=True)
        self.running, self._plan, self._attempts = item, plan, 0
        self._is_used, self._set_up_here, self._torn_down_for_others = True, set(), []
        file, line, _ = item.location
        catalog, line = self._catalog, None if line is None or line < 0 else line + 1
        case, level = catalog.positions.get(item, -1), catalog.levels.get(item, "")
        nodeid = catalog.nodeid(item)
        log = self._logs.begin(nodeid) if self._logs and not plan.fresh else ""
        self._link.send(
            messages.Started(
                case,
                nodeid,
                file,
                line,
                level,
                plan.devices,
                plan.retries,
                plan.quarantined,
                log,
                plan.memory,
            )
        )
        if self._worker_config.waits_for_receipts:
            with self.waiting():
                self._link.wait_for_receipt()
        began = now()
        if self._clocks:
            self._clocks.begin_attempt(0.0 if self._plan.fresh else self._plan.timeout)
        if self.meter and not plan.fresh:
            self.meter.begin(case, nodeid)
        handled = yield
        self.running = None
        if self._clocks:
            self._clocks.end_attempt()
        if self._logs:
            self._logs.end()
        peak, holding = self.meter.end() if self.meter else (None, _NOTHING)
        self._link.send(messages.Ended(now() - began, peak))
        if self._worker_config.run.shares:
            self._link.send(holding)
        self._hand_back()
        if (
            self._link.told_to_leave and not self._worker_config.asks_for_cases
        ):  # the only way out of xdist's own loop
            item.session.shouldstop = "a worker had to leave its device"
        return handled

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self._attempts += 1
        if self._attempts > 1 and self.running and not self._plan.fresh:
            self._link.send(messages.Restarted())
            if self._logs:
                self._link.send(
                    messages.Logging([self._logs.begin(self._catalog.nodeid(self.running))])
                )
            if self._clocks:
                self._clocks.begin_attempt(self._plan.timeout)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._pid_of_case = os.getpid()  # pytest-forked runs the whole case in a fork

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if os.getpid() != self._pid_of_case:
            _end_fork_of_test(call)
        elif self._clocks:
            self._clocks.hold_if_overdue()
        return self._with_shared_teardowns((yield))

    def _with_shared_teardowns(self, report: pytest.TestReport) -> pytest.TestReport:
        if self._torn_down_for_others and report.failed and report.when != "call":
            setattr(report, SHARED_TEARDOWNS, list(self._torn_down_for_others))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logfinish(self) -> None:
        if self._clocks:
            self._clocks.end_attempt()

    def fixture_used(self, timed: messages.FixtureTimed) -> None:
        if timed.phase == "setup":
            self._set_up_here.add(timed.key)
        elif timed.key not in self._set_up_here:
            self._torn_down_for_others.append(timed.key)
        if timed.phase == "setup" or timed.seconds >= WORTH_TELLING:
            self._link.send(timed)
        if self.meter:
            self.meter.fixture_used(timed)

    def waiting(self) -> AbstractContextManager[None]:
        """For waiting on the controller, which is not the case's fault."""
        return self._clocks.waiting() if self._clocks else nullcontext()

    # ---- A case that needs a process of its own ----

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_elsewhere(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not self._plan.fresh:
            # A rank that went on to a second attempt would be alone there, and retries must not multiply.
            return (
                run_only_once(item, nextitem)
                if self._worker_config.rank is not None or item in self.plans.retried
                else None
            )
        cancel_pytest_timeout(item)  # the fresh process keeps that time itself
        environment = {**dict.fromkeys(os.environ), **(self._environment or {})}
        address = self.plans.address(item)._replace(
            is_alone=self.meter is None or self.meter.is_alone
        )
        environment.pop(
            FAMILY_VARIABLE, None
        )  # or our watchdog would take that process's watchdog for one of ours
        self._link.send(
            messages.RunFresh(address, environment, str(self._config.invocation_params.dir))
        )
        with self.waiting():
            while not isinstance(answer := self._link.receive(), messages.FreshEnded):
                pass  # `Leave` takes effect after this case
        if answer.interruption:
            raise _as_exception(answer.interruption)
        item.session.shouldfail = item.session.shouldfail or answer.stop or False
        if self._clocks:
            self._clocks.begin_attempt(self._plan.timeout)
        own_teardown = pytest.CallInfo.from_call(
            lambda: self.after_fresh(item, None if answer.stop else nextitem, answer.failed),
            "teardown",
            reraise=(KeyboardInterrupt, pytest.exit.Exception),
        )
        if own_teardown.excinfo:
            report = pytest.TestReport.from_item_and_call(item, own_teardown)
            item.ihook.pytest_runtest_logreport(report=self._with_shared_teardowns(report))
        return True


def _tear_down(item: pytest.Item, nextitem: pytest.Item | None, failed: bool) -> None:
    tear_down_for(item, nextitem)


def _as_exception(interruption: messages.Finishing) -> BaseException:
    if interruption.cause == "exit":
        return pytest.exit.Exception(interruption.details, interruption.status)
    return KeyboardInterrupt()


def _end_fork_of_test(call: pytest.CallInfo[None]) -> None:
    """A test has forked, and the child has come back into pytest. It would run the rest of the suite again."""
    phases = ("pytest_runtest_setup", "pytest_runtest_call", "pytest_runtest_teardown")
    if any(frame.f_code.co_name in phases for frame, _ in traceback.walk_stack(None)):
        return  # this is the report of a subtest, and the child is still in the test's own code
    error = call.excinfo and call.excinfo.value
    if isinstance(error, SystemExit) and not isinstance(error.code, str):
        os._exit(error.code or 0)
    if error is not None:
        traceback.print_exception(type(error), error, error.__traceback__)
    os._exit(error is not None)

"""Meeting a case's needs in the process that was handed it, or saying why they cannot be met."""

from __future__ import annotations

import os
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, Callable, NamedTuple

import pytest

from ..config.settings import settings_of
from ..guardian.guards import WorkerGuard
from ..placement import variables_for
from ..util.text import counted
from ..workers.briefing import Briefing
from .batches import ALL_DEVICES
from .needs import Needs, needs_of

if TYPE_CHECKING:
    from .fresh import FreshRunner


class Plan(NamedTuple):
    timeout: float = 0.0
    fresh: bool = False
    devices: tuple[str, ...] = ()
    """For the fresh process, where they are not this one's."""
    refusal: str | None = None
    skip: bool = False


class Demands:
    """``guard`` is None in the main process."""

    def __init__(self, config: pytest.Config, briefing: Briefing, guard: WorkerGuard | None) -> None:
        self._config = config
        self._settings = settings_of(config)
        self._briefing = briefing
        self._guard = guard
        self.needs: dict[pytest.Item, Needs] = {}
        self.runner: FreshRunner | None = None
        self.environment: Mapping[str, str] = {}
        """What a new worker would start with."""
        self.on_devices: Callable[[str, tuple[str, ...]], None] = lambda nodeid, devices: None
        """Told of each case that runs on other devices than this process's."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        self.environment = self.environment or dict(os.environ)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.needs = needs_of(session.items)
        usual = self._plan(Needs())
        plans = {item: self._plan(needs) for item, needs in self.needs.items()}
        if self._guard and self._briefing.sole_case:
            self._guard.limit(0)  # start-up is over
        if {usual, *plans.values()} == {Plan()}:
            return  # most runs, which then pay nothing per case
        if usual.fresh or any(plan.fresh for plan in plans.values()):
            from .fresh import FreshRunner

            self.runner = FreshRunner(self._config, self._briefing, self.environment)
        for item, plan in plans.items():
            if plan.devices:
                self.on_devices(item.nodeid, plan.devices)
        self._config.pluginmanager.register(_Enforcer(self, plans, usual, self._guard))

    def timeout_of(self, needs: Needs) -> float:
        return self._settings.ci_timeout if needs.timeout is None else needs.timeout

    def _plan(self, needs: Needs) -> Plan:
        config, timeout = self._config, self.timeout_of(needs)
        if needs.mistake:
            return Plan(refusal=needs.mistake)
        if self._briefing.sole_case:
            return Plan(timeout)
        plan = self._for_devices(needs.devices)
        if plan.refusal:
            return plan
        if not plan.devices and (config.getoption("usepdb", False) or config.getoption("trace", False)):
            return Plan()  # the debugger needs the case here, and must not be timed
        isolate = self._settings.ci_isolate if needs.isolate is None else needs.isolate
        fresh = bool(plan.devices or isolate or (timeout and not self._briefing.replaceable))
        if fresh and not hasattr(config.option, "dist"):
            return Plan(refusal="this case needs a process of its own, which takes xdist; leave out -p no:xdist")
        return plan._replace(timeout=timeout, fresh=fresh)

    def _for_devices(self, need: int) -> Plan:
        pool, settings = self._briefing.host.pool.ids, self._settings
        if need in (0, 1) or (need == ALL_DEVICES and not pool):  # an unpinned process sees all there is
            return Plan()
        wanted = "all devices of a host" if need == ALL_DEVICES else f"{need} devices"
        if not pool:
            reason = "none are named; pass --ci-devices"
        elif need > len(pool):
            reason = f"this host has {counted(len(pool), 'device')}"
        elif self._briefing.scheduled:  # it hands a worker only those that no host can serve
            reason = "no host has that many left"
        elif self._guard:
            return Plan(refusal=f"this case needs {wanted}, which --dist cannot give it; leave --dist out")
        elif settings.ci_lock_devices and len(pool) > 1:
            return Plan(refusal=f"this case needs {wanted}, and without workers only one is locked; leave -n0 out")
        else:
            return Plan(devices=pool if need == ALL_DEVICES else pool[:need])
        advice = "" if settings.ci_skip_unmet else ". To skip such cases, pass --ci-skip-unmet"
        return Plan(refusal=f"this case needs {wanted}, and {reason}{advice}", skip=settings.ci_skip_unmet)

    def run_fresh(self, item: pytest.Item, nextitem: pytest.Item | None, plan: Plan) -> None:
        assert self.runner
        variables = variables_for(self._config, self._briefing.host.pool, plan.devices) if plan.devices else {}
        self.runner.run(item, nextitem, plan.timeout, plan.devices or self._briefing.devices, variables)


class _Enforcer:
    def __init__(
        self, demands: Demands, plans: dict[pytest.Item, Plan], usual: Plan, guard: WorkerGuard | None
    ) -> None:
        self._demands = demands
        self._plans = plans
        self._usual = usual
        self._guard = guard
        self._plan = usual

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        self._plan = self._plans.get(item, self._usual)
        if not self._plan.fresh:
            return None
        self._demands.run_fresh(item, nextitem, self._plan)
        return True

    # Per attempt. The limit starts after the controller has been told of the case, and ends before the next.

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logstart(self) -> None:
        if self._guard and self._plan.timeout and not self._plan.fresh:
            self._guard.limit(self._plan.timeout)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logfinish(self) -> None:
        if self._guard and self._plan.timeout:
            self._guard.limit(0)

    # After pytest has looked at skip marks, and before any fixture.
    def pytest_runtest_setup(self) -> None:
        if self._plan.refusal and self._plan.skip:
            pytest.skip(self._plan.refusal)
        if self._plan.refusal:
            pytest.fail(self._plan.refusal, pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._plan.refusal and not self._plan.skip and vars(report).pop("wasxfail", None) is not None:
            report.outcome = "failed" if report.when == "setup" else report.outcome  # xfail expects the test's failure
        return report

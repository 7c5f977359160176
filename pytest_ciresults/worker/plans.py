"""How this process meets a case's needs, or why it cannot."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Callable, NamedTuple

import pytest

from ..compat.table import Use, complaint
from ..config.markers import Needs
from ..config.settings import settings_of
from ..devices.launchers import Rank
from ..devices.pool import Pool
from ..protocol.worker_config import Address, WorkerConfig
from ..util.amounts import Amount, in_binary_units
from ..util.text import counted

if TYPE_CHECKING:
    from ..config.quarantine import Entry, Quarantine
    from .catalog import Catalog


class Plan(NamedTuple):
    timeout: float = 0.0
    fresh: bool = False
    devices: tuple[str, ...] = ()
    """For the fresh process, where they are not this one's."""
    refusal: str | None = None
    skip: bool = False
    """Whether the refusal is a skip, and not an error."""
    retries: int = 0
    quarantined: bool = False
    memory: int | None = None


def timeout_of(config: pytest.Config, needs: Needs) -> float:
    return settings_of(config).ci_timeout if needs.timeout is None else needs.timeout


def is_isolated(config: pytest.Config, needs: Needs) -> bool:
    return bool(needs.ranks) or (
        settings_of(config).ci_isolate if needs.isolate is None else needs.isolate
    )


def plan_for(
    config: pytest.Config, worker_config: WorkerConfig, needs: Needs, quarantined: bool = False
) -> Plan:
    retries = (
        settings_of(config).ci_retries * worker_config.asks_for_cases
        if needs.retries is None
        else needs.retries
    )
    in_company = (
        worker_config.run.launched and worker_config.run.launched.is_certain
    )  # a rank cannot go to another process alone
    if quarantined or in_company or _is_debugging(config):
        retries = 0
    # Only our planner can take a case elsewhere after it has failed, and only a worker may crash.
    must_be_apart = (retries and not worker_config.asks_for_cases) or (
        quarantined and not (worker_config.is_replaceable or in_company)
    )
    if must_be_apart and hasattr(config.option, "dist"):
        needs = needs._replace(isolate=True)
    plan = _placed(config, worker_config, needs)
    if needs.memory and needs.devices != 0 and not plan.refusal:
        plan = _with_memory(config, worker_config, plan, needs.memory)
    return plan._replace(retries=0 if plan.refusal else retries, quarantined=quarantined)


def _with_memory(
    config: pytest.Config, worker_config: WorkerConfig, plan: Plan, memory: Amount
) -> Plan:
    """The planner of shared devices gives a case a device that is too small only if it has no other."""
    assert worker_config.host
    stated = settings_of(config).ci_device_memory
    sizes = _sizes(worker_config.host.pool, stated)
    own = min(
        (sizes[each] for each in plan.devices or worker_config.devices if each in sizes), default=0
    )
    largest = max(sizes.values(), default=max(stated, default=0))
    limit = own if worker_config.run.shares else largest
    if limit and memory.bytes > limit:
        lack = f"the largest device has {in_binary_units(largest)}"
        if memory.bytes <= largest:
            lack = f"too few devices with that much are left; this one has {in_binary_units(own)}"
        return _unmet(config, f"{in_binary_units(memory.bytes)} of memory, and {lack}")
    return plan._replace(memory=memory.of(own or largest) if memory.bytes or largest else None)


@cache
def _sizes(pool: Pool, stated: tuple[int, ...]) -> dict[str, int]:
    from ..devices.memory import capacities

    return (
        {device: capacity.size for device, capacity in capacities(pool, stated).items()}
        if pool.ids
        else {}
    )


def _is_debugging(config: pytest.Config) -> bool:
    return bool(config.getoption("usepdb", False) or config.getoption("trace", False))


def _placed(config: pytest.Config, worker_config: WorkerConfig, needs: Needs) -> Plan:
    timeout = timeout_of(config, needs)
    if needs.mistake:
        return Plan(refusal=needs.mistake)
    if (
        worker_config.run.launched
        and not worker_config.devices
        and (needs.ranks or needs.devices not in (None, 0, 1))
    ):
        if refusal := _unmet_under_launcher(worker_config.run.launched, needs):
            return _unmet(config, refusal)
        needs = needs._replace(devices=None, ranks=None)  # the launcher has met them
    if worker_config.is_fresh and needs.ranks and worker_config.rank is None:
        return Plan(
            refusal="a case with ranks=True has processes of its own, so pytest-dependency cannot tie it"
        )
    if worker_config.is_fresh and not (
        isinstance(needs.devices, int) and needs.devices > max(len(worker_config.devices), 1)
    ):
        return Plan(timeout)
    plan = _for_devices(config, worker_config, needs)
    if plan.refusal:
        return plan
    if not (plan.devices or needs.ranks) and _is_debugging(config):
        return Plan()  # the debugger needs the case here, and must not be timed
    fresh = bool(
        plan.devices or is_isolated(config, needs) or (timeout and not worker_config.is_replaceable)
    )
    if fresh and not hasattr(config.option, "dist"):
        return Plan(
            refusal="this case needs a process of its own, which takes xdist; leave out -p no:xdist"
        )
    if fresh and (lacking := complaint(Use.OWN_WORKERS, Use.OWN_LOOP, Use.WATCHDOGS, Use.WAKING)):
        return Plan(refusal=lacking)
    return plan._replace(timeout=timeout, fresh=fresh)


def _for_devices(config: pytest.Config, worker_config: WorkerConfig, needs: Needs) -> Plan:
    assert worker_config.host
    need, pool, settings = (
        needs.devices,
        worker_config.host.pool.combinable_ids,
        settings_of(config),
    )
    is_pinned = bool(worker_config.host.pool.ids)
    if (
        len(worker_config.devices) > 1
        and not settings.in_worker
        and (need == 1 or (needs.ranks and not need))
    ):
        return Plan(devices=worker_config.devices[:1])
    if (
        need is None or need in (0, 1) or (need == "all" and not (is_pinned or needs.ranks))
    ):  # it sees all there is
        return Plan()
    wanted = "all devices of a host" if need == "all" else f"{need} devices"
    if not is_pinned:
        reason = "none are named; pass --ci-devices"
    elif len(pool) < len(worker_config.host.pool.ids) and len(pool) < (
        1 if need == "all" else need
    ):
        reason = (
            f"this host has {counted(len(pool), 'whole device')}, and MIG slices cannot be combined"
        )
    elif need != "all" and need > len(pool):
        reason = f"this host has {counted(len(pool), 'device')}"
    elif (
        worker_config.asks_for_cases
    ):  # the planner hands a warm worker only those that no host can serve
        reason = "no host has that many left"
    elif settings.in_worker:
        return Plan(
            refusal=f"this case needs {wanted}, which this --dist cannot give it; leave --dist out"
        )
    elif settings.ci_lock_devices and len(pool) > len(worker_config.devices):
        return Plan(
            refusal=f"this case needs {wanted}, and without workers only one is locked; leave -n0 out"
        )
    else:
        return Plan(devices=pool if need == "all" else pool[:need])
    return _unmet(config, f"{wanted}, and {reason}")


def _unmet_under_launcher(rank: Rank, needs: Needs) -> str | None:
    need = needs.devices or 1
    if need == "all" or need == rank.size or (need < rank.size and not needs.ranks):
        return None
    return f"{counted(need, 'rank' if needs.ranks else 'device')}, and {rank.launcher} has started {rank.size} ranks"


def _unmet(config: pytest.Config, what: str) -> Plan:
    skip = settings_of(config).ci_skip_unmet
    advice = "" if skip else ". To skip such cases, pass --ci-skip-unmet"
    return Plan(refusal=f"this case needs {what}{advice}", skip=skip)


class Plans:
    """The plans of all cases that this process has collected."""

    def __init__(
        self,
        config: pytest.Config,
        worker_config: WorkerConfig,
        catalog: Catalog,
        items: Sequence[pytest.Item],
    ) -> None:
        self._config, self._catalog = config, catalog
        self._usual = plan_for(config, worker_config, Needs())
        self._own = {
            item: plan_for(config, worker_config, needs) for item, needs in catalog.needs.items()
        }
        self.quarantine: Quarantine | None = None
        self.retried = {
            item for item, address in zip(items, worker_config.cases) if address.is_retry
        }
        """The cases that are here because they have failed."""
        self.cut_off = {
            item for item, address in zip(items, worker_config.cases) if address.is_cut_off
        }
        """The cases that may depend on one in another process, whose result pytest-dependency cannot see."""
        if worker_config.run.quarantine:
            from ..config.quarantine import Quarantine

            self.quarantine = Quarantine(worker_config.run.quarantine)
            for item in (item for item in items if self.quarantine.covers(catalog.nodeid(item))):
                self._own[item] = plan_for(
                    config, worker_config, catalog.needs.get(item, Needs()), quarantined=True
                )
        if not worker_config.asks_for_cases and any(
            plan.retries or plan.quarantined for plan in self._own.values()
        ):
            # What depends on a case in a fresh process would skip, which is worse than no retry, or than a crash.
            for item in catalog.order().chains.keys() & self._own.keys():
                plan = plan_for(
                    config, worker_config, catalog.needs.get(item, Needs())._replace(retries=0)
                )
                self._own[item] = plan._replace(quarantined=self._own[item].quarantined)
        is_planned = worker_config.asks_for_cases and worker_config.devices
        if not (is_planned or worker_config.is_fresh) and config.pluginmanager.has_plugin(
            "dependency"
        ):
            self.cut_off = self._of_split_chains()

    def of(self, item: pytest.Item) -> Plan:
        return self._own.get(item, self._usual)

    @property
    def all(self) -> list[Plan]:
        return [self._usual, *self._own.values()]

    def address(self, item: pytest.Item) -> Address:
        plan, address = self.of(item), self._catalog.address(item)
        return address._replace(
            retries=plan.retries,
            quarantined=plan.quarantined,
            is_retry=item in self.retried,
            is_cut_off=item in self.cut_off,
        )

    def unmatched(self, collected: Sequence[pytest.Item]) -> list[Entry]:
        """The entries of the quarantine that name none of the cases, whether selected or not."""
        return (
            self.quarantine.unmatched(map(self._catalog.nodeid, collected))
            if self.quarantine
            else []
        )

    def _of_split_chains(self) -> set[pytest.Item]:
        """Only our planner, with devices to give, can put a chain into one fresh process."""
        if not any(plan.fresh for plan in self.all):
            return set()
        order = self._catalog.order()
        split = {chain for item, chain in order.chains.items() if self.of(item).fresh}
        return {item for item in order.dependent if order.chains.get(item) in split}


class Refusals:
    """Turns a refused case into an error or a skip. Most runs have none, and do not pay for these hooks."""

    def __init__(self, plan_of: Callable[[pytest.Item], Plan]) -> None:
        self._plan_of = plan_of

    # After pytest has looked at skip marks, and before any fixture.
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        plan = self._plan_of(item)
        if plan.refusal and plan.skip:
            pytest.skip(plan.refusal)
        if plan.refusal:
            pytest.fail(plan.refusal, pytrace=False)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report, plan = (yield), self._plan_of(item)
        if plan.refusal and not plan.skip and vars(report).pop("wasxfail", None) is not None:
            report.outcome = (
                "failed" if report.when == "setup" else report.outcome
            )  # xfail expects the test's failure
        return report

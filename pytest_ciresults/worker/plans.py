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
from ..results.records import UNMET
from ..util.amounts import Amount, in_binary_units
from ..util.text import counted

if TYPE_CHECKING:
    from ..config.quarantine import Entry, Quarantine
    from .catalog import Catalog

PLANS: pytest.StashKey[Plans] = pytest.StashKey()
"""Set once this process has collected."""


class Plan(NamedTuple):
    """What this process does with a case. By default it runs it here, with no time limit."""

    timeout: float = 0.0
    fresh: bool = False
    """Whether a one-shot worker runs it."""
    devices: tuple[str, ...] = ()
    """For the one-shot worker, where they are not this process's."""
    refusal: str | None = None
    """Why the case cannot run."""
    skip: bool = False
    """Whether the refusal is a skip, and not an error."""
    retries: int = 0
    quarantined: bool = False
    memory: int | None = None
    """The bytes that it has declared."""


def timeout_of(config: pytest.Config, needs: Needs) -> float:
    return settings_of(config).ci_timeout if needs.timeout is None else needs.timeout


def is_isolated(config: pytest.Config, needs: Needs) -> bool:
    if needs.ranks:
        return True
    return settings_of(config).ci_isolate if needs.isolate is None else needs.isolate


def plan_for(
    config: pytest.Config, worker_config: WorkerConfig, needs: Needs, quarantined: bool = False
) -> Plan:
    """Decide whether a case runs here, in a one-shot worker, or not at all.

    It runs here unless it needs other devices, asks for isolation, or has a time limit that this
    process must not be killed for. A case with retries or in quarantine is isolated too, where
    nobody else could take it elsewhere or survive its crash.

    It is refused if its marker is wrong, if the devices or the memory that it needs are not there,
    or if it needs a process that cannot be started. Our planner sends a case to a process that
    meets its needs wherever there is one, so under it a refusal means that there is none.
    """
    launched = worker_config.run.launched
    # A launcher's rank cannot take a case to another process without the other ranks.
    is_launched_rank = launched is not None and launched.is_certain
    if quarantined or is_launched_rank or _is_debugging(config):
        retries = 0
    elif needs.retries is not None:
        retries = needs.retries
    elif worker_config.asks_for_cases:
        retries = settings_of(config).ci_retries
    else:
        retries = 0
    # Only our planner can take a case elsewhere after it has failed, and only a worker may crash.
    cannot_retry_here = retries > 0 and not worker_config.asks_for_cases
    must_not_crash_here = quarantined and not (worker_config.is_replaceable or is_launched_rank)
    if (cannot_retry_here or must_not_crash_here) and _has_xdist(config):
        needs = needs._replace(isolate=True)
    plan = _for_process(config, worker_config, needs)
    if needs.memory and needs.devices != 0 and not plan.refusal:
        plan = _with_memory(config, worker_config, plan, needs.memory)
    return plan._replace(retries=0 if plan.refusal else retries, quarantined=quarantined)


def _with_memory(
    config: pytest.Config, worker_config: WorkerConfig, plan: Plan, memory: Amount
) -> Plan:
    assert worker_config.host
    stated = settings_of(config).ci_device_memory
    sizes = _sizes(worker_config.host.pool, stated)
    devices = plan.devices or worker_config.devices
    own = min((sizes[device] for device in devices if device in sizes), default=0)
    largest = max(sizes.values(), default=max(stated, default=0))
    # The planner of shared devices gives a case a device that is too small only if it has no other.
    limit = own if worker_config.run.shares else largest
    if limit and memory.bytes > limit:
        if memory.bytes > largest:
            lack = f"the largest device has {in_binary_units(largest)}"
        else:
            lack = f"too few devices with that much are left; this one has {in_binary_units(own)}"
        return _unmet(config, f"{in_binary_units(memory.bytes)} of memory, and {lack}")
    if not (memory.bytes or largest):
        return plan  # it is a share of a device whose size nobody knows
    return plan._replace(memory=memory.of(own or largest))


@cache
def _sizes(pool: Pool, stated: tuple[int, ...]) -> dict[str, int]:
    from ..devices.memory import capacities

    if not pool.ids:
        return {}
    return {device: capacity.size for device, capacity in capacities(pool, stated).items()}


def _is_debugging(config: pytest.Config) -> bool:
    return bool(config.getoption("usepdb", False) or config.getoption("trace", False))


def _has_xdist(config: pytest.Config) -> bool:
    return hasattr(config.option, "dist")


def _for_process(config: pytest.Config, worker_config: WorkerConfig, needs: Needs) -> Plan:
    """The plan as far as the process, its devices and the time limit go."""
    if needs.mistake:
        return Plan(refusal=needs.mistake)
    timeout = timeout_of(config, needs)
    launched = worker_config.run.launched
    needs_several = needs.ranks or needs.devices not in (None, 0, 1)
    if launched and needs_several and not worker_config.devices:
        if refusal := _unmet_under_launcher(launched, needs):
            return _unmet(config, refusal)
        needs = needs._replace(devices=None, ranks=None)  # the launcher has met them
    if worker_config.is_fresh:
        if needs.ranks and worker_config.rank is None:
            return Plan(
                refusal="a case with ranks=True has processes of its own, "
                "so pytest-dependency cannot tie it"
            )
        ranks = len(worker_config.layout.hosts) if worker_config.layout else 1
        own_devices = max(len(worker_config.devices), ranks)
        lacks_devices = isinstance(needs.devices, int) and needs.devices > own_devices
        if needs.devices == "all":
            assert worker_config.host
            whole_host = worker_config.host.pool.combinable_ids
            lacks_devices = set(worker_config.devices) != set(whole_host)
        if not lacks_devices:
            return Plan(timeout)
    plan = _for_devices(config, worker_config, needs)
    if plan.refusal:
        return plan
    if not (plan.devices or needs.ranks) and _is_debugging(config):
        return Plan()  # the debugger needs the case here, and must not be timed
    cannot_be_timed_here = timeout and not worker_config.is_replaceable
    if not (plan.devices or is_isolated(config, needs) or cannot_be_timed_here):
        return Plan(timeout)
    if not _has_xdist(config):
        return Plan(
            refusal="this case needs a process of its own, which takes xdist; leave out -p no:xdist"
        )
    if lacking := complaint(Use.OWN_WORKERS, Use.OWN_LOOP, Use.WATCHDOGS, Use.WAKING):
        return Plan(refusal=lacking)
    return Plan(timeout, fresh=True, devices=plan.devices)


def _for_devices(config: pytest.Config, worker_config: WorkerConfig, needs: Needs) -> Plan:
    """A plan with the devices of a one-shot worker, with a refusal, or with neither."""
    assert worker_config.host
    settings = settings_of(config)
    need = needs.devices
    all_ids = worker_config.host.pool.ids
    whole_ids = worker_config.host.pool.combinable_ids
    needs_exactly_one = need == 1 or (needs.ranks and not need)
    if needs_exactly_one and len(worker_config.devices) > 1 and not settings.in_worker:
        return Plan(devices=worker_config.devices[:1])
    if need is None or need in (0, 1):
        return Plan()
    if need == "all" and not (all_ids or needs.ranks):
        return Plan()  # nothing is pinned, so it sees all there is
    wanted = "all devices of a host" if need == "all" else f"{need} devices"
    fewest = 1 if need == "all" else need
    if not all_ids:
        return _unmet(config, f"{wanted}, and none are named; pass --ci-devices")
    sizes = worker_config.run.pool_sizes
    if len(sizes) > 1 and fewest > max(sizes) and not needs.ranks:
        lack = f"the largest host has {max(sizes)}; only a case with ranks=True can span hosts"
        return _unmet(config, f"{wanted}, and {lack}")
    if len(sizes) > 1 and fewest > sum(sizes):
        return _unmet(config, f"{wanted}, and the {len(sizes)} hosts have {sum(sizes)} together")
    if len(whole_ids) < fewest and len(sizes) < 2:
        if len(whole_ids) < len(all_ids):
            has = f"{counted(len(whole_ids), 'whole device')}, and MIG slices cannot be combined"
        else:
            has = counted(len(whole_ids), "device")
        return _unmet(config, f"{wanted}, and this host has {has}")
    if worker_config.asks_for_cases:
        # The planner hands such a case to a warm worker only if no host can serve it. The run
        # had enough at its start, so a skip would hide what it has lost.
        lack = (
            "too few are left"
            if fewest > max(sizes, default=fewest)
            else "no host has that many left"
        )
        return Plan(refusal=f"{UNMET} {wanted}, and {lack}")
    if settings.in_worker:
        return Plan(
            refusal=f"this case needs {wanted}, which this --dist cannot give it; leave --dist out"
        )
    if settings.ci_lock_devices and len(whole_ids) > len(worker_config.devices):
        return Plan(
            refusal=f"this case needs {wanted}, and without workers only one is locked; "
            "leave -n0 out"
        )
    return Plan(devices=whole_ids if need == "all" else whole_ids[:need])


def _unmet_under_launcher(rank: Rank, needs: Needs) -> str | None:
    need = needs.devices or 1
    if need == "all" or need == rank.size or (need < rank.size and not needs.ranks):
        return None
    wanted = counted(need, "rank" if needs.ranks else "device")
    return f"{wanted}, and {rank.launcher} has started {rank.size} ranks"


def _unmet(config: pytest.Config, what: str) -> Plan:
    skip = settings_of(config).ci_skip_unmet
    advice = "" if skip else ". To skip such cases, pass --ci-skip-unmet"
    return Plan(refusal=f"{UNMET} {what}{advice}", skip=skip)


class Plans:
    """The plans of all cases that this process has collected.

    Most cases have no needs, and share one plan. ``plan_for`` makes one for each of the others, and
    for each quarantined case. Dependency groups then need a second look, since a case cannot see
    the result of one that has run in a one-shot worker:

    - If a case would go there only for its retries or its quarantine, it stays here instead.
    - If it must go there, the cases that may depend on it are cut off.

    Our planner spares a group both, as it can give the whole group one fresh process.

    Attributes:
        quarantine: None if the run has none.
        retried: The cases that are here because they have failed. The loop adds to them.
        cut_off: The cases that may depend on one in another process. ``HiddenDependencies`` fails
            them if pytest-dependency skips them.
    """

    def __init__(
        self,
        config: pytest.Config,
        worker_config: WorkerConfig,
        catalog: Catalog,
        items: Sequence[pytest.Item],
    ) -> None:
        self._config = config
        self._worker_config = worker_config
        self._catalog = catalog
        self._usual = plan_for(config, worker_config, Needs())
        self._own = {
            item: plan_for(config, worker_config, needs) for item, needs in catalog.needs.items()
        }
        self.quarantine: Quarantine | None = None
        if worker_config.run.quarantine:
            from ..config.quarantine import Quarantine

            self.quarantine = Quarantine(worker_config.run.quarantine)
            for item in items:
                if self.quarantine.covers(catalog.nodeid(item)):
                    needs = catalog.needs.get(item, Needs())
                    self._own[item] = plan_for(config, worker_config, needs, quarantined=True)
        if not worker_config.asks_for_cases:
            self._keep_dependency_groups_here()
        addresses = list(zip(items, worker_config.cases))
        self.retried = {item for item, address in addresses if address.is_retry}
        self.cut_off = {item for item, address in addresses if address.is_cut_off}
        is_planned = worker_config.asks_for_cases and bool(worker_config.devices)
        may_split_groups = not (is_planned or worker_config.is_fresh)
        if may_split_groups and config.pluginmanager.has_plugin("dependency"):
            self.cut_off = self._dependents_in_split_groups()

    def _keep_dependency_groups_here(self) -> None:
        """Their other cases would skip, which is worse than no retry, or than a crash."""
        if not any(plan.retries or plan.quarantined for plan in self._own.values()):
            return
        for item in self._catalog.order().dependency_groups.keys() & self._own.keys():
            needs = self._catalog.needs.get(item, Needs())._replace(retries=0)
            plan = plan_for(self._config, self._worker_config, needs)
            self._own[item] = plan._replace(quarantined=self._own[item].quarantined)

    def _dependents_in_split_groups(self) -> set[pytest.Item]:
        if not any(plan.fresh for plan in self.all):
            return set()
        order = self._catalog.order()
        groups = order.dependency_groups
        split = {group for item, group in groups.items() if self.of(item).fresh}
        return {item for item in order.dependent if groups.get(item) in split}

    def of(self, item: pytest.Item) -> Plan:
        return self._own.get(item, self._usual)

    @property
    def all(self) -> list[Plan]:
        return [self._usual, *self._own.values()]

    @property
    def may_run_again(self) -> bool:
        """Whether the controller may answer a failure here with another attempt."""
        worker_config = self._worker_config
        shares_device = worker_config.run.shares and not worker_config.is_fresh
        return shares_device or any(plan.retries for plan in self.all)

    def address(self, item: pytest.Item) -> Address:
        plan = self.of(item)
        return self._catalog.address(item)._replace(
            retries=plan.retries,
            quarantined=plan.quarantined,
            is_retry=item in self.retried,
            is_cut_off=item in self.cut_off,
        )

    def unmatched(self, collected: Sequence[pytest.Item]) -> list[Entry]:
        """The entries of the quarantine that name none of the cases, whether selected or not."""
        if not self.quarantine:
            return []
        return self.quarantine.unmatched(map(self._catalog.nodeid, collected))


class Refusals:
    """Turns a refused case into an error or a skip."""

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
        report = yield
        plan = self._plan_of(item)
        # An xfail mark expects a failure of the test itself, so it must not excuse a refusal.
        if plan.refusal and not plan.skip:
            was_excused = vars(report).pop("wasxfail", None) is not None
            if was_excused and report.when == "setup":
                report.outcome = "failed"
        return report

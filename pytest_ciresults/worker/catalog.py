"""Describing collected items to those who lack them: the planner, and fresh processes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Callable

import pytest

from ..compat.pytest import verdict_of_marks
from ..compat.table import Use, works
from ..config.markers import Needs, levels_of, needs_of
from ..config.settings import settings_of
from ..devices.launchers import MOST_RANKS
from ..planning.jobs import ALL_DEVICES, Fixture, Job
from ..protocol.messages import Collected
from ..protocol.worker_config import Address, Role, View, WorkerConfig
from ..results.records import Shard
from .fixtures import shared_fixtures
from .plans import is_isolated, timeout_of

if TYPE_CHECKING:
    from .order import Order


class Catalog:
    """What can be said of a list of items before any of them runs.

    An item cannot leave the process that has collected it. So others know a case in three ways:

    - by its position in the list, which is how messages name it;
    - as a ``Job``, which tells the planner what it needs, and which cases it must stay with;
    - by its ``Address``, with which a fresh process finds it in a collection of its own.

    The catalog says what a case asks for. Whether this process can give that is for ``Plans``.

    Attributes:
        needs: Of the items that have any. Those that are sure to be skipped have lost theirs.
        levels: The Case Level of the items that have one.
        positions: Of all items.
    """

    def __init__(self, config: pytest.Config, items: Sequence[pytest.Item]) -> None:
        self._config = config
        self._items = items
        self._has_group_suffixes = config.getoption("loadgroup", False)
        self.needs = needs_of(config, items)
        self._spare_skipped_cases()
        self.levels = levels_of(config, items)
        self.positions = {item: case for case, item in enumerate(items)}

    def _spare_skipped_cases(self) -> None:
        """A case that its marks are sure to skip needs no devices, and no process of its own."""
        isolates_all = settings_of(self._config).ci_isolate
        candidates = self._items if isolates_all else list(self.needs)
        for item in candidates:
            needs = self.needs.get(item, Needs())
            # A condition may come out otherwise with other devices, or in a rank.
            has_own_view = needs.ranks or needs.devices not in (None, 0, 1)
            trusts_conditions = self.is_isolated(item) and not has_own_view
            if item.get_closest_marker("skip") or (trusts_conditions and _is_skipped(item)):
                self.needs[item] = Needs(isolate=False, group=needs.group)

    def nodeid(self, item: pytest.Item) -> str:
        """Without the ``@group`` that loadgroup appends up to xdist 3.8."""
        if not self._has_group_suffixes:
            return item.nodeid
        end = item.nodeid.rfind(f"::{item.name}@")
        return item.nodeid if end < 0 else f"{item.nodeid[:end]}::{item.name}"

    def address(self, item: pytest.Item) -> Address:
        needs = self.needs.get(item, Needs())
        return Address(
            nodeid=item.nodeid,
            occurrence=self._occurrences.get(item, 0),
            path=from_root(item.path, self._config.rootpath),
            level=self.levels.get(item, ""),
            timeout=timeout_of(self._config, needs),
            isolated=self.is_isolated(item),
            ranks=_most_ranks(needs),
        )

    @cached_property
    def _occurrences(self) -> dict[pytest.Item, int]:
        seen: Counter[str] = Counter()
        numbers = {}
        for item in self._items:
            numbers[item] = seen[item.nodeid]
            seen[item.nodeid] += 1
        return numbers

    def is_isolated(self, item: pytest.Item) -> bool:
        return is_isolated(self._config, self.needs.get(item, Needs()))

    def order(self, unit: str | None = None) -> Order:
        from .order import order_of  # only a planner or a shard needs it

        return order_of(self._config, self._items, self.needs, unit)

    def jobs(self, order: Order) -> tuple[list[Job], list[Fixture]]:
        """Without their timings. Equal jobs are one object, which keeps their message small."""
        used, fixtures = shared_fixtures(self._items)
        widths = self._widths(order)
        isolates_all = settings_of(self._config).ci_isolate

        @cache
        def job(
            module: str,
            group: str | None,
            dependency_group: str | None,
            devices: int,
            own_fixtures: tuple[int, ...],
            rank: int,
        ) -> Job:
            if dependency_group and devices:
                # It goes to a fresh process, and leaves the rest of its group behind.
                group = f"dependency group {dependency_group}"
            return Job(
                module=module,
                group=group,
                devices=devices,
                fixtures=own_fixtures,
                rank=rank,
                shares_process=dependency_group is not None,
                is_isolated=isolates_all,
            )

        # The arguments are positional, as the cache is asked once for each case.
        jobs = [
            job(
                item.nodeid.partition("::")[0],
                order.groups.get(item),
                order.dependency_groups.get(item),
                widths.get(item, 0),
                own_fixtures,
                order.ranks.get(item, 0),
            )
            for item, own_fixtures in zip(self._items, used)
        ]
        for item, needs in self.needs.items():
            case = self.positions[item]
            jobs[case] = jobs[case]._replace(
                needs_device=needs.devices != 0,
                is_isolated=self.is_isolated(item),
                memory=needs.memory,
                may_span_hosts=bool(needs.ranks) and not jobs[case].shares_process,
            )
        for item, stage in order.stages.items():
            case = self.positions[item]
            jobs[case] = jobs[case]._replace(stage=stage)
        return jobs, fixtures

    def _widths(self, order: Order) -> dict[pytest.Item, int]:
        """How many devices each case needs to itself. In a dependency group the widest decides."""
        widths = {
            item: ALL_DEVICES if needs.devices == "all" else needs.devices
            for item, needs in self.needs.items()
            if needs.devices
        }
        members: defaultdict[str, list[pytest.Item]] = defaultdict(list)
        for item, group in order.dependency_groups.items():
            members[group].append(item)
        for cases in members.values():
            asked = {widths.get(item, 0) for item in cases}
            # Isolated cases keep their order, but one cannot see that another has passed.
            if order.dependent.intersection(cases) and any(map(self.is_isolated, cases)):
                asked.add(1)
            if any(asked):
                widest = ALL_DEVICES if ALL_DEVICES in asked else max(asked)
                widths.update(dict.fromkeys(cases, widest))
        return widths

    def for_planner(
        self,
        worker_config: WorkerConfig,
        shard: Shard | None,
        as_collected: Sequence[pytest.Item],
        address: Callable[[pytest.Item], Address],
    ) -> Collected:
        """``as_collected`` has the items before any plugin has selected or sorted them."""
        items = self._items
        order = self.order(worker_config.run.unit)
        jobs, fixtures = self.jobs(order)
        notices = list(order.notices)
        if self._is_reordered_by_plugin(as_collected, order, fixtures):
            notices.append(
                "a plugin has changed the order of the cases; "
                "to keep it within each file, pass --dist=loadfile"
            )
        doubts_skips = worker_config.run.doubts_skips
        # Any case may then need a fresh process. But the address that it is sent with is that of
        # the all-devices collection, so a pinned worker's would not be used.
        any_may_leave = doubts_skips and not worker_config.has_own_collection
        marks = self._verdicts_of_marks() if doubts_skips else {}
        addresses = {
            case: address(items[case])
            for case, job in enumerate(jobs)
            if any_may_leave or worker_config.file or job.devices or job.is_isolated
        }
        collected = Collected(
            selected=len(items),
            shard=shard,
            nodeids=list(map(self.nodeid, items)),
            jobs=jobs,
            fixtures=fixtures,
            addresses=addresses,
            marks=marks,
            notices=notices,
        )
        if worker_config.view is not View.SOME and worker_config.role is not Role.COLLECTOR:
            return collected
        from .counting import counts_in_parameters, uncertain_cases

        if worker_config.view is View.SOME:
            skipped = {case for case, verdict in marks.items() if verdict == "skip"}
            collected = collected._replace(uncertain=uncertain_cases(items, skipped))
        return collected._replace(counts=counts_in_parameters(items))

    def _is_reordered_by_plugin(
        self, as_collected: Sequence[pytest.Item], order: Order, fixtures: Sequence[Fixture]
    ) -> bool:
        """Whether the items are sorted for a reason that we do not know, and so cannot honour."""
        if self._items == as_collected or order.notices:
            return False
        # pytest itself sorts for --ff, --nf and fixtures with parameters.
        if order.ranks or any(fixture.key.endswith("]") for fixture in fixtures):
            return False
        ungrouped = {item for item in self._items if item not in order.groups}
        before = [item for item in as_collected if item in ungrouped]
        after = [item for item in self._items if item in ungrouped]
        return before != after

    def _verdicts_of_marks(self) -> dict[int, str]:
        verdicts = map(verdict_of_marks, self._items)
        return {case: verdict for case, verdict in enumerate(verdicts) if verdict}


def _most_ranks(needs: Needs) -> int:
    if not needs.ranks:
        return 0
    if needs.devices == "all":
        return MOST_RANKS
    return needs.devices or 1


def _is_skipped(item: pytest.Item) -> bool:
    return works(Use.MARKS) and verdict_of_marks(item) == "skip"


@cache
def from_root(path: Path, root: Path) -> str:
    return str(path.relative_to(root) if path.is_relative_to(root) else path)

"""Describing collected items to those who have not collected them: the planner, and a fresh process."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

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
        for item in self._items if settings_of(self._config).ci_isolate else list(self.needs):
            needs = self.needs.get(item, Needs())
            # A condition may come out otherwise with other devices, or in a rank.
            has_own_view = needs.ranks or needs.devices not in (None, 0, 1)
            if item.get_closest_marker("skip") or (
                self.is_isolated(item) and not has_own_view and _is_skipped(item)
            ):
                self.needs[item] = Needs(isolate=False, group=needs.group)

    def nodeid(self, item: pytest.Item) -> str:
        """Without the ``@group`` that loadgroup appends up to xdist 3.8."""
        end = item.nodeid.rfind(f"::{item.name}@") if self._has_group_suffixes else -1
        return item.nodeid if end < 0 else f"{item.nodeid[:end]}::{item.name}"

    def address(self, item: pytest.Item) -> Address:
        needs = self.needs.get(item, Needs())
        return Address(
            item.nodeid,
            self._occurrences.get(item, 0),
            _from_root(item.path, self._config.rootpath),
            self.levels.get(item, ""),
            timeout_of(self._config, needs),
            self.is_isolated(item),
            (MOST_RANKS if needs.devices == "all" else needs.devices or 1) if needs.ranks else 0,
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
        isolates = settings_of(self._config).ci_isolate

        @cache
        def job(module: str, group: str | None, chain: str | None, devices: int, *more: Any) -> Job:
            group = (
                f"chain {chain}" if chain and devices else group
            )  # it leaves its file for a fresh process
            return Job(module, None, group, devices, *more)._replace(
                shares_process=chain is not None, is_isolated=isolates
            )

        groups, chains, ranks = order.groups.get, order.chains.get, order.ranks.get
        jobs = [
            job(
                item.nodeid.partition("::")[0],
                groups(item),
                chains(item),
                widths.get(item, 0),
                own,
                ranks(item, 0),
            )
            for item, own in zip(self._items, used)
        ]
        for item, needs in self.needs.items():
            case = self.positions[item]
            jobs[case] = jobs[case]._replace(
                needs_device=needs.devices != 0,
                is_isolated=self.is_isolated(item),
                memory=needs.memory,
            )
        for item, stage in order.stages.items():
            case = self.positions[item]
            jobs[case] = jobs[case]._replace(stage=stage)
        return jobs, fixtures

    def _widths(self, order: Order) -> dict[pytest.Item, int]:
        """How many devices each case needs to itself. All cases of a chain need what the widest of them does."""
        widths = {
            item: ALL_DEVICES if own.devices == "all" else own.devices
            for item, own in self.needs.items()
            if own.devices
        }
        chains: defaultdict[str, list[pytest.Item]] = defaultdict(list)
        for item, chain in order.chains.items():
            chains[chain].append(item)
        for cases in chains.values():
            asked = {widths.get(item, 0) for item in cases}
            # Isolated cases keep their order, but one cannot see that another has passed.
            if order.dependent.intersection(cases) and any(map(self.is_isolated, cases)):
                asked.add(1)
            if any(asked):
                widths.update(
                    dict.fromkeys(cases, ALL_DEVICES if ALL_DEVICES in asked else max(asked))
                )
        return widths

    def for_planner(
        self,
        worker_config: WorkerConfig,
        shard: Shard | None,
        as_collected: Sequence[pytest.Item],
        address: Callable[[pytest.Item], Address],
    ) -> Collected:
        items, order = self._items, self.order(worker_config.run.unit)
        (jobs, fixtures), notices = self.jobs(order), list(order.notices)
        if items != as_collected and not (
            order.ranks or notices or any(each.key.endswith("]") for each in fixtures)
        ):
            # pytest itself sorts for --ff, --nf and fixtures with parameters. Other reasons we cannot know.
            left = {item for item in items if item not in order.groups}
            if [item for item in as_collected if item in left] != [
                item for item in items if item in left
            ]:
                notices.append(
                    "a plugin has changed the order of the cases; to keep it within each file, pass --dist=loadfile"
                )
        # A pinned worker's addresses would not be used, as a case that leaves it gets the all-devices collection's.
        may_leave = worker_config.run.doubts_skips and not worker_config.has_own_collection
        wanted = (
            case for case, job in enumerate(jobs) if may_leave or job.devices or job.is_isolated
        )
        verdicts = map(verdict_of_marks, items) if worker_config.run.doubts_skips else ()
        marks = {case: verdict for case, verdict in enumerate(verdicts) if verdict}
        collected = Collected(
            len(items),
            shard,
            list(map(self.nodeid, items))
            if self._has_group_suffixes
            else [item.nodeid for item in items],
            jobs,
            fixtures,
            {case: address(items[case]) for case in wanted},
            marks,
            notices=notices,
        )
        if worker_config.view is not View.SOME and worker_config.role is not Role.COLLECTOR:
            return collected
        from .counting import counts_in_parameters, uncertain_cases

        skipped = {case for case, verdict in marks.items() if verdict == "skip"}
        uncertain = uncertain_cases(items, skipped) if worker_config.view is View.SOME else ()
        return collected._replace(counts=counts_in_parameters(items), uncertain=uncertain)


def _is_skipped(item: pytest.Item) -> bool:
    return works(Use.MARKS) and verdict_of_marks(item) == "skip"


@cache
def _from_root(path: Path, root: Path) -> str:
    return str(path.relative_to(root) if path.is_relative_to(root) else path)

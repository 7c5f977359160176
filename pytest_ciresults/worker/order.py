"""The order that someone has asked for: which cases must stay together, and which must go first."""

from __future__ import annotations

import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pytest

from ..config.markers import Needs, with_markers

_ORDER_MARKS = frozenset(
    {"order", "run"}
)  # pytest-order's, and that of its forerunner pytest-ordering


class Order(NamedTuple):
    groups: Mapping[pytest.Item, str]
    """The cases of a group run in one worker, in pytest's order."""
    chains: Mapping[pytest.Item, str]
    """The parts of groups whose verdicts depend on that order. If one case needs more devices, all go with it."""
    dependent: frozenset[pytest.Item]
    """The cases that are skipped unless another has passed in the same process."""
    ranks: Mapping[pytest.Item, int]
    stages: Mapping[pytest.Item, int]
    """In one process, no case may follow one of a later stage."""
    notices: Sequence[str]
    """What several workers cannot honour."""


def order_of(
    config: pytest.Config,
    items: Sequence[pytest.Item],
    needs: Mapping[pytest.Item, Needs],
    unit: str | None,
) -> Order:
    """``unit`` is the ``--dist`` mode that says what to keep together."""
    ties, chains, notices, has = _Ties(), _Ties(), [], config.pluginmanager.has_plugin
    for item, own in needs.items():
        if own.group is not None:
            ties.join(item, ("xdist_group", own.group))
    if unit in ("loadfile", "loadscope"):
        # A case that asks for a process of its own shares nothing with its file's, and must not run beside that.
        for item in (item for item in items if not needs.get(item, Needs()).isolate):
            ties.join(item, ("unit", item.path if unit == "loadfile" else item.parent))
    if any(
        config.getoption(name, False) for name in ("stepwise", "stepwise_skip", "stepwise_reset")
    ):
        notices.append("--sw goes through the cases one by one, so only one worker runs them")
        for item in items:
            chains.join(item, "stepwise")
    if (has("pytest_order") or has("pytest_ordering")) and _tie_by_order_marks(
        config, items, chains
    ):
        notices.append(
            "cases with an order mark run in that order in one worker, but other cases run beside them"
        )
    dependent = frozenset(
        _tie_by_dependencies(items, chains) if items and has("dependency") else ()
    )
    chained = chains.groups()
    if ranked := [item for item in chained if needs.get(item, Needs()).ranks]:
        # Ranks share no process with other cases. Where a verdict depends on that, `plan_for` refuses the case.
        with_dependents = {chained[item] for item in dependent if item in chained}
        for item in ranked:
            if chained[item] not in with_dependents:
                del chained[item]
                notices.append("cases with ranks=True run apart from the order of the other cases")
    for item, chain in chained.items():
        ties.join(item, ("chain", chain))
    stages, ranks = {}, _ranks(config, items)
    if has("django"):
        from ..compat.django import database_stages

        stages = database_stages(items)
    if not ranks and any(stages.values()):
        ranks = {item: stages.get(item, 1) for item in items}
    return Order(ties.groups(), chained, dependent, ranks, stages, list(dict.fromkeys(notices)))


class _Ties:
    """Items that are tied to the same thing, or to each other, are one group."""

    def __init__(self) -> None:
        self._parent: dict[Hashable, Hashable] = {}

    def join(self, one: Hashable, other: Hashable) -> None:
        self._parent[self._root(one)] = self._root(other)

    def _root(self, member: Hashable) -> Hashable:
        parent = self._parent
        while parent.setdefault(member, member) != member:
            parent[member] = parent[parent[member]]
            member = parent[member]
        return member

    def groups(self) -> dict[pytest.Item, str]:
        numbers: dict[Hashable, int] = {}
        items = [each for each in self._parent if isinstance(each, pytest.Item)]
        return {item: str(numbers.setdefault(self._root(item), len(numbers))) for item in items}


def _tie_by_order_marks(config: pytest.Config, items: Sequence[pytest.Item], ties: _Ties) -> bool:
    """Returns whether any mark gives a position, which also says something of the cases without a mark."""
    scope = config.getoption("order_scope", None)
    names: _Names | None = None
    has_positions = False
    for item in with_markers(items):
        for mark in (each for each in item.iter_markers() if each.name in _ORDER_MARKS):
            if mark.args or mark.kwargs.keys() & {"index", "order"}:
                has_positions = True
                ties.join(item, ("order", {"module": item.path, "class": item.parent}.get(scope)))
            for label in (
                each for side in ("before", "after") for each in _as_list(mark.kwargs.get(side))
            ):
                names = names or _Names(items)
                for other in names.find(label, item):
                    ties.join(item, other)
    return has_positions


def _tie_by_dependencies(items: Sequence[pytest.Item], ties: _Ties) -> Iterator[pytest.Item]:
    """Yields the cases that may depend on others."""
    marked = [
        (item, mark) for item in with_markers(items) for mark in item.iter_markers("dependency")
    ]
    names, accounted_for = _Names(items if marked else ()), set()
    for item, mark in marked:
        for label in _as_list(mark.kwargs.get("depends")):
            for other in (item, *names.find(label, item)):
                ties.join(item, other)
                accounted_for.add(other)
            yield item
    # A case can also name what it depends on while it runs. Then any case of its file may depend on any other.
    files = {item.path for item, _ in marked if item not in accounted_for}
    files.update(_files_that_import_plugin(items))
    for item in items if files else ():
        if item.path in files:
            ties.join(item, ("depends", item.path))
            yield item


def _files_that_import_plugin(items: Sequence[pytest.Item]) -> Iterator[Path]:
    """At their top, or within a test."""
    functions = [item for item in items if isinstance(item, pytest.Function)]
    plugin = sys.modules["pytest_dependency"]
    for path, module in {item.path: item.module for item in functions}.items():
        if any(
            each is plugin or each is plugin.depends
            for each in getattr(module, "__dict__", {}).values()
        ):
            yield path
    for item in functions:
        code = getattr(inspect.unwrap(item.function), "__code__", None)
        if code and "pytest_dependency" in code.co_names:
            yield item.path


def _as_list(labels: object) -> list[str]:
    return (
        []
        if not labels
        else list(map(str, labels))
        if isinstance(labels, (list, tuple, set))
        else [str(labels)]
    )


class _Names:
    """The cases that a mark may mean by a name. Tying one too many costs a little time, and one too few a result."""

    def __init__(self, items: Sequence[pytest.Item]) -> None:
        self._by_name: defaultdict[str, list[pytest.Item]] = defaultdict(list)
        for item in items:
            names = {
                str(mark.kwargs["name"])
                for mark in item.iter_markers("dependency")
                if "name" in mark.kwargs
            }
            plain = item.nodeid.partition("[")[0]
            for whole in (item.nodeid, plain, plain.rpartition("::")[0]):
                names.update(
                    whole[start.end() :]
                    for start in re.finditer(r"^|/|::", whole.partition("[")[0])
                )
            for name in names:
                self._by_name[name].append(item)

    def find(self, name: str, beside: pytest.Item) -> list[pytest.Item]:
        """A name that the case's own file has means that one."""
        found = self._by_name.get(name, [])
        return [each for each in found if each.path == beside.path] or found


def _ranks(config: pytest.Config, items: Sequence[pytest.Item]) -> dict[pytest.Item, int]:
    """``--ff`` and ``--nf`` have sorted the items. A rank begins wherever their reason for the order changes."""
    failed_first, new_first = (
        config.getoption(name, False) for name in ("failedfirst", "newfirst")
    )
    if not (failed_first or new_first) or not hasattr(config, "cache"):
        return {}
    failed = config.cache.get("cache/lastfailed", {}) if failed_first else {}
    known = set(config.cache.get("cache/nodeids", [])) if new_first else set()
    ranks, rank, reason = {}, 0, None
    for item in items:
        own = item.nodeid in failed, item.nodeid in known, new_first and item.path
        rank, reason = rank + (own != reason), own
        ranks[item] = rank
    return ranks

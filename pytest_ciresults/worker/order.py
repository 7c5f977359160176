"""The order that someone has asked for: which cases stay together, and which go first."""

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
from ..config.options import ONE_PROCESS_PLUGIN, STEPWISE_OPTIONS

# pytest-order's mark, and that of its forerunner pytest-ordering.
_ORDER_MARKS = frozenset({"order", "run"})


class Order(NamedTuple):
    """What the planner must keep of pytest's order. In all else it may sort cases as it likes.

    Two cases are tied if they must run in one worker, in pytest's order. Ties are transitive, so
    they split the cases into groups. There are two kinds:

    - ``xdist_group`` and ``--dist=loadfile`` or ``loadscope`` only keep cases together.
    - With ``--sw``, order marks and pytest-dependency, one case's verdict may depend on another.
      These ties make dependency groups, and each of those lies within one group.

    Ranks and stages order cases without tying them. A case is absent from what does not concern it.
    """

    groups: Mapping[pytest.Item, str]
    dependency_groups: Mapping[pytest.Item, str]
    """If one case of such a group needs more devices, all go with it."""
    dependent: frozenset[pytest.Item]
    """The cases that are skipped unless another has passed in the same process."""
    ranks: Mapping[pytest.Item, int]
    """A lower rank starts first, as under ``--ff``."""
    stages: Mapping[pytest.Item, int]
    """In one process, no case may follow one of a later stage. pytest-django needs that."""
    notices: Sequence[str]
    """What several workers cannot honour."""


def order_of(
    config: pytest.Config,
    items: Sequence[pytest.Item],
    needs: Mapping[pytest.Item, Needs],
    unit: str | None,
) -> Order:
    """``unit`` is the ``--dist`` mode that says what to keep together."""
    dependency_groups, dependent, notices = _dependencies(config, items, needs)
    groups = _groups(items, needs, unit, dependency_groups)
    ranks = _ranks(config, items)
    stages = {}
    if config.pluginmanager.has_plugin("django"):
        from ..compat.django import database_stages

        stages = database_stages(items)
    if not ranks and any(stages.values()):
        ranks = {item: stages.get(item, 1) for item in items}
    return Order(
        groups=groups,
        dependency_groups=dependency_groups,
        dependent=dependent,
        ranks=ranks,
        stages=stages,
        notices=notices,
    )


def _dependencies(
    config: pytest.Config, items: Sequence[pytest.Item], needs: Mapping[pytest.Item, Needs]
) -> tuple[dict[pytest.Item, str], frozenset[pytest.Item], list[str]]:
    """The dependency groups, the dependent cases, and notices."""
    has_plugin = config.pluginmanager.has_plugin
    ties = _Ties()
    notices = []
    if any(config.getoption(name, False) for name in STEPWISE_OPTIONS):
        notices.append("--sw goes through the cases one by one, so only one worker runs them")
        for item in items:
            ties.join(item, "stepwise")
    if has_plugin(ONE_PROCESS_PLUGIN):
        for item in items:
            ties.join(item, "experiment")
    if has_plugin("pytest_order") or has_plugin("pytest_ordering"):
        has_positions = _tie_by_order_marks(config, items, ties)
        if has_positions:
            notices.append(
                "cases with an order mark run in that order in one worker, "
                "but other cases run beside them"
            )
    dependent: frozenset[pytest.Item] = frozenset()
    if items and has_plugin("dependency"):
        dependent = frozenset(_tie_by_dependencies(items, ties))
    groups = ties.groups()
    # Ranks share no process with other cases, so a case with ranks leaves its group. Where a
    # verdict depends on the group it stays, and `plan_for` refuses it.
    with_dependents = {groups[item] for item in dependent if item in groups}
    leaving = [
        item
        for item, group in groups.items()
        if needs.get(item, Needs()).ranks and group not in with_dependents
    ]
    for item in leaving:
        del groups[item]
    if leaving:
        notices.append("cases with ranks=True run apart from the order of the other cases")
    return groups, dependent, notices


def _groups(
    items: Sequence[pytest.Item],
    needs: Mapping[pytest.Item, Needs],
    unit: str | None,
    dependency_groups: Mapping[pytest.Item, str],
) -> dict[pytest.Item, str]:
    ties = _Ties()
    for item, own in needs.items():
        if own.group is not None:
            ties.join(item, ("xdist_group", own.group))
    if unit in ("loadfile", "loadscope"):
        for item in items:
            # A case that asks for a process of its own shares nothing with its file's process,
            # and must not run beside it.
            if not needs.get(item, Needs()).isolate:
                ties.join(item, ("unit", item.path if unit == "loadfile" else item.parent))
    for item, group in dependency_groups.items():
        ties.join(item, ("dependency group", group))
    return ties.groups()


class _Ties:
    """A union-find. Items that are tied to the same thing, or to each other, are one group."""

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
        items = [member for member in self._parent if isinstance(member, pytest.Item)]
        return {item: str(numbers.setdefault(self._root(item), len(numbers))) for item in items}


def _tie_by_order_marks(config: pytest.Config, items: Sequence[pytest.Item], ties: _Ties) -> bool:
    """Returns whether any mark gives a position, which also concerns the cases without a mark."""
    scope = config.getoption("order_scope", None)
    names: _Names | None = None
    has_positions = False
    for item in with_markers(items):
        for mark in item.iter_markers():
            if mark.name not in _ORDER_MARKS:
                continue
            if mark.args or mark.kwargs.keys() & {"index", "order"}:
                has_positions = True
                ties.join(item, ("order", {"module": item.path, "class": item.parent}.get(scope)))
            for label in _as_list(mark.kwargs.get("before")) + _as_list(mark.kwargs.get("after")):
                names = names or _Names(items)
                for other in names.find(label, item):
                    ties.join(item, other)
    return has_positions


def _tie_by_dependencies(items: Sequence[pytest.Item], ties: _Ties) -> Iterator[pytest.Item]:
    """Yields the cases that may depend on others."""
    marked = [
        (item, mark) for item in with_markers(items) for mark in item.iter_markers("dependency")
    ]
    names = _Names(items if marked else ())
    accounted_for = set()
    for item, mark in marked:
        for label in _as_list(mark.kwargs.get("depends")):
            for other in (item, *names.find(label, item)):
                ties.join(item, other)
                accounted_for.add(other)
            yield item
    # A case can also name what it depends on while it runs. Then any case of its file may depend
    # on any other.
    files = {item.path for item, _ in marked if item not in accounted_for}
    files.update(_files_that_import_plugin(items))
    if not files:
        return
    for item in items:
        if item.path in files:
            ties.join(item, ("depends", item.path))
            yield item


def _files_that_import_plugin(items: Sequence[pytest.Item]) -> Iterator[Path]:
    """At their top, or within a test."""
    functions = [item for item in items if isinstance(item, pytest.Function)]
    plugin = sys.modules["pytest_dependency"]
    modules = {item.path: item.module for item in functions}
    for path, module in modules.items():
        values = getattr(module, "__dict__", {}).values()
        if any(value is plugin or value is plugin.depends for value in values):
            yield path
    for item in functions:
        code = getattr(inspect.unwrap(item.function), "__code__", None)
        if code and "pytest_dependency" in code.co_names:
            yield item.path


def _as_list(labels: object) -> list[str]:
    if not labels:
        return []
    if isinstance(labels, (list, tuple, set)):
        return list(map(str, labels))
    return [str(labels)]


class _Names:
    """The cases that a mark may mean by a name.

    A case goes by its ``dependency`` name, and by any tail of its id, of its id without parameters,
    and of its parent's id. To tie one too many costs a little time, and one too few a result.
    """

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
                starts = re.finditer(r"^|/|::", whole.partition("[")[0])
                names.update(whole[start.end() :] for start in starts)
            for name in names:
                self._by_name[name].append(item)

    def find(self, name: str, beside: pytest.Item) -> list[pytest.Item]:
        """A name that the case's own file has means that one."""
        found = self._by_name.get(name, [])
        return [item for item in found if item.path == beside.path] or found


def _ranks(config: pytest.Config, items: Sequence[pytest.Item]) -> dict[pytest.Item, int]:
    """``--ff`` and ``--nf`` have sorted the items. A rank begins where their reason changes."""
    failed_first = config.getoption("failedfirst", False)
    new_first = config.getoption("newfirst", False)
    if not (failed_first or new_first) or not hasattr(config, "cache"):
        return {}
    failed = config.cache.get("cache/lastfailed", {}) if failed_first else {}
    known = set(config.cache.get("cache/nodeids", [])) if new_first else set()
    ranks = {}
    rank = 0
    last_reason = None
    for item in items:
        reason = (item.nodeid in failed, item.nodeid in known, item.path if new_first else None)
        if reason != last_reason:
            rank += 1
            last_reason = reason
        ranks[item] = rank
    return ranks

"""What a process that has collected a case knows of it, and its controller does not."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Sequence

import pytest

from ..util.text import storable

_LEVEL = re.compile(r"level[0-9]+")
_CONTROLLER_HOOKS = ("devices", "device_env", "device_healthy", "case_finished")


def with_markers(items: Sequence[pytest.Item]) -> Iterator[pytest.Item]:
    """The items that have a marker, or inherit one. Neighbours share a parent, so it is asked once."""
    parent, inherits = None, False
    for item in items:
        if item.parent is not parent:
            parent = item.parent
            inherits = parent is not None and any(parent.iter_markers())
        if inherits or item.own_markers:
            yield item


def levels_of(config: pytest.Config, items: Sequence[pytest.Item]) -> dict[str, str]:
    """The level of each item that has one, by node id."""
    ask_hook = bool(config.hook.pytest_ciresults_level.get_hookimpls())
    levels = {}
    for item in items if ask_hook else with_markers(items):
        level = item.ihook.pytest_ciresults_level(item=item) if ask_hook else None
        if level is not None:
            levels[item.nodeid] = storable(f"level{level}" if isinstance(level, int) else str(level))
        elif level := _marked_level(item):
            levels[item.nodeid] = level
    return levels


def _marked_level(item: pytest.Item) -> str | None:
    for node in item.iter_parents():
        if node.own_markers:
            names = [mark.name for mark in node.own_markers if _LEVEL.fullmatch(mark.name)]
            if names:
                return names[0] if len(names) == 1 else _closest(node, names)
    return None


def _closest(node: object, names: list[str]) -> str:
    """pytest lists a parameter's marks after its function's, and a class's after its base's."""
    if isinstance(node, pytest.Function):
        own = node.callspec.marks if hasattr(node, "callspec") else ()
        return next((mark.name for mark in own if mark.name in names), names[0])
    return names[-1] if isinstance(node, pytest.Class) else names[0]


def ungrouped_ids(config: pytest.Config, items: Sequence[pytest.Item]) -> dict[str, str]:
    """Up to xdist 3.8, loadgroup appends ``@group`` to node ids. This maps those back."""
    if not config.getoption("loadgroup", False):
        return {}
    ends = ((item, item.nodeid.rfind(f"::{item.name}@")) for item in items)
    return {item.nodeid: f"{item.nodeid[:end]}::{item.name}" for item, end in ends if end >= 0}


class LateHooks:
    """Reports run-level hooks in a conftest.py that loaded only during collection."""

    def __init__(self, config: pytest.Config, in_worker: bool) -> None:
        self._config = config
        # A serial run has every conftest.py by the time that a case finishes.
        names = ("environment", *(_CONTROLLER_HOOKS if in_worker else _CONTROLLER_HOOKS[:-1]))
        self._hooks = [f"pytest_ciresults_{name}" for name in names]
        self._in_time = self._implementations()

    def _implementations(self) -> set[tuple[str, str]]:
        hooks = self._config.hook
        return {(name, each.plugin_name) for name in self._hooks for each in getattr(hooks, name).get_hookimpls()}

    def pytest_collection_finish(self) -> None:
        for hook, file in sorted(self._implementations() - self._in_time):
            text = f"{hook} is not used: this file loads too late. Move the hook to the top-level conftest.py."
            warn(self._config, text, file)


def warn(config: pytest.Config, text: str, file: str = "ciresults") -> None:
    """Put ``text`` in the warnings summary and the journal. No filter hides it, and none raises it."""
    message = warnings.WarningMessage(pytest.PytestWarning(text), pytest.PytestWarning, file, 0)
    config.hook.pytest_warning_recorded.call_historic(
        kwargs={"warning_message": message, "when": "config", "nodeid": "", "location": None}
    )

"""The fixtures that cases share: which case needs which, and what each costs."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Sequence
from typing import Any, Callable, NamedTuple

import pytest

from ..compat.pytest import fixture_definitions
from ..planning.jobs import Fixture
from ..protocol.messages import FixtureTimed
from ..util.clock import now

WORTH_TELLING = 0.001  # seconds of a teardown

# pytest turns setUpClass, setup_module and their kin into fixtures with long names of its own.
_GENERATED = re.compile(r"_(?:unittest|xunit)_(setUpClass|setup_\w+?)_fixture_.*")


class _SetUp(NamedTuple):
    position: int
    scope: str
    """The id of the node with which it ends."""


def shared_fixtures(items: Sequence[pytest.Item]) -> tuple[list[tuple[int, ...]], list[Fixture]]:
    """For each item the set-ups that it uses, as positions in the list of a serial run's set-ups.

    It goes through the items as such a run would. A fixture stays up until an item lies outside
    its scope, or needs it with other parameters.
    """
    fixtures: list[Fixture] = []
    used: list[tuple[int, ...]] = []
    alive: dict[str, _SetUp] = {}  # by name
    # Neighbours mostly have the same parent and definitions, which are then looked at only once.
    parent = None
    definitions = None
    shared: list[pytest.FixtureDef[Any]] = []
    for item in items:
        if item.parent is not parent:
            parent = item.parent
            scopes = {"", *(node.nodeid for node in item.iter_parents())}
            alive = {name: set_up for name, set_up in alive.items() if set_up.scope in scopes}
        own_definitions = fixture_definitions(item)
        if own_definitions is not definitions:
            definitions = own_definitions
            in_effect = (overrides[-1] for overrides in definitions.values() if overrides)
            shared = [definition for definition in in_effect if definition.scope != "function"]
        positions = []
        for definition in shared:
            scope = _scope_node(item, definition)
            if scope is None:
                continue
            key = _key(item, definition, scope)
            name = _name(definition)
            if name not in alive or fixtures[alive[name].position].key != key:
                alive[name] = _SetUp(len(fixtures), scope)
                fixtures.append(Fixture(key, name, lasting=key == name))
            positions.append(alive[name].position)
        used.append(tuple(positions))
    return used, fixtures


def _name(definition: pytest.FixtureDef[Any]) -> str:
    name = definition.argname
    return _GENERATED.sub(r"\1", name) if name[0] == "_" else name


def _scope_node(item: pytest.Item, definition: pytest.FixtureDef[Any]) -> str | None:
    """The id of the node with which the fixture ends.

    None for a class fixture outside a class, which is not shared.
    """
    if definition.scope == "session":
        return ""
    if definition.scope == "package":
        packages = (node.nodeid for node in item.iter_parents() if isinstance(node, pytest.Package))
        return definition.baseid if definition.baseid in packages else ""
    node: pytest.Collector | None
    if definition.scope == "class":
        node = item.getparent(pytest.Class)
    else:
        node = item.getparent(pytest.Module)
    return node.nodeid if node else None


def _key(item: pytest.Item, definition: pytest.FixtureDef[Any], scope: str) -> str:
    """Such as ``model[bert]`` or ``test_ops.py::TestAdd::setUpClass``."""
    key = _name(definition)
    if scope:
        key = f"{scope}::{key}"
    parameters = "-".join(_parameters(item, definition, set())) if hasattr(item, "callspec") else ""
    return f"{key}[{parameters}]" if parameters else key


def _parameters(item: Any, definition: pytest.FixtureDef[Any], seen: set[str]) -> Iterator[str]:
    """A fixture is set up again when its parameter changes, or that of one which it uses."""
    name = definition.argname
    seen.add(name)
    if name in item.callspec.params:
        value = item.callspec.params[name]
        is_plain = value is None or isinstance(value, (str, int, float))
        yield str(value)[:80] if is_plain else f"{name}{item.callspec.indices[name]}"
    for other in definition.argnames:
        overrides = fixture_definitions(item).get(other)
        if overrides and other not in seen:
            yield from _parameters(item, overrides[-1], seen)


class FixtureTimer:
    """Times shared fixtures, which pytest charges to whichever case comes first or last.

    Attributes:
        _inner_seconds: For each set-up in progress, the time of the fixtures that it has asked for
            while it ran. That is not its own.
        _teardowns: The key and the starting time of each teardown in progress.
    """

    def __init__(
        self, running: Callable[[], pytest.Item | None], tell: Callable[[FixtureTimed], None]
    ) -> None:
        self._running = running
        self._tell = tell
        self._inner_seconds: list[float] = []
        self._teardowns: dict[object, tuple[str, float]] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any]
    ) -> Generator[None, object, object]:
        item = self._running() if fixturedef.scope != "function" else None
        scope = _scope_node(item, fixturedef) if item else None
        if item is None or scope is None:
            return (yield)
        key = _key(item, fixturedef, scope)
        began = now()
        self._inner_seconds.append(0.0)
        try:
            return (yield)
        finally:
            seconds = now() - began
            own_seconds = seconds - self._inner_seconds.pop()
            self._tell(FixtureTimed(key, fixturedef.scope, "setup", own_seconds))
            if self._inner_seconds:
                self._inner_seconds[-1] += seconds
            # Finalizers run last in, first out, so this one marks the start of the teardown.
            fixturedef.addfinalizer(lambda: self._teardowns.update({fixturedef: (key, now())}))

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if fixturedef in self._teardowns:
            key, began = self._teardowns.pop(fixturedef)
            if self._running():
                self._tell(FixtureTimed(key, fixturedef.scope, "teardown", now() - began))

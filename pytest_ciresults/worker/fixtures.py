"""The fixtures that cases share: which case needs which, and what each costs."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Sequence
from typing import Any, Callable

import pytest

from ..compat.pytest import fixture_definitions
from ..planning.jobs import Fixture
from ..protocol.messages import FixtureTimed
from ..util.clock import now

WORTH_TELLING = 0.001  # seconds of a teardown

# pytest turns setUpClass, setup_module and their kin into fixtures with long names of its own.
_GENERATED = re.compile(r"_(?:unittest|xunit)_(setUpClass|setup_\w+?)_fixture_.*")


def shared_fixtures(items: Sequence[pytest.Item]) -> tuple[list[tuple[int, ...]], list[Fixture]]:
    """Every set-up that a serial run would make, and for each item the positions of those that it uses."""
    fixtures: list[Fixture] = []
    used: list[tuple[int, ...]] = []
    alive: dict[str, tuple[int, str]] = {}
    parent = definitions = None
    shared: list[pytest.FixtureDef[Any]] = []
    for item in items:
        if item.parent is not parent:
            parent, scopes = item.parent, {"", *(node.nodeid for node in item.iter_parents())}
            alive = {name: entry for name, entry in alive.items() if entry[1] in scopes}
        if (own := fixture_definitions(item)) is not definitions:
            definitions, shared = (
                own,
                [each[-1] for each in own.values() if each and each[-1].scope != "function"],
            )
        positions = []
        for definition in shared:
            if (scope := _scope_node(item, definition)) is None:
                continue
            key, name = _key(item, definition, scope), _name(definition)
            if name not in alive or fixtures[alive[name][0]].key != key:
                alive[name] = len(fixtures), scope
                fixtures.append(Fixture(key, name, lasting=key == name))
            positions.append(alive[name][0])
        used.append(tuple(positions))
    return used, fixtures


def _name(definition: pytest.FixtureDef[Any]) -> str:
    return (
        _GENERATED.sub(r"\1", definition.argname)
        if definition.argname[0] == "_"
        else definition.argname
    )


def _scope_node(item: pytest.Item, definition: pytest.FixtureDef[Any]) -> str | None:
    """The id of the node with which the fixture ends. None for a class fixture outside a class, which is not shared."""
    if definition.scope == "session":
        return ""
    if definition.scope == "package":
        packages = (node.nodeid for node in item.iter_parents() if isinstance(node, pytest.Package))
        return definition.baseid if definition.baseid in packages else ""
    node = (
        item.getparent(pytest.Class)
        if definition.scope == "class"
        else item.getparent(pytest.Module)
    )
    return node.nodeid if node else None


def _key(item: pytest.Item, definition: pytest.FixtureDef[Any], scope: str) -> str:
    """Such as ``model[bert]`` or ``test_ops.py::TestAdd::setUpClass``."""
    parameters = "-".join(_parameters(item, definition, set())) if hasattr(item, "callspec") else ""
    return f"{scope and f'{scope}::'}{_name(definition)}{parameters and f'[{parameters}]'}"


def _parameters(item: Any, definition: pytest.FixtureDef[Any], seen: set[str]) -> Iterator[str]:
    """A fixture is set up again when its own parameter changes, or that of a fixture which it uses."""
    name = definition.argname
    seen.add(name)
    if name in item.callspec.params:
        value = item.callspec.params[name]
        is_plain = value is None or isinstance(value, (str, int, float))
        yield str(value)[:80] if is_plain else f"{name}{item.callspec.indices[name]}"
    for other in definition.argnames:
        if other not in seen and (found := fixture_definitions(item).get(other)):
            yield from _parameters(item, found[-1], seen)


class FixtureTimer:
    """pytest charges a shared fixture to whichever case came first or last. This tells its time apart."""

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
        key, began = _key(item, fixturedef, scope), now()
        self._inner_seconds.append(0.0)  # a fixture can ask for others while it runs
        try:
            return (yield)
        finally:
            seconds = now() - began
            self._tell(
                FixtureTimed(key, fixturedef.scope, "setup", seconds - self._inner_seconds.pop())
            )
            if self._inner_seconds:
                self._inner_seconds[-1] += seconds
            # Finalizers run last in, first out, so this one marks the start of the teardown.
            fixturedef.addfinalizer(lambda: self._teardowns.update({fixturedef: (key, now())}))

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if fixturedef in self._teardowns:
            key, began = self._teardowns.pop(fixturedef)
            if self._running():
                self._tell(FixtureTimed(key, fixturedef.scope, "teardown", now() - began))

"""Timing fixtures that cases share, whose cost pytest charges to whichever case came first or last."""

from __future__ import annotations

from collections.abc import Generator
from time import perf_counter
from typing import Any, Callable

import pytest

WORTH_TELLING = 0.001


class FixtureCosts:
    """Calls ``tell(scope, seconds)``, with scope ``session`` or, for all between that and function, ``module``."""

    def __init__(self, tell: Callable[[str, float], None]) -> None:
        self._tell = tell
        self._now = perf_counter
        self._inner_seconds: list[float] = []
        self._teardown_began: dict[object, float] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, object, object]:
        if fixturedef.scope == "function":
            return (yield)
        began = self._now()
        self._inner_seconds.append(0.0)  # a fixture can ask for others while it runs
        try:
            return (yield)
        finally:
            seconds = self._now() - began
            self._charge(fixturedef, seconds - self._inner_seconds.pop())
            if self._inner_seconds:
                self._inner_seconds[-1] += seconds
            # Finalizers run last in, first out, so this one marks the start of the teardown.
            fixturedef.addfinalizer(lambda: self._teardown_began.update({fixturedef: self._now()}))

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if fixturedef in self._teardown_began:
            self._charge(fixturedef, self._now() - self._teardown_began.pop(fixturedef))

    def _charge(self, fixturedef: pytest.FixtureDef[Any], seconds: float) -> None:
        if seconds >= WORTH_TELLING:
            self._tell("session" if fixturedef.scope == "session" else "module", seconds)

"""Keeping the failures of quarantined cases from this process's own ``-x`` and exit status."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Callable

import pytest

from ..protocol.reports import SHARED_TEARDOWNS, excuse

if TYPE_CHECKING:
    from ..config.quarantine import Quarantine
    from .plans import Plan


class ExcusedFailures:
    def __init__(self, quarantine: Quarantine, plan_of: Callable[[pytest.Item], Plan]) -> None:
        self._quarantine = quarantine
        self._plan_of = plan_of
        self._running: pytest.Item | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if self._running is not None:  # another plugin runs the protocol again from within
            return (yield)
        self._running = item
        handled = yield
        self._running = None
        return handled

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if report.failed and self._running and self._plan_of(self._running).quarantined:
            # A fixture that other cases have used is excused only if its whole scope is listed.
            fixtures = getattr(report, SHARED_TEARDOWNS, ())
            if all(map(self._quarantine.covers, fixtures)):
                excuse(report)
        return (yield)

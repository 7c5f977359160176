"""Keeping the failures of quarantined cases from this process's own ``-x`` and exit status."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Callable

import pytest

from ..protocol.reports import SHARED_TEARDOWNS, excuse

if TYPE_CHECKING:
    from ..config.quarantine import Quarantine


class ExcusedFailures:
    def __init__(self, quarantine: Quarantine, is_running_quarantined: Callable[[], bool]) -> None:
        self._quarantine = quarantine
        self._is_running_quarantined = is_running_quarantined

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if report.failed and self._is_running_quarantined():
            # A fixture that other cases have used is excused only if its whole scope is listed.
            fixtures = getattr(report, SHARED_TEARDOWNS, ())
            if all(map(self._quarantine.covers, fixtures)):
                excuse(report)
        return (yield)

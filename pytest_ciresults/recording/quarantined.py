"""Keeping the failures of quarantined cases from pytest's verdict, in every process that hears of them."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ..config.quarantine import Quarantine
from ..protocol.messages import SHARED_TEARDOWNS
from .execution import QUARANTINED


class QuarantinedReports:
    """Such a failure becomes an expected one, which ``-x``, ``--lf`` and other reporters already understand."""

    def __init__(self, quarantine: Quarantine) -> None:
        self._quarantine = quarantine

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if report.failed and all(
            map(self._quarantine.covers, [report.nodeid, *getattr(report, SHARED_TEARDOWNS, ())])
        ):
            report.outcome = "skipped"
            vars(report).update({"wasxfail": "quarantined", QUARANTINED: True})
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return ("quarantined", "q", "QUARANTINED") if hasattr(report, QUARANTINED) else None

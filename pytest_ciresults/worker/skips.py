"""What only the process that runs a case can tell of its skip."""

from __future__ import annotations

from collections.abc import Container, Generator

import pytest

from ..compat.pytest import skip_reason
from ..protocol.reports import ORDINARY_SKIP


class OrdinarySkips:
    """Marks the skips for a missing package, which the controller need not run again."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.skipped and call.excinfo and _is_for_a_missing_package(call.excinfo):
            setattr(report, ORDINARY_SKIP, True)
        return report


class HiddenDependencies:
    """Fails a case that pytest-dependency skips because its prerequisite ran in another process."""

    def __init__(self, cut_off: Container[pytest.Item]) -> None:
        self._cut_off = cut_off

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not (report.skipped and item in self._cut_off):
            return report
        reason = skip_reason(report)
        if reason.startswith(f"{item.name} depends on "):
            report.longrepr = (
                f"{reason}, and pytest-dependency cannot see the result of a case in another "
                "process; pass --ci-devices and no -n0, so that such cases share a fresh process"
            )
            report.outcome = "failed"
        return report


def _is_for_a_missing_package(skip: pytest.ExceptionInfo[BaseException]) -> bool:
    """Not for a package that is there and refuses to be imported, as it may lack its devices."""
    if not skip.errisinstance(pytest.skip.Exception):
        return False
    cause = skip.value.__context__
    if isinstance(cause, ModuleNotFoundError) and cause.name:
        return cause.name.partition(".")[0].lower() in str(skip.value).lower()
    return skip.traceback[-1].name == "importorskip" and "No module named" in str(skip.value)

"""A skip on another device, or in a resumed run, must not hide an earlier failure."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ..compat.pytest import is_subtest, skip_reason
from .recorder import Recorder


class NoSkipAfterFailure:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    @classmethod
    def register(cls, config: pytest.Config, recorder: Recorder) -> None:
        """Only once it can matter, as most runs should not pay for a wrapper of every report."""
        if not config.pluginmanager.has_plugin("ciresults-no-skip"):
            config.pluginmanager.register(cls(recorder), "ciresults-no-skip")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        execution = report.skipped and self._recorder.running(getattr(report, "node", None))
        if (
            execution
            and not (is_subtest(report) or execution.start.quarantined)
            and (failure := execution.open_failure)
        ):
            # A case that is marked xfail can still crash, or pass when it should not.
            is_marked = failure.result not in ("fail", "error") or failure.message.startswith(
                "[XPASS"
            )
            if not (is_marked and hasattr(report, "wasxfail")):
                # Before pytest 8.3, pytest.xfail() puts a word in front.
                reason = vars(report).pop("wasxfail", "").removeprefix("reason: ") or skip_reason(
                    report
                )
                report.outcome = "failed"
                report.longrepr = f"it had failed, and its retry was skipped: {reason}\nThe failure: {failure.message}"
                execution.start = execution.start._replace(
                    logs=()
                )  # its worker has not kept that of a skip
        return (yield)

"""pytest-bdd, which keeps a scenario's steps beside its report, not on it.

They would not reach the main process, which writes ``--cucumberjson``.
"""

from __future__ import annotations

import json
from collections.abc import Generator
from importlib import import_module
from typing import Any

import pytest

from .table import PluginUse, works

_SCENARIO = "ciresults_scenario"


def carry_scenarios(config: pytest.Config, is_worker: bool) -> None:
    if works(PluginUse.SCENARIOS):  # older releases put the steps on the report themselves
        reporting = import_module("pytest_bdd.reporting")
        config.pluginmanager.register(_Sender(reporting) if is_worker else _Receiver(reporting))


class _Sender:
    def __init__(self, reporting: Any) -> None:
        self._reporting = reporting

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if context := self._reporting.test_report_context_registry.get(report):
            setattr(report, _SCENARIO, json.dumps(vars(context), default=str))


class _Receiver:
    def __init__(self, reporting: Any) -> None:
        self._reporting = reporting

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if fields := vars(report).pop(_SCENARIO, None):
            context = self._reporting.ReportContext(**json.loads(fields))
            self._reporting.test_report_context_registry[report] = context
        return (yield)

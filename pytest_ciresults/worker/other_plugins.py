"""Making other plugins take a worker for a part of the user's session, not for a new one."""

from __future__ import annotations

from typing import Callable

import pytest

from ..compat.plugins import coverage_saver, regressions_get_own_index
from ..protocol.node import NodeInput
from ..util.clock import now

SAVING_ALLOWANCE = 0.25  # seconds
SAVING_SHARE = 0.03


def keep_session_files(config: pytest.Config, node_input: NodeInput) -> None:
    """Keep plugins from clearing their files again, which other workers may have filled.

    Call it before any plugin is configured.
    """
    if node_input.is_first_on_host:
        return
    option = config.option
    option.log_file_mode = "a"
    for name in ("cacheclear", "clean_alluredir"):
        if hasattr(option, name):
            setattr(option, name, False)


def adapt_plugins(config: pytest.Config, node_input: NodeInput) -> None:
    register = config.pluginmanager.register
    if config.pluginmanager.has_plugin("_cov"):
        register(CoverageSaving())
    if config.getoption("allure_report_dir", None):
        from ..compat.allure import OneResultForEachCase

        register(OneResultForEachCase())
    if config.getoption("cucumber_json_path", None):
        from ..compat.bdd import carry_scenarios

        carry_scenarios(config, is_worker=True)
    if node_input.measures_benchmarks:
        from ..compat.benchmark import measure_in_worker

        measure_in_worker(config)
    if hasattr(config.option, "tracing"):
        from ..compat.playwright import KeepArtifactsOfThisRun

        register(KeepArtifactsOfThisRun(node_input.run_began))
    if config.getoption("update_snapshots", False):
        from ..compat.syrupy import WriteAfterEachCase

        register(WriteAfterEachCase(config))
    if config.getoption("regression_artifacts", None):
        register(_RegressionIndex())


class _RegressionIndex:
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        regressions_get_own_index(session.config)


class CoverageSaving:
    """pytest-cov saves after the last case, which a process that is killed never reaches.

    So this saves after each case, unless saving has cost more than ``SAVING_ALLOWANCE`` plus
    ``SAVING_SHARE`` of the time so far.
    """

    def __init__(self) -> None:
        self._save: Callable[[], object] = lambda: None
        self._began = now()
        self._spent = 0.0

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._save = coverage_saver(session.config)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        start = now()
        if self._spent < SAVING_ALLOWANCE + SAVING_SHARE * (start - self._began):
            self._save()
            self._spent += now() - start

    def pytest_keyboard_interrupt(self) -> None:
        self._save()

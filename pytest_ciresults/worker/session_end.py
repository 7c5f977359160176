"""Telling the controller what other plugins do at this worker's end, all of which xdist drops."""

from __future__ import annotations

import traceback
from collections import defaultdict
from collections.abc import Generator

import pytest

from ..compat.session_end import filtered_output, watched_files
from ..compat.xdist import put_off_finishing
from ..protocol.node import KEY, NodeInput, SessionEnd
from .plans import PLANS

_GOOD = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class SessionEndReporter:
    def __init__(self, config: pytest.Config, node_input: NodeInput) -> None:
        self._config = config
        self._node_input = node_input
        self._failures = 0
        """Of cases and collectors. The controller has their reports, and judges them itself."""
        self._was_cut_short = False
        self._printed: defaultdict[str, str] = defaultdict(str)
        self._written: defaultdict[str, list[str]] = defaultdict(list)

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if report.failed:
            self._failures += 1

    pytest_collectreport = pytest_runtest_logreport

    def pytest_keyboard_interrupt(self) -> None:
        self._was_cut_short = True

    def pytest_internalerror(self) -> None:
        self._was_cut_short = True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        plans = self._config.stash.get(PLANS, None)
        if plans and plans.may_run_again:
            # The cases may yet pass, and must not mask a plugin's verdict.
            session.testsfailed = max(session.testsfailed - self._failures, 0)
            self._failures = 0
        return result

    # Around the terminal's summary too.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(
        self, session: pytest.Session, exitstatus: int
    ) -> Generator[None, object, object]:
        config = self._config
        finish = put_off_finishing(config, exitstatus)
        if config.pluginmanager.has_plugin("terminalreporter"):
            writer = config.get_terminal_writer()
            writer.hasmarkup = self._node_input.has_markup
            writer.fullwidth = self._node_input.width
        result: object = []
        error = ""
        try:
            with filtered_output(config, self._keep), watched_files(self._note):
                result = yield
        except pytest.exit.Exception as stop:
            status = session.exitstatus if stop.returncode is None else stop.returncode
            error = f"Exit: {stop.msg}"
        except SystemExit as stop:
            status = _status_of(stop)
            error = f"SystemExit: {stop.code}"
        except (Exception, pytest.fail.Exception) as raised:
            is_usage_error = isinstance(raised, pytest.UsageError)
            status = pytest.ExitCode.USAGE_ERROR if is_usage_error else pytest.ExitCode.TESTS_FAILED
            lines = traceback.format_exception(type(raised), raised, raised.__traceback__, limit=-1)
            error = "".join(lines)
        else:
            is_explained = (
                self._failures or self._was_cut_short or exitstatus == pytest.ExitCode.USAGE_ERROR
            )
            status = 0 if is_explained or session.exitstatus in _GOOD else session.exitstatus
        ending = SessionEnd(int(status), error, dict(self._printed), dict(self._written))
        vars(config)["workeroutput"][KEY] = ending._asdict()
        finish()
        return result

    def _keep(self, plugin: str, text: str) -> bool:
        self._printed[plugin] += text
        return False

    def _note(self, plugin: str, path: str, empties: bool) -> None:
        if empties:
            self._written[plugin].append(path)


def _status_of(stop: SystemExit) -> int:
    """As Python would exit."""
    if isinstance(stop.code, int):
        return stop.code
    return 0 if stop.code is None else 1

"""Recording a pytest session from its start to its exit status, however it ends."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Callable

import pytest

from ..config.settings import Settings
from ..guardian.guards import MainGuard
from ..results.records import Case
from ..util.errors import CiResultsError, usage_errors
from ..util.text import counted
from .clock import Clock
from .identity import new_run
from .output import FileOutput, files_for
from .recorder import Recorder
from .tally import Tally

SESSION_BEGAN = pytest.StashKey[bool]()


class RecordedSession:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        if settings.ci_csv_append and not settings.ci_csv:
            raise CiResultsError("--ci-csv-append has no file to add to; also pass --ci-csv=PATH")
        only_fixtures = config.getoption("setuponly", False) or config.getoption("setupplan", False)
        csv_path = None if only_fixtures else settings.ci_csv
        self._settings = settings
        self._scratch: str | None = None
        if settings.ci_github and not (csv_path or only_fixtures):
            self._scratch = tempfile.mkdtemp(prefix="ciresults-")
            csv_path = Path(self._scratch, "results.csv")
        self._config = config
        self._csv_path = csv_path
        self._guard: MainGuard | None = None
        self._output: FileOutput | None = None
        clock = Clock()
        self.recorder = Recorder(new_run(clock(), settings.ci_label, config.rootpath), clock)
        self.tally = Tally(csv_path and settings.ci_csv)
        self.before_interrupt: Callable[[], None] = lambda: None
        self.lost_a_worker = False
        self.recorder.listeners += [self.tally.add]
        plugins: list[object] = [self, self.recorder, self.tally]
        if csv_path:
            files = files_for(settings, csv_path, self.recorder.run)
            self._output = self.recorder.journal = FileOutput(config, files, self.recorder)
            plugins.append(self._output)
        for plugin in plugins:
            config.pluginmanager.register(plugin)
        config.add_cleanup(self._close)

    # After the others, so that earlier results outlast a usage error from setting up workers.
    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        self._config.stash[SESSION_BEGAN] = True
        if self._output:
            with usage_errors(pytest.UsageError):
                self._output.open(session)
        if MainGuard.possible() and not self._config.getoption("usepdb", False):
            self._guard = MainGuard(self.recorder.run.id, self._csv_path, self._settings.ci_csv_append)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        hook = self._config.hook.pytest_ciresults_case_finished

        def announce(case: Case) -> None:
            if hook.get_hookimpls():  # a tenth of the cost of calling a hook that nobody implements
                hook(config=self._config, case=case)

        self.recorder.listeners.append(announce)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if self._guard and excinfo.type is KeyboardInterrupt:
            self._guard.stopping()
        self.before_interrupt()
        self.recorder.end_all(f"the run was interrupted: {str(excinfo.value) or 'Ctrl-C'}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        recorder = self.recorder
        recorder.end_all("the run ended before this case did")
        # xdist ends with a good status if its restarts run out while no case is running.
        never_ran = self.lost_a_worker and (recorder.unreached or recorder.selected is None)
        if never_ran and not session.shouldfail:
            missing = counted(recorder.unreached, "selected case") if recorder.selected else "the cases"
            self.tally.remarks.append(f"{missing} did not run, as no worker was left")
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and recorder.shard and recorder.shard.digest:
            session.exitstatus = pytest.ExitCode.OK  # the suite has cases, and this part got none
        if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) and (
            never_ran or recorder.left_unfinished
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._guard and self._guard.terminated:  # even if a test swallowed the interrupt
            session.exitstatus = pytest.ExitCode.INTERRUPTED

    def _close(self) -> None:
        try:
            if self._output and self._output.finish() and self._csv_path and self._settings.ci_github:
                from .github_step import publish_run

                publish_run(self._csv_path, self.recorder.run.id, None if self._scratch else self._csv_path.name)
        finally:
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)
            if self._guard:
                self._guard.finish()

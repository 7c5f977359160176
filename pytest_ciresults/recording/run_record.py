"""The record of a run, from its first moment to the status with which pytest really ends.

A run is bad until it has proved good: its journal begins before any of the user's code is imported, and
only ``close`` adds the line that says how it ended.
"""

from __future__ import annotations

import os
import shutil
import signal
import sys
import tempfile
import warnings
from collections.abc import Generator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from ..compat.plugins import FLAKY_STATUS, fails_on_flaky
from ..compat.pytest import warn
from ..config.settings import Settings, settings_of
from ..devices.launchers import Rank
from ..devices.pool import Pool
from ..results.journal.lines import JournalLines, journal_path
from ..results.records import Case, Inputs, Run, RunWarning
from ..results.writer import ResultWriter
from ..util.clock import wall_time
from ..util.errors import CiResultsError
from ..util.secrets import keepable
from ..util.text import counted, one_line, storable
from .code import CodeProbe
from .identity import new_run
from .recorder import Recorder
from .second_attempts import NoSkipAfterFailure
from .tally import Tally

if TYPE_CHECKING:
    from .resumption import Resumption

MAX_WARNINGS = 1000

# As faulthandler names them.
_CRASHES = {
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Floating": signal.SIGFPE,
    "Illegal instruction": signal.SIGILL,
    "Segmentation fault": signal.SIGSEGV,
}


class RunRecord:
    def __init__(
        self, config: pytest.Config, settings: Settings, writes_files: bool, rank: Rank | None
    ) -> None:
        self._config = config
        self._settings = settings
        self._scratch: str | None = None
        self._warned: set[tuple[str, str, str, int]] = set()
        csv_path = settings.ci_csv if writes_files else None
        if (
            settings.ci_github and writes_files and not csv_path and rank
        ):  # all ranks must choose the same
            csv_path = config.rootpath / ".pytest_cache" / "ciresults" / "ranks.csv"
        elif settings.ci_github and writes_files and not csv_path:
            self._scratch = tempfile.mkdtemp(prefix="ciresults-")
            csv_path = Path(self._scratch, "results.csv")
        run = new_run(wall_time(), settings, config.rootpath, rank)
        self.notices: list[str] = []
        self.resumption: Resumption | None = None
        self._earlier: Run | None = None
        self._probe = None
        if csv_path and settings.ci_csv and not settings.ci_csv_append:
            self._probe = CodeProbe(config.rootpath, [csv_path, journal_path(csv_path)])
            if settings.ci_resume and rank:
                self.notices.append(
                    f"starting afresh, as this is rank {rank.number} of {rank.size}, and ranks cannot resume"
                )
            elif settings.ci_resume:
                run = replace(run, code=self._probe.result())
                self._look_for_earlier_run(csv_path)
        self.files = _open_files(config, csv_path, run, rank) if csv_path else None
        if self.files and run.code:
            self.files.note(self.files.lines.code(run.code))
        home = csv_path.parent if csv_path and settings.ci_csv else config.invocation_params.dir
        log_folder = storable(os.path.relpath(settings.ci_logs, home)) if settings.ci_logs else ""
        self.recorder = Recorder(run, self.files, log_folder, settings)
        self.tally = Tally(csv_path and settings.ci_csv, self.recorder, home)
        self.recorder.listeners.append(self.tally.add)
        self.met_deadline = False
        self.has_failed_outside_cases = False
        self.must_reach_every_case = False
        """Set where only a loss of workers can have left a case out. xdist would then end with a good status."""

    def _look_for_earlier_run(self, csv_path: Path) -> None:
        from .resumption import NotResumable, earlier_run

        try:
            self._earlier = earlier_run(csv_path)
        except NotResumable as reason:
            self._start_afresh(str(reason))

    def _start_afresh(self, reason: str) -> None:
        self.notices.append(
            one_line(
                f"starting afresh, as the results in {os.path.basename(self._settings.ci_csv or '')} are {reason}"
            )
        )

    def note_inputs(self, inputs: Inputs) -> None:
        self.recorder.run = replace(self.recorder.run, inputs=inputs)
        if self.files:
            self.files.note(self.files.lines.inputs(inputs))

    def resume_if_possible(self, pool: Pool | None) -> None:
        """Only once conftest.py has loaded are the suite's own options and the devices known."""
        if self._earlier is None:
            return
        from .resumption import NotResumable, resumption_of

        shard, rootdir = self._settings.ci_shard, self._config.rootpath
        try:
            self.resumption = resumption_of(self._earlier, self.recorder.run, shard, rootdir, pool)
        except NotResumable as reason:
            self._start_afresh(str(reason))
        self.recorder.resumption = self.resumption

    def note_code(self) -> None:
        """Before the first case can change a file."""
        if self.files and self._probe and (code := self._probe.result()):
            self.files.note(self.files.lines.code(code))

    def register(self) -> None:
        for plugin in (self, self.recorder, self.tally):
            self._config.pluginmanager.register(plugin)
        if self.resumption:
            NoSkipAfterFailure.register(self._config, self.recorder)
        if os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0":
            warn(
                self._config,
                "torchrun has restarted the ranks after a failure, and these results replace those",
            )
        hook = self._config.hook.pytest_ciresults_case_finished

        def announce(case: Case) -> None:
            if hook.get_hookimpls():  # a tenth of the cost of calling a hook that nobody implements
                hook(config=self._config, case=case)

        self.recorder.listeners.append(announce)

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, nodeid: str
    ) -> None:
        category = getattr(warning_message.category, "__name__", "Warning")
        key = (
            category,
            str(warning_message.message),
            warning_message.filename,
            warning_message.lineno,
        )
        if not self.files or key in self._warned or len(self._warned) >= MAX_WARNINGS:
            return
        self._warned.add(key)
        file, root = Path(str(warning_message.filename)), self._config.rootpath
        shown = file.relative_to(root) if file.is_relative_to(root) else file
        line = warning_message.lineno if (warning_message.lineno or 0) > 0 else None
        warning = RunWarning(
            category, keepable(key[1]), storable(str(shown)), line, storable(nodeid)
        )
        self.files.note(self.files.lines.warning(warning))

    @pytest.hookimpl(trylast=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.recorder.end_all(f"the run was interrupted: {str(excinfo.value) or 'Ctrl-C'}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        recorder = self.recorder
        recorder.end_all("the run ended before this case did")
        never_ran = self.must_reach_every_case and (recorder.unreached or recorder.selected is None)
        if never_ran and not session.shouldfail:
            missing = (
                counted(recorder.unreached, "selected case") if recorder.selected else "the cases"
            )
            self.tally.remarks.append(f"{missing} did not run, as no worker was left")
        if self.met_deadline:
            self._tell_of_deadline()
        self.has_failed_outside_cases |= bool(never_ran or recorder.left_unfinished)
        self._correct_exit_status(session)

    def _correct_exit_status(self, session: pytest.Session) -> None:
        recorder, codes = self.recorder, pytest.ExitCode
        has_cases = recorder.done or (
            recorder.shard and recorder.shard.digest and not recorder.inherited
        )
        if session.exitstatus == codes.NO_TESTS_COLLECTED and has_cases:
            session.exitstatus = codes.OK  # an earlier run or another shard has had them all
        if (
            session.exitstatus in (codes.OK, codes.NO_TESTS_COLLECTED)
            and self.has_failed_outside_cases
        ):
            session.exitstatus = codes.TESTS_FAILED
        if session.exitstatus == codes.OK and recorder.saw_rerun and fails_on_flaky(self._config):
            session.exitstatus = FLAKY_STATUS

    def _tell_of_deadline(self) -> None:
        recorder = self.recorder
        parts = [f"{counted(recorder.unreached, 'case')} did not run before the deadline"] * bool(
            recorder.unreached
        )
        parts += [f"the deadline ended {counted(self.tally.interrupted, 'running case')}"] * bool(
            self.tally.interrupted
        )
        advice = ["--ci-resume goes on from here"] * bool(self._settings.ci_csv)
        self.remark(
            "; ".join([*(parts or ["the deadline passed before any case was running"]), *advice])
        )

    def remark(self, text: str) -> None:
        """Tell the terminal, the journal and the summary of something that went wrong with the run itself."""
        self.tally.remarks.append(text)
        warn(self._config, text)

    # The innermost wrapper: after the last case's record, and before the terminal's summary.
    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_sessionfinish")
    def pytest_sessionfinish_last(self, session: pytest.Session) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            self._correct_exit_status(
                session
            )  # a plugin such as syrupy has put pytest's first status back
            if self.files:
                self.files.put_in_order()

    def close(self, status: int, called_wrongly: bool) -> int:
        """Returns the status to exit with, which is worse than ``status`` if results could not be written."""
        if not (files := self.files):
            return status
        try:
            self.note_code()
            self.recorder.end_all("the run ended before this case did")
            # A mistyped call must not cost the earlier rows. Nor must one that was to resume them, and had no case.
            if not (called_wrongly or self._earlier):
                files.replace_earlier()
            failed = status or pytest.ExitCode.INTERNAL_ERROR
            status = files.finish(
                wall_time(), int(failed if files.error else status), self.recorder.unreached
            )
            files.close()
            if error := files.error:
                sys.stderr.write(
                    f"ERROR: ciresults could not write all results to {files.csv_path} and its journal: "
                    f"{error.strerror or error}. What was written is readable; fix the cause and run again.\n"
                )
            if self._settings.ci_github and files.speaks:
                from .github_step import publish_run

                publish_run(
                    files.csv_path,
                    files.run_id,
                    files.csv_path.name if self._settings.ci_csv else None,
                )
            return failed if files.error else status
        finally:
            if self._scratch:
                shutil.rmtree(self._scratch, ignore_errors=True)

    def lines_on_crash(self) -> dict[str, dict[str, str]]:
        """For the watchdog: what to add to which journal if Python crashes while it exits."""

        def line_of(number: signal.Signals, lines: JournalLines) -> str:
            text = f"pytest died of {number.name} while Python was exiting, after its last case"
            warning = lines.warning(RunWarning("PytestWarning", text, "ciresults"))
            return warning + lines.finish(wall_time(), -number, self.recorder.unreached)

        files = self.files
        return {
            name: files.lines_after_exit(-number, partial(line_of, number)) if files else {}
            for name, number in _CRASHES.items()
        }


def _open_files(config: pytest.Config, csv_path: Path, run: Run, rank: Rank | None) -> ResultWriter:
    settings = settings_of(config)
    if settings.parent and os.path.realpath(csv_path) in settings.parent["files"]:
        raise CiResultsError(
            f"the pytest that started this one writes {csv_path}; give --ci-csv another path"
        )
    if rank:
        from ..results.rank_files import RankFiles

        # The tasks of an srun may be runs of their own. Real ranks may differ too, as in the path of a report.
        arguments = config.invocation_params.args if rank.launcher == "srun" else ()
        return RankFiles(
            csv_path,
            run,
            rank,
            settings.ci_csv_append,
            f"{run.label} {settings.ci_shard} {arguments}",
        )
    if settings.ci_csv_append:
        from ..results.appending import AppendedFiles

        return AppendedFiles(csv_path, run)
    return ResultWriter(csv_path, run)

"""The record of a run, from its first moment to the status with which pytest really ends.

A run is bad until it has proved good: its journal begins before any of the user's code is imported,
and only ``close`` adds the line that says how it ended.
"""

from __future__ import annotations

import os
import shutil
import signal
import sys
import tempfile
import warnings
from collections.abc import Generator, Set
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
from ..results.records import REMARK, Case, Host, Inputs, Invocation, Run, RunWarning, Shard, Start
from ..results.writer import ResultWriter
from ..util.clock import wall_time
from ..util.errors import CiResultsError
from ..util.secrets import keepable
from ..util.text import counted, one_line, storable
from .code import CodeProbe
from .identity import new_run
from .tally import Tally
from .totals import Totals

if TYPE_CHECKING:
    from ..results.earlier_file import EarlierCases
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
    """Writes what the state machine has decided, and sees to it that the exit status agrees.

    Attributes:
        files: None in a run that writes no results.
        resumption: Set once it is known that the run goes on from an earlier one.
        notices: For the start of the session.
        log_folder: The folder of ``--ci-logs``, as the journal names it.
    """

    def __init__(
        self, config: pytest.Config, settings: Settings, writes_files: bool, rank: Rank | None
    ) -> None:
        self._config = config
        self._settings = settings
        self._rank = rank
        self.run = new_run(wall_time(), settings, config.rootpath, rank)
        self.notices: list[str] = []
        self.resumption: Resumption | None = None
        self.met_deadline = False
        self._earlier: Run | None = None
        self._probe: CodeProbe | None = None
        self._temp_folder: str | None = None
        self._warned: set[tuple[str, str, str, int]] = set()
        self._totals = Totals()
        self._has_failed_outside_cases = False
        self._last_row: Case | None = None
        csv_path = self._csv_path(rank) if writes_files else None
        if csv_path and settings.ci_csv and not settings.ci_csv_append:
            self._probe = CodeProbe(config.rootpath, [csv_path, journal_path(csv_path)])
            if settings.ci_resume:
                self._look_for_earlier_run(csv_path, rank)
        self.files = _open_files(config, csv_path, self.run, rank) if csv_path else None
        if self.files and self.run.code:
            self.files.note(self.files.lines.code(self.run.code))
        users_csv = settings.ci_csv if csv_path else None
        home = users_csv.parent if users_csv else config.invocation_params.dir
        self.log_folder = ""
        if settings.ci_logs:
            self.log_folder = storable(os.path.relpath(settings.ci_logs, home))
        self.tally = Tally(self.run, users_csv, home)

    def _csv_path(self, rank: Rank | None) -> Path | None:
        """``--ci-github`` reads its summary from result files, so it needs some in any case."""
        if self._settings.ci_csv or not self._settings.ci_github:
            return self._settings.ci_csv
        if rank:  # all ranks must choose the same
            return self._config.rootpath / ".pytest_cache" / "ciresults" / "ranks.csv"
        self._temp_folder = tempfile.mkdtemp(prefix="ciresults-")
        return Path(self._temp_folder, "results.csv")

    # ---- Before the session ----

    def _look_for_earlier_run(self, csv_path: Path, rank: Rank | None) -> None:
        from .resumption import NotResumable, earlier_run

        if rank:
            who = f"this is rank {rank.number} of {rank.size}"
            self.notices.append(f"starting afresh, as {who}, and ranks cannot resume")
            return
        assert self._probe
        self.run = replace(self.run, code=self._probe.result())
        try:
            self._earlier = earlier_run(csv_path)
        except NotResumable as reason:
            self._start_afresh(str(reason))

    def _start_afresh(self, reason: str) -> None:
        name = os.path.basename(self._settings.ci_csv or "")
        self.notices.append(one_line(f"starting afresh, as the results in {name} are {reason}"))

    def note_inputs(self, inputs: Inputs) -> None:
        self.run = replace(self.run, inputs=inputs)
        if self.files:
            self.files.note(self.files.lines.inputs(inputs))

    def note_invocation(self, invocation: Invocation) -> None:
        self.tally.run = replace(self.tally.run, invocation=invocation._replace(directory=""))
        if self.files and invocation != Invocation():
            self.files.note(self.files.lines.invocation(invocation))

    def resume_if_possible(self, pool: Pool | None) -> None:
        """Only once conftest.py has loaded are the suite's own options and the devices known."""
        if self._earlier is None:
            return
        from .resumption import NotResumable, resumption_of

        shard = self._settings.ci_shard
        rootdir = self._config.rootpath
        try:
            self.resumption = resumption_of(self._earlier, self.run, shard, rootdir, pool)
        except NotResumable as reason:
            self._start_afresh(str(reason))

    def earlier_cases(self, known_runs: Set[str]) -> EarlierCases:
        """From the file at ``--ci-csv``, which keeps them until this run's first case begins."""
        from ..results.earlier_file import EarlierCases, cases_of, read_earlier_file

        settings = self._settings
        # A faster rank may have replaced the file, so the ranks would not all plan alike.
        if self._rank or not (self.files and settings.ci_csv) or settings.is_csv_in_history:
            return EarlierCases()
        if self._earlier:  # --ci-resume has read it
            return cases_of([self._earlier], known_runs)
        return read_earlier_file(settings.ci_csv, {*known_runs, self.files.run_id})

    def warn_of_restart(self) -> None:
        if os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0":
            cause = "torchrun has restarted the ranks after a failure"
            warn(self._config, f"{cause}, and these results replace those")

    # ---- What the state machine has decided ----

    def write_host(self, host: Host, combinable_devices: int) -> None:
        if self.files and host not in self.tally.hosts:
            self.files.host(host)
        self.tally.hosts.add(host)
        if not self._settings.ci_widen:
            self.tally.pool_sizes[host.ip] = combinable_devices

    def write_selection(self, count: int, shard: Shard | None) -> None:
        self._write_code()  # before the first case can change a file
        if self.files:
            self.files.selected(count, shard)

    def _write_code(self) -> None:
        code = self._probe.result() if self._probe else None
        if self.files and code:
            self.files.note(self.files.lines.code(code))

    def take_over(self, inherited: Run) -> None:
        assert self.files
        new_hosts = tuple(set(inherited.hosts) - self.tally.hosts)
        self.files.take_over(replace(inherited, hosts=new_hosts))
        self.tally.inherit(inherited)

    def write_start(self, start: Start) -> None:
        if self.files:
            self.files.started(start)

    def write_wait(self, start: Start) -> None:
        if self.files:
            self.files.waits(start)

    def write_row(self, case: Case) -> None:
        if case is self._last_row:  # the hook below has raised, or was interrupted
            return
        if self.files:
            self.files.ended(case)
        self._last_row = case
        self.tally.add(case)
        hook = self._config.hook.pytest_ciresults_case_finished
        if hook.get_hookimpls():  # a tenth of the cost of calling a hook that nobody implements
            hook(config=self._config, case=case)

    def remark(self, text: str, fails_run: bool = False) -> None:
        """Tell the terminal and the journal of something that went wrong with the run itself."""
        self.tally.remarks.append(text)
        self._write_warning(RunWarning("PytestWarning", keepable(text), REMARK))
        if fails_run:
            self._has_failed_outside_cases = True

    def conclude(self, totals: Totals) -> None:
        self._totals = totals

    # ---- pytest's session ----

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, nodeid: str
    ) -> None:
        category = getattr(warning_message.category, "__name__", "Warning")
        message = str(warning_message.message)
        key = (category, message, warning_message.filename, warning_message.lineno)
        if not self.files or key in self._warned or len(self._warned) >= MAX_WARNINGS:
            return
        self._warned.add(key)
        file = Path(str(warning_message.filename))
        if file.is_relative_to(self._config.rootpath):
            file = file.relative_to(self._config.rootpath)
        line = warning_message.lineno if (warning_message.lineno or 0) > 0 else None
        self._write_warning(
            RunWarning(category, keepable(message), storable(str(file)), line, storable(nodeid))
        )

    def _write_warning(self, warning: RunWarning) -> None:
        if self.files:
            self.files.note(self.files.lines.warning(warning))

    # Before other plugins read the exit status.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        totals = self._totals
        is_incomplete = totals.unreached > 0 or totals.selected is None
        has_lost_cases = totals.must_reach_every_case and is_incomplete
        if has_lost_cases and not session.shouldfail:
            missing = counted(totals.unreached, "selected case") if totals.selected else "the cases"
            self.tally.remarks.append(f"{missing} did not run, as no worker was left")
        if self.met_deadline or totals.met_deadline:
            self._tell_of_deadline()
        if has_lost_cases or totals.unfinished:
            self._has_failed_outside_cases = True
        self._correct_exit_status(session)

    def _correct_exit_status(self, session: pytest.Session) -> None:
        codes = pytest.ExitCode
        if session.exitstatus == codes.NO_TESTS_COLLECTED and self._totals.is_empty_by_design:
            session.exitstatus = codes.OK
        is_good = session.exitstatus in (codes.OK, codes.NO_TESTS_COLLECTED)
        if is_good and self._has_failed_outside_cases:
            session.exitstatus = codes.TESTS_FAILED
        is_flaky = session.exitstatus == codes.OK and self._totals.saw_rerun
        if is_flaky and fails_on_flaky(self._config):
            session.exitstatus = FLAKY_STATUS

    def _tell_of_deadline(self) -> None:
        parts = []
        if unreached := self._totals.unreached:
            parts.append(f"{counted(unreached, 'case')} did not run before the deadline")
        if interrupted := self.tally.interrupted:
            parts.append(f"the deadline ended {counted(interrupted, 'running case')}")
        if not parts:
            parts.append("the deadline passed before any case was running")
        if self._settings.ci_csv:
            parts.append("--ci-resume goes on from here")
        self.remark("; ".join(parts))

    # The innermost wrapper: after the last case's record, and before the terminal's summary.
    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_sessionfinish")
    def pytest_sessionfinish_last(self, session: pytest.Session) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            # A plugin such as syrupy has put pytest's first status back.
            self._correct_exit_status(session)
            if self.files:
                self.files.put_in_order()

    # ---- After the session ----

    def close(self, status: int, called_wrongly: bool) -> int:
        """Returns the status to exit with, which is worse if the results could not be written."""
        if self.files is None:
            return status
        try:
            return self._close(self.files, status, called_wrongly)
        finally:
            if self._temp_folder:
                shutil.rmtree(self._temp_folder, ignore_errors=True)

    def _close(self, files: ResultWriter, status: int, called_wrongly: bool) -> int:
        self._write_code()
        # A mistyped call must not cost the earlier rows. Nor must one that was to resume them.
        if not (called_wrongly or self._earlier):
            files.replace_earlier()
        on_error = status or pytest.ExitCode.INTERNAL_ERROR
        recorded = int(on_error if files.error else status)
        status = files.finish(wall_time(), recorded, self._totals.unreached)
        files.close()
        if error := files.error:
            sys.stderr.write(
                f"ERROR: ciresults could not write all results to {files.csv_path} and its "
                f"journal: {error.strerror or error}. What was written is readable; "
                "fix the cause and run again.\n"
            )
        if self._settings.ci_github and files.speaks:
            from .github_step import publish_run

            name = files.csv_path.name if self._settings.ci_csv else None
            publish_run(files.csv_path, files.run_id, name)
        return on_error if files.error else status

    def lines_on_crash(self) -> dict[str, dict[str, str]]:
        """For the watchdog: what to add to which journal if Python crashes while it exits."""

        def line_of(number: signal.Signals, lines: JournalLines) -> str:
            text = f"pytest died of {number.name} while Python was exiting, after its last case"
            warning = lines.warning(RunWarning("PytestWarning", text, "ciresults"))
            return warning + lines.finish(wall_time(), -number, self._totals.unreached)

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

        # The tasks of an srun may be runs of their own, which their arguments tell. Real ranks may
        # differ too, as in the path of a report.
        arguments = config.invocation_params.args if rank.launcher == "srun" else ()
        identity = f"{run.label} {settings.ci_shard} {arguments}"
        return RankFiles(csv_path, run, rank, settings.ci_csv_append, identity)
    if settings.ci_csv_append:
        from ..results.appending import AppendedFiles

        return AppendedFiles(csv_path, run)
    return ResultWriter(csv_path, run)

"""The end of a run with goldens: writing the updates, and telling what became of each."""

from __future__ import annotations

import hashlib
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Callable

import pytest

from ...config.settings import settings_of
from ...util.atomic import write_atomically
from ...util.text import one_line
from .ledger import ledger_of
from .notes import Check, portable
from .usage import Usage

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

LOCK_TIMEOUT = 60  # seconds
_WORST_FIRST = (
    "disputed",
    "not written",
    "unusable",
    "missing",
    "differing",
    "created",
    "updated",
    "matched",
)


class GoldenSummary:
    """Settles each golden by the worst of its checks, and writes that check's proposal, if any.

    Attributes:
        _usage: Finds the unused goldens. None unless ``--golden-watchpoints`` is given.
        _outcomes: The status of each golden that was checked, and a detail for the summary.
    """

    def __init__(
        self, config: pytest.Config, usage: Usage | None, leaves_to_rank_0: Callable[[], bool]
    ) -> None:
        self._leaves_to_rank_0 = leaves_to_rank_0
        self._config = config
        self._ledger = ledger_of(config)
        self._usage = usage
        self._outcomes: dict[str, tuple[str, str]] = {}

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for golden, claims in sorted(self._ledger.checks.items()):
            # By node id, so that the bytes do not depend on which worker was first.
            checks = [check for _, own in sorted(claims.items()) for check in own]
            check = min(checks, key=lambda check: _WORST_FIRST.index(check.status))
            if golden in self._ledger.disputed:
                self._outcomes[golden] = ("disputed", "")
            elif check.proposal is not None:
                self._outcomes[golden] = self._write(check, check.proposal, session)
            else:
                self._outcomes[golden] = (check.status, check.change)

    def _write(self, check: Check, content: str, session: pytest.Session) -> tuple[str, str]:
        from filelock import FileLock

        if self._leaves_to_rank_0():
            return "not written", "only rank 0 writes goldens"
        path = self._config.rootpath / check.golden
        key = hashlib.sha256(bytes(path.parent.resolve())).hexdigest()[:16]
        try:
            # The lock lives outside the golden folder, which is under version control.
            lock = Path(tempfile.gettempdir(), f"ciresults-golden-{key}.lock")
            with FileLock(lock, timeout=LOCK_TIMEOUT, mode=0o666):
                write_atomically(path, content.encode())
        except OSError as error:
            if session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            return "not written", str(error.strerror or error)
        if check.doubt:
            from ...compat.pytest import warn

            warn(self._config, one_line(f"{check.golden} {check.doubt}"))
        status = "created" if check.status == "missing" else "updated"
        return status, check.change

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        outcomes = dict(self._outcomes)
        if self._usage:
            unused = self._usage.unused(self._config.rootpath / golden for golden in outcomes)
            outcomes.update({portable(path, self._config): ("unused", "") for path in unused})
        statuses = [status for status, _ in outcomes.values()]
        counted_statuses = ["matched", "differing", "missing"]
        if self._usage and not self._usage.doubt:
            counted_statuses.append("unused")
        counted_statuses += sorted(set(statuses) - set(counted_statuses))
        counts = [f"{statuses.count(status)} {status}" for status in counted_statuses]
        terminalreporter.write_sep("-", "golden watchpoints")
        terminalreporter.write_line(", ".join(counts))
        for golden, (status, detail) in outcomes.items():
            if status != "matched":
                in_brackets = f" ({detail})" if detail else ""
                terminalreporter.write_line(one_line(f"{status}: {golden}{in_brackets}"))
        if self._usage and self._usage.doubt:
            terminalreporter.write_line(f"not looking for leftover goldens, as {self._usage.doubt}")
        if {"differing", "missing"} & set(statuses):
            is_updating = settings_of(self._config).golden_update
            flags = "--runxfail too" if is_updating else "--golden-update"
            terminalreporter.write_line(f"to accept the new hits, run again with {flags}")

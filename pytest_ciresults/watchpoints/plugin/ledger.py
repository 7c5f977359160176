"""The main process's account of all checks, which catches tests that dispute a golden."""

from __future__ import annotations

import json
from collections.abc import Generator

import pytest

from .notes import ATTRIBUTE, Check

_KEY = pytest.StashKey["Ledger"]()


def ledger_of(config: pytest.Config) -> Ledger:
    if _KEY not in config.stash:
        config.stash[_KEY] = Ledger(config)
        config.pluginmanager.register(config.stash[_KEY])
    return config.stash[_KEY]


def open_ledger_with(config: pytest.Config, report: pytest.TestReport) -> None:
    """A ledger that is opened while a report is being logged would miss that report."""
    if _KEY not in config.stash:
        ledger_of(config).enter(report)


class Ledger:
    """Reads the notes on each report, and holds each check against earlier ones of its golden.

    Two checks are in dispute if different tests reach the golden by their default names, or if
    they would leave different content in it. The later test then fails, and nothing is written.

    Attributes:
        checks: By golden, then by node id and, where each worker runs each test, by worker.
        disputed: The goldens that are in dispute.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._on_every_worker = config.getoption("dist", "no") == "each"
        self.checks: dict[str, dict[tuple[str, str], list[Check]]] = {}
        self.disputed: set[str] = set()

    # A wrapper, so that pytest's own counting sees the failure too.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if hasattr(report, ATTRIBUTE):
            self.enter(report)
        return (yield)

    def enter(self, report: pytest.TestReport) -> None:
        if str(report.outcome) == "rerun":
            return
        worker = getattr(report, "worker_id", "") if self._on_every_worker else ""
        for fields in getattr(report, ATTRIBUTE)["checks"]:
            check = Check(*fields)
            dispute = self._first_dispute(check, report.nodeid)
            claims = self.checks.setdefault(check.golden, {})
            claims.setdefault((report.nodeid, worker), []).append(check)
            if dispute:
                self.disputed.add(check.golden)
                report.outcome = "failed"
                report.longrepr = dispute
                vars(report).pop("wasxfail", None)

    def _first_dispute(self, check: Check, nodeid: str) -> str | None:
        for (other_nodeid, _), others in self.checks.get(check.golden, {}).items():
            for other in others:
                if dispute := _dispute(check, nodeid, other, other_nodeid):
                    return dispute
        return None


def _dispute(check: Check, nodeid: str, other: Check, other_nodeid: str) -> str | None:
    if check.by_default_name and other.by_default_name and nodeid != other_nodeid:
        return (
            f"{other_nodeid} and {nodeid} both claim {check.golden}; pass name=... to one of them"
        )
    if (check.proposal or other.proposal) and not _agree(check, other):
        return (
            f"{other_nodeid} and {nodeid} would write different content to {check.golden}, "
            "so it is left as it was; pass another name=... to one of them"
        )
    return None


def _agree(check: Check, other: Check) -> bool:
    if check.proposal == other.proposal:
        return True
    if not (check.proposal and other.proposal):
        return False
    from ..compare.comparison import compare
    from ..compare.rules import Rules
    from ..files import load_hits

    first = load_hits(json.loads(check.proposal))
    second = load_hits(json.loads(other.proposal))
    return (
        compare(second, first, Rules(*check.rules)).ok
        and compare(first, second, Rules(*other.rules)).ok
    )

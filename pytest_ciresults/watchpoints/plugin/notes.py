"""The notes that checks leave on reports."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pytest

from ...config.settings import settings_of

FIXTURE = "golden_watchpoints"
ATTRIBUTE = "ciresults_goldens"


class Check(NamedTuple):
    golden: str
    """Relative to the rootdir, if it is inside."""
    status: Literal["matched", "differing", "missing", "unusable"]
    by_default_name: bool = False
    rules: tuple[Any, ...] = ()
    proposal: str | None = None
    """The content to write, under ``--golden-update``."""
    change: str = ""
    ends_test: bool = False
    """It failed, and no other check can follow it in its test."""
    doubt: str = ""
    """A warning about the proposal."""


def portable(path: Path, config: pytest.Config) -> str:
    return str(path.relative_to(config.rootpath) if path.is_relative_to(config.rootpath) else path)


_PENDING = pytest.StashKey[list[Check]]()


class NoteTaker:
    """Puts a test's checks on its next report, which carries them to the main process.

    Attributes:
        _users: The collected tests that use the fixture.
        _some_left_out: Whether any of them was deselected, so that its golden would seem unused.
    """

    def __init__(self) -> None:
        self._users: set[pytest.Item] = set()
        self._some_left_out = False

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if _uses_goldens(item):
            self._users.add(item)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        is_fresh_process = settings_of(session.config).in_fresh_process
        self._some_left_out = not is_fresh_process and bool(self._users - set(session.items))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if _PENDING in item.stash or _uses_goldens(item):
            checks = [list(check) for check in item.stash.get(_PENDING, [])]
            setattr(report, ATTRIBUTE, {"checks": checks, "some_left_out": self._some_left_out})
            item.stash[_PENDING] = []
        return report


def _uses_goldens(item: pytest.Item) -> bool:
    return FIXTURE in getattr(item, "fixturenames", ())


def start_taking_notes(config: pytest.Config) -> None:
    if not config.pluginmanager.has_plugin("ciresults-golden-notes"):
        config.pluginmanager.register(NoteTaker(), "ciresults-golden-notes")


def leave_note(item: pytest.Item, check: Check) -> None:
    start_taking_notes(item.config)
    item.stash.setdefault(_PENDING, []).append(check)

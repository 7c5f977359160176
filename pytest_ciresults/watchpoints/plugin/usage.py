"""Which goldens no test uses. It names one only if every test that could have used it ran to its end."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from itertools import filterfalse
from pathlib import Path

import pytest

from ...config.settings import Settings
from ..folders import base_name, is_one_golden, lists_tensors
from .notes import ATTRIBUTE, FIXTURE, Check

_NARROWING = (
    "keyword",
    "markexpr",
    "deselect",
    "lf",
    "stepwise",
    "setuponly",
    "setupplan",
    "collectonly",
)


class Usage:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._chosen = settings.golden_watchpoints
        self._test_files: set[str] = set()
        self._cut_short: set[str] = set()
        self.doubt: str | None = None
        """Why the run cannot know."""
        if (
            settings.ci_shard
            or any(config.getoption(name, None) for name in _NARROWING)
            or "::" in "".join(config.args)
        ):
            self.doubt = "only some tests were selected"
        if isinstance(self._chosen, Path) and is_one_golden(self._chosen):
            self.doubt = "one file was named"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        file = report.nodeid.partition("::")[0]
        self._test_files.add(file)
        note = getattr(report, ATTRIBUTE, None)
        if note is None:
            if report.failed and not report.keywords:
                self.doubt = "a test crashed"
            elif not report.passed and self._asks_on_the_fly(file):
                self._cut_short.add(file)
        elif note["some_left_out"]:
            self.doubt = "only some tests were selected"
        elif not report.passed and not any(Check(*fields).ends_test for fields in note["checks"]):
            self._cut_short.add(file)

    def _asks_on_the_fly(self, file: str) -> bool:
        """As with ``request.getfixturevalue``, where a test that ends early leaves no sign of the fixture."""
        path = self._config.rootpath / file
        return _names_fixture(path) and b"getfixturevalue" in path.read_bytes()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        stopped = session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if stopped or session.shouldfail or session.shouldstop:
            self.doubt = self.doubt or "the run did not reach its end"

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        if error:
            self.doubt = "a worker crashed"

    def unused(self, checked: Iterable[Path]) -> list[Path]:
        root = self._config.rootpath
        used = {
            (folder, base_name(path.name))
            for path in checked
            for folder in (path.parent, path.parent.parent)
        }
        complete = {root / file for file in self._test_files - self._cut_short}
        if self.doubt:
            return []
        if isinstance(self._chosen, Path):
            users = {self._chosen: self._possible_users(root, below=True)}
        else:
            parents = {(root / file).parent for file in self._test_files}
            users = {
                parent / "golden": self._possible_users(parent, below=False) for parent in parents
            }
        unused = []
        for folder, files in users.items():
            idle = [
                path
                for path in folder.glob("*")
                if base_name(path.name) and (folder, base_name(path.name)) not in used
            ]
            idle = list(filterfalse(lists_tensors, idle))
            cut_short = any(
                self._chosen == folder or (root / file).parent == folder.parent
                for file in self._cut_short
            )
            if idle and (cut_short or not complete.issuperset(files)):
                self.doubt = "a test that may use them did not run to its end"
            else:
                unused += idle
        return sorted(unused)

    def _possible_users(self, top: Path, below: bool) -> Iterator[Path]:
        """Test files that name the fixture, or all under a conftest.py that may wrap it."""
        patterns, skipped = (
            self._config.getini("python_files"),
            self._config.getini("norecursedirs"),
        )
        for folder, subfolders, names in os.walk(top):
            subfolders[:] = [
                name
                for name in subfolders
                if below
                and not _fits(name, skipped)
                and not os.path.exists(os.path.join(folder, name, "pyvenv.cfg"))
            ]
            wrapped = any(
                _names_fixture(each / "conftest.py")
                for each in (Path(folder), *Path(folder).parents)
            )
            tests = (Path(folder, name) for name in names if _fits(name, patterns))
            yield from (test for test in tests if wrapped or _names_fixture(test))


def _fits(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _names_fixture(path: Path) -> bool:
    return os.path.isfile(path) and FIXTURE.encode() in path.read_bytes()

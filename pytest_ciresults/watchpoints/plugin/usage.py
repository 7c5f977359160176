"""Which goldens no test uses."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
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
    """Calls a golden unused only if every test that could have used it ran to its end.

    The reports tell which test files ran, and in which a test that uses goldens ended early. At
    the end, the goldens that nothing checked are unused if all test files that could reach their
    folder are complete. Those files are found on disk, as they may not have been collected.

    Attributes:
        doubt: Why the run cannot know which goldens are unused, or None.
        _chosen: The value of ``--golden-watchpoints``.
        _test_files: The files of all tests that ran.
        _cut_short: The files with a test that ended before it had made all its checks.
    """

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._chosen = settings.golden_watchpoints
        self._test_files: set[str] = set()
        self._cut_short: set[str] = set()
        self.doubt: str | None = None
        is_narrowed = any(config.getoption(name, None) for name in _NARROWING)
        names_tests = "::" in "".join(config.args)
        if settings.ci_shard or is_narrowed or names_tests:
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
        """Whether the file may get the fixture by ``request.getfixturevalue``.

        The report of such a test has no note if the test ends before that call.
        """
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
        if self.doubt:
            return []
        root = self._config.rootpath
        # A golden in an Env Type folder also counts as a use of the general one above it.
        used = {
            (folder, base_name(path.name))
            for path in checked
            for folder in (path.parent, path.parent.parent)
        }
        complete = {root / file for file in self._test_files - self._cut_short}
        if isinstance(self._chosen, Path):
            users = {self._chosen: self._possible_users(root, below=True)}
        else:
            parents = {(root / file).parent for file in self._test_files}
            users = {
                parent / "golden": self._possible_users(parent, below=False) for parent in parents
            }
        unused = []
        for folder, files in users.items():
            idle = []
            for path in folder.glob("*"):
                name = base_name(path.name)
                if name and (folder, name) not in used and not lists_tensors(path):
                    idle.append(path)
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
        patterns = self._config.getini("python_files")
        skipped = self._config.getini("norecursedirs")
        for folder_name, subfolders, names in os.walk(top):
            folder = Path(folder_name)
            if below:
                subfolders[:] = [
                    name for name in subfolders if _is_searched(folder / name, skipped)
                ]
            else:
                subfolders.clear()
            conftests = [parent / "conftest.py" for parent in (folder, *folder.parents)]
            wrapped = any(map(_names_fixture, conftests))
            tests = (folder / name for name in names if _fits(name, patterns))
            yield from (test for test in tests if wrapped or _names_fixture(test))


def _is_searched(folder: Path, skipped: Iterable[str]) -> bool:
    return not _fits(folder.name, skipped) and not os.path.exists(folder / "pyvenv.cfg")


def _fits(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _names_fixture(path: Path) -> bool:
    return os.path.isfile(path) and FIXTURE.encode() in path.read_bytes()

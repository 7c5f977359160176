"""pytest-playwright, which empties its output folder before each process's first case."""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from .table import patch


class KeepArtifactsOfThisRun:
    """Changes the plugin's own fixture, so a suite that has overridden it keeps its choice."""

    def __init__(self, run_began: float) -> None:
        self._run_began = run_began

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> None:
        if fixturedef.argname != "delete_output_dir":
            return
        if fixturedef.func.__module__.startswith("pytest_playwright"):
            patch(fixturedef, "func", lambda pytestconfig: self._delete_earlier(pytestconfig))

    def _delete_earlier(self, config: pytest.Config) -> None:
        for entry in Path(config.getoption("--output")).glob("*"):
            with suppress(FileNotFoundError):  # another worker is doing the same
                if entry.lstat().st_mtime >= self._run_began:
                    continue
                if entry.is_dir() and not entry.is_symlink():
                    shutil.rmtree(entry, ignore_errors=True)
                else:
                    entry.unlink()

"""Checking the ``--golden-*`` options, and switching on what they ask for."""

from __future__ import annotations

from pathlib import Path
from typing import Callable

import pytest

from ...config.settings import Settings
from ...util.errors import CiResultsError
from ..folders import base_name, is_one_golden, pair_files
from .notes import start_taking_notes
from .outputs import OutputCollector
from .summary import GoldenSummary
from .usage import Usage


def configure(
    config: pytest.Config, settings: Settings, leaves_to_rank_0: Callable[[], bool]
) -> None:
    chosen = settings.golden_watchpoints
    if isinstance(chosen, Path) and not settings.in_worker:
        _check_path(chosen, settings)
    if settings.golden_actual:
        if not chosen:
            raise CiResultsError(
                "--golden-actual needs goldens to compare with; also pass --golden-watchpoints=PATH"
            )
        goldens = chosen if isinstance(chosen, Path) else config.rootpath / "golden"
        if not settings.in_worker and not any(path.is_dir() for path in goldens.glob("*")):
            pair_files(goldens, settings.golden_actual)  # refuse bad paths before any worker starts
        config.pluginmanager.register(OutputCollector(goldens, settings.golden_actual))
    if settings.golden_per_env_type and isinstance(chosen, Path) and is_one_golden(chosen):
        raise CiResultsError(
            "--golden-per-env-type needs a folder of goldens; give --golden-watchpoints one"
        )
    if not (chosen or settings.golden_update):
        return
    start_taking_notes(config)
    if not settings.in_worker:
        usage = Usage(config, settings) if chosen else None
        summary = GoldenSummary(config, usage, leaves_to_rank_0)
        if usage:
            config.pluginmanager.register(usage)
        config.pluginmanager.register(summary)


def _looks_like_test_path(path: Path) -> bool:
    if path.suffix == ".py" or "::" in str(path):
        return True
    if any(base_name(file.name) for file in path.glob("*")):  # it holds goldens
        return False
    return any(path.rglob("test_*.py")) or any(path.rglob("*_test.py"))


def _check_path(path: Path, settings: Settings) -> None:
    if _looks_like_test_path(path):
        raise CiResultsError(
            f"--golden-watchpoints took {path} for its PATH, but that looks like a test path; "
            "put the flag after it, or write --golden-watchpoints=FOLDER"
        )
    if not path.exists() and not settings.golden_update:
        raise CiResultsError(
            f"--golden-watchpoints: {path} does not exist; "
            "check it, or create it with --golden-update"
        )

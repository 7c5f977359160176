"""Leaving a trace of a run that broke before its session began, so that no earlier file passes for its own."""

from __future__ import annotations

from contextlib import suppress

import pytest

from ..config.settings import Settings
from ..util.errors import CiResultsError
from .clock import Clock
from .identity import new_run
from .output import files_for


def record_false_start(config: pytest.Config, settings: Settings, exit_status: int) -> None:
    if not settings.ci_csv:
        return
    clock = Clock()
    run = new_run(clock(), settings.ci_label, config.rootpath)
    with suppress(CiResultsError):  # pytest is about to show the error that matters
        files = files_for(settings, settings.ci_csv, run)
        files.open()
        files.note(files.lines.finish(clock(), exit_status, 0))
        files.close()
        if settings.ci_github:
            from .github_step import publish_run

            publish_run(settings.ci_csv, run.id, settings.ci_csv.name)

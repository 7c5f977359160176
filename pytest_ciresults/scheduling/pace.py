"""Noticing lanes whose cases turn out to be slow."""

from __future__ import annotations

from time import monotonic

import pytest

SLOW = 0.1


class Pace:
    """Of one worker, within its current batch."""

    def __init__(self) -> None:
        self._longest_setup = self._last_call = 0.0
        self._call_began: float | None = None

    def add(self, report: pytest.TestReport) -> None:
        self._call_began = monotonic() if report.when == "setup" else None
        if report.when == "setup":
            self._longest_setup = max(self._longest_setup, report.duration)
        elif report.when == "call":
            self._last_call = report.duration

    def seconds(self) -> float:
        """What a case of the batch takes. 0 if that is less than it would cost another worker to join in."""
        seconds = max(self._last_call, monotonic() - self._call_began if self._call_began else 0.0)
        return seconds if seconds > max(SLOW, self._longest_setup) else 0.0

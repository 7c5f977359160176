"""Noticing lanes whose cases turn out to be slow, or so brisk that asking for more is what takes the time."""

from __future__ import annotations

from time import monotonic

import pytest

SLOW = 0.1
BRISK = 0.005


class Pace:
    """Of one worker, within its current batch."""

    def __init__(self, cases: int = 0) -> None:
        self._cases, self._began = cases, monotonic()
        self._longest_setup = self._last_call = 0.0
        self._call_began: float | None = None

    def add(self, report: pytest.TestReport) -> None:
        self._call_began = None
        if report.when == "setup":
            self._call_began = monotonic()
            if report.duration > self._longest_setup:
                self._longest_setup = report.duration
        elif report.when == "call":
            self._last_call = report.duration

    def appetite(self) -> int:
        """At the end of the batch: how many short cases the next may have."""
        return 4 * self._cases if monotonic() - self._began < BRISK * self._cases else 0

    def seconds(self) -> float:
        """What a case of the batch takes. 0 if that is less than it would cost another worker to join in."""
        seconds = max(self._last_call, monotonic() - self._call_began if self._call_began else 0.0)
        return seconds if seconds > max(SLOW, self._longest_setup) else 0.0

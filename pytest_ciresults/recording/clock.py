"""The one clock of a run."""

from __future__ import annotations

import time


class Clock:
    """Seconds since 1970, to the millisecond. It never steps back, and tests that fake time miss it."""

    def __init__(self) -> None:
        self._monotonic = time.monotonic
        self._zero = time.time() - time.monotonic()

    def __call__(self) -> float:
        return int((self._zero + self._monotonic()) * 1000) / 1000

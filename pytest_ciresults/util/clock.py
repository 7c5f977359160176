"""Clocks that a test cannot reach."""

from __future__ import annotations

import time
from functools import partial

# freezegun replaces every module attribute that *is* time.monotonic, but not one inside a partial.
now = partial(time.monotonic)

_EPOCH_OFFSET = time.time() - now()


def wall_time() -> float:
    """Seconds since 1970, to the millisecond. Unlike the system's clock, it never steps back."""
    return int((_EPOCH_OFFSET + now()) * 1000) / 1000

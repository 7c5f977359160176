"""Results, times and sizes in words."""

from __future__ import annotations

from collections.abc import Mapping

from ..results.records import FAILING, Result

_WORDS: dict[Result, str] = {
    "pass": "passed",
    "fail": "failed",
    "error": "errored",
    "skip": "skipped",
    "xfail": "xfailed",
    "xpass": "xpassed",
    "crash": "crashed",
    "timeout": "timed out",
    "interrupted": "interrupted",
}


def in_three_words(result: Result) -> str:
    """For formats that know only passed, failed and skipped."""
    if result in FAILING:
        return "failed"
    return "passed" if result in ("pass", "xpass") else "skipped"


def duration(seconds: float) -> str:
    """As GitHub writes it: ``48m 17s``."""
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes}m {rest}s"
    if minutes:
        return f"{minutes}m {rest}s"
    return f"{rest}s"


def exact_duration(seconds: float) -> str:
    """As the pages' script writes it: ``1m 2.25s``."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    hours, minutes = divmod(minutes, 60)
    parts = {"h": hours, "m": minutes, "s": milliseconds / 1000}
    return " ".join(f"{count:g}{unit}" for unit, count in parts.items() if count) or "0s"


def size(count: int) -> str:
    """As GitHub writes it: ``171 KB``."""
    value = float(count)
    unit = "Bytes"
    for larger_unit in ("KB", "MB", "GB", "TB"):
        if value < 1024:
            break
        value /= 1024
        unit = larger_unit
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def tally(counts: Mapping[Result, int]) -> str:
    parts = [f"{count} {_WORDS[result]}" for result, count in counts.items() if count]
    return ", ".join(parts) or "no cases"

"""Results, times and sizes in words."""

from __future__ import annotations

from collections.abc import Mapping

from ..results.records import FAILING, Result

_WORDS: dict[Result, str] = {
    "pass": "passed", "fail": "failed", "error": "errored", "skip": "skipped", "xfail": "xfailed",
    "xpass": "xpassed", "crash": "crashed", "timeout": "timed out", "interrupted": "interrupted",
}  # fmt: skip


def in_three_words(result: Result) -> str:
    """For formats that know only passed, failed and skipped."""
    return "failed" if result in FAILING else "passed" if result in ("pass", "xpass") else "skipped"


def duration(seconds: float) -> str:
    """As GitHub writes it: ``48m 17s``."""
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return (
        f"{hours}h {minutes}m {rest}s"
        if hours
        else f"{minutes}m {rest}s"
        if minutes
        else f"{rest}s"
    )


def size(count: int) -> str:
    """As GitHub writes it: ``171 KB``."""
    value, units = float(count), ["Bytes", "KB", "MB", "GB", "TB"]
    while value >= 1024 and len(units) > 1:
        value, units = value / 1024, units[1:]
    return f"{value:.0f} {units[0]}" if value >= 100 else f"{value:.3g} {units[0]}"


def tally(counts: Mapping[Result, int]) -> str:
    return (
        ", ".join(f"{count} {_WORDS[result]}" for result, count in counts.items() if count)
        or "no cases"
    )

"""Whose result is the case's, where several ranks have run it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from .records import FAILING, Result

_ECHO = re.compile(
    r"Connection (closed|reset) by (remote )?peer|remote process exited|Broken pipe"
    r"|\b(DistNetworkError|ConnectionResetError|BrokenPipeError|EOFError)\b"
)
_PRECEDENCE = ("own failure", "echo", "interrupted", "flaky", "xfail", "xpass", "pass", "skip")


class RankResult(NamedTuple):
    """What became of a case on one rank. A rank that died has ``crash`` or ``timeout``."""

    rank: int
    result: Result
    message: str = ""
    failed_at: float | None = None
    """On a clock that all ranks share. It counts only for a result that is a failure."""
    is_flaky: bool = False
    """Whether it passed after an attempt that failed."""


def leading_rank(results: Iterable[RankResult]) -> int:
    """The rank whose result stands for the case. There must be at least one.

    When one rank fails, the others lose their connection to it, or the launcher interrupts them.
    So a rank's own failure or death comes first, then an echo of a lost peer, then an
    interruption. Within each kind the earliest leads, and one without a time comes last.

    Without a failure the order is flaky, xfail, xpass, pass, skip: a case that only some ranks
    skip has run. The lowest rank wins a tie.
    """
    return min(results, key=_order).rank


def _order(result: RankResult) -> tuple[int, float, int]:
    failed_at = math.inf
    if result.result in FAILING and result.failed_at is not None:
        failed_at = result.failed_at
    return _PRECEDENCE.index(_kind(result)), failed_at, result.rank


def _kind(result: RankResult) -> str:
    if result.result == "interrupted":
        return "interrupted"
    if result.result in FAILING:
        return "echo" if is_echo(result.message) else "own failure"
    return "flaky" if result.is_flaky else result.result


def is_echo(message: str) -> bool:
    """Whether a failure only says that another rank has gone."""
    return bool(_ECHO.search(message))


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as ``rank 1`` or ``ranks 0, 2-7``."""
    numbers = sorted(ranks)
    spans: list[tuple[int, int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number - 1:
            spans[-1] = (spans[-1][0], number)
        else:
            spans.append((number, number))
    names = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
    noun = "ranks" if len(numbers) > 1 else "rank"
    return f"{noun} {', '.join(names)}"

"""Making one run of the runs of a launcher's ranks."""

from __future__ import annotations

import re
from collections.abc import Iterable

_ECHO = re.compile(
    r"Connection (closed|reset) by (remote )?peer|remote process exited|Broken pipe"
    r"|\b(DistNetworkError|ConnectionResetError|BrokenPipeError|EOFError)\b"
)


def is_echo(message: str) -> bool:
    """Whether a failure only says that another rank has gone."""
    return bool(_ECHO.search(message))


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as ``rank 1`` or ``ranks 0, 2-7``."""
    numbers = sorted(ranks)
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][-1] == number - 1:
            spans[-1][1:] = [number]
        else:
            spans.append([number])
    return f"rank{'s' * (len(numbers) > 1)} {', '.join('-'.join(map(str, span)) for span in spans)}"

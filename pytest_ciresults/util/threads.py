"""Waiting for many slow things at once."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Callable, TypeVar

Argument = TypeVar("Argument")
Answer = TypeVar("Answer")


def side_by_side(
    function: Callable[[Argument], Answer], arguments: Sequence[Argument]
) -> list[Answer | Exception]:
    """What each call has returned or raised. An executor's threads would hold up Ctrl-C."""
    outcomes: dict[int, Answer | Exception] = {}

    def call(index: int) -> None:
        try:
            outcomes[index] = function(arguments[index])
        except Exception as error:
            outcomes[index] = error

    indices = range(len(arguments))
    threads = [threading.Thread(target=call, args=[index], daemon=True) for index in indices]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [outcomes[index] for index in indices]

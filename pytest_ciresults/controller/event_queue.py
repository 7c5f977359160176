"""The way from other threads to the main one, where all decisions are made."""

from __future__ import annotations

from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Callable, Optional

if TYPE_CHECKING:
    from .state.events import Event

Task = Callable[[], Optional["Event"]]
"""It runs in the main thread, and may return an event for the state machine."""


class EventQueue:
    def __init__(self, wake: Callable[[], None] | None = None) -> None:
        """``wake`` is for a main thread that waits somewhere else, as in xdist's loop."""
        self._tasks: SimpleQueue[Task] = SimpleQueue()
        self._wake = wake

    def __len__(self) -> int:
        return self._tasks.qsize()

    def post(self, task: Task) -> None:
        """From any thread."""
        self._tasks.put(task)
        if self._wake:
            self._wake()

    def take(self, timeout: float) -> Task | None:
        try:
            # On Python 3.9 a blocking call with a timeout of 0 may wait for ever.
            return self._tasks.get(block=timeout > 0, timeout=timeout)
        except Empty:
            return None

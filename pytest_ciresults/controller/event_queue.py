"""The way from other threads to the main one, where all decisions are made."""

from __future__ import annotations

from queue import Empty, SimpleQueue
from typing import Callable

from ..util.clock import now

TICK = 0.1  # seconds


class Inbox:
    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._next_tick = 0.0
        self._draining = False
        self.tickers: list[Callable[[], None]] = []
        """Called about every TICK, for as long as the main thread listens."""
        self.wake: Callable[[], None] = lambda: None
        """Where xdist's loop has the main thread, this makes that loop call ``drain``."""

    def post(self, call: Callable[[], None]) -> None:
        """From any thread."""
        self._calls.put(call)
        self.wake()

    def drain(self) -> None:
        """Make the calls that are waiting."""
        if self._draining:  # a call has led to a hook that drains
            return
        self._draining = True
        try:
            for _ in range(self._calls.qsize()):
                if not self._calls.empty():
                    self._calls.get()()
            self._tick_if_due()
        finally:
            self._draining = False

    def run_until(self, is_done: Callable[[], object]) -> None:
        calls = self._calls
        while not is_done():
            try:
                call = calls.get(timeout=TICK)
            except Empty:
                pass
            else:
                call()
            self._tick_if_due()

    def _tick_if_due(self) -> None:
        if now() >= self._next_tick:
            self._next_tick = now() + TICK
            for ticker in tuple(self.tickers):  # one may remove itself
                ticker()

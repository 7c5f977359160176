"""Telling the watchdog which state this worker is in, and how long it may stay there."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..protocol.watchdog import Activity, Alive, Enter, Guard
from ..util.clock import now

GRACE = 5.0  # for hooks between cases, on top of the time limit of a case
PULSE = 1.0


class Clocks:
    """``usual`` is the run's time limit for a case. Without one, only cases with their own limit have a clock.

    A worker that waits for the controller is not to blame for the time. So it only has to stay alive,
    which a thread shows while the interpreter is neither stopped nor held by native code.
    """

    def __init__(self, guard: Guard, usual: float) -> None:
        self._guard = guard
        self._between = usual and usual + GRACE
        self._state: Activity = "starting"
        self._limit = self._deadline = 0.0
        if usual:
            threading.Thread(target=self._pulse, name="ciresults-pulse", daemon=True).start()

    def _pulse(self) -> None:
        pause = threading.Event()
        while not pause.wait(PULSE):
            if self._state == "waiting":
                self._guard.tell(Alive())

    def _enter(self, state: Activity, seconds: float, limit: float) -> None:
        was_timed = self._deadline or self._state == "starting"
        self._state, self._limit, self._deadline = state, limit, seconds and now() + seconds
        if seconds or was_timed:
            self._guard.tell(Enter(state, seconds, limit))

    def begin_attempt(self, limit: float) -> None:
        self._enter("in a case", limit, limit)

    def end_attempt(self) -> None:
        self._leave_case("between cases")

    def wait(self) -> None:
        self._enter("waiting", self._between, self._between)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Stop the clock of the current state for a while."""
        state, limit, left = (
            self._state,
            self._limit,
            self._deadline and max(self._deadline - now(), 0.001),
        )
        self._leave_case("waiting")
        try:
            yield
        finally:
            self._enter(state, left, limit)

    def _leave_case(self, state: Activity) -> None:
        """The watchdog is told before we look at the time. So if we are in time, it has not begun to kill us."""
        was, limit, deadline = self._state, self._limit, self._deadline
        self._enter(state, self._between, self._between)
        if was == "in a case" and deadline and now() > deadline:
            self._await_death(limit)

    def hold_if_overdue(self) -> None:
        """Once the limit has passed, the verdict is fixed, whatever the case does next."""
        if self._deadline and self._state == "in a case" and now() > self._deadline:
            self._await_death(self._limit)

    def _await_death(self, limit: float) -> None:
        self._enter("in a case", 0.001, limit)
        threading.Event().wait(30)
        os._exit(1)  # the watchdog is gone

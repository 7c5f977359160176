"""What a guarded process and its guardian agree on, and the guardian's way of listening."""

from __future__ import annotations

import os
import select
import signal
import time
from collections.abc import Iterator, Mapping

# Holds a token for each guarded ancestor, and so marks a process even after it has left its parent.
FAMILY_VARIABLE = "PYTEST_CIRESULTS_FAMILY"
# Asks a guarded process for a sign of life. Where nobody handles it, it does nothing.
PROBE = signal.SIGURG

STACK_FILE = "stack.txt"
POSTMORTEM_FILE = "postmortem.json"

_HANG_UP = select.POLLHUP | getattr(select, "POLLRDHUP", 0)


class Watch:
    """Yields the ward's messages, and ``died``, ``due`` and the names of other files as they happen."""

    def __init__(self, messages: int, pidfd: int | None) -> None:
        self.due: float | None = None
        self._messages = messages
        self._pidfd = pidfd
        self._poll = select.poll()
        self._readable: dict[int, str] = {}
        self._hang_ups: dict[int, str] = {}
        os.set_blocking(messages, False)
        for fd in (messages, pidfd):
            if fd is not None:
                self._poll.register(fd, select.POLLIN)

    def on_input(self, names: Mapping[int, str]) -> None:
        self._readable.update(names)
        for fd in names:
            self._poll.register(fd, select.POLLIN)

    def on_hang_up(self, fd: int, name: str) -> None:
        """Notice that the far end of ``fd`` has closed, without taking its data."""
        self._hang_ups[fd] = name
        self._poll.register(fd, _HANG_UP)

    def due_in(self, seconds: float | None) -> None:
        self.due = None if seconds is None else time.monotonic() + seconds

    def __iter__(self) -> Iterator[str]:
        unread = b""
        while True:
            wait = None if self.due is None else min(max(self.due - time.monotonic(), 0), 3600) * 1000
            ready = dict(self._poll.poll(wait))
            if self._messages in ready:  # first, so that last words come before the death
                chunk = os.read(self._messages, 65536)
                *lines, unread = (unread + chunk).split(b"\n")
                yield from map(bytes.decode, lines)
                if chunk:
                    continue
                if self._pidfd is None:
                    yield "died"
                self._poll.unregister(self._messages)
            if self._pidfd in ready:
                yield "died"
            for fd in ready.keys() & self._readable.keys():
                if os.read(fd, 65536):
                    yield self._readable[fd]
                else:
                    self._poll.unregister(fd)
            for fd in ready.keys() & self._hang_ups.keys():
                self._poll.unregister(fd)
                yield self._hang_ups[fd]
            if self.due is not None and time.monotonic() >= self.due:
                self.due = None
                yield "due"

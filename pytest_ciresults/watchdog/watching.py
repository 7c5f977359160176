"""A watchdog's way of listening to its ward."""

from __future__ import annotations

import os
import select
import time
from collections.abc import Iterator
from enum import Enum, auto

from ..protocol.watchdog import ToWatchdog, decode

_HANG_UP = select.POLLHUP | getattr(select, "POLLRDHUP", 0)


class Sign(Enum):
    """What a watchdog notices without being told."""

    DIED = auto()
    SILENT = auto()
    """The ward closed the pipe for its messages, and lives on."""
    DUE = auto()
    DISMISSED = auto()
    SIGNALLED = auto()
    FAULT = auto()


class Watch:
    """Yields the ward's messages and the signs of what happens to it, in order."""

    def __init__(self, messages: int, pidfd: int | None) -> None:
        self.last_input = b""
        self._due: float | None = None
        self._messages = messages
        self._pidfd = pidfd
        self._poll = select.poll()
        self._readable: dict[int, Sign] = {}
        self._hang_ups: dict[int, Sign] = {}
        for fd in (messages, pidfd):
            if fd is not None:
                self._poll.register(fd, select.POLLIN)

    def on_input(self, fd: int, sign: Sign) -> None:
        self._readable[fd] = sign
        self._poll.register(fd, select.POLLIN)

    def on_hang_up(self, fd: int, sign: Sign) -> None:
        """Notice that the far end of ``fd`` has closed, without taking its data."""
        self._hang_ups[fd] = sign
        self._poll.register(fd, _HANG_UP)

    def due_in(self, seconds: float | None) -> None:
        self._due = None if seconds is None else time.monotonic() + seconds

    def due_at(self, moment: float | None) -> None:
        self._due = moment

    def __iter__(self) -> Iterator[ToWatchdog | Sign]:
        unread = b""
        while True:
            # The time is read before the pipe, so a message that was sent in time always counts.
            moment = time.monotonic()
            wait = None if self._due is None else min(max(self._due - moment, 0), 3600) * 1000
            ready = dict(self._poll.poll(wait))
            if self._messages in ready:  # first, so that last words come before the death
                chunk = os.read(self._messages, 65536)
                *lines, unread = (unread + chunk).split(b"\n")
                yield from map(decode, lines)
                if chunk:
                    continue
                self._poll.unregister(self._messages)
            for fd in ready.keys() & self._readable.keys():
                self.last_input = os.read(fd, 65536)
                if self.last_input:
                    yield self._readable[fd]
                else:
                    self._poll.unregister(fd)
            if self._messages in ready:  # only now, as the dump of a crash is among the inputs
                ended = self._pidfd is None or select.select([self._pidfd], [], [], 0)[0]
                yield Sign.DIED if ended else Sign.SILENT
            if self._pidfd in ready:
                yield Sign.DIED
            for fd in ready.keys() & self._hang_ups.keys():
                self._poll.unregister(fd)
                yield self._hang_ups[fd]
            if self._due is not None and moment >= self._due:
                self._due = None
                yield Sign.DUE

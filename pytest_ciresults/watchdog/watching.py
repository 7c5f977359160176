"""How a watchdog listens to the watched process."""

from __future__ import annotations

import os
import select
import time
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import Union

from ..protocol.watchdog import STARTED, ToWatchdog, decode

_HANG_UP = select.POLLHUP | getattr(select, "POLLRDHUP", 0)
_LONGEST_POLL = 3600  # seconds; poll's timeout is a C int of milliseconds
_READ_BYTES = 65536


class Sign(Enum):
    """What a watchdog notices without being told."""

    DIED = auto()
    SILENT = auto()
    """The watched process has closed the pipe for its messages, and lives on."""
    DUE = auto()
    """The watchdog's timer has run out."""
    DISMISSED = auto()
    """The controller has closed its connection to the worker."""
    SIGNALLED = auto()
    """SIGINT or SIGTERM has come."""
    FAULT = auto()
    """faulthandler has written a part of the dump of a crash."""


Event = Union[ToWatchdog, Sign]


def acknowledge_start() -> None:
    """Until this call, stderr is a pipe from which the watched process reads why we failed."""
    with suppress(OSError):  # the watched process has already ended, and may have left children
        os.write(2, b"\n%d%s" % (os.getpid(), STARTED))
    os.dup2(1, 2)  # the null device


class Watch:
    """An endless stream of the watched process's messages, and of signs of what happens to it.

    One ``poll`` waits for all sources. Of those that are ready together, messages come first, then
    other input, then the death, then hang-ups, and the timer last. So whatever a process wrote
    before it died or ran out of time is heard before that verdict.

    Attributes:
        last_input: The bytes that caused the latest sign from ``on_input``.
        _due: When the one timer runs out, by ``time.monotonic``. None if it is not set.
        _messages: The pipe from the watched process.
        _pidfd: Readable once the process has ended. Without it, the pipe's end counts as the death.
        _inputs, _hang_ups: The sign that each further descriptor stands for.
    """

    def __init__(self, messages: int, pidfd: int | None) -> None:
        self.last_input = b""
        self._due: float | None = None
        self._messages = messages
        self._pidfd = pidfd
        self._inputs: dict[int, Sign] = {}
        self._hang_ups: dict[int, Sign] = {}
        self._poll = select.poll()
        self._poll.register(messages, select.POLLIN)
        if pidfd is not None:
            self._poll.register(pidfd, select.POLLIN)

    def on_input(self, fd: int, sign: Sign) -> None:
        self._inputs[fd] = sign
        self._poll.register(fd, select.POLLIN)

    def on_hang_up(self, fd: int, sign: Sign) -> None:
        """Notice that the far end of ``fd`` has closed, without taking its data."""
        self._hang_ups[fd] = sign
        self._poll.register(fd, _HANG_UP)

    def due_in(self, seconds: float | None) -> None:
        self._due = None if seconds is None else time.monotonic() + seconds

    def due_at(self, moment: float | None) -> None:
        self._due = moment

    def __iter__(self) -> Iterator[Event]:
        unfinished_line = b""
        while True:
            # The time is read before the pipe, so a message that was sent in time always counts.
            moment = time.monotonic()
            ready = self._wait(moment)
            if self._messages in ready:
                chunk = os.read(self._messages, _READ_BYTES)
                *lines, unfinished_line = (unfinished_line + chunk).split(b"\n")
                yield from map(decode, lines)
                if chunk:
                    continue
                self._poll.unregister(self._messages)
            for fd in ready & self._inputs.keys():
                self.last_input = os.read(fd, _READ_BYTES)
                if self.last_input:
                    yield self._inputs[fd]
                else:
                    self._poll.unregister(fd)
            if self._messages in ready:  # the pipe has closed
                yield Sign.DIED if self._has_ended() else Sign.SILENT
            if self._pidfd in ready:
                yield Sign.DIED
            for fd in ready & self._hang_ups.keys():
                self._poll.unregister(fd)
                yield self._hang_ups[fd]
            if self._due is not None and moment >= self._due:
                self._due = None
                yield Sign.DUE

    def _wait(self, moment: float) -> set[int]:
        """Returns the descriptors that are ready, once there is one or the timer has run out."""
        milliseconds = None
        if self._due is not None:
            seconds = max(self._due - moment, 0)
            milliseconds = min(seconds, _LONGEST_POLL) * 1000
        return {fd for fd, _ in self._poll.poll(milliseconds)}

    def _has_ended(self) -> bool:
        if self._pidfd is None:
            return True
        readable, _, _ = select.select([self._pidfd], [], [], 0)
        return bool(readable)

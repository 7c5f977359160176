"""Starting, asking and ending templates. These functions are errands, and run on the template's host."""

from __future__ import annotations

import os
import pickle
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from itertools import count

from ..protocol.forkserver import Loading, Order, Ready, Status, Unfit
from ..protocol.messages import PICKLE_PROTOCOL
from ..util.text import how_it_ended

LONGEST_MESSAGE = 2**20
TIME_TO_EXIT = 2.0

_BOOT = (
    f"import sys; del sys.path[:not sys.path[0]]; from {__package__}.serving import main; main()"
)


class _Template:
    def __init__(self, order: Order) -> None:
        self._line, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._status: Status = Loading("pytest")
        environment = {**os.environ, **order.variables}
        with theirs:
            self._process = subprocess.Popen(
                [
                    *(shlex.split(order.python) if order.python else [sys.executable]),
                    "-u",
                    "-c",
                    _BOOT,
                ],
                env={name: value for name, value in environment.items() if value is not None},
                cwd=order.directory if order.directory and os.path.isdir(order.directory) else None,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._line.send(pickle.dumps(order._replace(variables={}), PICKLE_PROTOCOL))

    def status(self) -> Status:
        # Looked at first, so that its last words count.
        ended = self._process.poll()
        with suppress(OSError):
            while message := self._line.recv(LONGEST_MESSAGE, socket.MSG_DONTWAIT):
                self._status = pickle.loads(message)
        if ended is None or isinstance(self._status, Unfit):
            return self._status
        when = (
            f" while importing {self._status.module}" if isinstance(self._status, Loading) else ""
        )
        return Unfit(f"the template {how_it_ended(ended)}{when}")

    def let_go(self) -> None:
        """It then exits after its last fork."""
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)
        self._line.close()

    def stop(self) -> None:
        is_ready = isinstance(self.status(), Ready)
        self.let_go()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(TIME_TO_EXIT if is_ready else 0)
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # a wedged driver may not let it die
                self._process.wait(TIME_TO_EXIT)


_templates: dict[int, _Template] = {}
_numbers = count()


def start(order: Order) -> int | Unfit:
    """Returns the number by which to ask for the template."""
    if sys.platform != "linux":
        return Unfit("forking is safe only on Linux")
    number = next(_numbers)
    try:
        _templates[number] = _Template(order)
    except OSError as error:
        return Unfit(f"the template could not start: {error.strerror}")
    return number


def status(number: int) -> Status | None:
    """None if this agent is not the one that started it."""
    return _templates[number].status() if number in _templates else None


def let_go(number: int) -> None:
    if number in _templates:
        _templates[number].let_go()


def stop(number: int) -> None:
    if template := _templates.pop(number, None):
        template.stop()

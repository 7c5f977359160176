"""Starting, asking and ending fork servers.

The public functions are remote calls: they run on the fork server's host.
"""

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

# `python -c` puts the current folder first on sys.path, where a user's file could hide a module.
_BOOT = (
    "import sys\n"
    "if not sys.path[0]: del sys.path[0]\n"
    f"from {__package__}.serving import main\n"
    "main()"
)


class _ForkServer:
    """A fork server's process. Its stdin is a socket, which takes the order and sends statuses."""

    def __init__(self, order: Order) -> None:
        self._socket, far_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._status: Status = Loading("pytest")
        python = shlex.split(order.python) if order.python else [sys.executable]
        variables = {**os.environ, **order.variables}
        environment = {name: value for name, value in variables.items() if value is not None}
        directory = order.directory
        if not (directory and os.path.isdir(directory)):
            directory = None
        with far_end:
            self._process = subprocess.Popen(
                [*python, "-u", "-c", _BOOT],
                env=environment,
                cwd=directory,
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._socket.send(pickle.dumps(order._replace(variables={}), PICKLE_PROTOCOL))

    def status(self) -> Status:
        # Asked before the socket is read, so that all messages of a dead process are heard.
        exit_status = self._process.poll()
        with suppress(OSError):
            while message := self._socket.recv(LONGEST_MESSAGE, socket.MSG_DONTWAIT):
                self._status = pickle.loads(message)
        if exit_status is None or isinstance(self._status, Unfit):
            return self._status
        reason = f"the fork server {how_it_ended(exit_status)}"
        if isinstance(self._status, Loading):
            reason += f" while importing {self._status.module}"
        return Unfit(reason)

    def let_go(self) -> None:
        """It then exits after its last fork."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def stop(self) -> None:
        is_ready = isinstance(self.status(), Ready)
        self.let_go()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(TIME_TO_EXIT if is_ready else 0)
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # a wedged driver may not let it die
                self._process.wait(TIME_TO_EXIT)


_servers: dict[int, _ForkServer] = {}
_numbers = count()


def start(order: Order) -> int | Unfit:
    """Returns the number by which to ask for the fork server."""
    if sys.platform != "linux":
        return Unfit("forking is safe only on Linux")
    number = next(_numbers)
    try:
        _servers[number] = _ForkServer(order)
    except OSError as error:
        return Unfit(f"the fork server could not start: {error.strerror}")
    return number


def status(number: int) -> Status | None:
    """None if this host agent is not the one that started it."""
    return _servers[number].status() if number in _servers else None


def let_go(number: int) -> None:
    if number in _servers:
        _servers[number].let_go()


def stop(number: int) -> None:
    if server := _servers.pop(number, None):
        server.stop()

"""Keeping srun's connection from holding small messages back.

Slurm leaves Nagle's algorithm on. A node's second message then waits for the acknowledgement of its
first, which Linux delays by 40 ms, and a worker would lose that twice in every case. srun is our
child, so the kernel lets us set the options of its socket. Where it does not, the run is slower.
"""

from __future__ import annotations

import ctypes
import io
import os
import socket
from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_PIDFD_GETFD = 438  # the number of this system call on every processor, from Linux 5.6


class PromptOutput(io.RawIOBase):
    """srun's stdout. Each read has the data acknowledged to the node at once."""

    def __init__(self, pid: int, stdout: int) -> None:
        self._stdout = stdout
        self._connections = _connections_of(pid)
        self._set(socket.TCP_NODELAY)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        count = os.readv(self._stdout, [buffer])
        if count and self._connections:
            self._set(socket.TCP_QUICKACK)  # the kernel resets this option by itself
        while self._connections and not count:
            self._connections.pop().close()  # or the node would not see that srun has gone
        return count

    def _set(self, option: int) -> None:
        for connection in self._connections:
            with suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, option, 1)


def _connections_of(pid: int) -> list[socket.socket]:
    """Our own descriptors of the process's TCP connections."""
    connections = []
    with suppress(AttributeError, OSError, psutil.Error), open(os.pidfd_open(pid), "rb") as process:
        for each in psutil.Process(pid).net_connections("tcp"):
            if each.status != psutil.CONN_ESTABLISHED:
                continue
            own = ctypes.CDLL(None).syscall(_PIDFD_GETFD, process.fileno(), each.fd, 0)
            if own >= 0:
                connections.append(socket.socket(fileno=own))
    return connections

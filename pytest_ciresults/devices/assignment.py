"""What the ``ci_device`` fixture gives a test."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..util.errors import CiResultsError

# Below the range that the kernel picks from for outgoing connections, and torchrun's default of 29500.
_PORTS = range(20000, 29400)


@dataclass(frozen=True)
class CiDevice:
    ids: tuple[str, ...]
    """The case's devices, as the Device ID column names them."""
    platform: str
    port: int
    """A free TCP port that no other running case on this host has."""

    @property
    def id(self) -> str:
        """The first of ``ids``."""
        return self.ids[0]


@contextmanager
def reserved_port() -> Iterator[int]:
    """Holds the UDP port of the same number as a token, which leaves the TCP port free for the test.

    The kernel makes that token unique across workers and runs, and takes it back if the process dies.
    """
    first = int.from_bytes(os.urandom(2), "big")  # not `random`, which tests seed
    for step in range(len(_PORTS)):
        port = _PORTS[(first + step) % len(_PORTS)]
        with socket.socket(type=socket.SOCK_DGRAM) as token:
            try:
                token.bind(("127.0.0.1", port))
                with socket.socket() as trial:
                    trial.bind(("127.0.0.1", port))
            except OSError:
                continue
            yield port
            return
    raise CiResultsError(f"no TCP port from {_PORTS[0]} to {_PORTS[-1]} is free on 127.0.0.1")

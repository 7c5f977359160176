"""TCP ports that no other running case on this host has.

A port is reserved by holding the UDP port of the same number, which leaves the TCP port free for
the test. The kernel makes that token unique across workers and runs, and takes it back if the
process dies.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Iterable

from ..util.errors import CiResultsError

# Below the kernel's range for outgoing connections, and below torchrun's default of 29500.
_PORTS = range(20000, 29400)

_tokens: dict[int, socket.socket] = {}


def reserve(count: int) -> tuple[int, ...]:
    return tuple(_reserve_one() for _ in range(count))


def release(ports: Iterable[int]) -> None:
    for port in _tokens.keys() & ports:
        _tokens.pop(port).close()


def _reserve_one() -> int:
    first = int.from_bytes(os.urandom(2), "big")  # not `random`, which tests seed
    for step in range(len(_PORTS)):
        port = _PORTS[(first + step) % len(_PORTS)]
        token = socket.socket(type=socket.SOCK_DGRAM)
        try:
            token.bind(("127.0.0.1", port))
            with socket.socket() as trial:
                trial.bind(("127.0.0.1", port))
        except OSError:
            token.close()
        else:
            _tokens[port] = token
            return port
    raise CiResultsError(f"no TCP port from {_PORTS[0]} to {_PORTS[-1]} is free on 127.0.0.1")

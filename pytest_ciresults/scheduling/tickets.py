"""Taking cases back from a worker without its help, which one that hangs in native code cannot give.

A batch comes with one ticket per case: a byte in a named pipe on the worker's host. The worker takes
one for each case that it starts, from the front of the batch. The controller takes some to have as many
back from the end. The kernel gives each byte to one reader, so no case runs twice.
"""

from __future__ import annotations

import io
import os
from contextlib import suppress

from .batches import LARGEST_BATCH


def _open(scratch: str) -> io.FileIO:
    return io.FileIO(os.open(os.path.join(scratch, "tickets"), os.O_RDWR | os.O_NONBLOCK), "r+")


class Tickets:
    """The worker's end."""

    def __init__(self, scratch: str) -> None:
        os.mkfifo(os.path.join(scratch, "tickets"), 0o600)
        self._pipe = _open(scratch)

    def take(self) -> bool:
        return bool(self._pipe.read(1))

    def close(self) -> None:
        self._pipe.close()


def issue(scratch: str, number: int) -> bool:
    """Replace the worker's tickets. False if its pipe is gone, as when a test has emptied the temp folder."""
    with suppress(OSError), _open(scratch) as pipe:
        pipe.read(LARGEST_BATCH)
        return pipe.write(bytes(number)) == number
    return False


def recall(scratch: str, number: int) -> int:
    with suppress(OSError), _open(scratch) as pipe:
        return len(pipe.read(number) or b"")
    return 0

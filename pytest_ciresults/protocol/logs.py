"""What the controller does to a log, on the host of the process that wrote it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress


def add_to_log(path: str, data: bytes) -> None:
    with suppress(OSError):  # the process that wrote the log has warned of the folder
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            file.write(data)


def read_log(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb") as file:
        return file.read()
    return None


def remove_logs(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)

"""Replacing a file so that a reader, or a kill, finds either the old or the new content."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .errors import CiResultsError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces ``path`` if the block succeeds. Makes missing folders."""
    target = Path(os.path.realpath(path))  # write through a link, not over it
    if target.exists() and not target.is_file():
        raise OSError(0, "not a regular file", str(path))
    with suppress(FileExistsError):  # opening the draft then says "Not a directory"
        target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(OSError):
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """Blame the path that the user gave, and not a draft beside it."""
    try:
        yield
    except OSError as error:
        raise CiResultsError(
            f"cannot write {path}: {error.strerror or error}; give another path"
        ) from error


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)

"""File locks on a host's devices.

A device has two. The run that has its turn holds the first. Each of that run's workers shares the
second with its watchdog, so the device stays closed even if the run is killed before they are.
filelock has no shared mode, hence flock itself.

A run that has a tile of an Intel card also shares the first lock of that card, so no other run gets
the whole card.
"""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from ..util.errors import CiResultsError
from ..util.text import one_line

# The open lock files. They are global because a host agent, which runs these functions as remote
# calls, has no other place to keep them.
_held: dict[str, int] = {}


def lock_path(folder: str, identity: str) -> str:
    return os.path.join(folder, re.sub(r"[^\w.-]", "_", identity))


def try_acquire(path: str, who: str) -> str | None:
    """Returns who has the device, or None if it is now ours."""
    turn = _open(f"{path}.lock")
    in_use = _open(f"{path}.in-use")
    try:
        for fd in (turn, in_use):
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _share_card_of_tile(path)
    except BlockingIOError:
        holder = os.pread(turn, 300, 0).decode(errors="replace")
        os.close(turn)
        return one_line(holder) or "another run"
    finally:
        os.close(in_use)
    with suppress(OSError):
        os.ftruncate(turn, 0)
        os.pwrite(turn, who.encode(errors="replace"), 0)
    _held[path] = turn
    return None


class Outcome(NamedTuple):
    busy_device: str | None = None
    """None if all the locks were taken."""
    holder: str = ""


def take_all_or_none(paths: Mapping[str, str], who: str) -> Outcome:
    """``paths`` are by device. Every run tries in the same order, so one of two succeeds."""
    taken: list[str] = []
    for device, path in sorted(paths.items(), key=lambda entry: entry[1]):
        if holder := try_acquire(path, who):
            for own in taken:
                release(own)
            return Outcome(device, holder)
        taken.append(path)
    return Outcome()


def _share_card_of_tile(path: str) -> None:
    tile = re.fullmatch(r"(.*/xpu-[^/]+)\.\d+", path)
    if tile is None:
        return
    card = _open(f"{tile[1]}.lock")
    try:
        fcntl.flock(card, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(card)
        raise
    _held[f"{path}.card"] = card


def release(path: str) -> None:
    for key in (path, f"{path}.card"):
        if key in _held:
            os.close(_held.pop(key))


def mark_in_use(path: str) -> int:
    """The mark lasts until every copy of the returned descriptor is closed."""
    fd = _open(f"{path}.in-use")
    fcntl.flock(fd, fcntl.LOCK_SH)
    _held[f"{path}.in-use"] = fd
    return fd


def _let_go_in_fork() -> None:
    """A fork that a test leaves behind would keep the device closed for ever."""
    for path in list(_held):
        release(path)


os.register_at_fork(after_in_child=_let_go_in_fork)


def _open(path: str) -> int:
    """Every user of the host must be able to take any lock."""
    folder = os.path.dirname(path)
    flags = os.O_RDWR | os.O_NOFOLLOW
    try:
        with suppress(FileExistsError):
            os.makedirs(folder)
            os.chmod(folder, 0o1777)
        with suppress(FileExistsError):
            fd = os.open(path, flags | os.O_CREAT | os.O_EXCL)
            os.fchmod(fd, 0o666)
            return fd
        return os.open(path, flags)
    except OSError as error:
        raise CiResultsError(
            f"cannot open {path}: {error.strerror}; give --ci-lock-dir another folder"
        ) from error

"""The process that writes the logs of ``--ci-logs``.

It follows the files in which pytest captures a process's output. Being a process of its own, it goes on while
a case holds the GIL, and it writes the last words of a case that crashes or is killed.
"""

from __future__ import annotations

import io
import mmap
import os
from contextlib import suppress

from ..protocol.watchdog import REPORT_BYTES, Drain, KeepLog
from ..util.secrets import Masker
from ..util.text import storable
from .watching import Sign, Watch

HEAD = TAIL = 4 * 2**20  # bytes; the tail is cut back whenever it has doubled
CHUNK = 2**20
POLL = 0.1

_GAP = b"\n[... ciresults has left out the middle of this log ...]\n"


class Log:
    def __init__(self, path: str, heading: str) -> None:
        self._path, self._heading = path, heading
        self._file: io.FileIO | None = None

    def write(self, data: bytes) -> None:
        if self._file is None:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            self._file = io.FileIO(self._path, "a+")
            self._file.write(self._heading.encode())
        self._file.write(data)
        if (size := self.size) > HEAD + 2 * TAIL:
            tail = os.pread(self._file.fileno(), TAIL, size - TAIL)
            self._file.truncate(HEAD)
            self._file.write(_GAP + tail)

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size if self._file else 0

    def drop_tail(self) -> None:
        assert self._file
        self._file.truncate(HEAD)
        self._file.write(_GAP)

    def close(self, keep: bool) -> None:
        if self._file:
            self._file.close()
            if not keep:
                os.unlink(self._path)


class Stream:
    """One of pytest's capture files."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._offset = 0
        self._masker = Masker()

    @property
    def size(self) -> int:
        return os.fstat(self._fd).st_size

    def copy_to(self, log: Log, size: int, to_the_end: bool) -> None:
        self._offset *= (
            self._offset <= size
        )  # a case has opened /dev/stdout anew, which empties the file
        while self._offset < size:
            has_jumped = size - self._offset > TAIL + CHUNK and log.size >= HEAD
            if has_jumped:
                log.drop_tail()
                self._masker, self._offset = Masker(), size - TAIL - CHUNK
            chunk = os.pread(self._fd, min(CHUNK, size - self._offset), self._offset)
            self._offset = self._offset + len(chunk) if chunk else size
            if not has_jumped:  # the first chunk after a jump may begin within a secret
                log.write(self._masker.feed(chunk))
        if to_the_end and (rest := self._masker.flush()):
            log.write(rest)
        self._free_the_middle()

    def _free_the_middle(self) -> None:
        """The temp folder may be in memory. pytest's report takes only the two ends."""
        length = (self._offset - 2 * REPORT_BYTES) // CHUNK * CHUNK
        if length > 0 and hasattr(mmap, "MADV_REMOVE"):
            with (
                suppress(OSError, ValueError),
                mmap.mmap(self._fd, length, offset=REPORT_BYTES) as middle,
            ):
                middle.madvise(mmap.MADV_REMOVE)

    def empty(self) -> None:
        os.lseek(self._fd, 0, os.SEEK_SET)
        os.ftruncate(self._fd, 0)
        self._offset = 0


class Desk:
    """A log that the board no longer names is of an attempt that has passed, unless ``KeepLog`` came for it."""

    def __init__(self, board: int, outputs: list[int]) -> None:
        self._board = board
        self.streams = [Stream(fd) for fd in outputs]
        self._path = ""
        self._log: Log | None = None

    def catch_up(self, to_the_end: bool) -> None:
        # Sizes come first. An attempt with output cannot end without us, so that output is of the one on the board.
        sizes = [stream.size for stream in self.streams]
        path, nodeid, *_ = (os.pread(self._board, 2**14, 0) + b"\0").split(b"\0")
        if (name := path.decode(errors="surrogatepass")) != self._path:
            passed, self._path = self._log, name
            self._log = (
                Log(name, f"# {storable(nodeid.decode(errors='replace'))}\n") if name else None
            )
            if passed:
                passed.close(keep=False)
        if self._log:
            self._log.write(b"")  # `tail -f` needs a file
            for stream, size in zip(self.streams, sizes):
                stream.copy_to(self._log, size, to_the_end)

    def keep(self, epilogue: str) -> None:
        log, self._log, masker = self._log, None, Masker()
        if log:
            log.write(masker.feed(epilogue.encode(errors="backslashreplace")) + masker.flush())
            log.close(keep=True)


def main(*, messages: int, pidfd: int | None, answers: int, board: int, outputs: list[int]) -> None:
    watch, desk, trouble = Watch(messages, pidfd), Desk(board, outputs), b""
    watch.due_in(POLL)
    for event in watch:
        try:
            desk.catch_up(to_the_end=event is not Sign.DUE)
            if isinstance(event, KeepLog):
                desk.keep(event.epilogue)
        except OSError as error:
            trouble = (error.strerror or str(error)).encode()
        if event is Sign.DUE:
            watch.due_in(POLL)
        elif isinstance(event, Sign):
            return
        else:
            if isinstance(event, Drain):
                desk.streams[event.stream].empty()
            with suppress(OSError):
                os.write(answers, trouble + b"\n")

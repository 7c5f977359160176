"""The process that writes the logs of ``--ci-logs``.

It follows the files in which pytest captures a process's output. Being a process of its own, it goes on while
a case holds the GIL, and it writes the last words of a case that crashes or is killed.
"""

from __future__ import annotations

import io
import mmap
import os
from contextlib import suppress

from ..protocol.guardian import REPORT_BYTES, BeginLog, Drain, EndLog
from ..util.secrets import Masker
from .watching import Sign, Watch

HEAD = TAIL = 4 * 2**20  # bytes; the tail is cut back whenever it has doubled
CHUNK = 2**20
POLL = 0.1

_GAP = b"\n[... ciresults has left out the middle of this log ...]\n"


class Log:
    """The file is made only when there is something to write, which for most short cases is never."""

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

    def copy_to(self, log: Log, to_the_end: bool) -> None:
        size = os.fstat(self._fd).st_size
        self._offset *= self._offset <= size  # a case has opened /dev/stdout anew, which empties the file
        while self._offset < size:
            has_jumped = size - self._offset > TAIL + CHUNK and log.size >= HEAD
            if has_jumped:
                log.drop_tail()
                self._masker, self._offset = Masker(), size - TAIL - CHUNK
            chunk = os.pread(self._fd, CHUNK, self._offset)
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
            with suppress(OSError, ValueError), mmap.mmap(self._fd, length, offset=REPORT_BYTES) as middle:
                middle.madvise(mmap.MADV_REMOVE)

    def empty(self) -> None:
        os.lseek(self._fd, 0, os.SEEK_SET)
        os.ftruncate(self._fd, 0)
        self._offset = 0


def main(*, messages: int, pidfd: int | None, answers: int, outputs: list[int]) -> None:
    watch, streams = Watch(messages, pidfd), [Stream(fd) for fd in outputs]
    log: Log | None = None
    trouble = b""
    watch.due_in(POLL)
    for event in watch:
        try:
            if isinstance(event, BeginLog):
                log = Log(event.path, event.heading)
            elif log and isinstance(event, EndLog):
                ending, log = log, None
                if event.keep:
                    masker = Masker()
                    ending.write(masker.feed(event.epilogue.encode(errors="backslashreplace")) + masker.flush())
                ending.close(event.keep)
            elif log:
                log.write(b"")  # `tail -f` needs a file
                for stream in streams:
                    stream.copy_to(log, to_the_end=event is not Sign.DUE)
        except OSError as error:
            trouble = (error.strerror or str(error)).encode()
        if event is Sign.DUE:
            watch.due_in(POLL)
        elif isinstance(event, Sign):
            return
        elif isinstance(event, Drain) or (isinstance(event, EndLog) and event.keep):
            if isinstance(event, Drain):
                streams[event.stream].empty()
            with suppress(OSError):
                os.write(answers, trouble + b"\n")

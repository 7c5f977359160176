"""The process that writes the logs of ``--ci-logs``.

It follows the files in which pytest captures a process's output. Being a process of its own, it
goes on while a case holds the GIL, and it writes the last output of a case that crashes or is
killed.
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
POLL = 0.1  # seconds

_GAP = b"\n[... ciresults has left out the middle of this log ...]\n"


class Log:
    """One attempt's file. It keeps the first ``HEAD`` bytes and at least the last ``TAIL``."""

    def __init__(self, path: str, heading: str) -> None:
        self._path = path
        self._heading = heading
        self._file: io.FileIO | None = None

    def write(self, data: bytes) -> None:
        if self._file is None:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            self._file = io.FileIO(self._path, "a+")
            self._file.write(self._heading.encode())
        self._file.write(data)
        size = self.size
        if size > HEAD + 2 * TAIL:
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
    """One of pytest's capture files. ``_offset`` is how much of it has been copied."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._offset = 0
        self._masker = Masker()

    @property
    def size(self) -> int:
        return os.fstat(self._fd).st_size

    def copy_to(self, log: Log, size: int, to_the_end: bool) -> None:
        """Copy the file up to ``size``.

        The end of the output may be the start of a secret, so it is held back unless
        ``to_the_end`` is set.
        """
        if self._offset > size:  # a case has opened /dev/stdout anew, which empties the file
            self._offset = 0
        while self._offset < size:
            if size - self._offset > TAIL + CHUNK and log.size >= HEAD:
                # The log would drop all but the tail, so the rest is not even read.
                log.drop_tail()
                self._masker = Masker()
                self._offset = size - TAIL - CHUNK
                self._read_chunk(size)  # left out, as it may begin within a secret
            else:
                log.write(self._masker.feed(self._read_chunk(size)))
        if to_the_end:
            rest = self._masker.flush()
            if rest:
                log.write(rest)
        self._free_the_middle()

    def _read_chunk(self, size: int) -> bytes:
        chunk = os.pread(self._fd, min(CHUNK, size - self._offset), self._offset)
        if chunk:
            self._offset += len(chunk)
        else:  # the file has been emptied meanwhile
            self._offset = size
        return chunk

    def _free_the_middle(self) -> None:
        """The temp folder may be in memory. pytest's report takes only the two ends."""
        length = (self._offset - 2 * REPORT_BYTES) // CHUNK * CHUNK
        if length <= 0 or not hasattr(mmap, "MADV_REMOVE"):
            return
        with suppress(OSError, ValueError), mmap.mmap(self._fd, length, offset=REPORT_BYTES) as gap:
            gap.madvise(mmap.MADV_REMOVE)

    def empty(self) -> None:
        os.lseek(self._fd, 0, os.SEEK_SET)
        os.ftruncate(self._fd, 0)
        self._offset = 0


class Copier:
    """Copies the capture files to the log of the attempt that runs.

    The watched process names that attempt in a shared file, without waking us. It sends
    ``KeepLog`` for each attempt whose log must stay. So when the file names another attempt while
    a log is still open, that log's attempt has passed, and the log is deleted.

    Attributes:
        streams: The capture files of stdout and stderr.
        _attempt_file: Holds the log's path and the node id, each ended by a null byte.
        _path: The path that it held when it was last read. Empty between attempts.
        _log: The open log, if there is one.
    """

    def __init__(self, attempt_file: int, outputs: list[int]) -> None:
        self.streams = [Stream(fd) for fd in outputs]
        self._attempt_file = attempt_file
        self._path = ""
        self._log: Log | None = None

    def catch_up(self, to_the_end: bool) -> None:
        # The sizes are read first. An attempt with output waits for our answer before it ends,
        # so the output up to these sizes belongs to the attempt that is read next.
        sizes = [stream.size for stream in self.streams]
        self._follow_attempt()
        if self._log:
            self._log.write(b"")  # `tail -f` needs a file
            for stream, size in zip(self.streams, sizes):
                stream.copy_to(self._log, size, to_the_end)

    def _follow_attempt(self) -> None:
        raw_path, _, rest = os.pread(self._attempt_file, 2**14, 0).partition(b"\0")
        path = raw_path.decode(errors="surrogatepass")
        if path == self._path:
            return
        passed_log = self._log
        self._path = path
        self._log = None
        if path:
            nodeid = rest.partition(b"\0")[0].decode(errors="replace")
            self._log = Log(path, f"# {storable(nodeid)}\n")
        if passed_log:
            passed_log.close(keep=False)

    def keep(self, epilogue: str) -> None:
        log = self._log
        self._log = None
        if log:
            masker = Masker()
            log.write(masker.feed(epilogue.encode(errors="backslashreplace")) + masker.flush())
            log.close(keep=True)


def main(
    *, messages: int, pidfd: int | None, answers: int, attempt_file: int, outputs: list[int]
) -> None:
    watch = Watch(messages, pidfd)
    copier = Copier(attempt_file, outputs)
    last_error = b""
    watch.due_in(POLL)
    for event in watch:
        try:
            copier.catch_up(to_the_end=event is not Sign.DUE)
            if isinstance(event, KeepLog):
                copier.keep(event.epilogue)
        except OSError as error:
            last_error = (error.strerror or str(error)).encode()
        if event is Sign.DUE:
            watch.due_in(POLL)
        elif isinstance(event, Sign):  # the watched process is gone
            return
        else:
            if isinstance(event, Drain):
                copier.streams[event.stream].empty()
            with suppress(OSError):
                os.write(answers, last_error + b"\n")

"""Where the processes of a case hang in native code, as pystack sees it from outside."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import psutil

TIME_TO_LOOK = 3.0  # seconds for all processes together. The kill waits no longer.
MOST_PROCESSES = 8
MOST_THREADS = 8
MOST_NATIVE_FRAMES = 16
MOST_PYTHON_FRAMES = 3
WIDEST_FRAME = 160  # characters; the names of C++ templates run to thousands

_THREAD = re.compile(r"^Traceback for thread (\d+)(?: \((.*?)\))? ", re.MULTILINE)
_FRAME = re.compile(r'^ +\((C|Python)\) File "(.*)", line (\d+), in (.*?)(?: \(([^()]*)\))?$', re.M)
_PLUMBING = re.compile(r"<string>|<frozen |.*/(_pytest|pluggy|xdist|execnet|pytest_ciresults)/")
_ONLY_WAITS = re.compile(r".*/(threading|queue)\.py$")


class _Frame(NamedTuple):
    language: str
    file: str
    line: str
    function: str
    library: str

    def __str__(self) -> str:
        if self.language == "Python":
            return f"{self.function} ({self.file}:{self.line})"
        place = self.library if self.line == "0" else f"{self.file}:{self.line}"
        return f"{self.function[:WIDEST_FRAME]} ({os.path.basename(place)})"


def native_stacks(pids: Sequence[int]) -> str:
    """The first of ``pids`` runs the case. A process that cannot be looked into is only named."""
    limit = time.monotonic() + TIME_TO_LOOK
    looks = {pid: _start_pystack(pid) for pid in pids[:MOST_PROCESSES]}
    paragraphs = []
    for pid, look in looks.items():
        dump = _output_of(look, limit) if look else ""
        stacks = describe_threads(dump, pid)
        if pid != pids[0]:
            paragraphs.append("\n".join([f"Child process {_name_of(pid)}", *stacks]))
        elif stacks:
            paragraphs.append("\n".join(["Native stacks (most recent call first)", *stacks]))
    if len(pids) > MOST_PROCESSES:
        paragraphs.append(f"and {len(pids) - MOST_PROCESSES} more child processes")
    return "\n\n".join(paragraphs)


def _start_pystack(pid: int) -> subprocess.Popen[bytes] | None:
    with suppress(OSError):
        return subprocess.Popen(
            [sys.executable, "-m", "pystack", "--no-color", "remote", "--native-all", str(pid)],
            # A symbol server could take all the time that there is.
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "DEBUGINFOD_URLS": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    return None


def _output_of(look: subprocess.Popen[bytes], limit: float) -> str:
    try:
        output, _ = look.communicate(timeout=max(limit - time.monotonic(), 0.05))
    except subprocess.TimeoutExpired:
        look.kill()  # the kernel then lets go of the process that it was tracing
        return ""
    return output.decode(errors="replace")


def _name_of(pid: int) -> str:
    """Without its arguments, which may hold secrets."""
    with suppress(psutil.Error):
        return f"{pid} ({psutil.Process(pid).name()})"
    return str(pid)


def describe_threads(dump: str, pid: int) -> list[str]:
    """From pystack's output. The main thread comes first, and threads with one stack are joined."""
    parts = _THREAD.split(dump)[1:]
    main = []
    others: Counter[tuple[str, str]] = Counter()
    for thread, name, text in zip(parts[::3], parts[1::3], parts[2::3]):
        frames = [_Frame(*fields) for fields in reversed(_FRAME.findall(text))]
        is_main = int(thread) == pid
        stack = "".join(f"\n    {frame}" for frame in _telling_frames(frames, is_main))
        if stack and is_main:
            main.append(f"  Main thread:{stack}")
        elif stack:
            others[name or "", stack] += 1
    rest = [
        f"  {'Thread' if count == 1 else f'{count} threads'} {name}:{stack}"
        for (name, stack), count in others.items()
    ]
    return [*main, *rest[:MOST_THREADS]]


def _telling_frames(frames: Sequence[_Frame], is_main: bool) -> list[_Frame]:
    """The native calls under the innermost Python frame, and the user's frames that led there."""
    in_python = [frame for frame in frames if frame.language == "Python"]
    users = [frame for frame in in_python if not _PLUMBING.match(frame.file)]
    if in_python and not is_main and all(_ONLY_WAITS.match(frame.file) for frame in users):
        return []  # such as execnet's receiver
    native = frames[: frames.index(in_python[0])] if in_python else frames
    named = [frame for frame in native if frame.function != "???"]
    return [*named[:MOST_NATIVE_FRAMES], *users[:MOST_PYTHON_FRAMES]]

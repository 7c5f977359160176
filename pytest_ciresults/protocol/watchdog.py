"""What a process and its watchdog say to each other. Each message is a line of JSON in a pipe."""

from __future__ import annotations

import json
import signal
from collections.abc import Mapping
from typing import Literal, NamedTuple, Protocol, Union, get_args

# Holds a token for each watched ancestor, so it marks a process even after its parent has died.
PROCESS_TREE_VARIABLE = "PYTEST_CIRESULTS_FAMILY"
# Asks a watched process for its stack or for a sign of life. Without a handler it does nothing.
PROBE = signal.SIGURG
# What a watchdog writes to its stderr once it is at work.
STARTED = b"\0started\0"
# Under --ci-logs, pytest's report has this much of each end of a phase's output.
REPORT_BYTES = 2**19

Activity = Literal[
    "starting", "in a case", "between cases", "waiting", "finishing", "finished", "broken"
]


class Enter(NamedTuple):
    """A worker is now in ``state``, and must be killed if it is still there after ``seconds``."""

    state: Activity
    seconds: float = 0.0
    """0 means no limit."""
    limit: float = 0.0
    """The limit as the user knows it. ``seconds`` is less where part of it is used up."""


class Alive(NamedTuple):
    """A sign of life, from a worker that waits or from a main process that was probed."""


class Peak(NamedTuple):
    """The most memory that a worker's case has used so far, or 0 once it has ended."""

    size: int


class Stopping(NamedTuple):
    """The main process has begun to stop."""

    terminated: bool
    """Whether SIGTERM is the cause, rather than Ctrl-C."""


class Reporting(NamedTuple):
    """The cases have their rows. The main process tears down the rest, and writes its reports."""


class Exiting(NamedTuple):
    """pytest has ended in the main process, and its files are complete."""

    lines_on_crash: Mapping[str, Mapping[str, str]]
    """What to add if Python crashes as it exits, by faulthandler's name for it and by journal."""


class Drain(NamedTuple):
    """To the log writer: copy the rest of the output, empty one capture file, and answer."""

    stream: int


class KeepLog(NamedTuple):
    """To the log writer: end the current log, if there is one, keep it, and answer."""

    epilogue: str


ToWatchdog = Union[Enter, Alive, Peak, Stopping, Reporting, Exiting, Drain, KeepLog]
_KINDS = {kind.__name__: kind for kind in get_args(ToWatchdog)}


def encode(message: ToWatchdog) -> bytes:
    return json.dumps([type(message).__name__, *message]).encode() + b"\n"


def decode(line: bytes) -> ToWatchdog:
    name, *fields = json.loads(line)
    message: ToWatchdog = _KINDS[name](*fields)
    return message


class Findings(NamedTuple):
    """How a worker ended. Its watchdog writes this to the scratch file ``findings``."""

    state: Activity = "starting"
    overdue: float = 0.0
    """The limit that the worker passed in that state, if that is why it was killed."""
    closed_our_files: bool = False
    stack: str = ""
    output: tuple[str, ...] = ()
    """The ends of its captured stdout and stderr."""
    native_stacks: str = ""
    """Of it and of all that it started, if it was overdue and pystack is installed."""
    peak_memory: int = 0


class WatchdogHandle(Protocol):
    """The watched process's handle on its watchdog."""

    def tell(self, message: ToWatchdog) -> None: ...

"""What a process and its watchdog say to each other. Each message is a line of JSON in a pipe."""

from __future__ import annotations

import json
import signal
from collections.abc import Mapping
from typing import Literal, NamedTuple, Protocol, Union, get_args

# Holds a token for each guarded ancestor, and so marks a process even after it has left its parent.
FAMILY_VARIABLE = "PYTEST_CIRESULTS_FAMILY"
# Asks a guarded process for its stack or for a sign of life. Where nobody handles it, it does nothing.
PROBE = signal.SIGURG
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


class Stopping(NamedTuple):
    """The main process has begun to stop."""

    terminated: bool
    """Whether SIGTERM is the cause, rather than Ctrl-C."""


class Reporting(NamedTuple):
    """The cases have their rows, and the main process tears down what is left and writes its reports."""


class Exiting(NamedTuple):
    """pytest has ended in the main process, and its files are complete."""

    lines_on_crash: Mapping[str, Mapping[str, str]]
    """What to add to which journal if Python crashes while it exits, by faulthandler's name for the crash."""


class Drain(NamedTuple):
    """To the scribe: copy the rest of the output, and empty one capture file. It answers with a line."""

    stream: int


class KeepLog(NamedTuple):
    """To the scribe: end the current log, if there is one, and keep it. It answers with a line."""

    epilogue: str


ToWatchdog = Union[Enter, Alive, Stopping, Reporting, Exiting, Drain, KeepLog]
_KINDS = {kind.__name__: kind for kind in get_args(ToWatchdog)}


def encode(message: ToWatchdog) -> bytes:
    return json.dumps([type(message).__name__, *message]).encode() + b"\n"


def decode(line: bytes) -> ToWatchdog:
    name, *fields = json.loads(line)
    message: ToWatchdog = _KINDS[name](*fields)
    return message


class Findings(NamedTuple):
    """What a worker's watchdog saw of its end. The controller reads it from the worker's scratch files."""

    state: Activity = "starting"
    overdue: float = 0.0
    """The limit that the worker passed in that state, if that is why it was killed."""
    closed_our_files: bool = False
    stack: str = ""
    output: tuple[str, ...] = ()
    """The ends of its captured stdout and stderr."""


class Guard(Protocol):
    """The guarded process's end."""

    def tell(self, message: ToWatchdog) -> None: ...

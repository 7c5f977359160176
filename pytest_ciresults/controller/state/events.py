"""What a driver tells the state machine. Each ``time`` is in seconds since 1970."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Union

from ...protocol.messages import FromWorker
from .exits import Postmortem, ProcessExit
from .report import HookCall, Report

if TYPE_CHECKING:
    from ...planning import events as planner
    from ...planning.jobs import Device
    from .workers import Worker

Message = Union[FromWorker, Report, HookCall, ProcessExit]

# ---- From workers ----


class Joined(NamedTuple):
    """A worker that we have not started: one of xdist's, or the main process."""

    worker: Worker


class Connected(NamedTuple):
    """pytest is starting in a worker that we have started."""

    worker: Worker


class Heard(NamedTuple):
    """A worker has sent something that the controller's pytest knows nothing of."""

    worker: Worker
    message: Message
    time: float


class Overheard(NamedTuple):
    """pytest or xdist has logged a report of a joined worker, without asking us."""

    worker: Worker
    report: Report


class WentDown(NamedTuple):
    """A worker's pytest has ended. It says nothing more, and ``Exited`` follows."""

    worker: Worker


class Exited(NamedTuple):
    """Nothing of a worker is left on its devices. Its one-shot workers have exited before it."""

    worker: Worker
    postmortem: Postmortem
    time: float
    is_unreachable: bool = False


# ---- From hosts ----


class Replied(NamedTuple):
    """To ``StealTickets``, how many were taken. To ``TakeLocks``, whether they were."""

    question: planner.Steal | planner.Lock
    value: int


class Measured(NamedTuple):
    device: Device
    free: int
    size: int


class HostLost(NamedTuple):
    host: int


# ---- From the session ----


class Tick(NamedTuple):
    """Time has passed. Our own scheduler starts its first workers on the first tick."""


class StopRequested(NamedTuple):
    """pytest wants no more cases to begin, as under ``-x``."""

    reason: str


class LoopEnded(NamedTuple):
    """Our own scheduler has nothing left to do."""


class Closing(NamedTuple):
    """The session is ending, so nothing more may start. Results may still come in."""


class Closed(NamedTuple):
    """Every test that has begun gets its row now, and every worker is dismissed."""

    reason: str
    time: float


# ---- Answers. Each must be the very next event after its question in ``actions``. ----


class Launched(NamedTuple):
    name: str


class Logged(NamedTuple):
    """The report as pytest has counted it. Another plugin may have changed it in the hook."""

    report: Report
    stop_reason: str = ""


class CrashOffered(NamedTuple):
    reports: Sequence[Report]
    """The crash as the plugins have left it, and the teardown that reporters wait for."""
    is_rerun_wanted: bool = False


class RanksJoined(NamedTuple):
    reports: Sequence[Report]


class DeviceChecked(NamedTuple):
    complaint: str | None
    """Why the device must be retired, if it must."""


ANSWERS = frozenset({Launched, Logged, CrashOffered, RanksJoined, DeviceChecked})

Event = Union[
    Joined,
    Connected,
    Heard,
    Overheard,
    WentDown,
    Exited,
    Replied,
    Measured,
    HostLost,
    Tick,
    StopRequested,
    LoopEnded,
    Closing,
    Closed,
    Launched,
    Logged,
    CrashOffered,
    RanksJoined,
    DeviceChecked,
]

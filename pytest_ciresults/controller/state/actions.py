"""What the state machine has a driver do, in the order given."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Union

from .report import HookCall

if TYPE_CHECKING:
    from ...planning import events as planner
    from ...planning.jobs import Device
    from ...protocol.messages import RunCases, ToWorker
    from ...recording.totals import Totals
    from ...results.records import Case, Host, Run, Shard, Start
    from .exits import ProcessExit
    from .report import Report
    from .workers import Worker

# ---- Questions. One is always the last action of its list, and ``events`` has its answer. ----


class StartWorker(NamedTuple):
    """Answered by ``Launched``."""

    worker: Worker


class Log(NamedTuple):
    """Call ``pytest_runtest_logreport``. Answered by ``Logged``."""

    worker: Worker
    report: Report


class OfferCrash(NamedTuple):
    """Make a real report of ``report``, for ``pytest_handlecrashitem``. See ``CrashOffered``."""

    worker: Worker
    nodeid: str
    location: tuple[str, int | None, str]
    report: Report
    may_rerun: bool


class JoinRanks(NamedTuple):
    """Add what the other ranks have to the leader's reports. Answered by ``RanksJoined``."""

    leader: int
    reports: Mapping[int, Sequence[Report]]
    """By rank."""
    extra_seconds: float
    """By how much the slowest rank has outlasted the leader."""
    accounts: Sequence[tuple[str, str]]
    """If the leader has failed: which other ranks, and what became of them."""
    cut_short: Sequence[int]
    """The ranks that were ended in the test's body."""


class CheckDevice(NamedTuple):
    """Call ``pytest_ciresults_device_healthy``. Answered by ``DeviceChecked``."""

    host: str
    device: str


QUESTIONS = frozenset({StartWorker, Log, OfferCrash, JoinRanks, CheckDevice})

# ---- Processes and hosts ----


class Send(NamedTuple):
    worker: Worker
    message: ToWorker


class SendWithTickets(NamedTuple):
    """Issue a ticket for each case first, so that the cases can be stolen."""

    worker: Worker
    message: RunCases


class StealTickets(NamedTuple):
    """``Replied`` follows at some time."""

    worker: Worker
    question: planner.Steal


class TakeLocks(NamedTuple):
    """``Replied`` follows at some time."""

    question: planner.Lock


class ReleaseLocks(NamedTuple):
    devices: Sequence[Device]


class Measure(NamedTuple):
    """Find out what other programs have left of a device's memory. ``Measured`` may follow."""

    device: Device


class Dismiss(NamedTuple):
    """End a worker now, whatever it is doing."""

    worker: Worker


class CutOff(NamedTuple):
    """Take a worker for dead, although its connection is open. Its watchdog then kills it."""

    worker: Worker


class FetchLogs(NamedTuple):
    worker: Worker
    paths: Sequence[str]


class AddExitToLogs(NamedTuple):
    worker: Worker
    paths: Sequence[str]
    exit: ProcessExit


class RemoveLogs(NamedTuple):
    worker: Worker
    paths: Sequence[str]


# ---- pytest and the user ----


class AnnounceCollection(NamedTuple):
    """Tell other plugins what a worker has collected, as xdist would."""

    worker: Worker
    nodeids: Sequence[str]


class RejectCollection(NamedTuple):
    worker: Worker
    expected: Sequence[str]
    found: Sequence[str]


class AnnounceCases(NamedTuple):
    """The run's cases are settled."""

    nodeids: Sequence[str]


class Say(NamedTuple):
    line: str


class Warn(NamedTuple):
    text: str


class Abort(NamedTuple):
    """Leave the loop with the exception that pytest expects for this cause."""

    cause: Literal["interrupted", "usage error", "internal error"]
    text: str


# ---- The record ----


class Remark(NamedTuple):
    """Something has gone wrong with the run itself, and no case is to blame."""

    text: str
    fails_run: bool = False


class WriteHost(NamedTuple):
    number: int
    host: Host


class WriteSelection(NamedTuple):
    selected: int
    shard: Shard | None


class TakeOver(NamedTuple):
    """Begin the results with the rows of the run that this one resumes."""

    inherited: Run


class WriteStart(NamedTuple):
    start: Start


class WriteWait(NamedTuple):
    """The case waits for another attempt."""

    start: Start


class WriteRow(NamedTuple):
    case: Case


class Conclude(NamedTuple):
    totals: Totals


WRITES = (WriteStart, WriteWait, WriteRow)
"""These are carried out even after an interrupt. To repeat one does no harm."""

Action = Union[
    StartWorker,
    Log,
    OfferCrash,
    JoinRanks,
    CheckDevice,
    Send,
    SendWithTickets,
    StealTickets,
    TakeLocks,
    ReleaseLocks,
    Measure,
    Dismiss,
    CutOff,
    FetchLogs,
    AddExitToLogs,
    RemoveLogs,
    HookCall,
    AnnounceCollection,
    RejectCollection,
    AnnounceCases,
    Say,
    Warn,
    Abort,
    Remark,
    WriteHost,
    WriteSelection,
    TakeOver,
    WriteStart,
    WriteWait,
    WriteRow,
    Conclude,
]

Steps = Generator[Action, Any, None]
"""A part of the state machine yields actions. The yield of a question gives its answer."""

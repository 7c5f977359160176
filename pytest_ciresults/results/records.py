"""Frozen records of what ran. Everything after recording is a plain function of these."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from ..util.compact import SLOTS, Compact, quick_maker
from ..util.text import storable

Result = Literal[
    "pass", "fail", "error", "skip", "xfail", "xpass", "crash", "timeout", "interrupted"
]
RESULTS: tuple[Result, ...] = get_args(Result)
FAILING: frozenset[Result] = frozenset({"fail", "error", "crash", "timeout", "interrupted"})
BROKEN = FAILING - {"interrupted"}
"""The failures that say something of the case itself."""

EPOCH = datetime(1970, 1, 1)
NO_DEVICE = "cpu"  # the Device ID of a worker that sees none
UNMET = "this case needs"  # begins the message of a case that could not get its devices
REMARK = "ciresults"
"""The file of a warning that is about the run itself."""
STILL_RUNNING = "It was still running when the run was last heard of."
WITHHELD = "***"
LONGEST_NAME = 100_000  # characters; the CSV's reader takes cells of ten times that


class OtherHost(NamedTuple):
    """A further host of a case whose ranks span several, and the case's devices there."""

    ip: str
    devices: tuple[str, ...]


class Stay(NamedTuple):
    """A stretch of time for which a case had some devices of a host."""

    ip: str
    devices: tuple[str, ...]
    start: float
    end: float
    other_hosts: tuple[OtherHost, ...] = ()
    worker: str = ""
    """Empty where the journal does not tell."""


def places_of(holder: Stay | Case | Start) -> list[tuple[str, str]]:
    """The host's address and the id of each device that it has."""
    places = [(holder.ip, device) for device in holder.devices]
    for ip, devices in holder.other_hosts:
        places += [(ip, device) for device in devices]
    return places


@dataclass(frozen=True, **SLOTS)
class Attempt(Compact):
    """One try at a case, with the seconds that each phase took."""

    result: Result
    setup: float = 0.0
    call: float = 0.0
    teardown: float = 0.0
    message: str = ""
    stay: Stay | None = None
    """Where and when it ran. Set where its case had more than one attempt."""
    logs: tuple[str, ...] = ()
    """Its log, or one for each rank, relative to the folder of the result file."""
    crowded_out: bool = False
    """Whether it failed on a device that it shared, which need not be the case's fault."""
    shared_teardowns: tuple[str, ...] = ()
    """If it failed in a teardown that ended fixtures which other cases had used: their keys."""
    place: str = ""
    """Where it failed, such as ``setup, tests/helpers.py:12``."""
    peak_memory: int | None = None
    """In bytes. If its process has died, as far as it had been measured."""
    startup: float = 0.0
    """The part of ``setup`` in which a process was started for it."""

    @property
    def is_broken(self) -> bool:
        return self.result in BROKEN and not self.crowded_out

    @property
    def seconds(self) -> float:
        return self.setup + self.call + self.teardown


class FixtureUse(NamedTuple):
    """The set-up or the teardown of a shared fixture, which pytest charged to a case."""

    key: str
    phase: Literal["setup", "teardown"]
    seconds: float


@dataclass(frozen=True, **SLOTS)
class Case(Compact):
    """One execution of a test: a row of the CSV, and what the journal adds to it."""

    ip: str
    """The Environment IP column, with underscores for dots."""
    env_type: str
    devices: tuple[str, ...]
    stem: str
    """The test file's stem, which the CSV calls Case Name."""
    name: str
    """The node id after the file, which the CSV calls Module."""
    sequence: int
    result: Result
    seconds: float
    start: float
    """Seconds since 1970. Where ``utc_offset`` is None, local time read as if it were UTC."""
    end: float
    level: str = ""

    # Only a journal knows the rest.
    utc_offset: int | None = None
    nodeid: str | None = None
    file: str | None = None
    """Relative to pytest's rootdir."""
    line: int | None = None
    """Where the test is defined, counted from 1."""
    attempts: tuple[Attempt, ...] = ()
    failure_line: int | None = None
    """The line of ``file`` at which the case failed."""
    module_fixture_seconds: float = 0.0
    """The part of ``seconds`` spent on fixtures of class, module or package scope."""
    session_fixture_seconds: float = 0.0
    fixtures: tuple[FixtureUse, ...] = ()
    worker: str = ""
    """The process of its last attempt."""
    quarantined: bool = False
    declared_memory: int | None = None
    peak_memory: int | None = None
    """The bytes that it would take of a device in a process of its own, with its children."""
    properties: tuple[tuple[str, str], ...] = ()
    """What it passed to ``record_property``."""
    lists_first_device: bool = False
    """Whether its row has only the first of its devices."""
    other_hosts: tuple[OtherHost, ...] = ()
    """Where its ranks span hosts, ``ip`` and ``devices`` are those of rank 0's host."""

    def beginning(self) -> Start:
        return Start(
            sequence=self.sequence,
            time=self.start,
            nodeid=self.test,
            file=self.file or "",
            line=self.line,
            level=self.level,
            ip=self.ip,
            env_type=self.env_type,
            devices=self.devices,
            worker=self.worker,
            quarantined=self.quarantined,
            declared_memory=self.declared_memory,
            lists_first_device=self.lists_first_device,
            stem=self.stem if "/" in self.stem else "",
            other_hosts=self.other_hosts,
        )

    def reopened(self) -> Start:
        """The case as one that waits for another attempt."""
        earlier = tuple(
            replace(attempt, stay=stay) for attempt, stay in zip(self.attempts, self.stays)
        )
        return self.beginning()._replace(earlier=earlier)

    @property
    def stays(self) -> list[Stay]:
        """Where and when the case ran. A retry may have run on another device, and much later."""
        stays = [attempt.stay for attempt in self.attempts if attempt.stay]
        if stays:
            return stays
        return [Stay(self.ip, self.devices, self.start, self.end, self.other_hosts, self.worker)]

    def seconds_by_device(self) -> dict[tuple[str, str], float]:
        """By host address and device."""
        if not (self.attempts and self.attempts[0].stay):
            return dict.fromkeys(places_of(self), self.seconds)
        spent: dict[tuple[str, str], float] = {}
        for attempt, stay in zip(self.attempts, self.stays):
            for place in places_of(stay):
                spent[place] = spent.get(place, 0.0) + attempt.seconds
        return spent

    @property
    def own_seconds(self) -> float:
        """One attempt, without the shared fixtures that happened to be charged to the case."""
        shared = self.module_fixture_seconds + self.session_fixture_seconds
        if len(self.attempts) > 1:
            return self.attempts[-1].call if shared else self.attempts[-1].seconds
        return max(self.seconds - shared, 0.0)

    @property
    def start_time(self) -> datetime:
        """The local time of the run, without a zone, as the CSV has it."""
        return EPOCH + timedelta(seconds=self.start + (self.utc_offset or 0))

    @property
    def end_time(self) -> datetime:
        return EPOCH + timedelta(seconds=self.end + (self.utc_offset or 0))

    @property
    def short_name(self) -> str:
        """As far as the CSV tells: ``stem::name``."""
        return f"{self.stem}::{self.name}" if self.name else self.stem

    @property
    def test(self) -> str:
        """The node id where it is known."""
        return self.nodeid or self.short_name

    @property
    def message(self) -> str:
        """Why the case failed or was skipped."""
        return self.attempts[-1].message if self.attempts else ""

    @property
    def first_failure(self) -> str:
        """The message of the first attempt that failed."""
        return next((attempt.message for attempt in self.attempts if attempt.is_broken), "")

    @property
    def failed(self) -> bool:
        return self.result in FAILING

    @property
    def is_over_declared(self) -> bool:
        return self.declared_memory is not None and (self.peak_memory or 0) > self.declared_memory

    @property
    def fails_gate(self) -> bool:
        return self.result in FAILING and not self.quarantined

    @property
    def flaky(self) -> bool:
        """Whether it passed after an attempt that failed."""
        return self.result == "pass" and any(attempt.is_broken for attempt in self.attempts)


make_attempt = quick_maker(Attempt)
_make_case = quick_maker(Case)


class Start(NamedTuple):
    """What is known of a case when it begins."""

    sequence: int
    time: float
    nodeid: str
    file: str
    line: int | None
    level: str
    ip: str
    env_type: str
    devices: tuple[str, ...]
    worker: str
    quarantined: bool = False
    declared_memory: int | None = None
    usual: float | None = None
    """The seconds that it takes by its own timings."""
    logs: tuple[str, ...] = ()
    """Of the attempt under way."""
    earlier: tuple[Attempt, ...] = ()
    """The attempts that have ended, each with its stay."""
    since: float | None = None
    """When a later attempt than the first began. None while the case waits for it."""
    lists_first_device: bool = False
    stem: str = ""
    """Its Case Name, where that is more than its file's stem."""
    other_hosts: tuple[OtherHost, ...] = ()

    def stay(self, start: float, end: float) -> Stay:
        return Stay(self.ip, self.devices, start, end, self.other_hosts, self.worker)

    @property
    def is_waiting(self) -> bool:
        return bool(self.earlier) and self.since is None

    def ended(
        self,
        time: float,
        attempts: tuple[Attempt, ...],
        seconds: float,
        utc_offset: int,
        failure_line: int | None = None,
        module_fixture_seconds: float = 0.0,
        session_fixture_seconds: float = 0.0,
        fixtures: tuple[FixtureUse, ...] = (),
        peak_memory: int | None = None,
        properties: tuple[tuple[str, str], ...] = (),
    ) -> Case:
        stem, name = stem_and_name(self.nodeid, self.file)
        # In the order of Case's fields. This runs for every case, and keywords are slower.
        return _make_case(
            self.ip,
            self.env_type,
            self.devices,
            self.stem or stem,
            name,
            self.sequence,
            attempts[-1].result,
            seconds,
            self.time,
            time,
            self.level,
            utc_offset,
            self.nodeid,
            self.file,
            self.line,
            attempts,
            failure_line,
            module_fixture_seconds,
            session_fixture_seconds,
            fixtures,
            self.worker,
            self.quarantined,
            self.declared_memory,
            peak_memory,
            properties,
            self.lists_first_device,
            self.other_hosts,
        )

    def cut_short(self, time: float, utc_offset: int, message: str) -> Case:
        """The record of a case that never ended. A failure that awaits its retry stays one."""
        attempts = self.earlier
        if self.is_waiting and attempts[-1].stay:
            time = attempts[-1].stay.end
        if not (self.is_waiting and attempts[-1].result in FAILING):
            began = time if self.is_waiting else min(self.since or self.time, time)
            interrupted = Attempt(
                "interrupted",
                call=round(time - began, 3),
                message=message,
                stay=self.stay(began, time),
                logs=self.logs,
            )
            attempts = (*attempts, interrupted)
        if len(attempts) == 1:
            attempts = (replace(attempts[0], stay=None),)
        seconds = round(sum(attempt.seconds for attempt in attempts), 3)
        return self.ended(max(time, self.time), attempts, seconds, utc_offset)


def recordable(name: str) -> str:
    """We must be able to read all that we write. A digest keeps two long names apart."""
    name = storable(name)
    if len(name) <= LONGEST_NAME:
        return name
    from hashlib import sha256

    return f"{name[:LONGEST_NAME]}...{sha256(name.encode()).hexdigest()[:16]}"


def stem_and_name(nodeid: str, file: str = "") -> tuple[str, str]:
    """The two CSV columns that name a case. Outside the rootdir, a node id has no path."""
    path, _, name = nodeid.partition("::")
    return _stem(path or file), name


def stems_with_folders(path: str) -> Iterator[str]:
    """For ``a/b/test.py``: ``test``, ``b/test``, and then ``a/b/test``."""
    stem = _stem(path)
    yield stem
    for folder in reversed(path.split("/")[:-1]):
        stem = f"{folder}/{stem}"
        yield stem


def junit_name(nodeid: str) -> str:
    """``classname::name``, as ``--junitxml`` has them. Such a name stays as it is."""
    plain, bracket, parameters = nodeid.partition("[")
    path, *classes = plain.split("::")
    function = classes.pop() if classes else ""
    junit_class = ".".join([path.removesuffix(".py").replace("/", "."), *classes])
    return f"{junit_class}::{function}{bracket}{parameters}"


def with_fewer_folders(dotted: str) -> Iterator[str]:
    """For a ``junit_name``: ``a.b::test``, and then ``b::test``."""
    junit_class, _, name = dotted.partition("::")
    while junit_class:
        yield f"{junit_class}::{name}"
        junit_class = junit_class.partition(".")[2]


@lru_cache(maxsize=256)
def _stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


@dataclass(frozen=True)
class Host:
    """A machine that ran cases. ``devices`` is empty where nothing was pinned."""

    name: str
    ip: str
    env_type: str
    platform: str
    devices: tuple[str, ...] = ()
    memory: tuple[int, ...] = ()
    """The size of each device, or 0, in a run that shares them."""
    share: int = 1
    """How many cases a device could run at once."""
    cpu_workers: int = 0


@dataclass(frozen=True)
class Shard:
    """Part ``part`` (from 1) of ``parts``. Shards of one split have the same digest."""

    part: int
    parts: int
    digest: str


@dataclass(frozen=True)
class RunWarning:
    category: str
    message: str
    file: str = ""
    line: int | None = None
    nodeid: str = ""


class Code(NamedTuple):
    """What was tested, as git tells it."""

    commit: str
    changes: str
    """A digest of the uncommitted changes. Empty if there are none."""


class Inputs(NamedTuple):
    """What a run was given beside its code. All values but versions are digests, for secrecy."""

    options: Mapping[str, str]
    """Those that can change what a case does."""
    selection: Mapping[str, str]
    """The options that choose cases, or limit them."""
    packages: Mapping[str, str]
    variables: Mapping[str, str]


class Invocation(NamedTuple):
    """What a command must repeat of a run, beside its ``command``, to run a case as it did."""

    options: tuple[tuple[str, ...], ...] = ()
    """The words of each. A value that may be a secret is ``WITHHELD``."""
    directory: str = "."
    """Where pytest was started, relative to its rootdir. Empty for a reader who is there."""
    hash_seed: int | None = None
    as_module: bool = False
    """Whether it was ``python -m pytest``, with which tests can import from ``directory``."""


class Process(NamedTuple):
    """pytest's main process."""

    machine: str
    """The host's name, and whatever else decides what a pid means."""
    pid: int


class Pulse(NamedTuple):
    """A sign of life."""

    time: float
    seconds_left: float | None


@dataclass(frozen=True)
class Run:
    """One pytest call, as its journal tells it."""

    id: str
    start: float
    utc_offset: int
    timezone: str = ""
    label: str | None = None
    rootdir: str = ""
    """pytest's rootdir, relative to the root of the repository."""
    versions: Mapping[str, str] = field(default_factory=dict)
    ci: Mapping[str, str] = field(default_factory=dict)
    hosts: tuple[Host, ...] = ()
    selected: int | None = None
    """How many cases the run set out to execute. None if it never finished collecting."""
    shard: Shard | None = None
    cases: tuple[Case, ...] = ()
    """In start order. Their ``sequence`` counts within this run, and the CSV's within its file."""
    running: tuple[Start, ...] = ()
    """Cases that began and never ended."""
    warnings: tuple[RunWarning, ...] = ()
    end: float | None = None
    exit_status: int | None = None
    """None if the run did not finish."""
    unreached: int = 0
    """How many selected cases never began, as after ``-x``."""
    foreign_rows: int = 0
    """How many rows of its CSV came from a file without a journal."""
    code: Code | None = None
    inputs: Inputs | None = None
    process: Process | None = None
    command: tuple[str, ...] = ("pytest",)
    """How to begin a command that runs one of its cases in the same way."""
    resumes: tuple[str, ...] = ()
    """The ids of the runs whose cases it has taken over."""
    pulse: Pulse | None = None
    """The latest."""
    folder: str = ""
    """Where its file was read from. The paths of logs start there."""
    invocation: Invocation | None = None
    """None if there is nothing to repeat, or if the run's release did not record it."""

    @property
    def commit(self) -> str | None:
        """As the CI tells it, or else git."""
        return self.ci.get("sha") or (self.code.commit if self.code else None)

    @property
    def last_heard(self) -> float:
        """The time of the last thing that its journal tells."""
        times = [self.start, self.end or 0.0, self.pulse.time if self.pulse else 0.0]
        times += [case.end for case in self.cases]
        times += [start.since or start.time for start in self.running]
        return max(times)

    @property
    def unended(self) -> list[Case]:
        """The cases that were running when it was last heard of, cut short at that moment."""
        time = self.last_heard if self.running else 0.0
        return [start.cut_short(time, self.utc_offset, STILL_RUNNING) for start in self.running]

    @property
    def never_began(self) -> int:
        """How many selected cases did not. A run that was killed has not counted them."""
        if self.exit_status is not None or self.selected is None:
            return self.unreached
        begun = sum(bool(case.name) for case in self.cases) + len(self.running)
        return max(self.selected - begun, 0)

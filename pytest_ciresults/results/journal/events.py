"""The one definition of the journal's format: a typed record for each event.

``lines`` writes these records, ``decoding`` reads them, and ``schema`` makes
``schemas/journal.schema.json`` of them. The docstrings of the records become its descriptions.
Keys are written in the order of the fields. A field with a default may be missing from a line.
"""

# No `from __future__ import annotations`: msgspec evaluates them, and 3.9 has no `int | None`.
from typing import Annotated, Any, Final, Literal, Optional

from msgspec import Meta, Struct

from ..records import Result

VERSION: Final = 1

ABSENT: Any = None
"""The default of a key that may be missing, but never null. Its field is then None."""


def _about(description: str) -> Meta:
    return Meta(description=description)


RunId = Annotated[str, Meta(min_length=1), _about("The id of the pytest call that wrote the line.")]
Time = Annotated[
    float, Meta(ge=0, le=10**11), _about("Seconds since 1970, on the controller's clock.")
]
Seconds = Annotated[float, Meta(ge=0, le=10**9)]
Count = Annotated[int, Meta(ge=0)]
Ordinal = Annotated[int, Meta(ge=1)]
LineNumber = Annotated[Optional[Ordinal], _about("Counted from 1.")]
Bytes = Annotated[int, Meta(ge=0, le=10**18)]
Words = tuple[str, ...]
Logs = Annotated[
    Words, _about("Paths from the journal's folder. A case with ranks has one for each.")
]
Strings = dict[str, str]
Pair = Annotated[Words, Meta(min_length=2, max_length=2)]


class ProcessEntry(Struct, gc=False):
    """pytest's main process."""

    machine: str
    pid: Annotated[int, Meta(ge=1, le=2**31 - 1)]


class ShardEntry(Struct, gc=False):
    part: Ordinal
    parts: Annotated[int, Meta(ge=1, le=10_000)]
    digest: Annotated[str, _about("The same for all parts of one split.")]


class OtherHostEntry(Struct, gc=False):
    """A further host of a case whose ranks span several."""

    ip: str
    devices: Words


class StayEntry(Struct, gc=False, omit_defaults=True):
    """Where and when the attempt ran. Written where the case had more than one."""

    ip: str
    devices: Words
    start: Time
    end: Time
    other_hosts: tuple[OtherHostEntry, ...] = ()
    worker: str = ""


class AttemptEntry(Struct, gc=False, omit_defaults=True):
    result: Result
    setup: Seconds
    call: Seconds
    teardown: Seconds
    message: str = ""
    place: Annotated[str, _about("The phase, file and line of its failure.")] = ""
    shared_teardowns: Annotated[
        Words,
        _about("If it failed in a teardown that ended fixtures of other cases too: their keys."),
    ] = ()
    crowded_out: Annotated[
        bool, _about("It ran out of memory on a shared device, and was run again alone.")
    ] = False
    logs: Logs = ()
    stay: StayEntry = ABSENT
    peak_memory: Annotated[
        Bytes, _about("If its process has died, as far as it had been measured.")
    ] = ABSENT
    startup: Annotated[Seconds, _about("The part of setup in which its process started.")] = 0.0


Attempts = Annotated[tuple[AttemptEntry, ...], Meta(min_length=1)]


class FixtureEntry(Struct, gc=False):
    key: Annotated[str, _about("The node id of its scope, its name and its parameters.")]
    phase: Literal["setup", "teardown"]
    seconds: Seconds


class AnyLine(Struct, gc=False):
    """Readers ignore events and keys that they do not know. A run without a finish line did not
    finish.
    """

    event: str
    run: RunId


class KnownLine(Struct, gc=False, tag_field="event"):
    run: RunId


class RunLine(KnownLine, tag="run"):
    """The first line of a run."""

    version: Literal[1]
    time: Time
    utc_offset: Annotated[
        int,
        Meta(ge=-86399, le=86399),
        _about("Seconds to add to a time to get the CSV's local time."),
    ]
    timezone: str
    label: Optional[str]
    rootdir: Annotated[str, _about("pytest's rootdir, relative to the root of the repository.")]
    versions: Strings
    ci: Annotated[
        Strings,
        _about(
            "Those that are known of provider, workflow, job, run_number, run_id, attempt, "
            "trigger, sha, branch, actor, repository and url."
        ),
    ]
    process: Optional[ProcessEntry] = None
    command: Annotated[
        Words, _about("The start of a command that runs one case in the same way.")
    ] = ()
    resumes: Annotated[Words, _about("The ids of the runs whose cases it has taken over.")] = ()


class HostLine(KnownLine, tag="host"):
    name: str
    ip: str
    env_type: str
    platform: str
    devices: Annotated[Words, _about("Empty where nothing was pinned.")]
    memory: Annotated[
        tuple[Bytes, ...], _about("The size of each device, or 0, in a run that shares them.")
    ] = ()
    share: Annotated[
        int, Meta(ge=1, le=1000), _about("How many cases a device could run at once.")
    ] = 1
    cpu_workers: Annotated[int, Meta(ge=0, le=1000)] = 0


class SelectedLine(KnownLine, tag="selected"):
    """How many cases the run sets out to execute."""

    count: Count
    shard: Optional[ShardEntry]


class StartLine(KnownLine, tag="start", omit_defaults=True):
    """A case began. One that is retried in another process begins again under the same number."""

    case: Annotated[Count, _about("Start order within the run.")]
    time: Time
    nodeid: str
    line: LineNumber
    file: Annotated[str, _about("Relative to pytest's rootdir.")]
    level: str
    ip: str
    env_type: str
    devices: Words
    worker: str
    quarantined: Annotated[bool, _about("Whether a failure of it leaves the gate green.")] = False
    declared_memory: Bytes = ABSENT
    usual: Annotated[Seconds, _about("What it takes by its own timings.")] = ABSENT
    logs: Logs = ()
    lists_first_device: Annotated[
        bool, _about("Whether its row has only the first of its devices.")
    ] = False
    since: Annotated[Time, _about("When this attempt began, if it is not the first.")] = ABSENT
    stem: Annotated[str, _about("Its Case Name, where that has folders before the stem.")] = ""
    other_hosts: tuple[OtherHostEntry, ...] = ()


class CodeLine(KnownLine, tag="code"):
    """What was tested. Written where git can tell."""

    commit: str
    changes: Annotated[str, _about("A digest of the uncommitted changes, or empty.")]


class InputsLine(KnownLine, tag="inputs"):
    """What the run was given beside its code, by name. All values but the packages' versions are
    digests.
    """

    options: Annotated[Strings, _about("Those that can change what a case does.")]
    selection: Annotated[Strings, _about("The options that choose cases, or limit them.")]
    packages: Strings
    variables: Strings


class InvocationLine(KnownLine, tag="invocation"):
    """What a command must repeat, beside the run's own, to run a case in the same way."""

    options: Annotated[
        tuple[Annotated[Words, Meta(min_length=1)], ...],
        _about("The words of each. A value that may be a secret is ***."),
    ]
    directory: Annotated[str, _about("Where pytest was started, relative to its rootdir.")]
    hash_seed: Annotated[Optional[Count], _about("PYTHONHASHSEED, if it was set.")]
    as_module: Annotated[bool, _about("Whether the command was python -m pytest.")]


class PulseLine(KnownLine, tag="pulse"):
    """A sign of life, at least once a minute in a run with workers."""

    time: Time
    seconds_left: Optional[Annotated[float, Meta(ge=0, le=10**11)]]


class RetryLine(KnownLine, tag="retry"):
    """A case waits for another attempt. These are all its attempts so far."""

    case: Count
    attempts: Attempts


class EndLine(KnownLine, tag="end", omit_defaults=True):
    case: Count
    time: Time
    result: Annotated[Result, _about("That of the last attempt.")]
    seconds: Seconds
    attempts: Attempts
    failure_line: LineNumber = None
    module_fixture_seconds: Seconds = 0.0
    session_fixture_seconds: Seconds = 0.0
    peak_memory: Annotated[
        Bytes, _about("What the case would take of a device in a process of its own.")
    ] = ABSENT
    properties: Annotated[
        tuple[Pair, ...], _about("From record_property: pairs of a name and a value.")
    ] = ()
    fixtures: Annotated[
        tuple[FixtureEntry, ...],
        _about("Each set-up and teardown of a shared fixture that is in the case's seconds."),
    ] = ()


class WarningLine(KnownLine, tag="warning"):
    """Written once per run for each category, message and place."""

    category: str
    message: str
    file: str
    line: LineNumber
    nodeid: str


class ForeignLine(KnownLine, tag="foreign"):
    """The CSV also has this many rows that no journal told of, as after appending to or merging a
    bare CSV.
    """

    rows: Count


class FinishLine(KnownLine, tag="finish"):
    """A second one follows if Python crashes while it exits, and then that one counts."""

    time: Time
    exit_status: Annotated[
        int, _about("pytest's, or minus the number of the signal that ended it.")
    ]
    unreached: Annotated[Count, _about("How many selected cases never began.")]


EVENTS = {str(record.__struct_config__.tag): record for record in KnownLine.__subclasses__()}
"""The record of each event, by the event's name."""

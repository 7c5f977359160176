"""The findings of ``ciresults trends``. ``schemas/trends.schema.json`` describes each field."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Literal


class Cause(Enum):
    """Of one failure. The values are the letters of ``History.causes``."""

    BROKEN = "b"
    DEVICE = "d"
    BAD_RUN = "r"
    FLAKY = "f"
    UNCLEAR = "u"


@dataclass(frozen=True)
class Moment:
    """One run of a leg."""

    date: str
    """Local time, in ISO 8601."""
    source: str
    commit: str | None


@dataclass(frozen=True)
class Flaky:
    test: str
    leg: str
    runs: int
    failures: int
    passed_on_retry: int
    with_other_cause: int
    """Of the runs in those two counts."""
    withheld: str
    """Why it is kept out of the quarantine file. Empty if it is not."""


@dataclass(frozen=True)
class Broken:
    test: str
    leg: str
    runs: int
    """How many it has failed in a row."""
    first_bad: Moment
    last_good: Moment | None


@dataclass(frozen=True)
class Mended:
    test: str
    leg: str
    runs: int
    first_bad: Moment
    last_bad: Moment


@dataclass(frozen=True)
class BadRuns:
    leg: str
    first_bad: Moment
    last_bad: Moment
    cases: int
    """How many different ones have failed for this cause."""
    share: float
    """Of all attempts, those that have failed."""
    is_over: bool


@dataclass(frozen=True)
class Unclear:
    """Failures that two causes explain about equally well."""

    leg: str
    test: str | None
    host: str | None
    device: str | None
    """Set, with ``host``, where a device is suspected. Otherwise ``test`` is."""
    first_bad: Moment
    last_bad: Moment
    cases: int


@dataclass(frozen=True)
class Renamed:
    test: str
    leg: str
    was: str
    since: Moment


@dataclass(frozen=True)
class Slower:
    test: str
    leg: str
    since: Moment
    seconds_before: float
    seconds_after: float


@dataclass(frozen=True)
class SickDevice:
    host: str
    device: str
    """Empty for all of the host's."""
    symptom: Literal["fails", "slower"]
    cases: int
    """How many different cases are the evidence."""
    factor: float
    """Its share of failures, or its seconds, over those of the other devices."""
    examples: tuple[str, ...]
    leg: str
    first_bad: Moment
    last_bad: Moment
    is_over: bool
    tests: tuple[str, ...]
    """All the cases."""
    share: float | None = None
    """For the symptom ``fails``: of its attempts in that time, those that have failed."""


@dataclass(frozen=True)
class Lapsed:
    test: str
    leg: str
    how: Literal["stopped running", "began to skip"]
    last_ran: Moment


@dataclass(frozen=True)
class Usage:
    name: str
    device_hours: float


@dataclass(frozen=True)
class History:
    """One case in one leg, for each of the leg's runs."""

    test: str
    leg: str
    results: str
    """A letter for each run: p passed, r passed on a retry, f failed, s skipped or xfailed, and
    - did not run."""
    seconds: tuple[float | None, ...]
    causes: str
    """The letter of a ``Cause`` for each run with a failure, and - for the others."""
    devices: tuple[tuple[int, ...], ...]
    """Positions in ``Trends.device_names``: where it has failed in that run, or else passed."""


@dataclass(frozen=True)
class DeviceHistory:
    """The attempts on one device in one leg, for each of the leg's runs."""

    device: int
    leg: str
    passes: tuple[int, ...]
    failures: tuple[int, ...]


@dataclass(frozen=True)
class LegRuns:
    name: str
    runs: tuple[Moment, ...]
    is_retired: bool = False


@dataclass(frozen=True)
class Trends:
    legs: tuple[LegRuns, ...]
    flaky: tuple[Flaky, ...]
    broken: tuple[Broken, ...]
    slower: tuple[Slower, ...]
    devices: tuple[SickDevice, ...]
    lapsed: tuple[Lapsed, ...]
    by_file: tuple[Usage, ...]
    by_level: tuple[Usage, ...]
    histories: tuple[History, ...]
    notes: tuple[str, ...]
    bad_runs: tuple[BadRuns, ...]
    mended: tuple[Mended, ...]
    unclear: tuple[Unclear, ...]
    renamed: tuple[Renamed, ...]
    device_histories: tuple[DeviceHistory, ...]
    device_names: tuple[tuple[str, str], ...]
    """The host and the id of each."""

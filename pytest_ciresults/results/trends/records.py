"""The findings of ``ciresults trends``. ``schemas/trends.schema.json`` describes each field."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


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
    """Runs that it failed, and then recovered from."""
    passed_on_retry: int


@dataclass(frozen=True)
class Broken:
    test: str
    leg: str
    runs: int
    """How many it has failed in a row."""
    first_bad: Moment
    last_good: Moment | None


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
    symptom: Literal["fails", "slower"]
    cases: int
    """How many different cases are the evidence."""
    factor: float
    """Its failures or seconds, over what those cases lead one to expect."""
    examples: tuple[str, ...]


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


@dataclass(frozen=True)
class LegRuns:
    name: str
    runs: tuple[Moment, ...]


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
    """Of the cases that are named above, and of those that take longest."""
    notes: tuple[str, ...]

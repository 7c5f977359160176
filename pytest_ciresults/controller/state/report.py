"""What the state machine knows of pytest's reports and hooks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ...results.records import Result

LOG_START = "pytest_runtest_logstart"
LOG_FINISH = "pytest_runtest_logfinish"


class Report(Struct):
    """The facts of one ``TestReport``. A change to them is copied to ``source`` as it is logged."""

    when: str
    outcome: str
    """``passed``, ``failed`` or ``skipped``, or another plugin's word such as ``rerun``."""
    duration: float = 0.0
    time: float = 0.0
    """When it reached the controller, in seconds since 1970."""
    source: Any = None
    """pytest's own object. The state machine only hands it back."""
    properties: Sequence[tuple[str, object]] = ()
    xfail: str | None = None
    """The reason, if the case was expected to fail."""
    subtest: str | None = None
    message: str = ""
    """The exception without its traceback, or the reason for a skip."""
    places: Sequence[tuple[str, int]] = ()
    """The files and lines of the traceback."""
    shared_teardowns: Sequence[str] = ()
    """The keys of the fixtures that this failed phase tore down, and that earlier cases used."""
    stop: float = 0.0
    """When the phase ended, by the worker's clock."""
    cut: Result | None = None
    """Set if the report stands for a process that ended, or was ended, in the case."""
    is_ordinary_skip: bool = False
    """Whether it is a skip that more devices could not change."""
    is_strict_xpass: bool = False
    is_excused: bool = False
    """Whether it is a failure that the quarantine has made to look like an xfail."""
    is_rewritten: bool = False
    """Whether we have made a failure of a skip, with ``message`` as its whole text."""

    @property
    def has_failed(self) -> bool:
        """Also true of a ``rerun``, which is a failure that another plugin will retry."""
        return self.is_excused or self.outcome not in ("passed", "skipped")

    def as_failure(self, message: str) -> Report:
        return replace(self, outcome="failed", xfail=None, message=message, is_rewritten=True)


class HookCall(Struct):
    """A hook that was called in a worker, and must be called in the controller too."""

    name: str
    arguments: dict[str, Any]

"""Whether two failures are the same."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..results.records import Attempt
from ..util.text import headline

_RANK = re.compile(r"rank \d+: ")
_EXCEPTION = re.compile(r"(?:\[[^]]*\] )?([A-Za-z_][\w.]*)(?::|$)")
# Addresses, sizes, times, temporary paths and quoted names change from one run to the next.
_INCIDENTAL = re.compile(r"""0x[0-9a-f]+|'[^']*'|"[^"]*"|\S*/\S*|\S*\d\S*""")
_FRAME = re.compile(r'^  File "(?:.*/)?(.*)", line \d+ in (\S+)', re.MULTILINE)
_HOW_IT_DIED = re.compile(r"died of \w+|exited with status \d+")


class Signature(NamedTuple):
    """What stays the same when a failure is repeated. An empty field is not known."""

    kind: str
    """A result, or ``never ended`` for a case whose whole run has died in it."""
    what: str = ""
    file: str = ""
    line: int = 0
    text: str = ""
    """The first line of the message, with the values of that day."""

    def matches(self, other: Signature, is_same_code: bool, lines_moved: int = 0) -> bool:
        """``lines_moved`` is how far an edit has moved the test's own first line."""
        if "never ended" in (self.kind, other.kind):
            return {self.kind, other.kind} <= {"never ended", "crash", "timeout"}
        pairs = [(self.kind, other.kind), (self.what, other.what), (self.file, other.file)]
        if any(own and others and own != others for own, others in pairs):
            return False
        if not (self.line and other.line) or other.line - self.line in (0, lines_moved):
            return True
        # An edit can move a line anywhere, and then only the very same words tell.
        return not is_same_code and self.text == other.text


def signature_of(attempt: Attempt) -> Signature:
    if attempt.result == "interrupted":
        return Signature("never ended")
    if attempt.result == "timeout":
        return Signature("timeout")  # a case that is merely slow is cut off anywhere
    message = _RANK.sub("", attempt.message, count=1)
    first_line = headline(message)
    if attempt.result == "crash":
        death = _HOW_IT_DIED.search(first_line)
        frame = _FRAME.search(message)
        return Signature(
            "crash", death[0] if death else "", " ".join(frame.groups()) if frame else ""
        )
    phase, _, place = attempt.place.partition(", ")
    path, _, line = place.rpartition(":")
    file = f"{phase} {path.rpartition('/')[2]}".strip()  # another machine has other folders
    return Signature(
        attempt.result, _gist(first_line), file, int(line) if line.isdecimal() else 0, first_line
    )


def _gist(first_line: str) -> str:
    """The line tells one assertion from another, and its text is the values of the day."""
    exception = _EXCEPTION.match(first_line)
    if first_line.startswith("assert ") or (exception and exception[1] == "AssertionError"):
        return "AssertionError"
    return _INCIDENTAL.sub("_", first_line)

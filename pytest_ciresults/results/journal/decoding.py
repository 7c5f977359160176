"""From a line of the journal to the checked record of its event."""

from __future__ import annotations

import json
from typing import Any, Union

import msgspec

from ...util.errors import CiResultsError
from .events import EVENTS, VERSION, AnyLine, KnownLine

Line = Union[KnownLine, AnyLine]
"""An event that this release does not know is an ``AnyLine``."""

_union: Any = Union  # mypy cannot follow a type that is made while the program runs
_decode_known = msgspec.json.Decoder(_union[tuple(EVENTS.values())]).decode


def decode_line(text: str | bytes) -> Line:
    """Raises ValueError, or CiResultsError for a later format."""
    line: Line
    try:
        line = _decode_known(text)
    except (ValueError, msgspec.DecodeError):
        try:
            line = _decode_unusual(text)
        except msgspec.DecodeError as error:  # it is no ValueError before msgspec 0.21
            raise ValueError(str(error)) from None
    return line


def _decode_unusual(text: str | bytes) -> Line:
    """The slow way, for a line that is broken, of an unknown event, or has lone surrogates.

    Unlike msgspec, the standard parser tells the column of a fault, and takes the lone surrogates
    that stand for an undecodable path.
    """
    fields = json.loads(text, parse_constant=_refuse_constant, parse_float=_parse_number)
    line = msgspec.convert(fields, AnyLine)
    version = fields.get("version")
    if line.event == "run" and isinstance(version, int) and version > VERSION:
        raise CiResultsError(
            f"the journal has format version {version}, and this release reads up to {VERSION}; "
            "upgrade pytest-ciresults"
        )
    if line.event in EVENTS:
        return msgspec.convert(fields, EVENTS[line.event])
    return line


def _parse_number(text: str) -> float:
    """To JSON Schema, 3.0 is an integer."""
    number = float(text)
    if number.is_integer() and abs(number) < 2**53:
        return int(number)
    return number


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")

"""From a line of the journal to a checked object, by types that are made from the journal's schema."""

from __future__ import annotations

import json
from collections.abc import Mapping
from types import GenericAlias
from typing import Annotated, Any, Literal, Union

import msgspec

from ...util.errors import CiResultsError
from ...util.schemas import load_schema
from .lines import VERSION

Line = Any
"""It has ``event``, and an attribute for each key of that event in the schema."""

_SCHEMA = load_schema("journal")
_SCALARS = {"string": str, "number": float, "integer": int, "boolean": bool}
_LIMITS = {
    "minimum": "ge", "maximum": "le", "minLength": "min_length", "minItems": "min_length", "maxItems": "max_length",
}  # fmt: skip


def _resolved(rule: Mapping[str, Any]) -> Mapping[str, Any]:
    return (
        {**_resolved(_SCHEMA["$defs"][rule["$ref"].rpartition("/")[2]]), **rule}
        if "$ref" in rule
        else rule
    )


def _type_of(name: str, rule: Mapping[str, Any]) -> Any:
    # mypy cannot follow types that are made while the program runs.
    literal: Any = Literal
    generic: Any = Annotated
    if "type" not in (rule := _resolved(rule)):
        return literal[tuple(rule.get("enum") or [rule["const"]])]
    kind, *nullable = [rule["type"]] if isinstance(rule["type"], str) else rule["type"]
    if kind == "array":
        made: Any = GenericAlias(tuple, (_type_of(name, rule["items"]), ...))
    elif "additionalProperties" in rule:
        made = GenericAlias(dict, (str, _type_of(name, rule["additionalProperties"])))
    else:
        made = _SCALARS.get(kind) or _struct(name, rule)
    limits: dict[str, Any] = {
        ours: int(rule[theirs]) for theirs, ours in _LIMITS.items() if theirs in rule
    }
    made = generic[made, msgspec.Meta(**limits)] if limits else made
    return _one_of([made, None]) if nullable else made


def _one_of(types: list[Any]) -> Any:
    union: Any = Union
    return union[tuple(types)]


def _struct(name: str, rule: Mapping[str, Any], **options: Any) -> type[msgspec.Struct]:
    """A key that may be absent is then the schema's default, an empty tuple, or None."""
    fields: list[Any] = []
    for key, own in rule["properties"].items():
        absent = own.get("default", () if _resolved(own).get("type") == "array" else None)
        fields.append(
            (key, _type_of(key, own))
            if key in rule["required"]
            else (key, _type_of(key, own), absent)
        )
    return msgspec.defstruct(name, fields, kw_only=True, frozen=True, gc=False, **options)


def _event(name: str) -> type[msgspec.Struct]:
    own = _SCHEMA["$defs"][name]
    rule = {
        "required": ["run", *own["required"]],
        "properties": {"run": _SCHEMA["properties"]["run"], **own["properties"]},
    }
    return _struct(name, rule, tag_field="event", tag=name, namespace={"event": name})


_EVENTS = {
    name: _event(name)
    for name in (rule["if"]["properties"]["event"]["const"] for rule in _SCHEMA["allOf"])
}
_ANY_EVENT = _struct("line", _SCHEMA)
_decode_known = msgspec.json.Decoder(_one_of(list(_EVENTS.values()))).decode


def decode_line(text: str | bytes) -> Line:
    """Raises ValueError, or CiResultsError for a later format."""
    try:
        return _decode_known(text)
    except (ValueError, msgspec.DecodeError):
        pass
    try:
        return _decode_unusual(text)
    except msgspec.DecodeError as error:  # no ValueError before msgspec 0.21
        raise ValueError(str(error)) from None


def _decode_unusual(text: str | bytes) -> Line:
    """The standard parser tells the column of a fault, and takes the lone surrogates of an undecodable path."""
    fields = json.loads(text, parse_constant=_refuse_constant, parse_float=_number)
    line: Line = msgspec.convert(fields, _ANY_EVENT)
    if (
        line.event == "run"
        and isinstance(version := fields.get("version"), int)
        and version > VERSION
    ):
        raise CiResultsError(
            f"the journal has format version {version}, and this release reads up to {VERSION}; "
            "upgrade pytest-ciresults"
        )
    return msgspec.convert(fields, _EVENTS[line.event]) if line.event in _EVENTS else line


def _number(text: str) -> float:
    """To the schema, 3.0 is an integer."""
    return int(number) if (number := float(text)).is_integer() and abs(number) < 2**53 else number


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")

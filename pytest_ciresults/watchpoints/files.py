"""Golden files: reading every form that is in use, and writing MindSpore's exact bytes."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Union

from ..util.atomic import write_atomically, write_errors
from ..util.errors import CiResultsError
from ..util.reading import MIB, JsonFile, PlacedError, read_text
from .compact_form import format_compactly, read_compact
from .hits import Hit
from .intake import BadHit, checked_hits, describe_fault

MAX_BYTES = 512 * MIB

HitSource = Union[str, "os.PathLike[str]", Iterable[Any]]

_TEXT_FORM = re.compile(r"\s*(-{10,}\s*)?watchpoint_hit for ")
_TEXT_FIELD = re.compile(r"(?:parameter\s+(\d{1,4})\s+)?([a-z_ ]*[a-z])\s*=(.*)")


def load_hits(source: HitSource, *, encoding: str | None = None) -> list[Hit]:
    """Read hits from a JSON or ``.expected`` file, or check those given as objects or dicts."""
    if not isinstance(source, (str, os.PathLike)):
        try:
            return checked_hits(source)
        except BadHit as fault:
            raise CiResultsError(describe_fault(fault)) from None
    path = Path(source)
    text = read_text(path, MAX_BYTES, encoding)
    if is_text_form(text):
        return _from_text_form(path, text)
    document = JsonFile(path, text)
    try:
        if isinstance(document.value, dict) and "golden" in document.value:
            return read_compact(document.value)
        return checked_hits(document.value)
    except BadHit as fault:
        raise document.error(fault.where, describe_fault(fault)) from None


def dump_hits(hits: HitSource, path: str | os.PathLike[str]) -> None:
    """Write hits as a golden, atomically."""
    content = format_hits(load_hits(hits)).encode()
    with write_errors(Path(path)):
        write_atomically(Path(path), content)


def format_hits(hits: Sequence[Hit]) -> str:
    if any(hit.sketch for hit in hits):
        return format_compactly(hits, as_dict)
    entries = [{f"watchpoint_hit{number}": as_dict(hit)} for number, hit in enumerate(hits, 1)]
    return json.dumps(entries, indent=4)


def as_dict(hit: Hit) -> dict[str, Any]:
    return {
        "name": hit.name,
        "slot": hit.slot,
        "condition": hit.condition,
        "watchpoint_id": hit.watchpoint_id,
        "parameter": [{f"parameter{n}": dict(vars(each))} for n, each in enumerate(hit.parameters)],
        "error_code": hit.error_code,
        "rank_id": hit.rank_id,
        "root_graph_id": hit.root_graph_id,
    }


def is_text_form(text: str) -> bool:
    return _TEXT_FORM.match(text) is not None


def _from_text_form(path: Path, text: str) -> list[Hit]:
    """Read MindSpore's ``.expected`` form: for each hit a heading, then ``key = value`` lines."""
    blocks: list[dict[str, Any]] = []
    # The line of each hit and field, by its path as in BadHit.where.
    lines: dict[tuple[object, ...], int] = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line.startswith("watchpoint_hit for "):
            lines[(len(blocks),)] = number
            blocks.append({"parameter": []})
        elif field := _TEXT_FIELD.fullmatch(line):
            parameter_number, label, value = field.groups()
            key = label.replace(" ", "_")
            holder = blocks[-1]
            where: list[object] = [len(blocks) - 1]
            if parameter_number:
                index = int(parameter_number)
                parameters = holder["parameter"]
                while len(parameters) <= index:
                    parameters.append({})
                holder = parameters[index]
                where += ["parameter", index]
            if key in holder:
                raise PlacedError(path, f"{key} appears twice; keep one", number)
            holder[key] = value.strip() if key == "name" else _literal(value.strip())
            lines[(*where, key)] = number
        elif line.strip("-"):
            raise PlacedError(path, f"expected `key = value`, found {line[:60]!r}", number)
    try:
        return checked_hits(blocks)
    except BadHit as fault:
        line_of_hit = lines[fault.where[:1]]
        line_of_fault = lines.get(fault.where, line_of_hit)
        raise PlacedError(path, describe_fault(fault), line_of_fault) from None


def _literal(text: str) -> object:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"True": True, "False": False}.get(text, text)

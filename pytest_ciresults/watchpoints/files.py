"""Golden files: reading every form that is in use, and writing MindSpore's exact bytes."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Union

from ..util.atomic import write_atomically, write_errors
from ..util.errors import CiResultsError
from ..util.reading import MIB, JsonFile, PlacedError, read_text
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
        return checked_hits(document.value)
    except BadHit as fault:
        raise document.error(fault.where, describe_fault(fault)) from None


def dump_hits(hits: HitSource, path: str | os.PathLike[str]) -> None:
    """Write hits as a golden, atomically."""
    content = format_hits(load_hits(hits)).encode()
    with write_errors(Path(path)):
        write_atomically(Path(path), content)


def format_hits(hits: Iterable[Hit]) -> str:
    return json.dumps(
        [{f"watchpoint_hit{n}": as_dict(hit)} for n, hit in enumerate(hits, 1)], indent=4
    )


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
    blocks: list[dict[str, Any]] = []
    lines: dict[tuple[object, ...], int] = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line.startswith("watchpoint_hit for "):
            lines[len(blocks),] = number
            blocks.append({"parameter": []})
        elif field := _TEXT_FIELD.fullmatch(line):
            key, holder = field[2].replace(" ", "_"), blocks[-1]
            where: list[object] = [len(blocks) - 1]
            if field[1]:
                parameters, index = holder["parameter"], int(field[1])
                parameters += [{} for _ in range(index + 1 - len(parameters))]
                holder, where = parameters[index], [*where, "parameter", index]
            if key in holder:
                raise PlacedError(path, f"{key} appears twice; keep one", number)
            holder[key] = field[3].strip() if key == "name" else _literal(field[3].strip())
            lines[(*where, key)] = number
        elif line.strip("-"):
            raise PlacedError(path, f"expected `key = value`, found {line[:60]!r}", number)
    try:
        return checked_hits(blocks)
    except BadHit as fault:
        raise PlacedError(
            path, describe_fault(fault), lines.get(fault.where, lines[fault.where[:1]])
        ) from None


def _literal(text: str) -> object:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"True": True, "False": False}.get(text, text)

"""The golden of hits with fingerprints. People review it, so each hit has one line."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Callable

from .hits import FINGERPRINT, PROJECTIONS, Condition, Hit, HitParameter, Sketch
from .intake import BadHit, checked_hits

VERSION = 2
_NUMBER = (int, float)
_STATISTICS = [name.rpartition("_")[0] for name in FINGERPRINT]
# What a line may leave out.
_DEFAULTS = {
    "slot": 0,
    "rank_id": 0,
    "root_graph_id": 0,
    "precision": "",
    "update": [],
    "noise": False,
}
_TYPES: dict[str, Any] = {
    "name": (str,),
    **dict.fromkeys(("slot", "watchpoint_id", "rank_id", "root_graph_id"), (int,)),
    **dict.fromkeys(("dtype", "precision"), (str,)),
    **dict.fromkeys(("shape", "projections", "update"), (list,)),
    **dict.fromkeys(_STATISTICS, _NUMBER),
    "noise": (bool,),
}


def format_compactly(hits: Iterable[Hit], as_dict: Callable[[Hit], dict[str, Any]]) -> str:
    """``as_dict`` gives MindSpore's fields, for the hits that have no sketch."""
    entries = (_entry_of(hit, hit.sketch) if hit.sketch else as_dict(hit) for hit in hits)
    lines = ",\n".join(json.dumps(entry, separators=(",", ":")) for entry in entries)
    return f'{{"golden": {VERSION}, "hits": [\n{lines}\n]}}\n'


def _entry_of(hit: Hit, sketch: Sketch) -> dict[str, Any]:
    entry = {
        "name": hit.name,
        "slot": hit.slot,
        "shape": list(sketch.shape),
        "dtype": sketch.dtype,
        "precision": sketch.precision,
        "noise": sketch.is_noise,
        **hit.statistics,
        "watchpoint_id": hit.watchpoint_id,
        "rank_id": hit.rank_id,
        "root_graph_id": hit.root_graph_id,
        "projections": list(sketch.projections),
        "update": list(sketch.update),
    }
    return {key: value for key, value in entry.items() if key not in _DEFAULTS or value}


def read_compact(document: Mapping[str, Any]) -> list[Hit]:
    """Raises BadHit."""
    if document["golden"] != VERSION:
        version = document["golden"]
        raise BadHit(f"this golden has version {version!r}; update pytest-ciresults", "golden")
    entries = document.get("hits")
    if not isinstance(entries, list):
        raise BadHit("the list 'hits' is missing", "golden")
    hits = []
    for number, entry in enumerate(entries):
        try:
            has_sketch = isinstance(entry, dict) and "parameter" not in entry
            hits.append(_hit_of(entry) if has_sketch else checked_hits([entry])[0])
        except BadHit as fault:
            where = fault.where if has_sketch else fault.where[1:]
            raise BadHit(fault.cause, "hits", number, *where) from None
    return hits


def _hit_of(given: Mapping[str, Any]) -> Hit:
    entry = {**_DEFAULTS, **given}
    _check(entry)
    sketch = Sketch(
        shape=tuple(entry["shape"]),
        dtype=entry["dtype"],
        projections=tuple(map(float, entry["projections"])),
        precision=entry["precision"],
        update=tuple(map(float, entry["update"])),
        is_noise=entry["noise"],
    )
    parameters = tuple(
        HitParameter(name, False, threshold, True, float(entry[statistic]))
        for (name, threshold), statistic in zip(FINGERPRINT.items(), _STATISTICS)
    )
    return Hit(
        name=entry["name"],
        slot=entry["slot"],
        condition=int(Condition.TOO_LARGE),
        watchpoint_id=entry["watchpoint_id"],
        parameters=parameters,
        rank_id=entry["rank_id"],
        root_graph_id=entry["root_graph_id"],
        sketch=sketch,
    )


def _check(entry: Mapping[str, Any]) -> None:
    advice = "restore the file, or make it anew with --golden-update"
    for key in entry.keys() - _TYPES.keys():
        raise BadHit(f"{key!r} is not a field of a fingerprint; remove it", key)
    for key, types in _TYPES.items():
        if key not in entry:
            raise BadHit(f"the field {key!r} is missing; {advice}")
        value = entry[key]
        is_damaged = type(value) not in types or (types is _NUMBER and not _is_finite(value))
        if key == "shape" and not is_damaged:
            is_damaged = not all(type(length) is int and 0 < length < 2**63 for length in value)
        elif type(value) is list and (value or key == "projections"):
            is_damaged |= len(value) != PROJECTIONS or not all(map(_is_finite, value))
        if is_damaged:
            raise BadHit(f"{key} is damaged; {advice}", key)


def _is_finite(value: Any) -> bool:
    return type(value) in _NUMBER and abs(value) <= sys.float_info.max

"""Reading ``watchpoints.json``."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from ...util.errors import CiResultsError
from ...util.reading import MIB, JsonFile, read_text
from ...util.schemas import load_schema
from ..hits import HitParameter
from .watchpoint import Watchpoint, by_id

MAX_BYTES = 64 * MIB


class WatchSettings(NamedTuple):
    watchpoints: list[Watchpoint]
    net_name: str | None = None
    iteration: int | list[int] | None = None
    is_sync_mode: bool = True
    error_on_no_value: bool = False


def read_settings(path: Path) -> WatchSettings:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    document = JsonFile(path, read_text(path, MAX_BYTES))
    validator = Draft202012Validator(load_schema("watchpoints"))
    if fault := best_match(validator.iter_errors(document.value)):
        raise document.error(fault.absolute_path, f"{fault.json_path}: {fault.message[:200]}")
    watchpoints: list[Watchpoint] = []
    try:
        for entry in document.value["watchpoints"]:
            watchpoints.append(_watchpoint(**entry))
        by_id(watchpoints)
    except (CiResultsError, OverflowError) as error:
        raise document.error(["watchpoints", len(watchpoints)], str(error)) from error
    rest = {key: value for key, value in document.value.items() if key in WatchSettings._fields[1:]}
    return WatchSettings(watchpoints, **rest)


def _watchpoint(parameters: Any = (), **fields: Any) -> Watchpoint:
    # To a schema, 1.0 is an integer.
    for key in ("ranks", "graphs"):
        if key in fields:
            fields[key] = map(int, fields[key])
    if "id" in fields:
        fields["id"] = int(fields["id"])
    if isinstance(parameters, dict):
        return Watchpoint(**fields, **parameters)
    listed = [
        HitParameter(
            name=entry["name"],
            disabled=entry.get("disabled", False),
            value=float(entry["value"]),
            hit=False,
            actual_value=0.0,
        )
        for entry in parameters
    ]
    return Watchpoint(**fields, parameters=listed)

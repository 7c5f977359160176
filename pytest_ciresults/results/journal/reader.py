"""Reading a journal, with every line held to the schema."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, Callable

from ...util.errors import CiResultsError
from ...util.reading import MIB, PlacedError, read_text
from ...util.schemas import load_schema
from ..findings import Findings
from ..records import Run
from .builder import RunBuilder, check_version

MAX_BYTES = 2048 * MIB


@cache
def _checker(event: str) -> Callable[[Any], object]:
    """The schema, compiled for one event: a hundred times faster than interpreting it."""
    import fastjsonschema

    schema = load_schema("journal")
    own = [rule["then"] for rule in schema["allOf"] if rule["if"]["properties"]["event"]["const"] == event]
    del schema["allOf"]
    checker: Callable[[Any], object] = fastjsonschema.compile({**schema, **({"allOf": own} if own else {})})
    return checker


@cache
def _events() -> tuple[str, ...]:
    return tuple(rule["if"]["properties"]["event"]["const"] for rule in load_schema("journal")["allOf"])


def check_line(line: Any) -> None:
    """Raises ValueError."""
    event = line.get("event") if isinstance(line, dict) else None
    if event == "run":
        check_version(line.get("version"))
    _checker(event if event in _events() else "")(line)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    source = io.TextIOWrapper(io.BytesIO(read_text(path, MAX_BYTES).encode()), encoding="utf-8")
    return ((number, text) for number, text in enumerate(source, 1) if not text.isspace())


def read_journal(path: Path, findings: Findings) -> list[tuple[int, Run]]:
    """Each run, with the line on which it begins."""
    builder, first_lines = RunBuilder(), {}
    decode = json.JSONDecoder(parse_constant=_refuse_constant).decode
    for number, text in numbered_lines(path):
        try:
            line = decode(text)
            check_line(line)
            builder.add(line)
            if line["event"] == "run":
                first_lines[line["run"]] = number
        except json.JSONDecodeError as error:
            if text.endswith("\n"):
                findings.add("error", "broken-json", number, error.colno, f"broken JSON: {error.msg}")
            else:
                findings.add("error", "torn", number, 1, "the last line is cut short, as by a kill")
        except (ValueError, RecursionError) as error:
            message = str(error).replace("data.", "").replace("data ", "the line ")
            findings.add("error", message[:80], number, 1, message)
        except KeyError:
            findings.add("error", "orphan", number, 1, "this line belongs to a run or a case that never began")
        except CiResultsError as error:
            raise PlacedError(path, str(error), number, 1) from error
    if not first_lines:
        findings.add("error", "no-run", 1, 1, "the journal tells of no run")
    return [(first_lines[run.id], run) for run in builder.runs()]

"""Making the journal's JSON Schema from its records. After a change to ``events``, run:

python -m pytest_ciresults.results.journal.schema > schemas/journal.schema.json
"""

from __future__ import annotations

import json
from typing import Any

import msgspec

from .events import EVENTS, VERSION, AnyLine


def journal_schema() -> dict[str, Any]:
    references, definitions = msgspec.json.schema_components([AnyLine, *EVENTS.values()])
    for definition in definitions.values():
        _tidy(definition)
    # "If it is this event, then it is that record" leaves a line of an unknown event valid.
    rules = [
        {"if": {"properties": {"event": {"const": event}}}, "then": reference}
        for event, reference in zip(EVENTS, references[1:])
    ]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"A line of the journal, format version {VERSION}",
        **definitions.pop(AnyLine.__name__),
        "allOf": rules,
        "$defs": definitions,
    }


def _tidy(definition: dict[str, Any]) -> None:
    """Remove what tells of the Python class or of msgspec's release, and not of the format."""
    del definition["title"]
    if "description" in definition:
        definition["description"] = " ".join(definition["description"].split())
    for rule in definition["properties"].values():
        if rule.get("default") in (None, (), []):
            rule.pop("default", None)
        if "anyOf" in rule:  # releases of msgspec differ in where they put null
            rule["anyOf"].sort(key=lambda choice: choice.get("type") == "null")


if __name__ == "__main__":
    print(json.dumps(journal_schema(), indent=2))

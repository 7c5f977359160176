"""What a worker is told before it imports anything of the user's."""

from __future__ import annotations

import ast
import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from ..devices.survey import Survey
from ..internals import Gateway, prepare_gateway

WORKERINPUT_KEY = "ciresults"
_VARIABLE = "PYTEST_CIRESULTS_BRIEFING"


class SoleCase(NamedTuple):
    """The one case of a fresh process."""

    nodeid: str
    path: str
    """Its file, relative to the rootdir."""
    timeout: float


class Briefing(NamedTuple):
    host: Survey
    lane: int
    devices: tuple[str, ...]
    """Empty where nothing is pinned."""
    scratch: str
    """A folder on the worker's host, for it and its guardian."""
    is_server: bool = False
    """Whether the process is a bare socket server, which outlives the run."""
    scheduled: bool = False
    """Whether our scheduler feeds it."""
    sole_case: SoleCase | None = None
    locks: tuple[str, ...] = ()
    replaceable: bool = False
    """Whether a timeout may kill it. If not, a case with a limit runs in a fresh process."""


class Arrival(NamedTuple):
    briefing: Briefing
    line: list[int]
    """The descriptors of the connection to the controller, in and out."""
    replaced: Mapping[str, str | None]
    """The values that the environment had before."""


def new_scratch(parent: str) -> str:
    return os.path.join(parent, f"ciresults-{os.urandom(8).hex()}")


def brief(gateway: Gateway, briefing: Briefing, variables: Mapping[str, str | None]) -> None:
    prepare_gateway(gateway, variables, _VARIABLE, json.dumps(briefing))


def receive_briefing() -> Arrival | None:
    """Takes it out of the environment, so that a pytest started by a test does not take it for its own."""
    if _VARIABLE not in os.environ:
        return None
    text, line, replaced = ast.literal_eval(os.environ.pop(_VARIABLE))
    raw = Briefing(*json.loads(text))
    briefing = raw._replace(
        host=Survey.from_json(raw.host),
        devices=tuple(raw.devices),
        sole_case=raw.sole_case and SoleCase(*raw.sole_case),
    )
    return Arrival(briefing, line, replaced)

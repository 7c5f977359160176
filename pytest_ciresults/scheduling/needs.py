"""What a case asks for with its markers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pytest

from ..recording.catalog import with_markers
from .batches import ALL_DEVICES

_WHOLE_HOST = ("allcards", "env_single")
_ONE_DEVICE = ("onecard", "env_onecard")
_RELEVANT = frozenset({"ci_needs", "xdist_group", *_WHOLE_HOST, *_ONE_DEVICE})


class Needs(NamedTuple):
    devices: int = 0
    """As in ``Job``."""
    isolate: bool | None = None
    timeout: float | None = None
    """None leaves it to the options."""
    group: str | None = None
    mistake: str | None = None
    """What is wrong with the marker."""


def needs_of(items: Sequence[pytest.Item]) -> dict[pytest.Item, Needs]:
    """For the items that have any."""
    found = {}
    for item in with_markers(items):
        marks = [mark for node in item.iter_parents() for mark in reversed(node.own_markers) if mark.name in _RELEVANT]
        if marks and (needs := _read(marks)) != Needs():
            found[item] = needs
    return found


def _read(closest_first: list[pytest.Mark]) -> Needs:
    asked: dict[str, Any] = {}
    groups = set()
    for mark in reversed(closest_first):
        if mark.name == "xdist_group":
            groups.add(str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")))
        elif mark.name != "ci_needs":
            asked["devices"] = "all" if mark.name in _WHOLE_HOST else None
        elif mark.args or mark.kwargs.keys() - {"devices", "isolate", "timeout"}:
            return Needs(mistake="ci_needs takes only the keywords devices, isolate and timeout")
        else:
            asked.update(mark.kwargs)
    devices, isolate, timeout = asked.get("devices"), asked.get("isolate"), asked.get("timeout")
    if not (devices in (None, "all") or (type(devices) is int and devices >= 1)):
        return Needs(mistake=f"ci_needs(devices={devices!r}): give a whole number from 1, or 'all'")
    if not (timeout is None or (type(timeout) in (int, float) and 0 <= timeout < math.inf)):
        return Needs(mistake=f"ci_needs(timeout={timeout!r}): give seconds, or 0 for no limit")
    if not (isolate is None or type(isolate) is bool):
        return Needs(mistake=f"ci_needs(isolate={isolate!r}): give True or False")
    return Needs(ALL_DEVICES if devices == "all" else devices or 0, isolate, timeout, "_".join(sorted(groups)) or None)

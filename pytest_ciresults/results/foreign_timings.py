"""The timings that a team has already: JUnit XML, and pytest-split's ``.test_durations``."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from ..util.errors import CiResultsError
from ..util.reading import MIB, JsonFile, read_start, read_text

MAX_BYTES = 512 * MIB


def foreign_timings(path: Path) -> dict[str, float] | None:
    """Seconds by node id, or by ``dotted_name``. None for a file of neither kind."""
    start = read_start(path, 2**40, 4096).lstrip()
    if start.startswith("<"):
        return _from_junit(path)
    if start.startswith(("{", "[")) and not re.match(r'\{[^\n]*"event"\s*:', start):
        return _from_durations(path)
    return None


def _from_junit(path: Path) -> dict[str, float]:
    try:
        root = ElementTree.fromstring(read_text(path, MAX_BYTES).lstrip())
    except ElementTree.ParseError as error:
        raise CiResultsError(
            f"{path}: broken XML: {error}; give a whole file from --junitxml"
        ) from error
    if root.tag not in ("testsuites", "testsuite"):
        raise CiResultsError(f"{path}: this XML is not JUnit's; give a file from --junitxml")
    timings = {}
    for case in root.iter("testcase"):
        with suppress(ValueError):
            seconds = float(case.get("time", ""))
            has_run = case.find("skipped") is None and case.find("error") is None
            if has_run and 0 <= seconds < math.inf:
                timings[f"{case.get('classname')}::{case.get('name')}"] = seconds
    return timings


def _from_durations(path: Path) -> dict[str, float]:
    stored = JsonFile(path, read_text(path, MAX_BYTES)).value
    with suppress(TypeError, ValueError):
        timings = dict(stored)  # old files are a list of pairs
        if all(
            isinstance(nodeid, str) and type(seconds) in (int, float) and 0 <= seconds < 1e9
            for nodeid, seconds in timings.items()
        ):
            return timings
    raise CiResultsError(f"{path}: this JSON is not pytest-split's, which gives seconds by node id")

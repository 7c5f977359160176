"""Where timings come from: result files, or pytest's cache."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pytest

from ..results.records import Case
from ..util.atomic import write_atomically
from ..util.errors import CiResultsError
from .estimates import COMPLETE, Timings, module_of, own_seconds, timings_from

CACHE_VERSION = 1


def read_history(paths: Sequence[Path]) -> tuple[dict[str, Timings], list[str]]:
    """The timings by Env Type, and notices for the header."""
    from ..results.legs import load_results

    absent = [path for path in paths if not os.path.exists(path)]
    notices = [f"no history at {path} yet; going on without it" for path in absent]
    try:
        # Dates do not matter here, so either order will do.
        results = load_results([path for path in paths if path not in absent], date_order="dmy")
    except CiResultsError as error:
        raise CiResultsError(f"--ci-history: {error}") from error
    notices += [f"history: {each}" for each in results.findings if each.kind == "foreign-journal"]
    if not results.legs and len(absent) < len(paths):
        notices.append("the history holds no result file yet; going on without it")
    return timings_from(results.cases), notices


class TimingCache:
    """Remembers each case's latest timing, so that a second run is well planned with no set-up."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._new: dict[str, Timings] = {}
        self._failed: dict[tuple[str, str], float] = {}

    def _path(self) -> Path:
        if not hasattr(self._config, "cache"):
            raise FileNotFoundError("pytest's cache is switched off")
        return self._config.cache.mkdir("ciresults") / "timings.json"

    def read(self) -> dict[str, Timings]:
        try:
            stored = json.loads(self._path().read_bytes())
            if stored["version"] != CACHE_VERSION:
                return {}
            return {
                env_type: Timings(_seconds(own["cases"]), _seconds(own["modules"]))
                for env_type, own in stored["env_types"].items()
            }
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
            return {}  # it is only a cache

    def add(self, case: Case) -> None:
        nodeid = case.nodeid or ""
        timings = self._new.get(case.env_type) or self._new.setdefault(case.env_type, Timings({}, {}))
        if case.result in COMPLETE:
            timings.cases[nodeid] = own_seconds(case)
        elif case.result == "fail":
            self._failed[case.env_type, nodeid] = own_seconds(case)
        if case.module_fixture_seconds:
            module = module_of(nodeid)
            timings.modules[module] = max(timings.modules.get(module, 0.0), case.module_fixture_seconds)

    def pytest_sessionfinish(self) -> None:
        if not self._new:
            return
        timings = self.read()
        for env_type, new in self._new.items():
            old = timings.get(env_type, Timings({}, {}))
            timings[env_type] = Timings(*map(self._updated, old, new))
        for (env_type, nodeid), seconds in self._failed.items():
            timings[env_type].cases.setdefault(nodeid, seconds)
        stored = {"version": CACHE_VERSION, "env_types": {name: own._asdict() for name, own in timings.items()}}
        with suppress(OSError):
            write_atomically(self._path(), json.dumps(stored).encode())

    def _updated(self, old: dict[str, float], new: dict[str, float]) -> dict[str, float]:
        """A partial run keeps the other timings. Those of deleted files go."""
        others = [key for key in old if key not in new]
        there = {each for each in set(map(module_of, others)) if os.path.exists(self._config.rootpath / each)}
        return {**{key: old[key] for key in others if module_of(key) in there}, **new}


def _seconds(stored: dict[str, float]) -> dict[str, float]:
    return {key: float(value) for key, value in stored.items() if 0 <= value < math.inf}

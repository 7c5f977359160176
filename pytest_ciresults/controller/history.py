"""Where timings come from: result files, or pytest's cache."""

from __future__ import annotations

import json
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pytest

from ..config.settings import settings_of
from ..planning.estimates import Samples, Timings, module_of, timings_from
from ..results.records import Case
from ..util.atomic import write_atomically
from ..util.errors import CiResultsError

CACHE_VERSION = 1

_SIGNS_OF_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    OverflowError,
)


def read_history(paths: Sequence[Path]) -> tuple[dict[str, Timings], list[str]]:
    """The timings by Env Type, and notices for the header."""
    from ..results.foreign_timings import foreign_timings
    from ..results.load import load_results

    absent = [path for path in paths if not os.path.exists(path)]
    notices = [f"no history at {path} yet; going on without it" for path in absent]
    try:
        foreign = {path: foreign_timings(path) for path in paths if os.path.isfile(path)}
        result_paths = [path for path in paths if path not in absent and foreign.get(path) is None]
        # Dates do not matter here, so either order will do.
        results = load_results(result_paths, date_order="dmy")
    except CiResultsError as error:
        raise CiResultsError(f"--ci-history: {error}") from error
    for finding in results.findings:
        if finding.kind == "foreign-journal":
            notices.append(f"history: {finding}")
    timings = timings_from(results.cases)
    seconds: dict[str, float] = {}
    for of_file in foreign.values():
        seconds.update(of_file or {})
    if seconds:
        # They tell no Env Type, so they fill the gaps of every one.
        timings = {
            name: own._replace(cases={**seconds, **own.cases}) for name, own in timings.items()
        }
        timings = timings or {"": Timings(seconds, {}, {}, {})}
    if not timings and len(absent) < len(paths):
        notices.append("the history holds no results yet; going on without it")
    return timings, notices


class TimingCache:
    """Remembers each case's latest timing, so that a second run is well planned with no set-up."""

    def __init__(self, config: pytest.Config, history: dict[str, Timings]) -> None:
        self._config = config
        self._history = history
        self._samples: defaultdict[str, Samples] = defaultdict(Samples)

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
                env_type: Timings(*(_seconds(own.get(kind, {})) for kind in Timings._fields))
                for env_type, own in stored["env_types"].items()
            }
        except (OSError, *_SIGNS_OF_DAMAGE):
            return {}  # it is only a cache

    def all_known(self) -> dict[str, Timings]:
        """``--ci-history`` wins. Its runs may have measured no memory, so the cache adds that."""
        if not self._history:
            return self.read()
        cached = self.read() if settings_of(self._config).measures_memory else {}
        known = {env_type: Timings({}, {}, {}, {}) for env_type in cached}
        known.update(self._history)
        for env_type, from_cache in cached.items():
            peaks = {**from_cache.peaks, **known[env_type].peaks}
            known[env_type] = known[env_type]._replace(peaks=peaks)
        return known

    def add(self, case: Case) -> None:
        self._samples[case.env_type].add(case, (case.test,))

    def pytest_sessionfinish(self) -> None:
        """A partial run keeps the other timings. Those of deleted files go."""
        if not (self._samples and hasattr(self._config, "cache")):
            return
        timings = self.read()
        for env_type, samples in self._samples.items():
            earlier = timings.get(env_type)
            if earlier:
                earlier = Timings(*map(self._still_there, earlier))
            timings[env_type] = samples.timings(earlier)
        stored = {
            "version": CACHE_VERSION,
            "env_types": {name: own._asdict() for name, own in timings.items()},
        }
        with suppress(OSError):
            write_atomically(self._path(), json.dumps(stored).encode())

    def _still_there(self, timings: dict[str, float]) -> dict[str, float]:
        files = {module_of(key) for key in timings if "::" in key or key.endswith(".py")}
        gone = {file for file in files if not os.path.exists(self._config.rootpath / file)}
        if not gone:
            return timings
        return {key: seconds for key, seconds in timings.items() if module_of(key) not in gone}


def _seconds(stored: dict[str, float]) -> dict[str, float]:
    return {key: float(value) for key, value in stored.items() if 0 <= value < math.inf}

"""From past results to the expected seconds of each case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from ..results.records import Case, stem_and_name

# The others say nothing of how long a case takes. A failure says little, so it counts only on its own.
COMPLETE = frozenset({"pass", "xpass", "xfail"})


class Timings(NamedTuple):
    """Of one Env Type."""

    cases: dict[str, float]
    """By node id, and by ``stem::name``, which is all that a bare CSV knows."""
    modules: dict[str, float]
    """By file: what its shared fixtures cost each process that runs any of its cases."""


def own_seconds(case: Case) -> float:
    """One attempt, without the shared fixtures that happened to be charged to the case."""
    shared = case.module_fixture_seconds + case.session_fixture_seconds
    if len(case.attempts) > 1:
        last = case.attempts[-1]
        return last.call if shared else last.setup + last.call + last.teardown
    return max(case.seconds - shared, 0.0)


def timings_from(cases: Iterable[Case]) -> dict[str, Timings]:
    """By Env Type."""
    seen: defaultdict[tuple[str, str], tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    timings: defaultdict[str, Timings] = defaultdict(lambda: Timings({}, {}))
    for case in cases:
        if case.result in COMPLETE or case.result == "fail":
            for key in {case.test, case.short_name}:
                seen[case.env_type, key][case.result == "fail"].append(own_seconds(case))
        if case.nodeid and case.module_fixture_seconds:
            modules, module = timings[case.env_type].modules, module_of(case.nodeid)
            modules[module] = max(modules.get(module, 0.0), case.module_fixture_seconds)
    for (env_type, key), (complete, failed) in seen.items():
        timings[env_type].cases[key] = median(complete or failed)
    return dict(timings)


def for_env_type(timings: Mapping[str, Timings], env_type: str | None) -> Timings:
    """That Env Type's own timings, or else the best known one's.

    Another's fill gaps, scaled by how the two compare on the cases that both have.
    """
    ranked = sorted(
        timings, key=lambda name: (name != env_type or not timings[name].cases, -len(timings[name].cases), name)
    )
    if not ranked:
        return Timings({}, {})
    base = timings[ranked[0]]
    cases = dict(base.cases)
    for other in (timings[name].cases for name in ranked[1:]):
        ratios = [base.cases[key] / seconds for key, seconds in other.items() if seconds and key in base.cases]
        if ratios:
            scale = median(ratios)
            cases = {**{key: seconds * scale for key, seconds in other.items()}, **cases}
    return Timings(cases, base.modules)


def module_of(nodeid: str) -> str:
    return nodeid.partition("::")[0]


def estimate(nodeids: Sequence[str], timings: Timings) -> list[float | None]:
    """An unknown case gets the median of its nearest known neighbours. All None if none is known."""
    known = timings.cases
    if not known:
        return [None] * len(nodeids)
    costs = [known[each] if each in known else known.get("::".join(stem_and_name(each))) for each in nodeids]
    if None not in costs:
        return costs
    samples = defaultdict(list)
    for nodeid, cost in zip(nodeids, costs):
        if cost is not None:
            for circle in _circles(nodeid):
                samples[circle].append(cost)
    typical = {circle: median(values) for circle, values in samples.items()}
    return [
        next((typical[circle] for circle in _circles(nodeid) if circle in typical), None) if cost is None else cost
        for nodeid, cost in zip(nodeids, costs)
    ]


def _circles(nodeid: str) -> tuple[str, ...]:
    """The function, its class, its file, its folder, and the whole suite."""
    module, _, name = nodeid.partition("::")
    function = f"{module}::{name.partition('[')[0]}"
    return function, function.rpartition("::")[0], module, module.rpartition("/")[0] + "/", ""

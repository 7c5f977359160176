"""From past results to the expected seconds of each case."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..results.records import Case, stem_and_name
from .jobs import Fixture, Job

# The others say nothing of how long a case takes. A failure says little, so it counts only on its own.
_COMPLETE = frozenset({"pass", "xpass", "xfail"})

RISE, SINKING = 1.25, 0.9


class Timings(NamedTuple):
    """Of one Env Type."""

    cases: dict[str, float]
    """By node id, and by ``stem::name``, which is all that a bare CSV knows."""
    modules: dict[str, float]
    """By file: what its shared fixtures cost together, from files that do not time them one by one."""
    fixtures: dict[str, float]
    """By ``Fixture.key``."""
    peaks: dict[str, float]
    """By node id: the bytes of device memory to plan for."""


def median(values: Sequence[float]) -> float:
    if len(values) == 1:
        return values[0]
    import statistics  # most runs have one sample a case, and are spared this slow import

    return statistics.median(values)


class Samples:
    """The timings that the results of one Env Type show."""

    def __init__(self) -> None:
        self._complete: defaultdict[str, list[float]] = defaultdict(list)
        self._failed: defaultdict[str, list[float]] = defaultdict(list)
        self._fixtures: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        self._modules: dict[str, float] = {}
        self._peaks: dict[str, float] = {}
        self._crowded_out: set[str] = set()

    def add(self, case: Case, names: Iterable[str]) -> None:
        if case.result in _COMPLETE or case.result == "fail":
            samples = self._failed if case.result == "fail" else self._complete
            for name in names:
                samples[name].append(case.own_seconds)
        if case.peak_memory is not None and case.result in _COMPLETE:
            self._peaks[case.test] = max(self._peaks.get(case.test, 0), case.peak_memory)
            self._crowded_out.update(case.test for attempt in case.attempts if attempt.crowded_out)
        for key, phase, seconds in case.fixtures:
            self._fixtures[key, phase].append(seconds)
        if case.module_fixture_seconds and case.nodeid and not case.fixtures:
            module = module_of(case.nodeid)
            self._modules[module] = max(self._modules.get(module, 0.0), case.module_fixture_seconds)

    def timings(self, earlier: Timings | None = None) -> Timings:
        """These samples win over ``earlier`` timings, except for those of failures."""
        cases, modules, fixtures, peaks = earlier or Timings({}, {}, {}, {})
        timed: defaultdict[str, float] = defaultdict(float)
        for (key, _), seconds in self._fixtures.items():
            timed[key] += median(seconds)
        cases = {**_medians(self._failed), **cases, **_medians(self._complete)}
        peaks = {
            **peaks,
            **{test: self._peak_to_plan_for(test, peaks.get(test, 0.0)) for test in self._peaks},
        }
        return Timings(cases, {**modules, **self._modules}, {**fixtures, **timed}, peaks)

    def _peak_to_plan_for(self, test: str, earlier: float) -> float:
        """Sampling can miss a short peak, so a figure sinks only slowly. It rises if it has proved too low."""
        if test in self._crowded_out:
            return round(RISE * max(self._peaks[test], earlier))
        return round(max(self._peaks[test], SINKING * earlier))


def _medians(samples: Mapping[str, list[float]]) -> dict[str, float]:
    return {name: median(seconds) for name, seconds in samples.items()}


def timings_from(cases: Iterable[Case]) -> dict[str, Timings]:
    """By Env Type."""
    samples: defaultdict[str, Samples] = defaultdict(Samples)
    for case in cases:
        samples[case.env_type].add(case, {case.test, case.short_name})
    return {env_type: own.timings() for env_type, own in samples.items()}


def for_env_type(timings: Mapping[str, Timings], env_type: str | None) -> Timings:
    """That Env Type's own timings, or else the best known one's.

    Another's fill gaps, scaled by how the two compare on the cases that both have.
    """
    ranked = sorted(
        timings,
        key=lambda name: (
            name != env_type or not timings[name].cases,
            -len(timings[name].cases),
            name,
        ),
    )
    if not ranked:
        return Timings({}, {}, {}, {})
    base = timings[ranked[0]]
    cases = dict(base.cases)
    for other in (timings[name].cases for name in ranked[1:]):
        ratios = [
            base.cases[key] / seconds
            for key, seconds in other.items()
            if seconds and key in base.cases
        ]
        if ratios:
            scale = median(ratios)
            cases = {**{key: seconds * scale for key, seconds in other.items()}, **cases}
    return base._replace(
        cases=cases, peaks=timings[env_type].peaks if env_type and env_type in timings else {}
    )


def module_of(nodeid: str) -> str:
    return nodeid.partition("::")[0]


def with_timings(
    nodeids: Sequence[str], jobs: Sequence[Job], fixtures: Sequence[Fixture], timings: Timings
) -> tuple[list[Job], list[Fixture]]:
    timed = list(jobs)
    if timings.cases:
        timed = [
            Job._make((job[0], seconds, *job[2:]))
            for job, seconds in zip(jobs, estimate(nodeids, timings))
        ]
    return timed, [
        each._replace(
            seconds=timings.fixtures.get(each.key, timings.modules.get(module_of(each.key)))
        )
        for each in fixtures
    ]


def estimate(nodeids: Sequence[str], timings: Timings) -> list[float | None]:
    """An unknown case gets the median of its nearest known neighbours. All None if none is known."""
    known = timings.cases
    if not known:
        return [None] * len(nodeids)
    costs = [known[each] if each in known else by_other_name(each, known) for each in nodeids]
    if None not in costs:
        return costs
    samples = defaultdict(list)
    for nodeid, cost in zip(nodeids, costs):
        if cost is not None:
            for circle in _circles(nodeid):
                samples[circle].append(cost)
    typical = {circle: median(values) for circle, values in samples.items()}
    return [
        next((typical[circle] for circle in _circles(nodeid) if circle in typical), None)
        if cost is None
        else cost
        for nodeid, cost in zip(nodeids, costs)
    ]


def by_other_name(nodeid: str, known: Mapping[str, float]) -> float | None:
    """A case's timing under the name that a bare CSV has for it, or JUnit XML."""
    if (short := "::".join(stem_and_name(nodeid))) in known:
        return known[short]
    plain, bracket, parameters = nodeid.partition("[")
    path, *classes, function = plain.split("::") if "::" in plain else (plain, "")
    dotted = ".".join([path.removesuffix(".py").replace("/", "."), *classes])
    return known.get(f"{dotted}::{function}{bracket}{parameters}")


def _circles(nodeid: str) -> tuple[str, ...]:
    """The function, its class, its file, its folder, and the whole suite."""
    module, _, name = nodeid.partition("::")
    function = f"{module}::{name.partition('[')[0]}"
    return function, function.rpartition("::")[0], module, module.rpartition("/")[0] + "/", ""

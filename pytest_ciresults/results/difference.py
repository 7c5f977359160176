"""What changed between two sets of results."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import median, quantiles

from .load import Results
from .records import Case, Result

KINDS = ("newly_failing", "fixed", "added", "removed", "newly_skipped", "slower")
LEAST_TIMED = 0.05  # seconds; the time of a quicker case is mostly noise
FEWEST_FOR_PACE = 8  # cases
NOTABLE_PACE = 1.2
WIDEST_SPREAD = 1.5  # the median ratio over the lower quartile

_ByLeg = Mapping[str, list[Case]]
_Pair = tuple[list[Case], list[Case], tuple[str, ...]]
"""A test's cases before and after, and the legs of the latter."""


@dataclass(frozen=True)
class CaseChange:
    test: str
    before: Result | None
    after: Result | None
    seconds_before: float | None
    seconds_after: float | None
    legs: tuple[str, ...] = ()
    """Those with the change, where the new results have several."""


@dataclass(frozen=True)
class Slowdown:
    """Most cases became slower alike, as on a busy host."""

    ratio: float
    """The median over the cases."""
    legs: tuple[str, ...] = ()
    explains: int = 0
    """How many cases would count as slower without it."""


@dataclass(frozen=True)
class Difference:
    newly_failing: tuple[CaseChange, ...]
    """Includes added cases that fail."""
    fixed: tuple[CaseChange, ...]
    added: tuple[CaseChange, ...]
    removed: tuple[CaseChange, ...]
    newly_skipped: tuple[CaseChange, ...]
    slower: tuple[CaseChange, ...]
    """Beyond the slowdown of their leg."""
    slowdowns: tuple[Slowdown, ...] = ()


def diff_results(
    base: Results, new: Results, *, slower_ratio: float = 1.5, slower_floor: float = 1.0
) -> Difference:
    """What has changed from ``base`` to ``new``, for each test.

    A passing case is slower if it takes over ``slower_ratio`` times as long, and over
    ``slower_floor`` seconds more.
    """
    by_nodeid = all(case.nodeid for results in (base, new) for case in results.cases)
    before = _by_test(base, by_nodeid)
    after = _by_test(new, by_nodeid)
    names_legs = len(new.legs) > 1
    paces = _paces(
        pair
        for test in before.keys() & after.keys()
        for pair in _comparable(before[test], after[test])
    )
    found: dict[str, list[CaseChange]] = {kind: [] for kind in KINDS}
    explained: Counter[tuple[str, ...]] = Counter()
    for test in sorted({*before, *after}):
        kinds: dict[str, CaseChange] = {}
        for was, now, legs in _comparable(before.get(test, {}), after.get(test, {})):
            changes = list(_changes(was, now, slower_ratio, slower_floor, paces.get(legs, 1.0)))
            if legs in paces and not changes:
                at_old_pace = _changes(was, now, slower_ratio, slower_floor, pace=1.0)
                if "slower" in at_old_pace:
                    explained[legs] += 1
            for kind in changes:
                if kind == "added" and test in before:  # only its leg is new
                    continue
                if kind not in kinds:
                    kinds[kind] = _case_change(test, was, now)
                if names_legs:
                    kinds[kind] = replace(kinds[kind], legs=(*kinds[kind].legs, *legs))
        for kind, change in kinds.items():
            found[kind].append(change)
    slowdowns = (
        Slowdown(round(pace, 2), legs if names_legs else (), explained[legs])
        for legs, pace in sorted(paces.items())
    )
    return Difference(
        **{kind: tuple(changes) for kind, changes in found.items()}, slowdowns=tuple(slowdowns)
    )


def _case_change(test: str, was: list[Case], now: list[Case]) -> CaseChange:
    return CaseChange(test, _worst(was), _worst(now), _seconds(was), _seconds(now))


def _paces(pairs: Iterable[_Pair]) -> dict[tuple[str, ...], float]:
    """The median ratio of the seconds, for the legs that were slower as a whole.

    If only half of a leg's cases were slower, those cases are at fault, and the leg has no pace.
    """
    ratios = defaultdict(list)
    for was, now, legs in pairs:
        if _worst(was) == _worst(now) == "pass":
            earlier = _seconds(was) or 0.0
            later = _seconds(now) or 0.0
            if earlier >= LEAST_TIMED:
                ratios[legs].append(later / earlier)
    quartiles = {
        legs: quantiles(own) for legs, own in ratios.items() if len(own) >= FEWEST_FOR_PACE
    }
    return {
        legs: pace
        for legs, (low, pace, _) in quartiles.items()
        if low > NOTABLE_PACE and pace <= WIDEST_SPREAD * low
    }


def _by_test(results: Results, by_nodeid: bool) -> dict[str, dict[str, list[Case]]]:
    tests: defaultdict[str, dict[str, list[Case]]] = defaultdict(dict)
    for leg in results.legs:
        for case in leg.cases:
            tests[case.test if by_nodeid else case.short_name].setdefault(leg.name, []).append(case)
    return tests


def _comparable(before: _ByLeg, after: _ByLeg) -> Iterator[_Pair]:
    """Leg by leg, so that one leg's old failure cannot hide another's new one.

    The legs that only one side has are pooled.
    """
    yield from ((before[leg], after[leg], (leg,)) for leg in before if leg in after)
    new_legs = tuple(leg for leg in after if leg not in before)
    if new_legs or not after:
        was = [case for leg, own in before.items() if leg not in after for case in own]
        yield was, [case for leg in new_legs for case in after[leg]], new_legs


def _changes(
    was: list[Case], now: list[Case], ratio: float, floor: float, pace: float
) -> Iterator[str]:
    failed_before = sum(case.fails_gate for case in was)
    failed_now = sum(case.fails_gate for case in now)
    # Two files with one stem give two rows of one name, and the second may begin to fail too.
    if failed_now > failed_before and (not failed_before or len(was) == len(now)):
        yield "newly_failing"
    if not (was and now):
        yield "added" if now else "removed"
    elif _worst(now) == "skip" and _worst(was) != "skip":
        yield "newly_skipped"
    elif failed_before and _worst(now) != "xfail" and not any(case.failed for case in now):
        yield "fixed"
    elif _worst(was) == _worst(now) == "pass":
        earlier = pace * (_seconds(was) or 0.0)
        later = _seconds(now) or 0.0
        if later > earlier * ratio and later - earlier > floor:
            yield "slower"


def _worst(cases: list[Case]) -> Result | None:
    if len(cases) < 2:
        return cases[0].result if cases else None
    return min(cases, key=_failures_first).result


def _failures_first(case: Case) -> int:
    if case.failed:
        return 0
    return {"pass": 1, "xfail": 2, "xpass": 2, "skip": 3}[case.result]


def _seconds(cases: list[Case]) -> float | None:
    if len(cases) < 2:
        return cases[0].seconds if cases else None
    passed = [case for case in cases if case.result == "pass"]
    return median(case.seconds for case in passed or cases)

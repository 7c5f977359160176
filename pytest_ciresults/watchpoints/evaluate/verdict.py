"""What watchpoints need to know of a tensor, and what they make of it."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..hits import Condition, ErrorFlag, HitParameter
from .statistics import Statistics, Wanted
from .watchpoint import CHANGES, Watchpoint

Watcher = tuple[str, int, Watchpoint]
"""The node's name as the watchpoint gives it, the watchpoint's id, and the watchpoint."""


def needs_previous(watchers: Iterable[Watcher]) -> bool:
    return any(watchpoint.condition in CHANGES for _, _, watchpoint in watchers)


def wanted_by(watchpoints: Sequence[Watchpoint]) -> Wanted:
    statistics = set()
    for watchpoint in watchpoints:
        for parameter in watchpoint.parameters:
            test = watchpoint.test_of(parameter)
            if test and not parameter.disabled:
                statistic, _ = test
                statistics.add(statistic)
    demanding = [
        watchpoint
        for watchpoint in watchpoints
        if watchpoint.condition is not Condition.GENERAL_OVERFLOW or watchpoint.parameters
    ]
    are_fingerprints = [watchpoint.is_fingerprint for watchpoint in demanding]
    return Wanted(
        statistics=frozenset(statistics),
        ranges=frozenset(each.bounds for each in watchpoints if each.bounds),
        closeness=frozenset(each.closeness for each in watchpoints if each.closeness),
        is_only_overflow=not demanding,
        has_sketch=any(are_fingerprints),
        is_only_sketch=any(are_fingerprints) and all(are_fingerprints),
    )


def judge(
    watchpoint: Watchpoint, found: Statistics, has_previous: bool
) -> tuple[bool, int, tuple[HitParameter, ...]]:
    """Whether it fires, the error code, and its parameters with what was measured."""
    condition = watchpoint.condition
    checks: Mapping[Condition, bool] = {
        Condition.HAS_NAN: found.has_nan,
        Condition.HAS_INF: found.has_inf,
        Condition.GENERAL_OVERFLOW: found.has_nan or found.has_inf,
    }
    flags = 0
    if found.has_nan and condition not in checks:
        flags |= ErrorFlag.NAN
    if found.has_inf and condition not in checks:
        flags |= ErrorFlag.INF
    if condition in CHANGES and not has_previous:
        flags |= ErrorFlag.NO_PREVIOUS_TENSOR
    if flags:
        return False, int(flags), watchpoint.parameters
    parameters = tuple(_tested(parameter, watchpoint, found) for parameter in watchpoint.parameters)
    unchanged = watchpoint.closeness is not None and found.close[watchpoint.closeness]
    met_threshold = any(parameter.hit for parameter in parameters)
    fired = checks.get(condition, False) or unchanged or met_threshold
    return fired, 0, parameters


def _tested(parameter: HitParameter, watchpoint: Watchpoint, found: Statistics) -> HitParameter:
    test = watchpoint.test_of(parameter)
    if parameter.disabled or test is None:
        return parameter
    statistic, relation = test
    value = found.value_of(statistic, watchpoint.bounds)
    if math.isnan(value):
        return parameter
    holds = getattr(operator, relation)
    return replace(parameter, hit=holds(value, parameter.value), actual_value=value)

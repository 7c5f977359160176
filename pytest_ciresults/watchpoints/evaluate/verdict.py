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
    tests = (
        each.test_of(parameter)
        for each in watchpoints
        for parameter in each.parameters
        if not parameter.disabled
    )
    return Wanted(
        frozenset(test[0] for test in tests if test),
        frozenset(each.bounds for each in watchpoints if each.bounds),
        frozenset(each.closeness for each in watchpoints if each.closeness),
        all(
            each.condition is Condition.GENERAL_OVERFLOW and not each.parameters
            for each in watchpoints
        ),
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
    flags = (
        0 if condition in checks else ErrorFlag.NAN * found.has_nan | ErrorFlag.INF * found.has_inf
    )
    if condition in CHANGES and not has_previous:
        flags |= ErrorFlag.NO_PREVIOUS_TENSOR
    fired, parameters = False, watchpoint.parameters
    if not flags:
        parameters = tuple(_tested(each, watchpoint, found) for each in parameters)
        unchanged = watchpoint.closeness is not None and found.close[watchpoint.closeness]
        fired = checks.get(condition, False) or unchanged or any(each.hit for each in parameters)
    return fired, int(flags), parameters


def _tested(parameter: HitParameter, watchpoint: Watchpoint, found: Statistics) -> HitParameter:
    test = watchpoint.test_of(parameter)
    if (
        parameter.disabled
        or test is None
        or math.isnan(value := found.value_of(test[0], watchpoint.bounds))
    ):
        return parameter
    return replace(
        parameter, hit=getattr(operator, test[1])(value, parameter.value), actual_value=value
    )

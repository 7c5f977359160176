"""A watchpoint hit, and the words for its numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag


class Condition(IntEnum):
    """MindSpore's watch conditions."""

    HAS_NAN = 0
    HAS_INF = 1
    IS_OVERFLOW = 2
    MAX_GT = 3
    MAX_LT = 4
    MIN_GT = 5
    MIN_LT = 6
    MAX_MIN_GT = 7
    MAX_MIN_LT = 8
    MEAN_GT = 9
    MEAN_LT = 10
    SD_GT = 11
    SD_LT = 12
    GENERAL_OVERFLOW = 13
    INIT = 14
    TOO_LARGE = 15
    TOO_SMALL = 16
    ALL_ZERO = 17
    CHANGE_TOO_LARGE = 18
    CHANGE_TOO_SMALL = 19
    NOT_CHANGED = 20
    RANGE = 21


class ErrorFlag(IntFlag):
    """The bits of a hit's ``error_code``."""

    NAN = 1
    INF = 2
    NO_PREVIOUS_TENSOR = 4
    OUT_OF_MEMORY = 8
    NO_EXECUTION_ORDER = 16
    EMPTY_TENSOR = 32


# Thresholds that every tensor meets. The first statistic gives the tensor's scale.
FINGERPRINT = {"abs_mean_ge": 0.0, "norm_ge": 0.0, "max_ge": -1e300, "min_le": 1e300}
PROJECTIONS = 16  # in a sketch. The estimate of an error is then good to about a fifth.
MASKED = -9.9e8  # -1e9 in bfloat16 too
"""A float up to this stands for minus infinity. Projections take it as -1, lest it drown all."""
NOT_STORED = frozenset({"step", "origin"})
"""The fields of a hit that no file has."""
OVERFLOWS = (Condition.HAS_NAN, Condition.HAS_INF, Condition.GENERAL_OVERFLOW)


@dataclass(frozen=True)
class HitParameter:
    name: str
    disabled: bool
    value: float
    """The threshold."""
    hit: bool
    actual_value: float


@dataclass(frozen=True)
class Sketch:
    """The part of a fingerprint that depends on each element's place and sign."""

    shape: tuple[int, ...]
    dtype: str
    projections: tuple[float, ...]
    """Sums of the elements with fixed random signs. Their distance estimates the tensors'."""
    precision: str = ""
    """The coarsest dtype that the model had computed in, if that is not its own."""
    update: tuple[float, ...] = ()
    """For a parameter that its step has changed: the projections of that change."""
    is_noise: bool = False
    """Whether it is only rounding noise around zero, or a parameter whose gradient is."""


@dataclass(frozen=True)
class Hit:
    name: str
    """The node's."""
    slot: int
    condition: int
    watchpoint_id: int
    parameters: tuple[HitParameter, ...] = ()
    error_code: int = 0
    rank_id: int = 0
    root_graph_id: int = 0
    step: int | None = field(default=None, compare=False)
    """Counted from 0, in a hit of ``watch_model``. A golden does not keep it."""
    origin: Hit | None = field(default=None, compare=False, repr=False)
    """The first NaN or infinity of an earlier step, if every step since has had one.

    A golden does not keep it.
    """
    sketch: Sketch | None = field(default=None, repr=False)
    """Set in the fingerprint of a finite tensor, unless it is from a golden of the first format."""

    @property
    def statistics(self) -> dict[str, float]:
        """Those of a fingerprint: ``abs_mean``, ``norm``, ``max`` and ``min``."""
        return {each.name.rpartition("_")[0]: each.actual_value for each in self.parameters}

    @property
    def is_fingerprint(self) -> bool:
        return tuple(parameter.name for parameter in self.parameters) == tuple(FINGERPRINT)

    @property
    def tells_of_overflow(self) -> bool:
        """Whether the tensor held a NaN or an infinity."""
        if self.error_code > 0 and self.error_code & (ErrorFlag.NAN | ErrorFlag.INF):
            return True
        # Without an error or a threshold that was met, only the condition itself can have fired.
        met_threshold = any(parameter.hit for parameter in self.parameters)
        if self.condition in OVERFLOWS and not self.error_code and not met_threshold:
            return True
        return not all(math.isfinite(parameter.actual_value) for parameter in self.parameters)


def condition_name(number: int) -> str:
    return Condition(number).name if 0 <= number < len(Condition) else f"condition {number}"


def error_names(code: int) -> str:
    """Such as ``NAN, INF``."""
    names = [str(flag.name) for flag in ErrorFlag if code > 0 and code & flag.value]
    if not 0 <= code <= sum(ErrorFlag):
        names.append("unknown flags")
    return ", ".join(names) or "no error"

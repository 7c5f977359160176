"""A tensor's statistics, taken chunk by chunk in float64 and then joined."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .tensors import Array

# Up to here we follow the debugger's recurrences, and agree with it to the last bit.
SMALL = 4096
# Past this a sum of squares could overflow where the recurrences do not.
HUGE = 1e150

Pair = tuple[float, float]


class Wanted(NamedTuple):
    """What the watchpoints on a tensor need to have measured."""

    statistics: frozenset[str]
    ranges: frozenset[Pair]
    closeness: frozenset[Pair]
    is_only_overflow: bool
    """Whether all that counts is that every element is finite."""
    has_sketch: bool = False
    is_only_sketch: bool = False
    """Whether a fingerprint is all that is needed, beside whether every element is finite."""


@dataclass
class Statistics:
    """What is known of some of a tensor's elements.

    Each chunk is measured alone, and ``join`` merges the results. Counts and extremes merge
    exactly. Means are weighted by their counts, and the sums of squares merge by the pairwise
    form of Welford's recurrence. Only what is ``Wanted`` is filled in.
    """

    count: int = 0
    has_nan: bool = False
    has_inf: bool = False
    # The debugger's starting values, which show where every element is NaN.
    max: float = -sys.float_info.max
    min: float = sys.float_info.max
    zeros: int = 0
    squares: float = 0.0
    """The sum of squared distances from the mean."""
    means: dict[str, float] = field(default_factory=dict)
    """Of ``value``, ``abs``, ``abs_change`` and ``abs_previous``."""
    within: dict[Pair, int] = field(default_factory=dict)
    """For each range, how many elements lie in it."""
    close: dict[Pair, bool] = field(default_factory=dict)
    """For each rtol and atol, whether every element is that close to its previous value."""

    def join(self, later: Statistics) -> Statistics:
        total = self.count + later.count
        share = later.count / total
        step = later.means.get("value", 0.0) - self.means.get("value", 0.0)
        means = {
            name: mean + (later.means[name] - mean) * share for name, mean in self.means.items()
        }
        return Statistics(
            count=total,
            has_nan=self.has_nan or later.has_nan,
            has_inf=self.has_inf or later.has_inf,
            max=max(self.max, later.max),
            min=min(self.min, later.min),
            zeros=self.zeros + later.zeros,
            squares=self.squares + later.squares + step * step * self.count * share,
            means=means,
            within={bounds: count + later.within[bounds] for bounds, count in self.within.items()},
            close={limits: close and later.close[limits] for limits, close in self.close.items()},
        )

    def value_of(self, statistic: str, bounds: Pair | None) -> float:
        """NaN where there is none."""
        if statistic == "max":
            return self.max
        if statistic == "min":
            return self.min
        if statistic == "max_min":
            return self.max - self.min
        if statistic == "abs_max":
            return max(self.max, -self.min)
        if statistic == "norm":
            return math.hypot(
                math.sqrt(max(self.squares, 0.0)), math.sqrt(self.count) * self.means["value"]
            )
        if statistic == "mean":
            return self.means["value"]
        if statistic == "abs_mean":
            return self.means["abs"]
        if statistic == "sd":
            if self.squares < 0:
                return math.nan
            return math.sqrt(self.squares / max(self.count - 1, 1))
        if statistic == "zero_percentage":
            return 100 * self.zeros / self.count
        if statistic == "range_percentage":
            return 100 * self.within[bounds] / self.count if bounds else math.nan
        # What remains is abs_mean_update_ratio.
        before = self.means["abs_previous"] + 1e-9
        return self.means["abs_change"] / before if before > 0 else math.nan


@np.errstate(all="ignore")
def measure(values: Array, previous: Array | None, wanted: Wanted, spare: Array) -> Statistics:
    """Of one chunk. ``spare`` has two float64 rows, each as long as any chunk."""
    found = Statistics(len(values))
    names = wanted.statistics
    wide = spare[0, : len(values)]
    work = spare[1, : len(values)]
    if values.dtype != np.float32 or wanted.ranges or previous is not None or names & _NEED_SUMS:
        np.copyto(wide, values, casting="unsafe")
    narrow = values if values.dtype == np.float32 else wide  # half the bytes, and the same answers
    _find_extremes(found, narrow)
    if "zero_percentage" in names and found.min <= 0 <= found.max:
        found.zeros = int(np.count_nonzero(narrow == 0))
    found.within = {
        (low, high): int(np.count_nonzero((wide >= low) & (wide <= high)))
        for low, high in wanted.ranges
    }
    if previous is not None:
        _compare(found, wide, previous.astype(np.float64), wanted, work)
    if "abs_mean" in names:
        found.means["abs"] = _mean(np.abs(wide, out=work), max(found.max, -found.min))
        if found.min == found.max and not found.has_nan:
            found.means["abs"] = abs(found.min)
    if names & NEED_MOMENTS:
        _find_moments(found, wide, with_squares=bool(names & {"sd", "norm"}))
    return found


NEED_MOMENTS = frozenset({"mean", "sd", "norm"})
_NEED_SUMS = NEED_MOMENTS | {"abs_mean"}


def _find_extremes(found: Statistics, values: Array) -> None:
    high = float(values.max())
    low = float(values.min())
    if math.isnan(high):
        found.has_nan = True
        high = float(np.fmax.reduce(values))
        low = float(np.fmin.reduce(values))
    found.has_inf = math.isinf(high) or math.isinf(low)
    if high == 0 or low == 0:
        # Of 0.0 and -0.0, the debugger reports the one that comes first.
        first_zero = float(values[np.argmax(values == 0)])
        if high == 0:
            high = first_zero
        if low == 0:
            low = first_zero
    found.max = max(found.max, high)
    found.min = min(found.min, low)


def _find_moments(found: Statistics, wide: Array, with_squares: bool) -> None:
    """Overwrites ``wide``."""
    if len(wide) <= SMALL or HUGE < max(found.max, -found.min) < math.inf:
        found.means["value"], found.squares = _recurrence(wide.tolist())
    elif found.min == found.max and not found.has_nan:
        # The rounding of a sum would give a constant tensor a spread.
        found.means["value"] = found.min
    else:
        mean = float(wide.sum()) / len(wide)
        found.means["value"] = mean
        if with_squares:
            wide -= mean
            # np.dot would start BLAS threads, which compete with ours for the cores.
            found.squares = float(np.einsum("i,i", wide, wide))


def _compare(found: Statistics, wide: Array, before: Array, wanted: Wanted, work: Array) -> None:
    change = np.abs(np.subtract(wide, before, out=work), out=work)
    size = np.abs(before, out=before)
    found.close = {
        (rtol, atol): bool(np.all(change <= atol + rtol * size)) for rtol, atol in wanted.closeness
    }
    if "abs_mean_update_ratio" in wanted.statistics:
        found.means.update(
            abs_change=_mean(change, float(change.max())),
            abs_previous=_mean(size, float(size.max())),
        )


def _mean(values: Array, largest: float) -> float:
    if len(values) <= SMALL or HUGE < largest < math.inf:
        return _recurrence(values.tolist())[0]
    return float(values.sum()) / len(values)


def _recurrence(values: Iterable[float]) -> Pair:
    """Welford's: the mean, and the sum of squared distances from it."""
    mean = squares = 0.0
    for count, value in enumerate(values, 1):
        step = value - mean
        mean += step / count
        squares += step * (value - mean)
    return mean, squares

"""Comparing fingerprints: how far each tensor is off, and how much of that rounding explains."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..hits import PROJECTIONS, Hit, Sketch
from ..precision import coarsest, spacing, usual_error
from .rules import Rules

# From one tensor to a later one, rounding errors grow by no more than this.
GROWTH = 10.0
# A ReLU's gradient and Adam's step jump where their input is near zero. Of the elements, a share
# as large as that input's error does so, and so the result is off by about its square root.
JUMPS = 20.0
MOST_FOR_VALUES = 0.05
MOST_FOR_GRADIENTS = 0.3
# A step's errors reach the next step's outputs only through its small update.
THROUGH_AN_UPDATE = 0.01
FEWEST_TO_TELL_SCALING = 4  # elements


@dataclass(frozen=True)
class Deviation:
    """How a tensor differs from its golden."""

    kind: Literal["shape", "dtype", "moved", "scaled", "changed"]
    error: float
    """An estimate of the norm of the difference, over the golden's norm."""
    allowed: float
    factor: float = 1.0
    """For the kind ``scaled``."""
    is_of_update: bool = False
    """Whether it is a parameter's update that differs, and not yet its value."""


class Drift:
    """Judges a run's tensors in the order of execution.

    Rounding errors begin small and grow from layer to layer, but a bug is a jump at one layer. So
    a tensor may be off by what is usual for its dtype, or by what the errors before it explain.
    Where all earlier tensors are exact, as on the golden's own machine, only the first holds.

    Attributes:
        of_values, of_gradients: The largest errors so far of the tensors that have passed.
        largest: The largest error of any tensor that has passed.
    """

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self.of_values = 0.0
        self.of_gradients = 0.0
        self._of_updates = 0.0
        self.largest = 0.0

    def judge(self, golden: Hit, actual: Hit) -> Deviation | None:
        """Both have a sketch. None if the tensor passes."""
        was = golden.sketch
        now = actual.sketch
        assert was
        assert now
        rtol, atol = self._rules.given_for(golden.name)
        precision = coarsest([was.precision or was.dtype, now.precision or now.dtype])
        usual = usual_error(precision)
        norm = golden.statistics["norm"]
        is_gradient = golden.name.endswith(".grad")
        allowed = self._allowed(usual, is_gradient) if rtol is None else rtol
        allowed_update = self._allowed_update(usual) if rtol is None else rtol
        if was.update and norm:
            allowed = max(allowed, allowed_update * _length(was.update) / norm)
        slack = atol * math.sqrt(math.prod(was.shape))
        allowed += _ratio(slack, norm)
        distance = max(
            _distance(was.projections, now.projections), abs(norm - actual.statistics["norm"])
        )
        error = _ratio(distance, norm)
        if was.shape != now.shape:
            return Deviation("shape", error, allowed)
        # With a tolerance of their own, users compare across dtypes on purpose.
        if was.dtype != now.dtype and rtol is None and error <= allowed:
            return Deviation("dtype", error, allowed)
        if was.is_noise and now.is_noise:
            return self._judge_noise(golden, actual, error, allowed)
        if error > allowed or (not norm and distance > slack):
            return _diagnosis(golden, actual, error, allowed)
        if was.update or now.update:
            own_rounding = 2 * spacing(coarsest([was.dtype, now.dtype])) * norm
            return self._judge_update(was, now, allowed_update, own_rounding + slack)
        self._note(error, is_gradient)
        return None

    def _allowed(self, usual: float, is_gradient: bool) -> float:
        if is_gradient:
            explained = max(GROWTH * self.of_gradients, JUMPS * math.sqrt(self.of_values))
            return max(usual, min(explained, MOST_FOR_GRADIENTS))
        explained = GROWTH * max(self.of_values, THROUGH_AN_UPDATE * self._of_updates)
        return max(usual, min(explained, MOST_FOR_VALUES))

    def _allowed_update(self, usual: float) -> float:
        drift = max(self.of_values, self.of_gradients)
        return max(usual, min(JUMPS * math.sqrt(drift), 2 * MOST_FOR_GRADIENTS))

    def _judge_noise(
        self, golden: Hit, actual: Hit, error: float, allowed: float
    ) -> Deviation | None:
        """Other noise is unrelated to the golden's, so an exact multiple of it is a real change."""
        assert golden.sketch
        if golden.sketch.update:
            self._of_updates = max(self._of_updates, min(error, 1.0))
        if error <= allowed or math.prod(golden.sketch.shape) < FEWEST_TO_TELL_SCALING:
            return None
        found = _diagnosis(golden, actual, error, allowed)
        return found if found.kind == "scaled" and found.factor else None

    def _judge_update(
        self, was: Sketch, now: Sketch, allowed: float, least: float
    ) -> Deviation | None:
        nothing = (0.0,) * PROJECTIONS
        before = was.update or nothing
        after = now.update or nothing
        size = _length(before)
        distance = _distance(before, after)
        if distance <= allowed * size + least:
            error = _ratio(max(distance - least, 0.0), size)
            self._of_updates = max(self._of_updates, error)
            self.largest = max(self.largest, error)
            return None
        error = _ratio(distance, size)
        allowed += _ratio(least, size) if size else 0.0
        factor = _factor(before, after, error)
        if factor is None:
            return Deviation("changed", error, allowed, is_of_update=True)
        return Deviation("scaled", error, allowed, factor, is_of_update=True)

    def _note(self, error: float, is_gradient: bool) -> None:
        if math.isinf(error):  # atol has let a tensor of zeros pass
            return
        self.largest = max(self.largest, error)
        if is_gradient:
            self.of_gradients = max(self.of_gradients, error)
        else:
            self.of_values = max(self.of_values, error)


def _diagnosis(golden: Hit, actual: Hit, error: float, allowed: float) -> Deviation:
    assert golden.sketch
    assert actual.sketch
    factor = _factor(golden.sketch.projections, actual.sketch.projections, error)
    if factor is not None and (math.prod(golden.sketch.shape) > 1 or not factor):
        return Deviation("scaled", error, allowed, factor)
    was = golden.statistics
    now = actual.statistics
    # Other values have nearly the same statistics too, and the more so the more there are.
    by_chance = error / math.sqrt(math.prod(golden.sketch.shape))
    same = min(allowed, max(by_chance / 30, error / 1e5))
    if all(
        abs(now[name] - was[name]) <= same * max(abs(was[name]), was["abs_mean"]) for name in was
    ):
        return Deviation("moved", error, allowed)
    return Deviation("changed", error, allowed)


def _factor(before: Sequence[float], after: Sequence[float], error: float) -> float | None:
    """None unless a factor accounts for nearly all of the error."""
    size = _length(before)
    if not size:
        return None
    factor = sum((one / size) * (other / size) for one, other in zip(before, after)) / len(before)
    rest = _distance([factor * each for each in before], after) / size
    return factor if rest <= error / 50 else None


def _length(projections: Sequence[float]) -> float:
    """An estimate of the tensor's norm."""
    return math.hypot(*projections) / math.sqrt(len(projections))


def _distance(one: Sequence[float], other: Sequence[float]) -> float:
    return math.dist(one, other) / math.sqrt(len(one))


def _ratio(part: float, whole: float) -> float:
    if whole:
        return part / whole
    return math.inf if part else 0.0

"""Comparing fingerprints: how far each tensor is off, and how much of that rounding explains."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from ..hits import MASKED, PROJECTIONS, Hit, Sketch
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
NOISE_VARIES = 3.0  # in size, by up to this factor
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
        _shift: How far noise has moved the elements of a bias. Its layer's outputs move as far.
    """

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self.of_values = 0.0
        self.of_gradients = 0.0
        self._of_updates = 0.0
        self._shift = 0.0
        self.largest = 0.0

    def judge(self, golden: Hit, actual: Hit) -> Deviation | None:
        """Both have a sketch. None if the tensor passes."""
        was = golden.sketch
        now = actual.sketch
        assert was
        assert now
        rtol, atol = self._rules.given_for(golden.name)
        # A run cannot widen its own limits. Another dtype fails anyway, and this tells by how much.
        other_dtype = now.dtype if now.dtype != was.dtype else ""
        usual = usual_error(coarsest([was.precision or was.dtype, other_dtype]))
        is_gradient = golden.name.endswith(".grad")
        by_default = self._allowed(usual, is_gradient)
        allowed = by_default if rtol is None else rtol
        allowed_update = self._allowed_update(usual) if rtol is None else rtol
        norm = _norm_of(golden)
        slack = (atol + (0.0 if is_gradient else self._shift)) * math.sqrt(math.prod(was.shape))
        slack = max(slack, allowed_update * _length(was.update) - allowed * norm)
        distance = max(_distance(was.projections, now.projections), abs(norm - _norm_of(actual)))
        error = _ratio(distance, norm)
        is_close = distance <= allowed * norm + slack
        allowed += _ratio(slack, norm) if norm else 0.0
        if was.shape != now.shape:
            return Deviation("shape", error, allowed)
        # With a tolerance of their own, users compare across dtypes on purpose.
        if other_dtype and rtol is None and is_close:
            return Deviation("dtype", error, allowed)
        if was.is_noise and (now.is_noise or _norm_of(actual) <= NOISE_VARIES * norm):
            return self._judge_noise(golden, actual, error, allowed, is_close)
        if not (was.update or now.update):
            if not is_close:
                return _diagnosis(golden, actual, error, allowed)
            # What only the user's own limit lets pass explains nothing in other tensors.
            if error <= by_default or not (rtol or atol):
                self._note(error, is_gradient)
            return None
        was_close = _distance(_before_update(was), _before_update(now)) <= allowed * norm
        if is_close or was_close:
            return self._judge_update(was, now, norm, allowed_update, atol)
        return _diagnosis(golden, actual, error, allowed)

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
        self, golden: Hit, actual: Hit, error: float, allowed: float, is_close: bool
    ) -> Deviation | None:
        """Other noise is unrelated to the golden's, so an exact multiple of it is a real change."""
        assert golden.sketch
        assert actual.sketch
        elements = math.prod(golden.sketch.shape)
        if golden.sketch.update:
            self._of_updates = max(self._of_updates, min(error, 1.0))
            moved = _distance(golden.sketch.projections, actual.sketch.projections)
            self._shift = max(self._shift, 2 * moved / math.sqrt(elements))
        if is_close or elements < FEWEST_TO_TELL_SCALING:
            return None
        found = _diagnosis(golden, actual, error, allowed)
        return found if found.kind == "scaled" and found.factor else None

    def _judge_update(
        self, was: Sketch, now: Sketch, norm: float, allowed: float, atol: float
    ) -> Deviation | None:
        nothing = (0.0,) * PROJECTIONS
        before = was.update or nothing
        after = now.update or nothing
        size = _length(before)
        distance = _distance(before, after)
        root_of_count = math.sqrt(math.prod(was.shape))
        own_rounding = spacing(coarsest([was.dtype, now.dtype])) * norm
        least = 2 * own_rounding + atol * root_of_count
        # In bfloat16 a whole update is within that rounding, but its size still tells.
        smaller, larger = sorted([size, _length(after)])
        if larger > 2 * smaller + 4 * own_rounding / root_of_count:
            least = atol * root_of_count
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
        if math.isinf(error):  # the golden is all zeros
            return
        self.largest = max(self.largest, error)
        if is_gradient:
            self.of_gradients = max(self.of_gradients, error)
        else:
            self.of_values = max(self.of_values, error)


def _norm_of(hit: Hit) -> float:
    """Without the masked elements, as the projections are."""
    assert hit.sketch
    statistics = hit.statistics
    is_masked = statistics["min"] <= MASKED and "float" in hit.sketch.dtype
    return _length(hit.sketch.projections) if is_masked else statistics["norm"]


def _before_update(sketch: Sketch) -> list[float]:
    return [
        value - step
        for value, step in zip_longest(sketch.projections, sketch.update, fillvalue=0.0)
    ]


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
    if was["min"] > MASKED and all(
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
    return math.hypot(*projections) / math.sqrt(PROJECTIONS)


def _distance(one: Sequence[float], other: Sequence[float]) -> float:
    return math.dist(one, other) / math.sqrt(len(one))


def _ratio(part: float, whole: float) -> float:
    if whole:
        return part / whole
    return math.inf if part else 0.0

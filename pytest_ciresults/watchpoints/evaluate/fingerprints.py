"""Making a fingerprint's hit of what was measured, and telling which tensors are only noise."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..hits import MASKED, HitParameter, Sketch
from ..precision import coarsest, usual_error
from .sketching import rounded
from .statistics import Statistics

NOISE = 0.3  # of the usual error of the tensors around it
# A real activation can be far smaller than the one before it, as after a softmax or a small scale.
NOISE_OF_ACTIVATIONS = 3e-7


class Size(NamedTuple):
    """How large a tensor's elements are."""

    name: str
    root_mean_square: float
    precision: str
    is_activation: bool = False


def size_of(name: str, found: Statistics, precision: str, is_activation: bool = False) -> Size:
    root_mean_square = found.value_of("norm", None) / math.sqrt(found.count)
    if found.min <= MASKED:  # a mask says nothing of the size of the tensors around it
        root_mean_square = math.nan
    return Size(name, root_mean_square, precision, is_activation)


def find_noise(sizes: Sequence[Size]) -> list[bool]:
    """Which are what rounding has left of a sum that cancels. ``sizes`` are in execution order.

    The usual one is the gradient of a bias that a normalisation or a softmax takes off again. A
    parameter's gradient is held against the others of its layer, a running mean against its spread,
    and an activation against the one before it. Smallness alone is no sign: gradients can be tiny.
    """
    beside: defaultdict[tuple[str, str], float] = defaultdict(float)
    for size in sizes:
        layer = _layer_of(size.name)
        if size.name.endswith(".grad") and not size.is_activation:
            beside[layer, "grad"] = max(beside[layer, "grad"], size.root_mean_square)
        elif size.name.endswith("running_var"):
            beside[layer, "running_mean"] = math.sqrt(size.root_mean_square)
    latest = {True: 0.0, False: 0.0}
    answers = []
    for size in sizes:
        kind = size.name.rpartition(".")[2]
        if size.is_activation:
            is_noise = size.root_mean_square < NOISE_OF_ACTIVATIONS * latest[kind == "grad"]
            if not is_noise:
                latest[kind == "grad"] = size.root_mean_square
        else:
            around = beside[_layer_of(size.name), kind]
            is_noise = size.root_mean_square < NOISE * usual_error(size.precision) * around
        answers.append(is_noise)
    return answers


def _layer_of(name: str) -> str:
    return name.removesuffix(".grad").rpartition(".")[0]


def sketch_of(
    shape: Sequence[int], dtype: str, projections: Iterable[float], computed_in: str = ""
) -> Sketch:
    precision = coarsest([dtype, computed_in]) if "float" in dtype else dtype
    return Sketch(
        tuple(shape), dtype, as_stored(projections), "" if precision == dtype else precision
    )


def as_stored(numbers: Iterable[float]) -> tuple[float, ...]:
    return tuple(map(rounded, numbers))


def with_stored_digits(parameters: Iterable[HitParameter]) -> tuple[HitParameter, ...]:
    return tuple(replace(each, actual_value=rounded(each.actual_value)) for each in parameters)

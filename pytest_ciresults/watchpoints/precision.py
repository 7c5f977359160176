"""How much rounding the floating-point types bring."""

from __future__ import annotations

from collections.abc import Iterable

# The relative error that is allowed to a tensor before anything is known of those that led to it.
# A golden's seven digits limit the finest.
_USUAL_ERROR = {"float32": 1e-4, "complex64": 1e-4, "float16": 4e-3, "bfloat16": 2e-2}
_OF_EIGHT_BITS = 0.125
_FINEST = 2e-6
_SPACING = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def usual_error(dtype: str) -> float:
    return _OF_EIGHT_BITS if dtype.startswith("float8") else _USUAL_ERROR.get(dtype, _FINEST)


def spacing(dtype: str) -> float:
    """The relative distance between neighbouring numbers. Some devices project in float32."""
    return _SPACING.get(dtype, _SPACING["float32"])


def coarsest(dtypes: Iterable[str]) -> str:
    return max(dtypes, key=usual_error)

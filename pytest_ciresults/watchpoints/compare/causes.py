"""Which of many differences to look at first."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...util.text import one_line
from ..hits import Hit
from .comparison import Comparison
from .rules import Rules


def leads(comparison: Comparison) -> Iterator[str]:
    """The lines that come before the lists of differences."""
    earliest = comparison.earliest
    overflow = comparison.first_overflow
    differences = len(comparison.changed) + len(comparison.missing) + len(comparison.unexpected)
    if overflow and overflow.origin:  # what differs in this step merely follows from it
        yield f"likeliest cause: NaN or infinity, first in {_name(overflow.origin)}"
    elif earliest and differences > 1:
        yield f"earliest difference: {_name(earliest)}"
        if cause := _likeliest_cause(comparison):
            yield f"likeliest cause: {cause}"
    if advice := _tolerance_that_passes(comparison):
        yield advice


def _name(hit: Hit) -> str:
    name = one_line(hit.name)
    if hit.slot:
        name += f" slot {hit.slot}"
    if hit.step is not None:
        name += f", step {hit.step}"
    return name


def _likeliest_cause(comparison: Comparison) -> str:
    if comparison.first_overflow:
        return f"NaN or infinity, first in {_name(comparison.first_overflow)}"
    # Only a watchpoint that always fires shows that a tensor was not there at all.
    gone = [hit for hit in comparison.missing if hit.is_fingerprint or "grad" in hit.name.lower()]
    if not gone:
        return ""
    which = _name(gone[0])
    if len(gone) > 1:
        which += f" and {len(gone) - 1} more"
    if all("grad" in hit.name.lower() for hit in gone):
        return f"no hit on {which}; is a layer frozen or detached?"
    return f"nothing was computed for {which}; was a layer renamed or left out?"


def _tolerance_that_passes(comparison: Comparison) -> str:
    if comparison.missing or comparison.unexpected:
        return ""
    # Each error, and the size that a relative tolerance is taken of.
    errors = []
    for changed in comparison.changed:
        scale = Rules().tolerance(changed.golden).scale
        for change in changed.changes:
            if change.allowed is None:  # no tolerance applies to this field
                return ""
            error = abs(change.actual - change.golden)
            errors.append((error, max(abs(change.golden), scale)))
    if not errors:
        return ""
    if not all(math.isfinite(error) for error, _ in errors):
        return ""
    if not all(size for _, size in errors):
        return f"only values differ, and atol={_rounded_up(max(errors)[0])} would cover that"
    rtol = max(error / size for error, size in errors)
    if rtol < 0.5:
        return f"only values differ, and rtol={_rounded_up(rtol)} would cover that"
    return ""


def _rounded_up(value: float) -> str:
    """To two digits. Rounding takes off less than 5%, so the result is never below the value."""
    return f"{value * 1.06:.2g}"

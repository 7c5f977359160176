"""Which of many differences to look at first."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...util.text import one_line
from ..hits import Hit
from .comparison import ChangedHit, Comparison
from .deviations import describe_deviation, next_step


def leads(comparison: Comparison) -> Iterator[str]:
    """The lines that come before the lists of differences."""
    earliest = comparison.earliest
    overflow = comparison.first_overflow
    differences = len(comparison.changed) + len(comparison.missing) + len(comparison.unexpected)
    if overflow and overflow.origin:  # what differs in this step merely follows from it
        yield f"likeliest cause: NaN or infinity, first in {_name(overflow.origin)}"
    elif (first := _first_deviation(comparison)) and not overflow:
        yield from _about_first(comparison, first)
    elif earliest and differences > 1:
        yield f"earliest difference: {_name(earliest)}"
        if cause := _likeliest_cause(comparison):
            yield f"likeliest cause: {cause}"
    if advice := _tolerance_that_passes(comparison):
        yield advice


def _first_deviation(comparison: Comparison) -> ChangedHit | None:
    """None unless the earliest difference is that of two sketches."""
    deviating = (changed for changed in comparison.changed if changed.deviation)
    return next((each for each in deviating if each.actual is comparison.earliest), None)


def _about_first(comparison: Comparison, first: ChangedHit) -> Iterator[str]:
    yield f"earliest difference: {_name(first.actual)}: {describe_deviation(first)}"
    beyond = (
        each for each in comparison.changed if each.deviation and each.deviation.kind != "dtype"
    )
    real = next(beyond, None)
    assert first.deviation
    if first.deviation.kind == "dtype" and real:
        yield f"first beyond rounding: {_name(real.actual)}: {describe_deviation(real)}"
        first = real
    if cause := _likeliest_cause(comparison):
        yield f"likeliest cause: {cause}"
    else:
        yield f"next: {next_step(first)}"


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
        if changed.golden.is_fingerprint:  # a tolerance that covers a bug would hide the next one
            return ""
        for change in changed.changes:
            if change.allowed is None:  # no tolerance applies to this field
                return ""
            error = abs(change.actual - change.golden)
            errors.append((error, abs(change.golden)))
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

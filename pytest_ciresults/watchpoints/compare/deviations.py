"""A tensor's deviation in words, and what its author should look at."""

from __future__ import annotations

import math

from .comparison import ChangedHit

_NEXT_STEPS = {
    "shape": "compare this layer's sizes and the order of its axes",
    "moved": "look for a transpose, a reshape, or another order of heads, halves or samples",
    "scaled": "look for a factor that is missing or extra, or a sum in place of a mean",
    "changed": "compare this layer's formula, settings and weights, and the code just before it",
}


def percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.995 else f"{100 * share:.0f}%"


def describe_deviation(changed: ChangedHit) -> str:
    deviation = changed.deviation
    was = changed.golden.sketch
    now = changed.actual.sketch
    assert deviation
    assert was
    assert now
    if deviation.kind == "shape":
        return f"its shape was {list(was.shape)}, and is {list(now.shape)}"
    of_dtype = f"its dtype was {was.dtype}, and is {now.dtype}; " if was.dtype != now.dtype else ""
    subject = "its update" if deviation.is_of_update else "it"
    if math.isinf(deviation.error):
        return f"{of_dtype}{subject} was all zeros, and is not"
    if deviation.kind == "scaled" and not deviation.factor:
        return f"{of_dtype}{subject} is now all zeros"
    how_far = (
        f"off by about {percent(deviation.error)}, where {percent(deviation.allowed)} is allowed"
    )
    if deviation.kind == "dtype":
        return f"{of_dtype}it is off by about {percent(deviation.error)}, which rounding explains"
    what = {
        "moved": "it has the same values in other places",
        "scaled": f"{subject} is scaled by {deviation.factor:.5g}",
        "changed": "its update has changed"
        if deviation.is_of_update
        else "its values have changed",
    }[deviation.kind]
    return f"{of_dtype}{what}: {how_far}"


def next_step(changed: ChangedHit) -> str:
    deviation = changed.deviation
    assert deviation
    name = changed.golden.name
    if deviation.kind == "dtype":
        return "look for a cast. A model that is meant to run in another dtype needs its own golden"
    if deviation.is_of_update:
        return (
            "compare the optimiser's settings, such as its rate and weight decay, and any clipping"
        )
    if name.endswith(".grad") and deviation.kind != "shape":
        return "the outputs before it agree, so compare the loss and this layer's backward pass"
    return _NEXT_STEPS[deviation.kind]

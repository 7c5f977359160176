"""Hits and their differences in words, and as JSON."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Callable, TypeVar

from ...util.text import one_line
from ..hits import NOT_STORED, ErrorFlag, Hit, condition_name, error_names
from .causes import leads
from .comparison import ChangedHit, Comparison, FieldChange
from .deviations import describe_deviation

LISTED = 20

T = TypeVar("T")


def identify(hit: Hit) -> str:
    step = "" if hit.step is None else f", step {hit.step}"
    kind = "fingerprint" if hit.is_fingerprint else condition_name(hit.condition)
    text = (
        f"{one_line(hit.name)} slot {hit.slot}: {kind} "
        f"(watchpoint {hit.watchpoint_id}, rank {hit.rank_id}, graph {hit.root_graph_id}{step})"
    )
    if hit.error_code:
        text += f", error {hit.error_code} ({error_names(hit.error_code)})"
    return text


def describe(hit: Hit) -> list[str]:
    """A line for the hit, and one for each parameter that is in use."""
    lines = [identify(hit)]
    if hit.is_fingerprint:
        return lines
    for parameter in hit.parameters:
        if parameter.disabled:
            continue
        threshold = f"{one_line(parameter.name)} = {parameter.value!r}"
        verdict = ", hit" if parameter.hit else ""
        lines.append(f"    {threshold}: actual_value {parameter.actual_value!r}{verdict}")
    return lines


def headline(comparison: Comparison) -> str:
    counts = {
        "changed": len(comparison.changed),
        "missing": len(comparison.missing),
        "unexpected": len(comparison.unexpected),
        "out of order": len(comparison.misplaced),
    }
    parts = [f"{count} {word}" for word, count in counts.items() if count]
    return ", ".join([*parts, f"{comparison.matched - len(comparison.misplaced)} matched"])


def explain(comparison: Comparison) -> str:
    lines = [headline(comparison), *leads(comparison)]
    lines += _listed("missing", comparison.missing, describe)
    lines += _listed("changed", comparison.changed, _describe_changed)
    lines += _listed("unexpected", comparison.unexpected, describe)
    lines += _listed("out of order", comparison.misplaced, _describe_misplaced)
    return "\n".join(lines)


def _listed(word: str, entries: Sequence[T], tell: Callable[[T], list[str]]) -> list[str]:
    lines = []
    for first, *rest in map(tell, entries[:LISTED]):
        lines += [f"{word}: {first}", *rest]
    if len(entries) > LISTED:
        lines.append(f"... and {len(entries) - LISTED} more {word}")
    return lines


def _describe_misplaced(entry: tuple[int, Hit, Hit]) -> list[str]:
    position, golden, actual = entry
    return [
        f"hit {position + 1}",
        f"    golden {identify(golden)}",
        f"    actual {identify(actual)}",
    ]


def _describe_changed(changed: ChangedHit) -> list[str]:
    golden = changed.golden
    actual = changed.actual
    changes = changed.changes
    lines = [describe_deviation(changed)] if changed.deviation else []
    if actual.error_code > 0 and not golden.error_code:
        # A hit with an error has zeros in its parameters, which were never measured.
        changes = tuple(change for change in changes if change.parameter is None)
        if actual.error_code & ErrorFlag.NAN:
            lines.append("the tensor now holds NaN")
        if actual.error_code & ErrorFlag.INF:
            lines.append("the tensor now holds an infinity")
    lines += [_describe_change(golden, change) for change in changes]
    return [identify(replace(golden, step=actual.step)), *(f"    {line}" for line in lines)]


def _field_name(hit: Hit, change: FieldChange) -> str:
    if change.parameter is None:
        return change.field
    name = hit.parameters[change.parameter].name
    if hit.is_fingerprint and change.field == "actual_value":
        return name.rpartition("_")[0]  # the statistic, such as "norm" of "norm_ge"
    return f"parameter{change.parameter} ({one_line(name)}) {change.field}"


def _describe_change(hit: Hit, change: FieldChange) -> str:
    golden = _value(change.field, change.golden)
    actual = _value(change.field, change.actual)
    text = f"{_field_name(hit, change)}: golden {golden}, actual {actual}"
    if change.allowed is None:
        return text
    if not (math.isfinite(change.golden) and math.isfinite(change.actual)):
        return text
    error = abs(change.actual - change.golden)
    relative = f" (relative {error / abs(change.golden):.3g})" if change.golden else ""
    return f"{text}; off by {error:.3g}{relative}, tolerance {change.allowed:.3g}"


def _value(field: str, value: Any) -> str:
    words = {"condition": condition_name, "error_code": error_names}.get(field)
    return f"{value} ({words(value)})" if words else one_line(repr(value))


def as_json(comparison: Comparison) -> dict[str, Any]:
    """Every difference, in strict JSON: NaN and the infinities are strings."""
    return {
        "matched": comparison.matched,
        "changed": [
            {
                "golden": _plain(changed.golden),
                "actual": _plain(changed.actual),
                "changes": _plain(changed.changes),
                **({"deviation": _plain(changed.deviation)} if changed.deviation else {}),
            }
            for changed in comparison.changed
        ],
        "missing": _plain(comparison.missing),
        "unexpected": _plain(comparison.unexpected),
        "misplaced": [
            {"position": position, "golden": _plain(golden), "actual": _plain(actual)}
            for position, golden, actual in comparison.misplaced
        ],
    }


def _plain(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_plain(each) for each in value]
    if hasattr(value, "__dataclass_fields__"):
        left_out = NOT_STORED if getattr(value, "sketch", None) else {*NOT_STORED, "sketch"}
        return {name: _plain(each) for name, each in vars(value).items() if name not in left_out}
    if isinstance(value, float) and math.isnan(value):
        return "NaN"
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return value

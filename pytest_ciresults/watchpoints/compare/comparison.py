"""Comparing hits with a golden, as multisets, and finding which hit became which."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...util.reading import collector_paused
from ..files import HitSource, load_hits
from ..hits import Hit
from .pairing import Box, holds, pair_up
from .rules import Limit, Rules, Tolerance, check_rules

_OP_ID = re.compile(r"-op\d+(?![A-Za-z0-9])")
_HIT_FIELDS = (
    "name",
    "slot",
    "condition",
    "watchpoint_id",
    "error_code",
    "rank_id",
    "root_graph_id",
)
_PARAMETER_FIELDS = ("name", "disabled", "value", "hit")
_MOST_PARAMETERS = 8  # no condition has more; each costs five rounds of pairing
_ERROR_CODE = _HIT_FIELDS.index("error_code")


@dataclass(frozen=True)
class FieldChange:
    field: str
    """Such as ``slot``, ``parameters`` where their number differs, or ``actual_value``."""
    golden: Any
    actual: Any
    parameter: int | None = None
    """The position of the parameter that has the field."""
    allowed: float | None = None
    """The tolerance, for ``actual_value``."""


@dataclass(frozen=True)
class ChangedHit:
    golden: Hit
    actual: Hit
    changes: tuple[FieldChange, ...]


@dataclass(frozen=True)
class Comparison:
    matched: int
    missing: tuple[Hit, ...]
    """In the golden only."""
    unexpected: tuple[Hit, ...]
    changed: tuple[ChangedHit, ...]
    misplaced: tuple[tuple[int, Hit, Hit], ...] = ()
    """Position, golden hit and actual hit, where order counts and nothing else differs."""
    partners: Mapping[int, int] = field(default_factory=dict, repr=False)
    """From golden position to actual position, for matched and changed hits."""
    earliest: Hit | None = None
    """The first hit that differs, in the order of the actual ones."""
    first_overflow: Hit | None = None
    """The first hit that tells of a NaN or an infinity where the golden does not."""

    @property
    def ok(self) -> bool:
        return not (self.missing or self.unexpected or self.changed or self.misplaced)

    def __bool__(self) -> bool:
        """So that ``assert compare_hits(...)`` can fail."""
        return self.ok

    def __str__(self) -> str:
        from .explain import explain

        return explain(self)


def compare_hits(
    golden: HitSource,
    actual: HitSource,
    *,
    rtol: Limit = None,
    atol: Limit = None,
    ordered: bool = False,
    ignore_op_ids: bool = False,
) -> Comparison:
    """An ``actual_value`` may be off by ``atol + rtol * abs(golden value)``. All else must be equal.

    The defaults are 1e-6 and 0, and wider for a fingerprint. Each may be a dict by pattern of node names.
    """
    with collector_paused():
        return compare(
            load_hits(golden), load_hits(actual), Rules(rtol, atol, ordered, ignore_op_ids)
        )


def compare(golden: Sequence[Hit], actual: Sequence[Hit], rules: Rules) -> Comparison:
    rules = check_rules(rules)
    sides = _Sides(golden, actual, rules)
    if rules.ordered:
        in_place = {n: n for n in range(min(len(golden), len(actual))) if sides.agree(n, n)}
        if len(in_place) == len(golden) == len(actual):
            return Comparison(len(golden), (), (), (), partners=in_place)
    matched = {**sides.pair_the_unique(), **sides.pair()}
    changed: dict[int, int] = {}
    for overlooked in sides.ways_to_differ():
        changed.update(sides.pair(overlooked))
    misplaced: tuple[tuple[int, Hit, Hit], ...] = ()
    if rules.ordered and len(matched) == len(golden) == len(actual):
        misplaced = tuple(
            (n, golden[n], actual[n]) for n in range(len(golden)) if n not in in_place
        )
    partners = {**matched, **changed}
    counterparts = {
        **dict.fromkeys(sides.actual_left),
        **{a: golden[g] for g, a in changed.items()},
    }
    overflows = (
        a
        for a, was in counterparts.items()
        if actual[a].tells_of_overflow and not (was and was.tells_of_overflow)
    )
    first_overflow = min(overflows, default=None)
    return Comparison(
        matched=len(matched),
        missing=tuple(golden[n] for n in sides.golden_left),
        unexpected=tuple(actual[n] for n in sides.actual_left),
        changed=tuple(
            ChangedHit(golden[g], actual[a], changes_between(golden[g], actual[a], rules))
            for g, a in sorted(changed.items())
        ),
        misplaced=misplaced,
        partners=partners,
        earliest=_earliest(
            golden,
            actual,
            min(sides.golden_left, default=None),
            min(counterparts, default=None),
            partners,
        ),
        first_overflow=None if first_overflow is None else actual[first_overflow],
    )


def _earliest(
    golden: Sequence[Hit],
    actual: Sequence[Hit],
    missing: int | None,
    differing: int | None,
    partners: Mapping[int, int],
) -> Hit | None:
    """Of the first missing golden hit, which would have come after its neighbour's partner, and the first other one."""
    if missing is not None and (differing is None or partners.get(missing - 1, -1) + 1 < differing):
        return golden[missing]
    return None if differing is None else actual[differing]


class _Flat(NamedTuple):
    """A hit as what must be equal, and what must be close."""

    exact: tuple[Hashable, ...]
    values: tuple[float, ...]


class _Overlooked(NamedTuple):
    """What a round of pairing leaves out: a place in ``exact``, one in ``values``, or all parameters."""

    exact: int | None = None
    value: int | None = None
    parameters: bool = False


def _flatten(hit: Hit, rules: Rules) -> _Flat:
    name = _OP_ID.sub("-op", hit.name) if rules.ignore_op_ids else hit.name
    exact: list[Hashable]
    exact, values = (
        [
            name,
            hit.slot,
            hit.condition,
            hit.watchpoint_id,
            hit.error_code,
            hit.rank_id,
            hit.root_graph_id,
        ],
        [],
    )
    for each in hit.parameters:
        exact += (
            each.name,
            each.disabled,
            each.value.hex(),
            each.hit,
        )  # as text, NaN is NaN and -0.0 is not 0.0
        values.append(each.actual_value)
    return _Flat(tuple(exact), tuple(values))


def _box(values: Sequence[float], tolerance: Tolerance) -> Box:
    return [(value - (allowed := tolerance.allowed(value)), value + allowed) for value in values]


def _is_close(golden: float, actual: float, tolerance: Tolerance) -> bool:
    if math.isfinite(golden) and math.isfinite(actual):
        return holds(_box([golden], tolerance), [actual])
    return repr(golden) == repr(actual)


class _Sides:
    """The hits of both sides that have no partner yet."""

    def __init__(self, golden: Sequence[Hit], actual: Sequence[Hit], rules: Rules) -> None:
        self._tolerances = list(map(rules.tolerance, golden))
        self.golden_left = {n: _flatten(hit, rules) for n, hit in enumerate(golden)}
        self.actual_left = {n: _flatten(hit, rules) for n, hit in enumerate(actual)}

    def agree(self, golden_number: int, actual_number: int) -> bool:
        golden, actual = self.golden_left[golden_number], self.actual_left[actual_number]
        return golden == actual or (
            golden.exact == actual.exact
            and all(
                _is_close(*values, self._tolerances[golden_number])
                for values in zip(golden.values, actual.values)
            )
        )

    def pair_the_unique(self) -> dict[int, int]:
        """The usual hit is the only one with its key on either side, and needs no search."""
        golden, actual = _unique(self.golden_left), _unique(self.actual_left)
        candidates = ((number, actual.get(key)) for key, number in golden.items())
        return self._take(
            {g: a for g, a in candidates if g is not None and a is not None and self.agree(g, a)}
        )

    def ways_to_differ(self) -> Iterator[_Overlooked]:
        """From the likeliest change to the least: one value, one other field, then all that was measured."""
        most = max((len(flat.values) for flat in self.golden_left.values()), default=0)
        most = min(most, _MOST_PARAMETERS)
        ways = [_Overlooked(value=n) for n in range(most)]
        ways += [
            _Overlooked(exact=n)
            for n in reversed(range(len(_HIT_FIELDS) + most * len(_PARAMETER_FIELDS)))
        ]
        for way in (*ways, _Overlooked(parameters=True)):
            if self.golden_left and self.actual_left:
                yield way

    def pair(self, overlooked: _Overlooked | None = None) -> dict[int, int]:
        golden_groups = _grouped(self.golden_left, overlooked)
        pairs = {}
        for key, points in _grouped(self.actual_left, overlooked).items():
            if group := golden_groups.get(key):
                pairs.update(
                    pair_up(
                        {n: _box(values, self._tolerances[n]) for n, values in group.items()},
                        points,
                    )
                )
        return self._take(pairs)

    def _take(self, pairs: dict[int, int]) -> dict[int, int]:
        for golden_number, actual_number in pairs.items():
            del self.golden_left[golden_number], self.actual_left[actual_number]
        return pairs


def _unique(flats: Mapping[int, _Flat]) -> dict[Hashable, int | None]:
    """By key, the position of the hit that has it. None where several have."""
    positions: dict[Hashable, int | None] = {}
    for number, (key, _) in flats.items():
        if positions.setdefault(key, number) != number:
            positions[key] = None
    return positions


def _grouped(
    flats: Mapping[int, _Flat], overlooked: _Overlooked | None
) -> Mapping[Hashable, dict[int, tuple[float, ...]]]:
    groups: defaultdict[Hashable, dict[int, tuple[float, ...]]] = defaultdict(dict)
    if overlooked:  # pairing keeps this order among equals, so the least goes with the least
        flats = dict(sorted(flats.items(), key=lambda item: item[1].values))
    for number, (exact, values) in flats.items():
        if overlooked is None:
            pass
        elif overlooked.parameters:
            exact, values = _without(exact[: len(_HIT_FIELDS)], _ERROR_CODE), ()
        else:
            exact, values = _without(exact, overlooked.exact), _without(values, overlooked.value)
        if not all(map(math.isfinite, values)):  # NaN and each infinity equal only themselves
            exact = (exact, *("" if math.isfinite(value) else repr(value) for value in values))
            values = tuple(value if math.isfinite(value) else 0.0 for value in values)
        groups[exact][number] = values
    return groups


def _without(items: tuple[Any, ...], index: int | None) -> tuple[Any, ...]:
    return items if index is None else items[:index] + items[index + 1 :]


def changes_between(golden: Hit, actual: Hit, rules: Rules) -> tuple[FieldChange, ...]:
    differs = [a != b for a, b in zip(_flatten(golden, rules).exact, _flatten(actual, rules).exact)]
    changes = [
        FieldChange(name, getattr(golden, name), getattr(actual, name))
        for name, different in zip(_HIT_FIELDS, differs)
        if different
    ]
    if len(golden.parameters) != len(actual.parameters):
        before, after = ([each.name for each in hit.parameters] for hit in (golden, actual))
        return (*changes, FieldChange("parameters", before, after))
    for index, (was, now) in enumerate(zip(golden.parameters, actual.parameters)):
        own = differs[len(_HIT_FIELDS) + index * len(_PARAMETER_FIELDS) :]
        changes += [
            FieldChange(name, getattr(was, name), getattr(now, name), index)
            for name, different in zip(_PARAMETER_FIELDS, own)
            if different
        ]
        if not _is_close(was.actual_value, now.actual_value, tolerance := rules.tolerance(golden)):
            allowed = tolerance.allowed(was.actual_value)
            changes.append(
                FieldChange("actual_value", was.actual_value, now.actual_value, index, allowed)
            )
    return tuple(changes)

"""Comparing hits with a golden, as multisets, and finding which hit became which."""

from __future__ import annotations

import math
import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...util.reading import collector_paused
from ..files import HitSource, load_hits
from ..hits import Hit
from .pairing import Box, holds, pair_up
from .rules import Limit, Rules, Tolerance, check_rules
from .sketches import Deviation, Drift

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
_OF_MODULES = ("output.grad", "input.grad")
_NAME = _HIT_FIELDS.index("name")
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
    deviation: Deviation | None = None
    """Set, in place of ``changes``, where both have a sketch."""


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
    drift: float = 0.0
    """The largest relative error of a fingerprint that has matched."""
    lacks_sketches: bool = False
    """Whether the golden's fingerprints are of the first format, which holds less."""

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
    """An ``actual_value`` may be off by ``atol + rtol * abs(golden value)``; all else is exact.

    The defaults are 1e-6 and 0. For a fingerprint, ``rtol`` limits the relative error of the whole
    tensor, and its default follows from the tensor. Each may be a dict by pattern of node names.
    """
    with collector_paused():
        rules = Rules(rtol=rtol, atol=atol, ordered=ordered, ignore_op_ids=ignore_op_ids)
        return compare(load_hits(golden), load_hits(actual), rules)


def compare(golden: Sequence[Hit], actual: Sequence[Hit], rules: Rules) -> Comparison:
    rules = check_rules(rules)
    sides = _Sides(golden, actual, rules)
    lacks_sketches = _lacks_sketches(golden, actual)
    if lacks_sketches:
        sides.drop_new_fingerprints()
    drift = Drift(rules)
    sketched = sides.pair_sketches()
    deviations = {g: drift.judge(golden[g], actual[a]) for g, a in sketched.items()}
    matched = {g: a for g, a in sketched.items() if deviations[g] is None}
    changed = {g: a for g, a in sketched.items() if deviations[g] is not None}
    in_place: dict[int, int] = {}
    if rules.ordered:
        in_place = {g: a for g, a in sides.places() if matched.get(g) == a or sides.agree(g, a)}
        if len(in_place) == len(golden) == sides.actual_count:
            return Comparison(
                len(golden), (), (), (), (), in_place, None, None, drift.largest, lacks_sketches
            )
    matched.update({**sides.pair_the_unique(), **sides.pair()})
    for overlooked in sides.ways_to_differ():
        changed.update(sides.pair(overlooked))
    misplaced: tuple[tuple[int, Hit, Hit], ...] = ()
    if rules.ordered and len(matched) == len(golden) == sides.actual_count:
        misplaced = tuple((g, golden[g], actual[a]) for g, a in sides.places() if g not in in_place)
    partners = {**matched, **changed}
    # For each actual hit that differs, the golden hit that it was. None if it is unexpected.
    counterparts: dict[int, Hit | None] = dict.fromkeys(sides.actual_left)
    for golden_position, actual_position in changed.items():
        counterparts[actual_position] = golden[golden_position]
    first_missing = min(sides.golden_left, default=None)
    first_differing = min(counterparts, default=None)
    return Comparison(
        matched=len(matched),
        missing=tuple(golden[n] for n in sides.golden_left),
        unexpected=tuple(actual[n] for n in sides.actual_left),
        changed=tuple(
            ChangedHit(golden[g], actual[a], (), deviations[g])
            if g in sketched
            else ChangedHit(golden[g], actual[a], changes_between(golden[g], actual[a], rules))
            for g, a in sorted(changed.items())
        ),
        misplaced=misplaced,
        partners=partners,
        earliest=_earliest(golden, actual, first_missing, first_differing, partners),
        first_overflow=_first_overflow(actual, counterparts),
        drift=drift.largest,
        lacks_sketches=lacks_sketches,
    )


def _lacks_sketches(golden: Sequence[Hit], actual: Sequence[Hit]) -> bool:
    if not any(hit.sketch for hit in actual):
        return False
    return any(hit.is_fingerprint and not (hit.sketch or hit.error_code) for hit in golden)


def _first_overflow(actual: Sequence[Hit], counterparts: Mapping[int, Hit | None]) -> Hit | None:
    for position in sorted(counterparts):
        golden = counterparts[position]
        if actual[position].tells_of_overflow and not (golden and golden.tells_of_overflow):
            return actual[position]
    return None


def _earliest(
    golden: Sequence[Hit],
    actual: Sequence[Hit],
    missing: int | None,
    differing: int | None,
    partners: Mapping[int, int],
) -> Hit | None:
    """The earlier of golden hit number ``missing`` and actual hit number ``differing``."""
    if differing is None:
        return None if missing is None else golden[missing]
    if missing is None:
        return actual[differing]
    # The missing hit would have come right after the partner of the golden hit before it.
    position_of_missing = partners.get(missing - 1, -1) + 1
    return golden[missing] if position_of_missing < differing else actual[differing]


class _Flat(NamedTuple):
    """A hit as what must be equal, and what must be close."""

    exact: tuple[Hashable, ...]
    values: tuple[float, ...]


class _Overlooked(NamedTuple):
    """What a round of pairing ignores: an index of ``exact`` or ``values``, or all parameters."""

    exact: int | None = None
    value: int | None = None
    parameters: bool = False


def _flatten(hit: Hit, rules: Rules) -> _Flat:
    name = _OP_ID.sub("-op", hit.name) if rules.ignore_op_ids else hit.name
    exact: list[Hashable] = [
        name,
        hit.slot,
        hit.condition,
        hit.watchpoint_id,
        hit.error_code,
        hit.rank_id,
        hit.root_graph_id,
    ]
    values = []
    for parameter in hit.parameters:
        # The threshold is compared as text, in which NaN equals NaN and -0.0 differs from 0.0.
        exact += (parameter.name, parameter.disabled, parameter.value.hex(), parameter.hit)
        values.append(parameter.actual_value)
    return _Flat(tuple(exact), tuple(values))


def _box(values: Sequence[float], tolerance: Tolerance) -> Box:
    box = []
    for value in values:
        allowed = tolerance.allowed(value)
        box.append((value - allowed, value + allowed))
    return box


def _is_close(golden: float, actual: float, tolerance: Tolerance) -> bool:
    if math.isfinite(golden) and math.isfinite(actual):
        return holds(_box([golden], tolerance), [actual])
    return repr(golden) == repr(actual)


class _Sides:
    """The hits of both sides that have no partner yet.

    Hits are paired in rounds, and each round removes its pairs from both sides. The first rounds
    pair hits that match: those whose exact fields are unique directly, and the others by a maximum
    matching among hits with equal exact fields. Each later round overlooks one thing, so its pairs
    are hits that have changed in just that. What is left at the end is missing or unexpected.

    Attributes:
        golden_left: The golden hits without a partner, by position.
        actual_left: The same for the actual hits.
        _tolerances: The tolerance of each golden hit, by position.
    """

    def __init__(self, golden: Sequence[Hit], actual: Sequence[Hit], rules: Rules) -> None:
        self._tolerances = list(map(rules.tolerance, golden))
        self.golden_left = {n: _flatten(hit, rules) for n, hit in enumerate(golden)}
        self.actual_left = {n: _flatten(hit, rules) for n, hit in enumerate(actual)}
        self._golden = golden
        self._actual = actual
        self._actual_places = list(self.actual_left)

    @property
    def actual_count(self) -> int:
        return len(self._actual_places)

    def places(self) -> Iterator[tuple[int, int]]:
        """The positions that order would pair."""
        return zip(range(len(self._golden)), self._actual_places)

    def drop_new_fingerprints(self) -> None:
        """A golden without sketches is from before buffers and outputs in objects were watched."""
        known = {hit.name for hit in self._golden}
        for number, hit in enumerate(self._actual):
            is_of_parameter = hit.name.endswith(".grad") and not hit.name.endswith(_OF_MODULES)
            may_be_new = hit.sketch and not (hit.sketch.update or is_of_parameter)
            if may_be_new and hit.name not in known:
                del self.actual_left[number]
        self._actual_places = list(self.actual_left)

    def pair_sketches(self) -> dict[int, int]:
        """A tensor's first fingerprint with its first, and so on. They keep the actual order.

        One without a sketch, as of a NaN, keeps its place in that count, and is paired later.
        """
        if not any(hit.sketch for hit in self._golden):
            return {}
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for number, flat in self.golden_left.items():
            if self._golden[number].is_fingerprint:
                waiting[_tensor_of(flat)].append(number)
        pairs = {}
        for number, flat in self.actual_left.items():
            if self._actual[number].is_fingerprint and (own := waiting[_tensor_of(flat)]):
                partner = own.popleft()
                if self._golden[partner].sketch and self._actual[number].sketch:
                    pairs[partner] = number
        return self._take(pairs)

    def agree(self, golden_number: int, actual_number: int) -> bool:
        golden = self.golden_left.get(golden_number)
        actual = self.actual_left.get(actual_number)
        if golden is None or actual is None:
            return False
        if golden == actual:
            return True
        if golden.exact != actual.exact:
            return False
        tolerance = self._tolerances[golden_number]
        return all(_is_close(*values, tolerance) for values in zip(golden.values, actual.values))

    def pair_the_unique(self) -> dict[int, int]:
        """The usual hit is the only one with its key on either side, and needs no search."""
        actual_numbers = _unique(self.actual_left)
        pairs = {}
        for key, golden_number in _unique(self.golden_left).items():
            actual_number = actual_numbers.get(key)
            if golden_number is None or actual_number is None:
                continue
            if self.agree(golden_number, actual_number):
                pairs[golden_number] = actual_number
        return self._take(pairs)

    def ways_to_differ(self) -> Iterator[_Overlooked]:
        """The likeliest change first: one value, one other field, then all that was measured.

        The name comes last, or a hit whose values have changed might take another's partner.
        """
        most = max((len(flat.values) for flat in self.golden_left.values()), default=0)
        most = min(most, _MOST_PARAMETERS)
        ways = [_Overlooked(value=n) for n in range(most)]
        exact_fields = len(_HIT_FIELDS) + most * len(_PARAMETER_FIELDS)
        ways += [_Overlooked(exact=n) for n in reversed(range(exact_fields)) if n != _NAME]
        ways += [_Overlooked(parameters=True), _Overlooked(exact=_NAME)]
        for way in ways:
            if self.golden_left and self.actual_left:
                yield way

    def pair(self, overlooked: _Overlooked | None = None) -> dict[int, int]:
        golden_left = self.golden_left
        actual_left = self.actual_left
        if overlooked and overlooked.exact == _NAME:
            golden_left = _renamed(golden_left, self._golden, self._actual)
            actual_left = _renamed(actual_left, self._actual, self._golden)
        golden_groups = _grouped(golden_left, overlooked)
        pairs = {}
        for key, points in _grouped(actual_left, overlooked).items():
            if group := golden_groups.get(key):
                boxes = {n: _box(values, self._tolerances[n]) for n, values in group.items()}
                pairs.update(pair_up(boxes, points))
        return self._take(pairs)

    def _take(self, pairs: dict[int, int]) -> dict[int, int]:
        for golden_number, actual_number in pairs.items():
            del self.golden_left[golden_number]
            del self.actual_left[actual_number]
        return pairs


def _renamed(
    left: Mapping[int, _Flat], own: Sequence[Hit], other: Sequence[Hit]
) -> dict[int, _Flat]:
    """Those whose names the other side lacks. Many layers give the same fingerprint, so none is."""
    names = {hit.name for hit in other}
    candidates = ((number, own[number]) for number in left)
    return {n: left[n] for n, hit in candidates if not (hit.name in names or hit.is_fingerprint)}


def _tensor_of(flat: _Flat) -> Hashable:
    return _without(flat.exact[: len(_HIT_FIELDS)], _ERROR_CODE)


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
    """The values of each hit by its position, in groups whose exact fields are equal."""
    groups: defaultdict[Hashable, dict[int, tuple[float, ...]]] = defaultdict(dict)
    if overlooked:
        # Pairing keeps this order among equal hits, so the smallest values are paired together.
        flats = dict(sorted(flats.items(), key=lambda item: item[1].values))
    for number, (exact, values) in flats.items():
        if overlooked and overlooked.parameters:
            exact = _without(exact[: len(_HIT_FIELDS)], _ERROR_CODE)
            values = ()
        elif overlooked:
            exact = _without(exact, overlooked.exact)
            values = _without(values, overlooked.value)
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
        before = [parameter.name for parameter in golden.parameters]
        after = [parameter.name for parameter in actual.parameters]
        return (*changes, FieldChange("parameters", before, after))
    tolerance = rules.tolerance(golden)
    for index, (was, now) in enumerate(zip(golden.parameters, actual.parameters)):
        own = differs[len(_HIT_FIELDS) + index * len(_PARAMETER_FIELDS) :]
        changes += [
            FieldChange(name, getattr(was, name), getattr(now, name), index)
            for name, different in zip(_PARAMETER_FIELDS, own)
            if different
        ]
        if not _is_close(was.actual_value, now.actual_value, tolerance):
            allowed = tolerance.allowed(was.actual_value)
            changes.append(
                FieldChange("actual_value", was.actual_value, now.actual_value, index, allowed)
            )
    return tuple(changes)

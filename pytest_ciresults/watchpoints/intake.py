"""Checking hits in any form (MindSpore's objects, dicts, our records) and making records."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from operator import attrgetter, itemgetter
from typing import Any, Callable, Union

from .hits import NOT_STORED, Hit, HitParameter, Sketch

Step = Union[str, int]

# Spellings met in published goldens, and the attribute's own.
_OTHER_NAMES = {"parameter": ("parameters", "paremeter"), "rank_id": ("device_id",)}
_TYPE_NAMES = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
}


class BadHit(Exception):
    """``where`` is the path of keys and indices that leads to the faulty value."""

    def __init__(self, cause: str, *where: Step) -> None:
        self.cause = cause
        self.where = where


class _Shape:
    """The fields of a hit or of a parameter, with their types.

    A source is a mapping or an object, and in a golden it is wrapped in a dict with one numbered
    key, such as ``watchpoint_hit3``. Nearly all sources have exactly the usual names and types,
    which one call of a getter confirms. Only the others are converted field by field, which also
    finds the words for a fault.
    """

    def __init__(self, noun: str, wrapper: str, **fields: type) -> None:
        self._noun = noun
        self._is_wrapper = re.compile(wrapper + r"\d+").fullmatch
        self._fields = fields
        self._types = tuple(fields.values())
        self._usual_types = (
            self._types,
            tuple(tuple if kind is list else kind for kind in self._types),
        )
        self._items = itemgetter(*fields)
        attributes = ["parameters" if name == "parameter" else name for name in fields]
        self._attributes = attrgetter(*attributes)

    def build(self, source: Any, make: Callable[..., Any]) -> Any:
        wrapper: tuple[Step, ...] = ()
        if type(source) is dict and len(source) == 1:
            ((key, inner),) = source.items()
            if self._is_wrapper(str(key)):
                source = inner
                wrapper = (key,)
        try:
            return make(*self._values(source))
        except BadHit as fault:
            raise BadHit(fault.cause, *wrapper, *fault.where) from None

    def _values(self, source: Any) -> tuple[Any, ...]:
        is_dict = type(source) is dict
        try:  # the usual case, kept fast for large goldens
            values: tuple[Any, ...] = self._items(source) if is_dict else self._attributes(source)
            has_other_keys = is_dict and len(source) != len(values)
            if tuple(map(type, values)) in self._usual_types and not has_other_keys:
                return values
        except (KeyError, AttributeError):
            pass
        return self._converted_values(source)

    def _converted_values(self, source: Any) -> tuple[Any, ...]:
        if source is None or isinstance(source, (str, bytes, Real, list)):
            raise BadHit(f"expected a {self._noun}, found {reprlib.repr(source)}")
        keys = [self._key_of(name, source) for name in self._fields]
        if isinstance(source, Mapping):
            unknown = source.keys() - keys - NOT_STORED - {"sketch"}
            if unknown:
                key = next(iter(unknown))
                raise BadHit(
                    f"{key!r} is not a field of a {self._noun}, or repeats one; remove it", key
                )
        get = source.__getitem__ if isinstance(source, Mapping) else partial(getattr, source)
        return tuple(_as(kind, get(key), key) for key, kind in zip(keys, self._types))

    def _key_of(self, name: str, source: Any) -> str:
        for key in (name, *_OTHER_NAMES.get(name, ())):
            is_present = key in source if isinstance(source, Mapping) else hasattr(source, key)
            if is_present:
                return key
        raise BadHit(f"the field {name!r} is missing")


def _as(kind: type, value: Any, key: str) -> Any:
    if getattr(value, "ndim", None) == 0:  # a NumPy scalar
        value = value.item()
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    try:
        if kind is float and is_number:
            return float(value)
        if kind is int and is_number and (isinstance(value, Integral) or float(value).is_integer()):
            return int(value)
    except OverflowError:
        raise BadHit(f"{key} is too large for a float", key) from None
    if kind in (str, bool) and isinstance(value, kind):
        return value
    if kind is list and isinstance(value, (list, tuple)):
        return value
    raise BadHit(f"{key} must be {_TYPE_NAMES[kind]}, not {reprlib.repr(value)}", key)


_PARAMETER = _Shape(
    "parameter", "parameter", name=str, disabled=bool, value=float, hit=bool, actual_value=float
)
_HIT = _Shape(
    "hit",
    "watchpoint_hit",
    name=str,
    slot=int,
    condition=int,
    watchpoint_id=int,
    parameter=list,
    error_code=int,
    rank_id=int,
    root_graph_id=int,
)


def _build_all(
    sources: Iterable[Any], shape: _Shape, make: Callable[..., Any], *where: Step
) -> list[Any]:
    made: list[Any] = []
    try:
        for source in sources:
            record = shape.build(source, make)
            if type(source) is Hit and (source.step is not None or source.sketch):
                record = replace(
                    record, step=source.step, origin=source.origin, sketch=source.sketch
                )
            elif type(source) is dict and source.get("sketch"):  # as dataclasses.asdict gives it
                record = replace(record, sketch=_as_sketch(source["sketch"]))
            made.append(record)
    except BadHit as fault:
        raise BadHit(fault.cause, *where, len(made), *fault.where) from None
    return made


def _as_sketch(source: Any) -> Sketch:
    if isinstance(source, Sketch):
        return source
    try:
        fields: dict[str, Any] = {
            key: tuple(each) if isinstance(each, list) else each for key, each in source.items()
        }
        return Sketch(**fields)
    except (AttributeError, TypeError):
        raise BadHit(f"expected a sketch, found {reprlib.repr(source)}", "sketch") from None


def _make_hit(
    name: str, slot: int, condition: int, watchpoint_id: int, parameters: Any, *rest: Any
) -> Hit:
    checked = tuple(_build_all(parameters, _PARAMETER, HitParameter, "parameter"))
    return Hit(name, slot, condition, watchpoint_id, checked, *rest)


def checked_hits(sources: Any) -> list[Hit]:
    """Raises BadHit."""
    if isinstance(sources, (str, bytes, Mapping)) or not isinstance(sources, Iterable):
        raise BadHit(f"expected a list of hits, found {reprlib.repr(sources)}")
    return _build_all(sources, _HIT, _make_hit)


def describe_fault(fault: BadHit) -> str:
    """Such as ``hit 2, parameter 0: the field 'hit' is missing``, numbered as in a golden."""
    numbers = [step for step in fault.where if isinstance(step, int)]
    if not numbers:
        return fault.cause
    place = f"hit {numbers[0] + 1}"
    if len(numbers) > 1:
        place += f", parameter {numbers[1]}"
    return f"{place}: {fault.cause}"

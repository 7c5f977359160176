"""Making checked records of hits in any form: MindSpore's objects, dicts, or our own records."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from operator import attrgetter, itemgetter
from typing import Any, Callable, Union

from .hits import NOT_STORED, Hit, HitParameter

Step = Union[str, int]

# Spellings met in published goldens, and the attribute's own.
_OTHER_NAMES = {"parameter": ("parameters", "paremeter"), "rank_id": ("device_id",)}


class BadHit(Exception):
    def __init__(self, cause: str, *where: Step) -> None:
        self.cause = cause
        self.where = where


class _Shape:
    """The fields of a hit or of a parameter, with their types."""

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
        self._attributes = attrgetter(*(name + "s" * (name == "parameter") for name in fields))

    def build(self, source: Any, make: Callable[..., Any]) -> Any:
        wrapper = None
        if type(source) is dict and len(source) == 1:
            ((wrapper, inner),) = source.items()
            source, wrapper = (inner, wrapper) if self._is_wrapper(str(wrapper)) else (source, None)
        try:
            return make(*self._values(source))
        except BadHit as fault:
            raise BadHit(fault.cause, *([wrapper] if wrapper else []), *fault.where) from None

    def _values(self, source: Any) -> tuple[Any, ...]:
        is_dict = type(source) is dict
        try:  # the usual case, kept fast for large goldens
            values: tuple[Any, ...] = self._items(source) if is_dict else self._attributes(source)
            if tuple(map(type, values)) in self._usual_types and (
                not is_dict or len(source) == len(values)
            ):
                return values
        except (KeyError, AttributeError):
            pass
        if source is None or isinstance(source, (str, bytes, Real, list)):
            raise BadHit(f"expected a {self._noun}, found {reprlib.repr(source)}")
        keys = [self._key_of(name, source) for name in self._fields]
        if isinstance(source, Mapping):
            for key in source.keys() - keys - NOT_STORED:
                raise BadHit(
                    f"{key!r} is not a field of a {self._noun}, or repeats one; remove it", key
                )
        get = source.__getitem__ if isinstance(source, Mapping) else partial(getattr, source)
        return tuple(_as(kind, get(key), key) for key, kind in zip(keys, self._types))

    def _key_of(self, name: str, source: Any) -> str:
        for key in (name, *_OTHER_NAMES.get(name, ())):
            if key in source if isinstance(source, Mapping) else hasattr(source, key):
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
    if kind in (str, bool, list) and isinstance(value, (list, tuple) if kind is list else kind):
        return value
    wanted = {
        str: "text",
        bool: "true or false",
        int: "a whole number",
        float: "a number",
        list: "a list",
    }[kind]
    raise BadHit(f"{key} must be {wanted}, not {reprlib.repr(value)}", key)


_PARAMETER = _Shape(
    "parameter", "parameter", name=str, disabled=bool, value=float, hit=bool, actual_value=float
)
_HIT = _Shape(
    "hit", "watchpoint_hit", name=str, slot=int, condition=int, watchpoint_id=int, parameter=list,
    error_code=int, rank_id=int, root_graph_id=int,
)  # fmt: skip


def _each(
    sources: Iterable[Any], shape: _Shape, make: Callable[..., Any], *where: Step
) -> list[Any]:
    made: list[Any] = []
    try:
        for source in sources:
            record = shape.build(source, make)
            is_of_a_model = type(source) is Hit and source.step is not None
            made.append(
                replace(record, step=source.step, origin=source.origin) if is_of_a_model else record
            )
    except BadHit as fault:
        raise BadHit(fault.cause, *where, len(made), *fault.where) from None
    return made


def _make_hit(
    name: str, slot: int, condition: int, watchpoint_id: int, parameters: Any, *rest: Any
) -> Hit:
    checked = tuple(_each(parameters, _PARAMETER, HitParameter, "parameter"))
    return Hit(name, slot, condition, watchpoint_id, checked, *rest)


def checked_hits(sources: Any) -> list[Hit]:
    """Raises BadHit."""
    if isinstance(sources, (str, bytes, Mapping)) or not isinstance(sources, Iterable):
        raise BadHit(f"expected a list of hits, found {reprlib.repr(sources)}")
    return _each(sources, _HIT, _make_hit)


def describe_fault(fault: BadHit) -> str:
    """Such as ``hit 2, parameter 0: the field 'hit' is missing``, numbered as in a golden."""
    numbers = [step for step in fault.where if isinstance(step, int)]
    places = [
        f"{noun} {number + first}"
        for (noun, first), number in zip((("hit", 1), ("parameter", 0)), numbers)
    ]
    return f"{', '.join(places)}: {fault.cause}" if places else fault.cause

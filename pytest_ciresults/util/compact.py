"""Frozen dataclasses of which there may be millions."""

from __future__ import annotations

import sys
from dataclasses import fields, make_dataclass
from typing import Any, Callable, TypeVar

SLOTS: dict[str, Any] = {"slots": True} if sys.version_info >= (3, 10) else {}

_Record = TypeVar("_Record", bound="Compact")


class Compact:
    """A base for dataclasses with ``SLOTS``, on which ``vars()`` goes on working."""

    if SLOTS:
        __slots__ = ("__weakref__",)

        @property
        def __dict__(self: Any) -> dict[str, Any]:  # type: ignore[override]
            return {field.name: getattr(self, field.name) for field in fields(self)}


def quick_maker(frozen: type[_Record]) -> Callable[..., _Record]:
    """A constructor that takes all fields in order, and is five times as fast as the class.

    A frozen class needs a call to set each field. This one fills an object of a twin class that
    is not frozen, and then changes the object's class.
    """
    record: Any = frozen
    names = [field.name for field in fields(record)]
    thawed = make_dataclass("Thawed", names, bases=(Compact,), **SLOTS)

    def make(*values: object) -> _Record:
        made: _Record = thawed(*values)
        made.__class__ = frozen
        return made

    return make

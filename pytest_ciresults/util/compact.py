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
            return {each.name: getattr(self, each.name) for each in fields(self)}


def quick_maker(frozen: type[_Record]) -> Callable[..., _Record]:
    """Takes all fields in order, and is five times as fast as the class, which needs a call to set each one."""
    record: Any = frozen
    thawed = make_dataclass(
        "Thawed", [each.name for each in fields(record)], bases=(Compact,), **SLOTS
    )

    def make(*values: object) -> _Record:
        made: _Record = thawed(*values)
        made.__class__ = frozen
        return made

    return make

"""Amounts of memory, as people write them."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

_UNITS = {"": 1, "b": 1}
for _power, _letter in enumerate("kmgt", 1):
    # A bare letter is binary, as in Docker and Slurm.
    _UNITS[_letter] = 1024**_power
    _UNITS[f"{_letter}i"] = 1024**_power
    _UNITS[f"{_letter}ib"] = 1024**_power
    _UNITS[f"{_letter}b"] = 1000**_power

_NUMBER_AND_UNIT = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([a-z]*|%)")
_BINARY_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB")


class Amount(NamedTuple):
    """A number of bytes, or a share of a device."""

    bytes: int = 0
    share: float = 0.0

    def of(self, size: int) -> int:
        return self.bytes + int(self.share * size)


def amount(given: object) -> Amount | None:
    """None if it is no amount."""
    if type(given) is int or type(given) is float:
        # A small float, such as 0.5, was not meant as a number of bytes.
        least = 1 if type(given) is int else 1024
        return Amount(int(given)) if given == 0 or least <= given < 2**59 else None
    if not isinstance(given, str):
        return None
    match = _NUMBER_AND_UNIT.fullmatch(given.strip().lower())
    if not match:
        return None
    number = float(match[1])
    unit = match[2]
    if unit == "%":
        return Amount(share=number / 100) if number <= 100 else None
    return amount(number * _UNITS[unit]) if unit in _UNITS else None


def in_binary_units(count: float) -> str:
    power = min(int(math.log(max(count, 1), 1024) + 1e-9), len(_BINARY_UNITS) - 1)
    return f"{round(count / 1024**power, 2):g} {_BINARY_UNITS[power]}"

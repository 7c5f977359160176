"""Amounts of memory, as people write them."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

_UNITS = {"": 1, "b": 1}
for _power, _letter in enumerate("kmgt", 1):
    # A bare letter is binary, as in Docker and Slurm.
    _UNITS.update(
        {f"{_letter}b": 1000**_power, f"{_letter}ib": 1024**_power, f"{_letter}i": 1024**_power}
    )
    _UNITS[_letter] = 1024**_power


class Amount(NamedTuple):
    """A number of bytes, or a share of a device."""

    bytes: int = 0
    share: float = 0.0

    def of(self, size: int) -> int:
        return self.bytes + int(self.share * size)


def amount(given: object) -> Amount | None:
    """None if it is no amount."""
    if type(given) is int or type(given) is float:
        return (
            Amount(int(given))
            if given == 0 or (1 if type(given) is int else 1024) <= given < 2**59
            else None
        )
    match = (
        re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([a-z]*|%)", given.strip().lower())
        if isinstance(given, str)
        else None
    )
    if match and match[2] == "%":
        return Amount(share=float(match[1]) / 100) if float(match[1]) <= 100 else None
    return amount(float(match[1]) * _UNITS[match[2]]) if match and match[2] in _UNITS else None


def in_binary_units(count: float) -> str:
    power = min(int(math.log(max(count, 1), 1024) + 1e-9), 4)
    return f"{round(count / 1024**power, 2):g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"

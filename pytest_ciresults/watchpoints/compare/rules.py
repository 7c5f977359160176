"""How hits are compared, and how far a value may be off."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple, Optional, Union

from ...util.errors import CiResultsError
from ..hits import Hit

Limit = Optional[Union[float, Mapping[str, float]]]
"""One number, or one for each pattern of node names. None is the default."""


class Tolerance(NamedTuple):
    rtol: float
    atol: float
    scale: float = 0.0
    """A value that is nearer to zero than this is allowed as much as one of this size."""

    def allowed(self, golden_value: float) -> float:
        if not math.isfinite(golden_value):
            return 0.0
        return self.atol + self.rtol * max(abs(golden_value), self.scale)


DEFAULT = Tolerance(1e-6, 0.0)
FOR_FINGERPRINTS = Tolerance(1e-4, 1e-7)  # where a golden has no sketch


class Rules(NamedTuple):
    rtol: Limit = None
    atol: Limit = None
    ordered: bool = False
    ignore_op_ids: bool = False

    def given_for(self, name: str) -> tuple[float | None, float]:
        """rtol and atol for a sketch, whose default rtol depends on the tensor."""
        rtol = _limit_for(name, self.rtol, math.nan)
        return None if math.isnan(rtol) else rtol, _limit_for(name, self.atol, 0.0)

    def tolerance(self, golden: Hit) -> Tolerance:
        usual = DEFAULT
        if golden.is_fingerprint:
            # Its maximum or minimum may happen to be near zero, so the mean magnitude is the scale.
            usual = FOR_FINGERPRINTS._replace(scale=golden.parameters[0].actual_value)
        if self.rtol is None and self.atol is None:
            return usual
        return Tolerance(
            rtol=_limit_for(golden.name, self.rtol, usual.rtol),
            atol=_limit_for(golden.name, self.atol, usual.atol),
            scale=usual.scale,
        )


def _limit_for(name: str, limit: Limit, usual: float) -> float:
    if not isinstance(limit, dict):
        return usual if limit is None else limit  # type: ignore[return-value]
    for pattern, value in limit.items():
        if name == pattern or fnmatchcase(name, pattern):
            return float(value)
    return usual


def check_rules(rules: Rules) -> Rules:
    """Returns them in plain types, which can travel to another process."""
    return rules._replace(rtol=_checked("rtol", rules.rtol), atol=_checked("atol", rules.atol))


def _checked(name: str, limit: Limit) -> Limit:
    if isinstance(limit, Mapping):
        return {
            str(pattern): _number(f"{name}[{pattern!r}]", value) for pattern, value in limit.items()
        }
    return None if limit is None else _number(name, limit)


def _number(name: str, value: float) -> float:
    is_number = hasattr(value, "__float__") and not isinstance(value, (bool, str))
    if not is_number or not 0 <= value < math.inf:
        raise CiResultsError(f"{name}={value!r}: give a number that is 0 or more")
    return float(value)

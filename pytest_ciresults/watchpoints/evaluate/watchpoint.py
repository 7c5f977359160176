"""Declaring a watchpoint: a condition, its thresholds, and the nodes that it watches."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from numbers import Real

from ...util.errors import CiResultsError
from ..hits import FINGERPRINT, Condition, HitParameter

# Each condition's parameters, in the order of MindSpore's goldens.
PARAMETERS: dict[Condition, tuple[str, ...]] = {
    **dict.fromkeys(map(Condition, range(Condition.MAX_GT, Condition.SD_LT + 1)), ("param",)),
    Condition.INIT: ("zero_percentage_ge", "max_gt", "min_lt"),
    Condition.TOO_LARGE: ("abs_mean_gt", "max_gt", "min_gt", "mean_gt"),
    Condition.TOO_SMALL: ("abs_mean_lt", "max_lt", "min_lt", "mean_lt"),
    Condition.ALL_ZERO: ("zero_percentage_ge",),
    Condition.CHANGE_TOO_LARGE: ("abs_mean_update_ratio_gt", "epsilon"),
    Condition.CHANGE_TOO_SMALL: ("abs_mean_update_ratio_lt", "epsilon"),
    Condition.NOT_CHANGED: ("rtol", "atol", "equal_nan"),
    Condition.RANGE: (
        "range_start_inclusive",
        "range_end_inclusive",
        "range_percentage_lt",
        "range_percentage_gt",
        "max_min_lt",
        "max_min_gt",
    ),
}
CHANGES = (Condition.CHANGE_TOO_LARGE, Condition.CHANGE_TOO_SMALL, Condition.NOT_CHANGED)

_TEST = re.compile(r"(\w+)_(gt|lt|ge|le)")
_ALWAYS_KNOWN = (
    "max",
    "min",
    "max_min",
    "mean",
    "sd",
    "abs_mean",
    "abs_max",
    "norm",
    "zero_percentage",
)


@dataclass(frozen=True, init=False)
class Watchpoint:
    """``Watchpoint("too_large", "fc*.weight", max_gt=10, abs_mean_gt=1)``

    ``nodes`` are names or glob patterns, and one that begins with ``!`` leaves out what it
    matches. A condition with one threshold takes it as ``threshold``.
    ``id`` defaults to the position among the watchpoints, from 1. The other options are for dumps.
    """

    condition: Condition
    nodes: tuple[str, ...]
    parameters: tuple[HitParameter, ...]
    id: int | None
    ranks: tuple[int, ...]
    graphs: tuple[int, ...]
    is_output: bool

    def __init__(
        self,
        condition: Condition | str | int,
        nodes: str | Iterable[str] = "*",
        *,
        id: int | None = None,
        ranks: Iterable[int] = (0,),
        graphs: Iterable[int] = (0,),
        is_output: bool = True,
        parameters: Iterable[HitParameter] | None = None,
        **thresholds: float,
    ) -> None:
        known = _condition(condition)
        if parameters is not None and thresholds:
            raise CiResultsError(f"{known.name}: give either parameters or thresholds")
        has_thresholds = parameters is None
        if parameters is None:
            parameters = _from_thresholds(known, thresholds)
        # A frozen dataclass refuses plain assignment.
        vars(self).update(
            condition=known,
            nodes=(nodes,) if isinstance(nodes, str) else tuple(nodes),
            parameters=tuple(parameters),
            id=id,
            ranks=tuple(ranks),
            graphs=tuple(graphs),
            is_output=is_output,
        )
        self._check(must_be_enabled=has_thresholds)

    @classmethod
    def fingerprint(cls, nodes: str | Iterable[str] = "*", *, id: int | None = None) -> Watchpoint:
        """Always fires, so a golden holds enough of each tensor to tell how far another is off."""
        parameters = [
            HitParameter(name, disabled=False, value=value, hit=False, actual_value=0.0)
            for name, value in FINGERPRINT.items()
        ]
        return cls(Condition.TOO_LARGE, nodes, id=id, parameters=parameters)

    @property
    def is_fingerprint(self) -> bool:
        return tuple(parameter.name for parameter in self.parameters) == tuple(FINGERPRINT)

    @property
    def patterns(self) -> list[str]:
        """Those that choose nodes."""
        return [node for node in self.nodes if not node.startswith("!")] or ["*"]

    def excludes(self, name: str) -> bool:
        return any(node.startswith("!") and matching(node[1:], [name]) for node in self.nodes)

    def select(self, number: int, names: Collection[str], kind: str = "tensor") -> set[str]:
        """The names that it watches. ``number`` is its id."""
        chosen: set[str] = set()
        for pattern in self.patterns:
            found = matching(pattern, names)
            if not found:
                close = nearest(pattern, names)
                raise CiResultsError(
                    f"watchpoint {number}: no {kind} matches {pattern!r}; the nearest are: {close}"
                )
            chosen.update(name for name in found if not self.excludes(name))
        if not chosen:
            raise CiResultsError(
                f"watchpoint {number}: {self.nodes!r} leaves out all that it matches; narrow the !"
            )
        return chosen

    def _check(self, must_be_enabled: bool) -> None:
        name = self.condition.name
        own = PARAMETERS.get(self.condition, ())
        if not (self.nodes and all(isinstance(node, str) for node in self.nodes)):
            raise CiResultsError(
                f"{name}: give the nodes to watch as names or patterns, not {self.nodes!r}"
            )
        takes_any_test = own != ("param",) and self.condition is not Condition.IS_OVERFLOW
        for parameter in self.parameters:
            test = _TEST.fullmatch(parameter.name)
            is_general_test = test is not None and test[1] in _ALWAYS_KNOWN
            if parameter.name not in own and not (takes_any_test and is_general_test):
                taken = ", ".join(own) or "none"
                raise CiResultsError(
                    f"{name} has no parameter {parameter.name!r}; it takes {taken}"
                )
        if len({parameter.name for parameter in self.parameters}) < len(self.parameters):
            raise CiResultsError(f"{name}: a parameter is given twice; keep one")
        tests = [parameter for parameter in self.parameters if self.test_of(parameter)]
        if must_be_enabled:
            tests = [parameter for parameter in tests if not parameter.disabled]
        if own and not tests and self.condition is not Condition.NOT_CHANGED:
            wanted = ", ".join(filter(_TEST.fullmatch, own)) or "threshold"
            raise CiResultsError(f"{name} has no threshold, so it could never fire; give {wanted}")
        tests_percentage = any(parameter.name.startswith("range_") for parameter in tests)
        if must_be_enabled and tests_percentage and self.bounds is None:
            raise CiResultsError(
                f"{name}: a percentage needs range_start_inclusive or range_end_inclusive"
            )

    def test_of(self, parameter: HitParameter) -> tuple[str, str] | None:
        """Such as ``("abs_mean", "gt")``. None for a setting."""
        name = self.condition.name.lower() if parameter.name == "param" else parameter.name
        test = _TEST.fullmatch(name)
        return (test[1], test[2]) if test else None

    def setting(self, name: str, default: float) -> float:
        for parameter in self.parameters:
            if parameter.name == name and not parameter.disabled:
                return parameter.value
        return default

    @property
    def bounds(self) -> tuple[float, float] | None:
        enabled = (parameter.name for parameter in self.parameters if not parameter.disabled)
        if not any(name.endswith("_inclusive") for name in enabled):
            return None
        start = self.setting("range_start_inclusive", float("-inf"))
        end = self.setting("range_end_inclusive", float("inf"))
        return start, end

    @property
    def closeness(self) -> tuple[float, float] | None:
        """rtol and atol."""
        if self.condition is not Condition.NOT_CHANGED:
            return None
        return self.setting("rtol", 1e-5), self.setting("atol", 1e-8)


def _condition(given: Condition | str | int) -> Condition:
    try:
        if isinstance(given, str):
            return Condition[re.sub(r"[\s-]+", "_", given.strip().upper())]
        return Condition(given)
    except (KeyError, ValueError):
        close = nearest(str(given).upper(), Condition.__members__)
        raise CiResultsError(
            f"there is no condition {given!r}; they go from 0 to 21, or by name: {close}"
        ) from None


def _from_thresholds(
    condition: Condition, thresholds: dict[str, float]
) -> tuple[HitParameter, ...]:
    own = PARAMETERS.get(condition, ())
    tests = [name for name in own if name == "param" or _TEST.fullmatch(name)]
    if "threshold" in thresholds and len(tests) == 1 and tests[0] not in thresholds:
        thresholds[tests[0]] = thresholds.pop("threshold")
    for name, value in thresholds.items():
        if not isinstance(value, Real):
            raise CiResultsError(f"{condition.name}: {name}={value!r} is not a number")
    return tuple(
        HitParameter(
            name,
            disabled=name not in thresholds,
            value=float(thresholds.get(name, 0.0)),
            hit=False,
            actual_value=0.0,
        )
        for name in dict.fromkeys([*own, *thresholds])
    )


def by_id(watchpoints: Iterable[Watchpoint]) -> dict[int, Watchpoint]:
    numbered: dict[int, Watchpoint] = {}
    if isinstance(watchpoints, Watchpoint):
        watchpoints = [watchpoints]
    for position, watchpoint in enumerate(watchpoints, 1):
        if not isinstance(watchpoint, Watchpoint):
            raise CiResultsError(
                f"expected a list of Watchpoint objects, and found {watchpoint!r} in it"
            )
        number = position if watchpoint.id is None else watchpoint.id
        if number in numbered:
            raise CiResultsError(f"two watchpoints have the id {number}; give each its own")
        numbered[number] = watchpoint
    if not numbered:
        raise CiResultsError("there is no watchpoint to evaluate; give at least one")
    return numbered


def matching(pattern: str, names: Collection[str]) -> Sequence[str]:
    """A name with brackets in it is first taken as it stands."""
    return [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]


def nearest(name: str, names: Iterable[str]) -> str:
    return ", ".join(difflib.get_close_matches(name, list(names), n=5, cutoff=0)) or "none"

"""Why a flaky case may not be quarantined all the same. An entry must hide nothing but flakes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from .evidence import CaseEvidence, Evidence, Failure
from .records import Flaky

CHANCE_OF_ONE_PLACE = 0.05  # that the later flakes fall where the first did


def doubt_in_leg(
    evidence: Evidence, case: CaseEvidence, flakes: Sequence[Failure], named_since: int
) -> str:
    """``named_since`` is the round in which it got its present name."""
    if flakes[-1].round < named_since:
        return "it has not flaked under this name"
    passes = Counter(scope for point in case.passes for scope in evidence.scopes_of[point.place])
    for scope in set(flakes[0].scopes).intersection(*(flake.scopes for flake in flakes)):
        share = (passes[scope] + len(flakes)) / (passes[None] + len(flakes))
        if share ** (len(flakes) - 1) < CHANCE_OF_ONE_PLACE:
            return f"it has failed only on one {'host' if isinstance(scope, str) else 'device'}"
    return ""


class Failing:
    """The cases whose latest verdict is a failure, which may be the first of a break.

    One quarantine file serves all legs. Its entry for a case also covers that case's parameters,
    and from a bare CSV the file in any folder.
    """

    def __init__(self) -> None:
        self._by_entry: dict[str, tuple[str, str]] = {}

    def add(self, leg: str, tests: Iterable[str]) -> None:
        for test in tests:
            name = _short_name(test)
            self._by_entry[name] = (leg, test)
            for border in re.finditer(r"::|\[", name):
                self._by_entry.setdefault(name[: border.start()], (leg, test))

    def withhold(self, case: Flaky) -> Flaky:
        if _short_name(case.test) not in self._by_entry:
            return case
        leg, test = self._by_entry[_short_name(case.test)]
        subject = "it" if test == case.test else test
        where = "" if leg == case.leg else f" in {leg}"
        return replace(case, withheld=f"{subject} has failed its latest run{where}")


def _short_name(test: str) -> str:
    file, _, name = test.partition("::")
    return f"{PurePosixPath(file).name.removesuffix('.py')}::{name}"

"""Putting cases from different files on one clock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from .records import Case, Run


class Timeline:
    """A bare CSV has no time zone. It is taken to have that of the journals beside it."""

    def __init__(self, runs: Iterable[Run]) -> None:
        offsets = Counter(run.utc_offset for run in runs)
        self.utc_offset = offsets.most_common(1)[0][0] if offsets else 0

    def start(self, case: Case) -> float:
        return case.start - self.utc_offset if case.utc_offset is None else case.start

    def end(self, case: Case) -> float:
        if case.utc_offset is not None:
            return case.end
        # Its times are cut to whole seconds, and TimeCost is not.
        ends_with_its_cost = case.end - case.start - case.seconds < 1
        return (case.start + case.seconds if ends_with_its_cost else case.end) - self.utc_offset

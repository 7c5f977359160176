"""Putting cases from different files on one clock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter

from .records import Case, Run

Stretch = tuple[float, float]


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

    def span(self, cases: Sequence[Case]) -> Stretch:
        """From the first start to the last end. The cases are all bare, or all of journals."""
        if cases[0].utc_offset is None:
            return min(map(self.start, cases)), max(map(self.end, cases))
        return min(map(attrgetter("start"), cases)), max(map(attrgetter("end"), cases))

    def stretches(self, runs: Sequence[Run], bare: Sequence[Case]) -> list[Stretch]:
        """The times in which a leg was at work, in order. The pauses between its pytest calls are not among them."""
        spans = [self.span(bare)] if bare else []
        for run in filter(lambda run: run.cases, runs):
            if not run.resumes:
                spans.append(self.span(run.cases))
                continue
            stays = [stay for case in run.cases for stay in case.stays]
            if own := [stay for stay in stays if stay.end >= run.start]:
                spans.append(
                    (max(min(stay.start for stay in own), run.start), max(stay.end for stay in own))
                )
            # When the earlier calls began and ended is not kept, only when their cases did.
            spans += [(stay.start, stay.end) for stay in stays if stay.end < run.start]
        joined: list[Stretch] = []
        for start, end in sorted((start, max(start, end)) for start, end in spans):
            if joined and start <= joined[-1][1]:
                start, end = joined[-1][0], max(joined.pop()[1], end)
            joined.append((start, end))
        return joined

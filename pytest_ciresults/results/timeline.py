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
        """The times in which a leg was at work, in order, without the pauses between its runs."""
        spans = [self.span(bare)] if bare else []
        for run in runs:
            cases = (*run.cases, *run.unended)
            if run.resumes:
                spans += _spans_of_resuming(run, cases)
            elif cases:
                spans.append(self.span(cases))
        joined: list[Stretch] = []
        for start, end in sorted((start, max(start, end)) for start, end in spans):
            if joined and start <= joined[-1][1]:
                last_start, last_end = joined[-1]
                joined[-1] = (last_start, max(last_end, end))
            else:
                joined.append((start, end))
        return joined


def _spans_of_resuming(run: Run, cases: Sequence[Case]) -> list[Stretch]:
    stays = [stay for case in cases for stay in case.stays]
    # When the earlier runs began and ended is not kept, only when their cases did.
    spans = [(stay.start, stay.end) for stay in stays if stay.end < run.start]
    if own := [stay for stay in stays if stay.end >= run.start]:
        first_start = min(stay.start for stay in own)
        last_end = max(stay.end for stay in own)
        spans.append((max(first_start, run.start), last_end))
    return spans

"""Making one verdict, and one report, of what the ranks of a case have said."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pytest

from ...compat.pytest import crash_message, is_strict_xpass, is_subtest, prefix_message, skip_reason
from ...protocol.messages import Ended, Finishing
from ...results.ranks import is_echo, name_ranks
from ...util.clock import now
from ..workers import Gone

_GOLDENS = "ciresults_goldens"  # the attribute in which a report carries its golden checks


@dataclass(eq=False)
class Outcome:
    """What is known of one rank."""

    rank: int
    reports: list[pytest.TestReport] = field(default_factory=list)
    ended: Ended | None = None
    finishing: Finishing | None = None
    gone: Gone | None = None
    has_died: bool = False
    """Whether its process ended before its case, by no doing of ours and with no failure before that."""
    trouble_at: float | None = None
    """When we heard that it had stopped taking part."""
    skipped_at: float | None = None
    """When we heard that it had skipped the case."""

    def add(self, report: pytest.TestReport) -> None:
        self.reports.append(report)
        has_given_up = report.failed or (report.skipped and hasattr(report, "wasxfail"))
        if (
            has_given_up
            and self.trouble_at is None
            and not (is_subtest(report) or is_strict_xpass(report))
        ):
            self.trouble_at = now()
        if (
            report.skipped
            and report.when != "teardown"
            and not (has_given_up or is_subtest(report))
        ):
            self.skipped_at = now()

    def note_end(self, gone: Gone, was_ended_by_us: bool) -> None:
        self.gone = gone
        if not (self.ended or was_ended_by_us) and self.trouble_at is None:
            self.has_died, self.trouble_at = True, now()

    @property
    def has_failed_by_itself(self) -> bool:
        return self.has_died or bool(self.failure and not is_echo(crash_message(self.failure)))

    @property
    def has_left_body(self) -> bool:
        return any(
            not is_subtest(each) and (each.when != "setup" or not each.passed)
            for each in self.reports
        )

    @property
    def failure(self) -> pytest.TestReport | None:
        return next(
            (each for each in self.reports if each.failed and not is_strict_xpass(each)), None
        )

    @property
    def seconds(self) -> float:
        return sum(each.duration for each in self.reports if not is_subtest(each))

    def describe(self) -> str:
        if self.gone and self.has_died:
            return self.gone.postmortem.describe()
        if self.failure:
            return crash_message(self.failure)
        if skip := next(
            (each for each in self.reports if each.skipped and not is_subtest(each)), None
        ):
            return (
                "failed as expected"
                if hasattr(skip, "wasxfail")
                else f"skipped: {skip_reason(skip)}"
            )
        if self.has_left_body:
            return "passed"
        assert self.gone
        return "\n\n".join(["ended while it was still running", *self.gone.postmortem.evidence()])


def first_to_skip(outcomes: Sequence[Outcome]) -> Outcome | None:
    times = {each: each.skipped_at for each in outcomes if each.skipped_at is not None}
    return min(times, key=times.__getitem__, default=None)


def blame_skip(skipper: Outcome, waiting: Sequence[Outcome], their_fate: str) -> None:
    """Turn a rank's skip into an error in its setup, which makes it the leader."""
    skip = next(each for each in skipper.reports if each.skipped and not is_subtest(each))
    skip.longrepr = (
        f"the ranks disagreed: this one skipped ({skip_reason(skip)}), and {name_ranks(each.rank for each in waiting)} "
        f"did not, and {their_fate}. Skip on all ranks, or on none"
    )
    skip.outcome = "failed"
    skip.when = "setup"
    skipper.reports = [skip, *(each for each in skipper.reports if each.when == "teardown")]
    skipper.trouble_at = skipper.skipped_at


def blame_skip_for_lost_peers(outcomes: Sequence[Outcome]) -> None:
    """Some backends notice that a rank has skipped and gone. Their error hides the cause."""
    skipper = first_to_skip(outcomes)
    abandoned = [each for each in outcomes if each.failure and each.skipped_at is None]
    if skipper and abandoned and not any(each.has_failed_by_itself for each in outcomes):
        blame_skip(skipper, abandoned, "lost the connection to it")


def leader_of(outcomes: Sequence[Outcome]) -> Outcome | None:
    """The rank whose result is the case's. None if the ranks were ended before any had one."""
    failed = [each for each in outcomes if each.failure or each.has_died]
    causes = [
        each for each in failed if not (each.failure and is_echo(crash_message(each.failure)))
    ] or failed
    if causes:
        first = min(causes, key=lambda each: each.trouble_at or now())
        if (
            first.gone and first.has_died and first.gone.postmortem.timed_out
        ):  # they all ran out of time together
            return next(
                each
                for each in causes
                if each.gone and each.has_died and each.gone.postmortem.timed_out
            )
        # A report takes a while to write, so the ranks' own clock tells better than ours which failure came first.
        stops = {each: each.failure.stop for each in causes if each.failure}
        return first if first.has_died else min(stops, key=stops.__getitem__)
    if expected := [each for each in outcomes if each.trouble_at is not None]:
        return expected[0]
    if not all(each.ended for each in outcomes):
        return None
    ran = [
        each
        for each in outcomes
        if any(report.when == "call" and not report.skipped for report in each.reports)
    ]
    return (ran or outcomes)[0]


def as_one_report_list(
    leader: Outcome, outcomes: Sequence[Outcome], seconds: float
) -> list[pytest.TestReport]:
    """The leader's reports, with the time of the slowest rank and the output of all."""
    reports, others = leader.reports, [each for each in outcomes if each is not leader]
    last = next(each for each in reversed(reports) if each.when != "teardown")
    longest = max(each.seconds if each.ended else seconds for each in outcomes)
    last.duration += longest - leader.seconds
    if reports[-1].when != "teardown":  # it hung there, and was ended
        reports.append(
            pytest.TestReport(
                last.nodeid, last.location, {}, "passed", None, "teardown", duration=1e-6
            )
        )
    sections = [
        (f"{title} (rank {other.rank})", text)
        for other in others
        if other.reports
        for title, text in other.reports[-1].sections
    ]
    _add_golden_checks(reports, others)
    if (failure := leader.failure) and others:
        prefix_message(failure, f"rank {leader.rank}: ")
        path, line, name = failure.location
        failure.location = (path, line, f"{name}: rank {leader.rank} failed first")
        sections[:0] = _accounts_of(others)
    elif hasattr(last, "wasxfail") and (
        cut_short := [each.rank for each in others if not each.has_left_body]
    ):
        vars(last)["wasxfail"] += (
            f" ({name_ranks(cut_short)} had not finished, and had to be ended)"
        )
    for report in reports[reports.index(last) :]:
        report.sections = [*report.sections, *sections]
    return reports


def _add_golden_checks(reports: Sequence[pytest.TestReport], others: Sequence[Outcome]) -> None:
    """The first rank to check a golden speaks for it, so a rank may have goldens of its own."""
    notes = [vars(each)[_GOLDENS] for each in reports if _GOLDENS in vars(each)]
    for other in others if notes else ():
        known = {check[0] for note in notes for check in note["checks"]}
        theirs = (
            check
            for each in other.reports
            for check in vars(each).get(_GOLDENS, {}).get("checks", ())
        )
        notes[-1]["checks"] += [check for check in theirs if check[0] not in known]


def as_one_death(outcomes: Sequence[Outcome], in_case: bool) -> tuple[Outcome, Gone]:
    """Once all are gone: the rank whose end speaks for all, and that end."""
    ends = {each: each.gone for each in outcomes if each.gone}
    if in_case and (leader := leader_of(outcomes)):
        others = [
            f"{who}: {what}"
            for who, what in _accounts_of([each for each in outcomes if each is not leader])
        ]
        postmortem = ends[leader].postmortem._replace(
            heading=f"rank {leader.rank}: ", appendix=tuple(others)
        )
        return leader, ends[leader]._replace(postmortem=postmortem)
    # A rank that we have ended says nothing of the run.
    candidates = [
        each for each in outcomes if each.has_died or (each.ended and each.finishing)
    ] or outcomes
    speaker = min(candidates, key=lambda each: ends[each].postmortem.is_clean_exit)
    return speaker, ends[speaker]


def _accounts_of(outcomes: Sequence[Outcome]) -> Iterator[tuple[str, str]]:
    """Who, and what became of them. Ranks that wait in one collective have one stack."""
    ranks_by_account = defaultdict(list)
    for outcome in outcomes:
        ranks_by_account[outcome.describe()].append(outcome.rank)
    return ((name_ranks(ranks), account) for account, ranks in ranks_by_account.items())

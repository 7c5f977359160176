"""Between pytest's report objects and the plain facts that the state machine works with."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable

import pytest
from msgspec.structs import replace

from ..compat.pytest import (
    crash_message,
    is_strict_xpass,
    is_subtest,
    prefix_message,
    skip_reason,
    subtest_name,
    traceback_places,
)
from ..protocol.reports import ORDINARY_SKIP, QUARANTINED, SHARED_TEARDOWNS, excuse, has_failed
from ..results.rank_results import name_ranks
from .state.events import CrashOffered, RanksJoined
from .state.report import Report

if TYPE_CHECKING:
    from ..compat.xdist import Node
    from .state.actions import JoinRanks, OfferCrash

# Set on a report that stands for the death of a process, to "crash" or "timeout".
RESULT_OF_DEATH = "ciresults_result"

_PHASES = ("setup", "call", "teardown")
_GOLDENS = "ciresults_goldens"  # the attribute in which a report carries its golden checks


def facts_of(report: pytest.TestReport, time: float) -> Report:
    xfail = getattr(report, "wasxfail", None)
    subtest = subtest_name(report) if is_subtest(report) else None
    when = report.when or "call"
    facts = Report(
        when, report.outcome, report.duration, time, report, report.user_properties, xfail, subtest
    )
    if report.outcome == "passed":
        return facts
    is_plain_skip = xfail is None and not has_failed(report)
    facts = replace(
        facts,
        message=skip_reason(report) if is_plain_skip else crash_message(report),
        places=list(traceback_places(report)),
        shared_teardowns=getattr(report, SHARED_TEARDOWNS, ()),
        stop=report.stop,
        is_ordinary_skip=hasattr(report, ORDINARY_SKIP),
        is_strict_xpass=is_strict_xpass(report),
        is_excused=hasattr(report, QUARANTINED),
    )
    if report.when in _PHASES and not hasattr(report, RESULT_OF_DEATH):
        return facts
    # pytest-forked tells of a crash with a phase of its own, and of an expected one with a skip.
    if not has_failed(report):
        return replace(facts, cut="xfail", message=xfail or "")
    result: Any = getattr(report, RESULT_OF_DEATH, "crash")
    return replace(facts, cut=result, message=str(report.longrepr))


def with_changes(facts: Report) -> pytest.TestReport:
    """pytest's own object, as the state machine has left its facts."""
    report: pytest.TestReport = facts.source
    report.duration = facts.duration
    if facts.is_rewritten:
        vars(report).pop("wasxfail", None)
        vars(report).update(outcome="failed", when=facts.when, longrepr=facts.message)
    if facts.is_excused:
        excuse(report)
    return report


# ---- Crashes ----


def offer_crash(
    config: pytest.Config, offer: OfferCrash, node: Node, run_again: Callable[[], None]
) -> CrashOffered:
    """``run_again`` raises NotImplementedError where the case cannot be handed out again."""
    facts = offer.report
    when: Any = facts.when
    report = pytest.TestReport(
        offer.nodeid, offer.location, {}, "failed", facts.message, when, duration=facts.duration
    )
    setattr(report, RESULT_OF_DEATH, facts.cut)
    if node is not None:
        vars(report)["node"] = node
    request = _RerunRequest(config, run_again if offer.may_rerun else None)
    config.hook.pytest_handlecrashitem(crashitem=report.nodeid, report=report, sched=request)
    if str(report.outcome) == "rerun" and not request.was_made:
        report.outcome = "failed"
    reports = [report]
    # Many reporters write a case only once they have heard of its teardown. A rerun's is to come.
    if report.failed and report.when != "teardown":
        teardown = copy.copy(report)
        vars(teardown).update(when="teardown", outcome="passed", longrepr=None, duration=0.0)
        reports.append(teardown)
    return CrashOffered([facts_of(made, facts.time) for made in reports], request.was_made)


class _RerunRequest:
    """What ``pytest_handlecrashitem`` takes for a scheduler. pytest-rerunfailures uses it."""

    def __init__(self, config: pytest.Config, run_again: Callable[[], None] | None) -> None:
        self.config = config
        self.was_made = False
        self._run_again = run_again

    def mark_test_pending(self, nodeid: str) -> None:
        with suppress(NotImplementedError):  # older releases of that plugin let it end the run
            if self._run_again:
                self._run_again()
                self.was_made = True


# ---- Ranks ----


def join_ranks(join: JoinRanks, time: float) -> RanksJoined:
    """The leader's reports, with the time of the slowest rank and the output of all."""
    others = {rank: list(map(with_changes, own)) for rank, own in join.reports.items()}
    reports = others.pop(join.leader)
    last = next(report for report in reversed(reports) if report.when != "teardown")
    last.duration += join.extra_seconds
    if reports[-1].when != "teardown":  # it hung there, and was ended
        where = (last.nodeid, last.location)
        reports.append(pytest.TestReport(*where, {}, "passed", None, "teardown", duration=1e-6))
    sections = list(join.accounts)
    for rank, own in others.items():
        if own:
            sections += [(f"{title} (rank {rank})", text) for title, text in own[-1].sections]
    for report in reports[reports.index(last) :]:
        report.sections = [*report.sections, *sections]
    _add_golden_checks(reports, list(others.values()))
    if join.accounts:
        failure = next(each for each in reports if each.failed and not is_strict_xpass(each))
        prefix_message(failure, f"rank {join.leader}: ")
        path, line, name = failure.location
        failure.location = (path, line, f"{name}: rank {join.leader} failed first")
    elif hasattr(last, "wasxfail") and join.cut_short:
        ranks = name_ranks(join.cut_short)
        vars(last)["wasxfail"] += f" ({ranks} had not finished, and had to be ended)"
    return RanksJoined([facts_of(report, time) for report in reports])


def _add_golden_checks(
    reports: Sequence[pytest.TestReport], others: Sequence[Sequence[pytest.TestReport]]
) -> None:
    """The first rank to check a golden speaks for it, so a rank may have goldens of its own."""
    notes = _golden_notes(reports)
    if not notes:
        return
    for other in others:
        known = {check[0] for note in notes for check in note["checks"]}
        for note in _golden_notes(other):
            notes[-1]["checks"] += [check for check in note["checks"] if check[0] not in known]


def _golden_notes(reports: Sequence[pytest.TestReport]) -> list[Any]:
    return [getattr(report, _GOLDENS) for report in reports if hasattr(report, _GOLDENS)]

"""Cases that a later run did again, as when the files of both attempts at a CI job are kept."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..util.text import counted, one_line
from .ci_job import CiJob
from .load import Leg, Results
from .records import Case, Run
from .timeline import Timeline


@dataclass
class _Call:
    """A run, or the bare rows of a leg."""

    leg: Leg
    run: Run | None
    cases: Sequence[Case]
    start: float
    end: float
    replaced: set[int] = field(default_factory=set)
    """The positions of those cases that a later call did again."""
    later: list[_Call] = field(default_factory=list)
    """The calls of the same job that began after its end."""

    @property
    def job(self) -> CiJob | None:
        return CiJob.of(self.run) if self.run else None

    @property
    def is_cut_short(self) -> bool:
        return self.run is not None and (
            self.run.exit_status not in (0, 1) or bool(self.run.unreached)
        )


def _calls(results: Results) -> Iterator[_Call]:
    timeline = Timeline(run for leg in results.legs for run in leg.runs)
    for leg in results.legs:
        yield from (_Call(leg, run, run.cases, run.start, run.last_heard) for run in leg.runs)
        if bare := leg.bare:
            yield _Call(leg, None, bare, *timeline.span(bare))


def _with_repeats(results: Results) -> list[_Call]:
    """All calls, each marked with what later ones did again. None if there is only one."""
    runs = sum(len(leg.runs) for leg in results.legs)
    bare_legs = sum(1 for leg in results.legs if leg.bare)
    if runs + bare_legs < 2:
        return []
    calls = list(_calls(results))
    by_job = defaultdict(list)
    for call in calls:
        by_job[call.job].append(call)
    for group in by_job.values():
        if len(group) > 1:
            _mark_repeats(group)
    return calls


def _mark_repeats(group: Sequence[_Call]) -> None:
    """Go through the calls of one job from the latest, noting which one last ran each test."""
    last_seen: dict[tuple[str, str], _Call] = {}
    last_judged: dict[tuple[str, str], _Call] = {}
    for call in sorted(group, key=lambda call: -call.start):
        call.later = [other for other in group if other is not call and other.start >= call.end]
        for position, case in enumerate(call.cases):
            # A skip says nothing of whether a failure has gone.
            latest = last_judged if case.failed else last_seen
            later = latest.get((case.env_type, case.test))
            if later and later.start >= call.end:
                call.replaced.add(position)
        for case in call.cases:
            if case.result == "interrupted":
                continue
            # Any case of a file shows that the file can be collected again.
            for name in (case.test, case.test.partition("::")[0]):
                last_seen.setdefault((case.env_type, name), call)
                if case.result != "skip":
                    last_judged.setdefault((case.env_type, name), call)


def notes_on_repeats(results: Results) -> Iterator[str]:
    if calls := [call for call in _with_repeats(results) if call.replaced]:
        tests = {call.cases[position].test for call in calls for position in call.replaced}
        yield one_line(
            f"{counted(len(tests), 'case')} ran more than once (first in {_legs_of(calls)}), "
            "and every time counts. If the later runs replace the earlier ones, pass --only-last"
        )


def _legs_of(calls: Sequence[_Call]) -> str:
    legs = list(dict.fromkeys(call.leg.name for call in calls))
    if len(legs) > 4:
        legs[4:] = ["..."]
    return "; ".join(legs)


def only_last(results: Results) -> Results:
    """Without the rows and unfinished runs that a later run of the same job has done again."""
    outcomes = [(call, _what_stands(call)) for call in _with_repeats(results)]
    changed = [call for call, kept in outcomes if kept is not call]
    if not changed:
        return results
    legs = []
    for leg in results.legs:
        own = [kept for call, kept in outcomes if call.leg is leg]
        standing = [call for call in own if call]
        if standing or not own:
            cases = tuple(case for call in standing for case in call.cases)
            runs = tuple(call.run for call in standing if call.run)
            legs.append(replace(leg, cases=cases, runs=runs))
    rows = [call.cases[position] for call in changed for position in call.replaced]
    replaced = f"{counted(len(rows), 'row')} ({sum(row.failed for row in rows)} failed)"
    if unfinished := sum(call.is_cut_short and kept is None for call, kept in outcomes):
        replaced += f" and {counted(unfinished, 'unfinished run')}"
    note = one_line(f"later runs replace {replaced} in {_legs_of(changed)}")
    return replace(results, legs=tuple(legs), notes=(*results.notes, note))


def _what_stands(call: _Call) -> _Call | None:
    """The call without its replaced cases. None if all of it has been done again."""
    run = call.run
    cases = tuple(case for position, case in enumerate(call.cases) if position not in call.replaced)
    if not cases:
        if run and call.is_cut_short:
            if _is_done_again(run, call.later):
                return None
        elif call.replaced:
            return None
    if not call.replaced:
        return call
    if run:
        had_failures = run.exit_status == 1 and any(case.fails_gate for case in call.cases)
        is_mended = had_failures and not any(case.fails_gate for case in cases)
        run = replace(run, cases=cases, exit_status=0 if is_mended else run.exit_status)
    return replace(call, cases=cases, run=run)


def _is_done_again(run: Run, later: Sequence[_Call]) -> bool:
    """Whether a later run seems to have had the same selection, and has finished.

    That cannot be known for certain, as a journal does not name the cases that never began.
    """
    running = {start.nodeid for start in run.running}
    begun = {case.test for case in run.cases if case.name} | running
    files = {case.test for case in run.cases if not case.name}  # which could not be collected
    env_types = {case.env_type for case in run.cases} | {start.env_type for start in run.running}
    for call in later:
        if call.run is None or call.is_cut_short:
            continue
        own = [case for case in call.cases if case.env_type in env_types]
        done = {case.test for case in own if not (case.result == "skip" and case.test in running)}
        if files:  # once they can be collected, the selection has more cases
            is_as_large = len(done) > (run.selected or 0)
        else:
            is_as_large = call.run.selected == run.selected
        if (begun or files) and begun <= done and is_as_large:
            return True
    return False

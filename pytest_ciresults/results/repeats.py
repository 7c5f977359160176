"""Cases that a later run did again, as when a CI job is run again and the files of both attempts are kept."""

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
    if sum(len(leg.runs) + bool(leg.bare) for leg in results.legs) < 2:
        return []
    calls, by_job = list(_calls(results)), defaultdict(list)
    for call in calls:
        by_job[call.job].append(call)
    for group in filter(lambda group: len(group) > 1, by_job.values()):
        last_seen: dict[tuple[str, str], _Call] = {}
        last_judged: dict[tuple[str, str], _Call] = {}
        for call in sorted(group, key=lambda call: -call.start):
            call.later = [each for each in group if each is not call and each.start >= call.end]
            for position, case in enumerate(call.cases):
                # A skip says nothing of whether a failure has gone.
                later = (last_judged if case.failed else last_seen).get((case.env_type, case.test))
                if later and later.start >= call.end:
                    call.replaced.add(position)
            for case in filter(lambda case: case.result != "interrupted", call.cases):
                # Any case of a file shows that the file can be collected again.
                for name in (case.test, case.test.partition("::")[0]):
                    last_seen.setdefault((case.env_type, name), call)
                    if case.result != "skip":
                        last_judged.setdefault((case.env_type, name), call)
    return calls


def notes_on_repeats(results: Results) -> Iterator[str]:
    if calls := [call for call in _with_repeats(results) if call.replaced]:
        tests = {call.cases[position].test for call in calls for position in call.replaced}
        yield one_line(
            f"{counted(len(tests), 'case')} ran more than once (first in {_legs_of(calls)}), "
            "and every time counts. If the later runs replace the earlier ones, pass --only-last"
        )


def _legs_of(calls: Sequence[_Call]) -> str:
    legs = list(dict.fromkeys(call.leg.name for call in calls))
    return "; ".join(legs[:4]) + "; ..." * (len(legs) > 4)


def only_last(results: Results) -> Results:
    """Without the rows, and the unfinished runs, that a later run of the same job has done again."""
    outcomes = [(call, _what_stands(call)) for call in _with_repeats(results)]
    changed = [call for call, kept in outcomes if kept is not call]
    if not changed:
        return results
    legs = []
    for leg in results.legs:
        own = [kept for call, kept in outcomes if call.leg is leg]
        if (standing := list(filter(None, own))) or not own:
            cases = tuple(case for call in standing for case in call.cases)
            legs.append(
                replace(leg, cases=cases, runs=tuple(call.run for call in standing if call.run))
            )
    rows = [call.cases[position] for call in changed for position in call.replaced]
    unfinished = sum(call.is_cut_short and kept is None for call, kept in outcomes)
    note = one_line(
        f"later runs replace {counted(len(rows), 'row')} ({sum(row.failed for row in rows)} failed)"
        + f" and {counted(unfinished, 'unfinished run')}" * bool(unfinished)
        + f" in {_legs_of(changed)}"
    )
    return replace(results, legs=tuple(legs), notes=(*results.notes, note))


def _what_stands(call: _Call) -> _Call | None:
    cases, run = (
        tuple(case for position, case in enumerate(call.cases) if position not in call.replaced),
        call.run,
    )
    if not cases and (
        _is_done_again(run, call.later) if run and call.is_cut_short else call.replaced
    ):
        return None
    if not call.replaced:
        return call
    if run:
        had_failures = run.exit_status == 1 and any(case.fails_gate for case in call.cases)
        is_mended = had_failures and not any(case.fails_gate for case in cases)
        run = replace(run, cases=cases, exit_status=0 if is_mended else run.exit_status)
    return replace(call, cases=cases, run=run)


def _is_done_again(run: Run, later: Sequence[_Call]) -> bool:
    """A journal does not name the cases that never began. So a later run must look like the same selection."""
    begun = {case.test for case in run.cases if case.name} | {each.nodeid for each in run.running}
    running = {each.nodeid for each in run.running}
    files = {case.test for case in run.cases if not case.name}
    env_types = {case.env_type for case in run.cases} | {each.env_type for each in run.running}
    for call in later:
        if call.run is None or call.is_cut_short:
            continue
        own = [case for case in call.cases if case.env_type in env_types]
        done = {case.test for case in own if not (case.result == "skip" and case.test in running)}
        # Once its files can be collected, a selection has more cases.
        is_as_large = (
            len(done) > (run.selected or 0) if files else call.run.selected == run.selected
        )
        if (begun or files) and begun <= done and is_as_large:
            return True
    return False

"""Cases that a later run did again, as when a CI job is run again and the files of both attempts are kept."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..util.text import counted, one_line
from .legs import Leg, Results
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
    repeated: set[str] = field(default_factory=set)
    """Those of its tests that a later call has too."""
    later_legs: dict[str, None] = field(default_factory=dict)
    later_selected: int = 0


def _calls(results: Results) -> Iterator[_Call]:
    timeline = Timeline(run for leg in results.legs for run in leg.runs)
    for leg in results.legs:
        yield from (_Call(leg, run, run.cases, run.start, run.last_heard) for run in leg.runs)
        if bare := leg.bare:
            yield _Call(leg, None, bare, *timeline.span(bare))


def _with_repeats(results: Results) -> list[_Call]:
    """A call repeats one that had ended before it began, and had the same label, Env Type and Python."""
    if len(results.legs) == 1 and len(results.legs[0].runs) + bool(results.legs[0].bare) < 2:
        return []
    calls, alike = list(_calls(results)), defaultdict(list)
    for call in filter(lambda call: call.cases, calls):
        python = call.run and call.run.versions.get("python", "").rpartition(".")[0]
        alike[call.run and call.run.label, call.cases[0].env_type, python].append(call)
    for group in filter(lambda group: len(group) > 1, alike.values()):
        last_with: dict[str, _Call] = {}
        for call in sorted(group, key=lambda call: -call.start):
            for case in call.cases:
                later = last_with.setdefault(case.test, call)
                if later is not call and later.start >= call.end:
                    call.repeated.add(case.test)
                    call.later_legs[later.leg.name] = None
                    call.later_selected = max(call.later_selected, (later.run and later.run.selected) or 0)
    return calls


def notes_on_repeats(results: Results) -> Iterator[str]:
    if calls := [call for call in _with_repeats(results) if call.repeated]:
        tests = set[str]().union(*(call.repeated for call in calls))
        legs = list(dict.fromkeys(name for call in calls for name in (call.leg.name, *call.later_legs)))
        yield one_line(
            f"{counted(len(tests), 'case')} ran more than once (in {'; '.join(legs[:4])}{'; ...' * (len(legs) > 4)}), "
            "and every time counts. If the later runs replace the earlier ones, pass --only-last"
        )


def only_last(results: Results) -> Results:
    calls = _with_repeats(results)
    if not any(call.repeated for call in calls):
        return results
    legs = []
    for leg in results.legs:
        own = [call for call in calls if call.leg is leg]
        kept = [each for each in map(_what_stands, own) if each]
        cases = tuple(case for call in kept for case in call.cases)
        if kept or not own:
            legs.append(Leg(leg.name, cases, tuple(call.run for call in kept if call.run)))
    return replace(results, legs=tuple(legs))


def _what_stands(call: _Call) -> _Call | None:
    """A run that was cut short goes only if a later one set out to do as much."""
    if not call.repeated:
        return call
    cases, run = tuple(case for case in call.cases if case.test not in call.repeated), call.run
    if not cases and (run is None or call.later_selected >= (run.selected or 0)):
        return None
    if run:
        had_failures = run.exit_status == 1 and any(case.fails_gate for case in call.cases)
        is_mended = had_failures and not any(case.fails_gate for case in cases)
        run = replace(run, cases=cases, exit_status=0 if is_mended else run.exit_status)
    return replace(call, cases=cases, run=run)

"""The reasons for which a set of results is not green."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..results.legs import Leg, Results
from ..results.records import Run
from ..results.result_file import describe_unfinished
from ..text import counted

_NO_TESTS = 5
_EXIT_WORDS = {2: "was interrupted", 3: "ended with an internal error", 4: "was called wrongly", 5: "found no test"}


def leg_problems(leg: Leg) -> Iterator[str]:
    """Besides its failing cases."""
    yield from dict.fromkeys(filter(None, (_run_problem(run, leg) for run in leg.runs)))


def _run_problem(run: Run, leg: Leg) -> str | None:
    if run.exit_status is None:
        return describe_unfinished(run)
    if run.unreached:
        return f"the run did not finish: {counted(run.unreached, 'selected case')} never began"
    if run.exit_status == 0 or (run.exit_status == 1 and any(case.failed for case in run.cases)):
        return None
    if run.exit_status == _NO_TESTS and leg.cases:  # one call of many, with nothing at its level
        return None
    return f"pytest {_EXIT_WORDS.get(run.exit_status, 'failed outside any case')} (exit status {run.exit_status})"


def damage(results: Results) -> Iterator[str]:
    """Faults of the files themselves. Each leg tells of its own unfinished runs."""
    for finding in results.findings:
        if finding.severity == "error" and finding.kind != "unfinished":
            yield f"{finding.path}:{finding.line}: {finding.message}"


def incompleteness(results: Results) -> list[str]:
    """Why the cases at hand are not the whole story."""
    return [*(f"{leg.name}: {problem}" for leg in results.legs for problem in leg_problems(leg)), *damage(results)]


def matrix_problems(results: Results, passed: int, min_passed: int, expect: Sequence[str]) -> Iterator[str]:
    """What only a look at all legs together can see."""
    names = {name for leg in results.legs for name in (leg.name, leg.name.removesuffix(".csv"))}
    yield from (f"the expected leg {label} is missing" for label in expect if label not in names)
    yield from _shard_problems(results)
    if not any(leg.cases for leg in results.legs):
        yield "there are no results"
    elif passed < min_passed:
        yield f"{counted(passed, 'case')} passed, fewer than the {min_passed} required"


def _shard_problems(results: Results) -> Iterator[str]:
    splits: defaultdict[tuple[int, str], defaultdict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for leg in results.legs:
        for shard in filter(None, (run.shard for run in leg.runs)):
            splits[shard.parts, shard.digest][leg.name].add(shard.part)
    incomplete = 0
    for (parts, _), by_leg in splits.items():
        # A label on several parts names a leg that runs the whole split. Otherwise each part has its own.
        shares_labels = any(len(own) > 1 for own in by_leg.values())
        wholes = by_leg.items() if shares_labels else [(", ".join(by_leg), set().union(*by_leg.values()))]
        gaps = [(name, sorted(set(range(1, parts + 1)) - present)) for name, present in wholes if len(present) < parts]
        incomplete += bool(gaps)
        for name, missing in gaps:
            listed = ", ".join(f"{part}/{parts}" for part in missing[:10]) + ", ..." * (len(missing) > 10)
            yield f"missing shard {listed} (beside {name})"
    if incomplete and len(splits) > 1:
        yield "the shards are of different splits; give every shard the same tests and the same --ci-history"

"""The reasons for which a set of results is not green."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..results.ci_job import CiJob
from ..results.load import Leg, Results
from ..results.records import Run
from ..results.result_file import describe_unfinished
from ..util.errors import CiResultsError
from ..util.text import counted

MOST_LISTED_SHARDS = 10

_NO_TESTS = 5
_EXIT_WORDS = {
    2: "was interrupted",
    3: "ended with an internal error",
    4: "was called wrongly",
    5: "found no test",
}


def leg_problems(leg: Leg) -> Iterator[str]:
    """Besides its failing cases."""
    if not (leg.runs or leg.cases):
        yield "there are no rows"
    yield from dict.fromkeys(filter(None, (_run_problem(run, leg) for run in leg.runs)))


def _run_problem(run: Run, leg: Leg) -> str | None:
    if run.exit_status is None or run.unreached:
        return describe_unfinished(run)
    if run.exit_status == 0:
        return None
    if run.exit_status == 1 and any(case.fails_gate for case in run.cases):
        return None
    if run.exit_status == _NO_TESTS and leg.cases:  # one call of many, with nothing at its level
        return None
    what = _EXIT_WORDS.get(run.exit_status, "failed outside any case")
    return f"pytest {what} (exit status {run.exit_status})"


def damage(results: Results) -> Iterator[str]:
    """Faults of the files themselves. Each leg tells of its own unfinished runs."""
    for finding in results.findings:
        if finding.is_damage:
            yield f"{finding.path}:{finding.line}: {finding.message}"


def incompleteness(results: Results) -> list[str]:
    """Why the cases at hand are not the whole story."""
    return [
        *(f"{leg.name}: {problem}" for leg in results.legs for problem in leg_problems(leg)),
        *damage(results),
    ]


def incompleteness_beside(base: Results, new: Results) -> list[str]:
    """A missing shard counts only if ``base`` is whole, so that single shards can be compared."""
    problems = incompleteness(new)
    if not any(_shard_problems(base)):
        problems += _shard_problems(new)
    return problems


def missing_legs(results: Results, expect: Sequence[str]) -> list[str]:
    names = {name for leg in results.legs for name in (leg.name, leg.name.removesuffix(".csv"))}
    return [label for label in expect if label not in names]


def matrix_problems(
    results: Results, passed: int, min_passed: int, expect: Sequence[str]
) -> Iterator[str]:
    """What only a look at all legs together can see."""
    yield from (f"the expected leg {label} is missing" for label in missing_legs(results, expect))
    yield from _shard_problems(results, expect)
    if not any(leg.cases for leg in results.legs):
        yield "there are no results"
    elif passed < min_passed:
        yield f"{counted(passed, 'case')} passed, fewer than the {min_passed} required"


def too_many_skips(results: Results, limit: int | str) -> Iterator[str]:
    """Leg by leg, so that a leg without its driver cannot hide among many good ones."""
    text = str(limit).strip()
    match = re.fullmatch(r"(?P<cases>\d+)|(?P<percent>\d+(?:\.\d+)?) ?%", text)
    if not match or float(match["percent"] or 0) > 100:
        raise CiResultsError(
            f"the most skipped cases cannot be {limit!r}; "
            "give a number such as 20, or a share such as 10%"
        )
    for leg in results.legs:
        skipped = sum(case.result == "skip" for case in leg.cases)
        total = len(leg.cases)
        allowed = int(match["cases"]) if match["cases"] else total * float(match["percent"]) / 100
        if skipped > allowed:
            yield (
                f"{leg.name}: {skipped} of {counted(total, 'case')} skipped, "
                f"more than the {text} allowed"
            )


def _shard_problems(results: Results, expect: Sequence[str] = ()) -> Iterator[str]:
    """The shards that are missing, and then the likely reasons."""
    # From the missing shards and the legs beside them, both as text, to the splits' digests.
    gaps: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    job_differences: list[str] = []
    for (count, digest), parts in _splits(results).items():
        for whole in _wholes(parts, expect):
            missing = _missing(whole, count)
            if not missing:
                continue
            legs = ", ".join(dict.fromkeys(part.leg for part in whole))
            gaps[_listed_shards(missing, count), legs].add(digest)
            for part in parts:
                if part.number in missing:
                    job_differences += part.job.differences(whole[0].job)
    for shards, legs in gaps:
        yield f"missing shard {shards} (beside {legs})"
    if job_differences:
        differences = ", or ".join(dict.fromkeys(job_differences))
        yield f"shards count towards one split only within one job, and some are {differences}"
    distinct_gaps = {shards for shards, _ in gaps}
    digests = set().union(*gaps.values())
    if len(distinct_gaps) > 1 and len(digests) > 1:
        yield (
            "the shards are of different splits; "
            "give every shard the same tests and the same --ci-history"
        )


def _listed_shards(numbers: list[int], count: int) -> str:
    listed = ", ".join(f"{number}/{count}" for number in numbers[:MOST_LISTED_SHARDS])
    return f"{listed}, ..." if len(numbers) > MOST_LISTED_SHARDS else listed


class _Part(NamedTuple):
    number: int
    leg: str
    label: str | None
    env_type: str
    job: CiJob


def _splits(results: Results) -> dict[tuple[int, str], list[_Part]]:
    """The parts at hand of each split, by its number of parts and its digest."""
    splits: defaultdict[tuple[int, str], list[_Part]] = defaultdict(list)
    for leg in results.legs:
        for run in leg.runs:
            if run.shard:
                part = _Part(
                    number=run.shard.part,
                    leg=leg.name,
                    label=run.label,
                    env_type=run.hosts[0].env_type if run.hosts else "",
                    job=CiJob.of(run).unnamed(),
                )
                splits[run.shard.parts, run.shard.digest].append(part)
    return splits


def _wholes(parts: list[_Part], expect: Sequence[str]) -> Iterable[list[_Part]]:
    """Groups of one split's parts, each of which must be complete.

    Parts of different jobs are never pooled. Parts under different labels are pooled only where
    nothing says that the labels are different legs.
    """
    # A leg with several parts runs the whole split. Otherwise each part may have a leg of its own.
    shares_legs = len(_numbers_and_legs(parts)) > len({part.leg for part in parts})
    # The hosts of one split may differ. If the labels also differ in more than a number, these are
    # two platforms.
    several_names = len({re.sub(r"\d+", "", part.label or "") for part in parts}) > 1
    groups: defaultdict[object, list[_Part]] = defaultdict(list)
    for part in parts:
        if shares_legs or part.label in expect:
            groups[part.leg, part.job].append(part)
        elif several_names:
            groups[part.env_type, part.job].append(part)
        else:
            groups[None, part.job].append(part)
    return groups.values()


def _numbers_and_legs(parts: list[_Part]) -> set[tuple[int, str]]:
    """A part that one leg ran twice is here once."""
    return {(part.number, part.leg) for part in parts}


def _missing(whole: list[_Part], count: int) -> list[int]:
    """Where two legs have one part, every part must be there twice."""
    times = Counter(number for number, _ in _numbers_and_legs(whole))
    most = max(times.values())
    return [number for number in range(1, count + 1) if times[number] < most]

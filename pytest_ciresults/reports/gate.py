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
    if run.exit_status == 0 or (
        run.exit_status == 1 and any(case.fails_gate for case in run.cases)
    ):
        return None
    if run.exit_status == _NO_TESTS and leg.cases:  # one call of many, with nothing at its level
        return None
    return f"pytest {_EXIT_WORDS.get(run.exit_status, 'failed outside any case')} (exit status {run.exit_status})"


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
    """A missing shard counts only if ``base`` is whole, so that one shard can be compared with another."""
    return incompleteness(new) + ([] if any(_shard_problems(base)) else list(_shard_problems(new)))


def matrix_problems(
    results: Results, passed: int, min_passed: int, expect: Sequence[str]
) -> Iterator[str]:
    """What only a look at all legs together can see."""
    names = {name for leg in results.legs for name in (leg.name, leg.name.removesuffix(".csv"))}
    yield from (f"the expected leg {label} is missing" for label in expect if label not in names)
    yield from _shard_problems(results, expect)
    if not any(leg.cases for leg in results.legs):
        yield "there are no results"
    elif passed < min_passed:
        yield f"{counted(passed, 'case')} passed, fewer than the {min_passed} required"


def too_many_skips(results: Results, limit: int | str) -> Iterator[str]:
    """Leg by leg, so that a leg without its driver cannot hide among many good ones."""
    if (
        not (match := re.fullmatch(r"(\d+)|(\d+(?:\.\d+)?) ?%", str(limit).strip()))
        or float(match[2] or 0) > 100
    ):
        raise CiResultsError(
            f"the most skipped cases cannot be {limit!r}; give a number such as 20, or a share such as 10%"
        )
    for leg in results.legs:
        skipped, total = sum(case.result == "skip" for case in leg.cases), len(leg.cases)
        if skipped > (int(match[1]) if match[1] else total * float(match[2]) / 100):
            yield f"{leg.name}: {skipped} of {counted(total, 'case')} skipped, more than the {match[0]} allowed"


def _shard_problems(results: Results, expect: Sequence[str] = ()) -> Iterator[str]:
    splits: defaultdict[tuple[int, str], list[_Part]] = defaultdict(list)
    for leg in results.legs:
        for run in leg.runs:
            if run.shard:
                env_type = run.hosts[0].env_type if run.hosts else ""
                part = _Part(run.shard.part, leg.name, run.label, env_type, CiJob.of(run).unnamed())
                splits[run.shard.parts, run.shard.digest].append(part)
    gaps: dict[tuple[str, str], set[str]] = {}
    other_jobs: dict[str, None] = {}
    for (count, digest), parts in splits.items():
        for whole in _wholes(parts, expect):
            if missing := _missing(whole, count):
                listed = ", ".join(f"{part}/{count}" for part in missing[:10]) + ", ..." * (
                    len(missing) > 10
                )
                gaps.setdefault(
                    (listed, ", ".join(dict.fromkeys(part.leg for part in whole))), set()
                ).add(digest)
                for part in parts:
                    if part.number in missing:
                        other_jobs.update(dict.fromkeys(part.job.differences(whole[0].job)))
    yield from (f"missing shard {listed} (beside {legs})" for listed, legs in gaps)
    if other_jobs:
        yield f"shards count towards one split only within one job, and some are {', or '.join(other_jobs)}"
    if len({listed for listed, _ in gaps}) > 1 and len(set().union(*gaps.values())) > 1:
        yield "the shards are of different splits; give every shard the same tests and the same --ci-history"


class _Part(NamedTuple):
    number: int
    leg: str
    label: str | None
    env_type: str
    job: CiJob


def _wholes(parts: list[_Part], expect: Sequence[str]) -> Iterable[list[_Part]]:
    """Groups of one split's parts, each of which must be complete.

    Parts of different jobs are never pooled. Parts under different labels are pooled only where nothing says that
    the labels are different legs.
    """
    # A leg with several parts runs the whole split. Otherwise each part may have a leg of its own.
    shares_legs = len({part[:2] for part in parts}) > len({part.leg for part in parts})
    # The hosts of one split may differ. If the labels also differ in more than a number, these are two platforms.
    several_names = len({re.sub(r"\d+", "", part.label or "") for part in parts}) > 1
    groups: defaultdict[object, list[_Part]] = defaultdict(list)
    for part in parts:
        if shares_legs or part.label in expect:
            groups[part.leg, part.job].append(part)
        else:
            groups[several_names and part.env_type, part.job].append(part)
    return groups.values()


def _missing(whole: list[_Part], count: int) -> list[int]:
    """Where two legs have one part, every part must be there twice."""
    times = Counter(number for number, _ in {part[:2] for part in whole})
    most = max(times.values())
    return [number for number in range(1, count + 1) if times[number] < most]

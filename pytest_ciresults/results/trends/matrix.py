"""Telling the jobs of a matrix apart where they have no labels."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from itertools import combinations

from ..ci_job import CiJob
from .rounds import Part


def split_matrix(leg: str, parts: list[Part]) -> dict[str, list[Part]]:
    """Jobs that ran side by side are legs of their own. One after another is an upgrade."""
    options = _options_of_matrix([part.job for part in parts if part.job])
    variants = defaultdict(list)
    for part in parts:
        variants[_variant(part.job, options) if part.job else ""].append(part)
    named = [own for name, own in variants.items() if name]
    if any(_ran_side_by_side(earlier, later) for earlier, later in combinations(named, 2)):
        return {f"{leg}, {name}" if name else leg: own for name, own in variants.items()}
    return {leg: parts} if parts else {}  # its only run may have been resumed under another name


def _ran_side_by_side(earlier: Sequence[Part], later: Sequence[Part]) -> bool:
    """Whether one job began before another's last run, or on the same commit as that."""
    last = earlier[-1]
    first = later[0]
    is_same_commit = bool(first.moment.commit) and first.moment.commit == last.moment.commit
    return first.start < last.start or is_same_commit


def _options_of_matrix(jobs: Sequence[CiJob]) -> set[str]:
    """The options in which jobs differ, but not one with a new value every night, as a seed has."""
    values: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for job in jobs:
        for name, value in job.options:
            values[name][value] += 1
    differing = {name for name, times in values.items() if max(times.values()) < len(jobs)}
    return {
        name for name in differing if len(values[name]) <= max(sum(values[name].values()) // 2, 2)
    }


def _variant(job: CiJob, options: Container[str]) -> str:
    """Only digests of the options' values are known."""
    words = [f"Python {job.python}"] if job.python else []
    if job.rootdir.strip("."):
        words.append(job.rootdir)
    words += sorted(f"{name} #{value[:4]}" for name, value in job.options if name in options)
    return ", ".join(words)

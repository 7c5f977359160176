"""Describing collected items to those who have not collected them: the planner, and a fresh process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

import pytest

from ..config.markers import Needs
from ..planning.jobs import ALL_DEVICES, Fixture, Job
from .fixtures import shared_fixtures


def jobs_of(items: Sequence[pytest.Item], needs: Mapping[pytest.Item, Needs]) -> tuple[list[Job], list[Fixture]]:
    """Without their timings. Equal jobs are one object, which keeps their message small."""

    @cache
    def job(module: str, own: Needs | None, fixtures: tuple[int, ...]) -> Job:
        if own is None:
            return Job(module, fixtures=fixtures)
        return Job(module, None, own.group, ALL_DEVICES if own.devices == "all" else own.devices or 0, fixtures)

    used, fixtures = shared_fixtures(items)
    return [job(item.nodeid.partition("::")[0], needs.get(item), own) for item, own in zip(items, used)], fixtures


def occurrences(items: Sequence[pytest.Item]) -> list[int]:
    """For each item, how many before it have the same node id."""
    seen: Counter[str] = Counter()
    numbers = []
    for item in items:
        numbers.append(seen[item.nodeid])
        seen[item.nodeid] += 1
    return numbers


def path_of(item: pytest.Item) -> str:
    root = item.config.rootpath
    return str(item.path.relative_to(root) if item.path.is_relative_to(root) else item.path)


def ungrouped_id(item: pytest.Item) -> str:
    """Up to xdist 3.8, loadgroup appends ``@group`` to node ids."""
    end = item.nodeid.rfind(f"::{item.name}@")
    return item.nodeid if end < 0 else f"{item.nodeid[:end]}::{item.name}"

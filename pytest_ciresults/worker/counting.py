"""Signs, in a collection, that a case may be different where more devices are in view."""

from __future__ import annotations

import re
import unittest
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import islice
from typing import Any

import pytest

MOST_COUNTS = 32  # of one case's parameters

_DEVICE_NAMES = re.compile(r"([a-zA-Z]+:)?[0-9]{1,4}(,[0-9]{1,4})*")  # such as cuda:1, or 0,1


def counts_in_parameters(items: Sequence[pytest.Item]) -> dict[int, int]:
    """A hash for each case with parameters.

    Their ids need not show their values, as with a list of all devices.
    """
    found = {}
    for case, item in enumerate(items):
        if isinstance(item, pytest.Function) and hasattr(item, "callspec"):
            counts = _counts_in(item.callspec.params, depth=4)
            found[case] = hash(tuple(islice(counts, MOST_COUNTS)))
    return found


def _counts_in(value: Any, depth: int) -> Iterator[int]:
    """It looks only into plain containers, since any other object may do work when asked."""
    if type(value) is int:
        yield value
    elif type(value) is str and _DEVICE_NAMES.fullmatch(value):
        yield from map(int, re.findall("[0-9]+", value))
    elif type(value) in (set, frozenset, range):
        yield len(value)
    elif isinstance(value, (list, tuple, dict)) and depth:
        yield len(value)
        members = value.values() if isinstance(value, dict) else value
        for member in islice(members, MOST_COUNTS):
            yield from _counts_in(member, depth - 1)


def uncertain_cases(items: Sequence[pytest.Item], skipped: Container[int]) -> list[int]:
    """Those that plain pytest may well not run as they stand here.

    The ``skipped`` ones are left out, as they do no harm if they begin. A false condition of
    unittest's decorators leaves no trace, so all of unittest's cases are uncertain.
    """
    lone = _with_a_lone_parameter(items)

    def is_uncertain(item: pytest.Item) -> bool:
        test_class = getattr(item, "cls", None)
        if item in lone or (test_class and issubclass(test_class, unittest.TestCase)):
            return True
        return any(mark.name in ("skipif", "xfail") for mark in item.iter_markers())

    return [case for case, item in enumerate(items) if case not in skipped and is_uncertain(item)]


def _with_a_lone_parameter(items: Sequence[pytest.Item]) -> set[pytest.Item]:
    """A list that is made from the devices has one entry in a worker that sees one."""
    cases_of = defaultdict(list)
    for item in items:
        if isinstance(item, pytest.Function) and hasattr(item, "callspec"):
            cases_of[item.parent, item.originalname].append(item)
    lone: set[pytest.Item] = set()
    for cases in cases_of.values():
        for name, value in cases[0].callspec.params.items():
            if all(case.callspec.params.get(name) is value for case in cases):
                lone.update(cases)
                break
    return lone

"""The order of cases that pytest-django needs. It sorts them, but does not expose its key."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import pytest

_ROLLS_BACK = 0
_EMPTIES_TABLES = 1
_TRANSACTIONAL_FIXTURES = frozenset(
    {"transactional_db", "django_db_reset_sequences", "live_server"}
)


def database_stages(items: Sequence[pytest.Item]) -> dict[pytest.Item, int]:
    """The stage of each case that uses the database. A lower stage must run first.

    A transactional case empties the tables, even of the rows that migrations have put there.
    """
    stages = {item: _stage_of(item) for item in items}
    return {item: stage for item, stage in stages.items() if stage is not None}


def _stage_of(item: pytest.Item) -> int | None:
    test_class = getattr(item, "cls", None)
    django_test = sys.modules.get("django.test")  # a suite that has such classes has imported it
    if test_class and django_test and issubclass(test_class, django_test.TransactionTestCase):
        return _ROLLS_BACK if issubclass(test_class, django_test.TestCase) else _EMPTIES_TABLES
    fixtures = getattr(item, "fixturenames", ())
    mark = item.get_closest_marker("django_db")
    if _TRANSACTIONAL_FIXTURES.intersection(fixtures):
        return _EMPTIES_TABLES
    if mark and _is_transactional(*mark.args, **mark.kwargs):
        return _EMPTIES_TABLES
    return _ROLLS_BACK if mark or "db" in fixtures else None


def _is_transactional(
    transaction: bool = False, reset_sequences: bool = False, *_: object, **__: object
) -> bool:
    """It takes the arguments of the ``django_db`` mark."""
    return transaction or reset_sequences

"""The order that pytest-django needs. It sorts the cases into it, and offers no way to ask why."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import pytest

_ROLLS_BACK, _EMPTIES_TABLES = 0, 1
_TRANSACTIONAL_FIXTURES = frozenset(
    {"transactional_db", "django_db_reset_sequences", "live_server"}
)


def database_stages(items: Sequence[pytest.Item]) -> dict[pytest.Item, int]:
    """A transactional case empties the tables, with the rows that migrations have put there for the other cases."""
    stages = {item: _stage_of(item) for item in items}
    return {item: stage for item, stage in stages.items() if stage is not None}


def _stage_of(item: pytest.Item) -> int | None:
    test_class = getattr(item, "cls", None)
    django_test = sys.modules.get("django.test")  # a suite that has such classes has imported it
    if test_class and django_test and issubclass(test_class, django_test.TransactionTestCase):
        return _ROLLS_BACK if issubclass(test_class, django_test.TestCase) else _EMPTIES_TABLES
    fixtures = getattr(item, "fixturenames", ())
    mark = item.get_closest_marker("django_db")
    if _TRANSACTIONAL_FIXTURES.intersection(fixtures) or (
        mark and _is_transactional(*mark.args, **mark.kwargs)
    ):
        return _EMPTIES_TABLES
    return _ROLLS_BACK if mark or "db" in fixtures else None


def _is_transactional(
    transaction: bool = False, reset_sequences: bool = False, *_: object, **__: object
) -> bool:
    """It takes the arguments of the ``django_db`` mark."""
    return transaction or reset_sequences

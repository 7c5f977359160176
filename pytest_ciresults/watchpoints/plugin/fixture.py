"""The ``golden_watchpoints`` fixture."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Mapping
from pathlib import Path

import pytest

from ...config.settings import settings_of
from ...util.errors import CiResultsError
from ..compare.rules import Limit, Rules
from ..files import HitSource
from ..folders import SUFFIX, base_name, checked_name, default_name, find_golden, is_one_golden
from .checking import check_golden, class_names, env_type_for
from .notes import FIXTURE


class GoldenWatchpoints:
    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._used_default_name = False

    def check(
        self,
        hits: HitSource,
        name: str | None = None,
        *,
        rtol: Limit = None,
        atol: Limit = None,
        ordered: bool = False,
        ignore_op_ids: bool = False,
    ) -> None:
        """Fail unless ``hits`` match ``golden/<name>_expected.json`` beside the test's file.

        ``hits`` are MindSpore's objects, ``Hit`` records, dicts, or the path of a file. ``name``
        defaults to the test's, without ``test_``. A tolerance may be a dict by pattern of node
        names.
        """
        __tracebackhide__ = True
        if name is None and self._used_default_name:
            raise CiResultsError(
                "this test has already checked its default golden; pass name=... to this check"
            )
        if name is None:
            self._used_default_name = True
        settings = settings_of(self._item.config)
        rules = Rules(
            rtol=_or_else(rtol, settings.golden_rtol),
            atol=_or_else(atol, settings.golden_atol),
            ordered=ordered,
            ignore_op_ids=ignore_op_ids,
        )
        check_golden(
            self._item,
            hits,
            self._golden(name),
            rules,
            by_default_name=name is None,
            is_last=lambda: _has_one_check(self._item),
        )

    def _golden(self, given_name: str | None) -> Path:
        item = self._item
        name = _default_name(item) if given_name is None else checked_name(given_name)
        folder = item.path.parent / "golden"
        chosen = settings_of(item.config).golden_watchpoints
        if isinstance(chosen, Path) and not is_one_golden(chosen):
            folder = chosen
        elif isinstance(chosen, Path):
            # One file serves the check that has its name, or else the unnamed check.
            its_name = base_name(chosen.name, (SUFFIX, ".expected", ".json"))
            if its_name == name:
                return chosen
            if given_name is None and its_name not in set(map(_default_name, item.session.items)):
                return chosen
        return find_golden(folder, name, env_type_for(folder, item.config))


def _or_else(given: Limit, option: float | None) -> Limit:
    """The option serves whatever the call leaves open."""
    if isinstance(given, Mapping) and option is not None:
        return {**given, "*": given.get("*", option)}
    return option if given is None else given


def _default_name(item: pytest.Item) -> str:
    return default_name(class_names(item), item.name)


def _has_one_check(item: pytest.Item) -> bool:
    """Whether a failed check can have kept no other from running, judging by the test's source."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(item.function)))  # type: ignore[attr-defined]
    except (AttributeError, OSError, SyntaxError, TypeError):
        return False

    loops = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.GeneratorExp, ast.Lambda)
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, loops) and any(map(_is_fixture, ast.walk(node))):
            return False
    # The only mention must be one such as golden_watchpoints.check. Any other passes it on.
    mentions = [node for node in nodes if _is_fixture(node)]
    is_used_directly = any(
        isinstance(node, ast.Attribute) and _is_fixture(node.value) for node in nodes
    )
    return len(mentions) == 1 and is_used_directly


def _is_fixture(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == FIXTURE

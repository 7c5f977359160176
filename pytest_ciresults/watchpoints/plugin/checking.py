"""One check of some hits against one golden, on behalf of a test."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Callable

import pytest

from ...compat.pytest import is_expected_to_fail
from ...config.settings import settings_of
from ...util.errors import CiResultsError
from ...util.text import counted
from ...worker.placement import placement_of
from ..compare.comparison import Rules, check_rules, compare
from ..compare.explain import explain, headline
from ..compare.revision import Normalize, revise
from ..files import HitSource, format_hits, load_hits
from ..folders import SUFFIX, TEXT_SUFFIX
from ..hits import Hit
from .ledger import ledger_of
from .notes import Check, leave_note, portable


class GoldenMismatch(AssertionError):
    pass


def env_type_for(folder: Path, config: pytest.Config) -> str | None:
    """Detecting it runs a vendor's program, which only a folder with subfolders is worth."""
    return placement_of(config).env_type if any(path.is_dir() for path in folder.glob("*")) else None


def check_golden(
    item: pytest.Item,
    hits: HitSource,
    golden: Path,
    rules: Rules,
    *,
    by_default_name: bool = False,
    is_last: Callable[[], bool] = lambda: True,
) -> None:
    __tracebackhide__ = True
    config = item.config
    if not hasattr(config, "workerinput"):
        ledger_of(config)
    note = Check(portable(golden, config), "unusable", by_default_name, tuple(check_rules(rules)))
    normalize = _normalizer(item, golden)
    try:
        actual = load_hits(hits)
        expected = load_hits(golden) if golden.exists() else None
    except CiResultsError as error:
        leave_note(item, note)
        raise CiResultsError(str(error)) from None

    if expected is None:
        note = note._replace(status="missing", change=counted(len(actual), "hit"))
        failure = f"there is no golden {note.golden}\nTo create it with {note.change}"
    else:
        view = normalize or list
        comparison = compare(view(expected), view(actual), rules)
        if comparison.ok:
            leave_note(item, note._replace(status="matched"))
            return
        note = note._replace(status="differing", change=headline(comparison))
        failure = f"the hits differ from {note.golden}: {explain(comparison)}\nIf the change is intended"

    if not settings_of(config).golden_update or is_expected_to_fail(item):  # its hits are known to be wrong
        leave_note(item, note._replace(ends_test=is_last()))
        raise GoldenMismatch(f"{failure}, run: {_update_command(item)}")
    if golden.name.endswith(TEXT_SUFFIX):  # the text form is only read; JSON beside it takes over
        note = note._replace(golden=note.golden.removesuffix(TEXT_SUFFIX) + SUFFIX)
    revised = actual if expected is None else revise(expected, actual, rules, normalize)
    leave_note(item, note._replace(proposal=format_hits(revised)))


def _normalizer(item: pytest.Item, golden: Path) -> Normalize | None:
    hook = item.ihook.pytest_ciresults_normalize_hits

    def normalize(hits: list[Hit]) -> list[Hit]:
        answer = hook(hits=list(hits), golden_path=golden)
        return hits if answer is None else load_hits(answer)

    return normalize if hook.get_hookimpls() else None


def _update_command(item: pytest.Item) -> str:
    settings = settings_of(item.config)
    words = ["pytest", "--golden-update"] + ["--runxfail"] * is_expected_to_fail(item)
    if isinstance(settings.golden_watchpoints, Path):
        words.append(f"--golden-watchpoints={settings.golden_watchpoints}")
    if isinstance(item, pytest.Function):
        test = "::".join([*class_names(item), item.name])
        return shlex.join([*words, f"{os.path.relpath(item.path, item.config.invocation_params.dir)}::{test}"])
    words += ["--golden-watchpoints"] * (settings.golden_watchpoints is True)
    return shlex.join([*words, f"--golden-actual={settings.golden_actual}"])


def class_names(item: pytest.Item) -> list[str]:
    return [node.name for node in item.listchain() if isinstance(node, pytest.Class)]

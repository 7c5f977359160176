"""One check of some hits against one golden, on behalf of a test."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path
from typing import Callable

import pytest

from ...compat.pytest import is_expected_to_fail, warn
from ...config.settings import settings_of
from ...util.errors import CiResultsError
from ...util.text import counted, some_of
from ...worker.placement import placement_of
from ..compare.comparison import Comparison, compare
from ..compare.deviations import percent
from ..compare.explain import explain, headline
from ..compare.revision import Normalize, revise
from ..compare.rules import Rules, check_rules
from ..files import HitSource, format_hits, load_hits
from ..folders import SUFFIX, TEXT_SUFFIX
from ..hits import Hit
from .ledger import ledger_of
from .namesakes import namesake
from .notes import Check, leave_note, portable

NOTABLE_DRIFT = 0.05


class GoldenMismatch(AssertionError):
    pass


def env_type_for(folder: Path, config: pytest.Config) -> str | None:
    """None for a folder without subfolders, as detecting the Env Type runs a vendor's program."""
    if any(path.is_dir() for path in folder.glob("*")):
        return placement_of(config).env_type
    return None


def check_golden(
    item: pytest.Item,
    hits: HitSource,
    golden: Path,
    rules: Rules,
    *,
    by_default_name: bool = False,
    is_last: Callable[[], bool] = lambda: True,
) -> None:
    """Compare, and leave a note. Under ``--golden-update`` the note proposes the new content.

    ``is_last`` tells whether no other check can follow this one in its test.
    """
    __tracebackhide__ = True
    config = item.config
    if not hasattr(config, "workerinput"):
        ledger_of(config)
    rules = check_rules(rules)
    note = Check(portable(golden, config), "unusable", by_default_name, tuple(rules))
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
        is_outdated = comparison.lacks_sketches and _may_update(item)
        if comparison.ok and not is_outdated:
            leave_note(item, note._replace(status="matched"))
            _tell_of_weak_check(note.golden, comparison, item)
            return
        change = "stronger fingerprints" if comparison.ok else headline(comparison)
        note = note._replace(status="differing", change=change)
        failure = (
            f"the hits differ from {note.golden}: {explain(comparison)}\nIf the change is intended"
        )

    if not _may_update(item):
        leave_note(item, note._replace(ends_test=is_last()))
        raise GoldenMismatch(f"{failure}, run: {_update_command(item)}")
    other = _namesake_of(item) if by_default_name and expected is not None else None
    if other:
        leave_note(item, note)
        raise CiResultsError(
            f"{item.name} here and in {other.name} both claim {note.golden}, "
            "so it is left as it was; pass name=... to one of them"
        )
    target = _to_write(golden, config)
    revised = actual if expected is None else revise(expected, actual, rules, normalize)
    note = note._replace(
        golden=portable(target, config),
        status=note.status if target.exists() else "missing",
        proposal=format_hits(revised),
        doubt=_doubt(revised, expected or []),
    )
    leave_note(item, note)


def _may_update(item: pytest.Item) -> bool:
    """The hits of a test that is expected to fail are known to be wrong, so they update nothing."""
    return settings_of(item.config).golden_update and not is_expected_to_fail(item)


def _tell_of_weak_check(golden: str, comparison: Comparison, item: pytest.Item) -> None:
    if comparison.lacks_sketches:
        text = "its fingerprints are of an older kind; --golden-update makes them stronger"
    elif comparison.drift > NOTABLE_DRIFT:
        text = (
            f"rounding has grown to {percent(comparison.drift)} in this model, so a smaller bug in "
            "its last tensors would pass; a golden from this kind of machine holds them exactly"
        )
    else:
        return
    warn(item.config, f"{golden}: {text}")


def _namesake_of(item: pytest.Item) -> Path | None:
    function = getattr(item, "originalname", item.name)
    parameters = item.name.removeprefix(function)[1:-1]
    return namesake(
        item.path, class_names(item), function, parameters, item.config.getini("python_files")
    )


def _to_write(golden: Path, config: pytest.Config) -> Path:
    if golden.name.endswith(TEXT_SUFFIX):  # the text form is only read; JSON beside it takes over
        golden = golden.with_name(golden.name.removesuffix(TEXT_SUFFIX) + SUFFIX)
    if not settings_of(config).golden_per_env_type:
        return golden
    env_type = placement_of(config).env_type
    if "/" in env_type or env_type == "..":
        raise CiResultsError(
            f"the Env Type {env_type!r} cannot be a folder's name; give --ci-env-type another"
        )
    return golden if golden.parent.name == env_type else golden.parent / env_type / golden.name


def _doubt(hits: list[Hit], before: list[Hit]) -> str:
    """What whoever updates a golden should know before committing it."""
    known = {hit.name for hit in before if hit.tells_of_overflow}
    overflows = [hit.name for hit in hits if hit.tells_of_overflow and hit.name not in known]
    if names := list(dict.fromkeys(overflows)):
        listed = some_of(names, 5)
        return (
            f"now expects NaN or infinity in {listed}. Check that the model is meant to give them."
            " No fingerprint holds the other values of such a tensor."
        )
    noisy = (
        hit.name
        for hit in hits
        if hit.sketch and hit.sketch.is_noise and any(hit.sketch.projections)
    )
    if names := list(dict.fromkeys(noisy)):
        return (
            f"cannot hold {some_of(names, 5)}: each looks like rounding noise around zero, or has "
            "such a gradient, as a bias before a normalisation does. It is checked to stay so."
        )
    # Our own evaluation refuses a name that matches nothing. MindSpore's debugger does not.
    if not hits and "pytest_ciresults.watchpoints.evaluate.verdict" not in sys.modules:
        return "is now empty. A wrong node name silently gives no hits."
    return ""


def _normalizer(item: pytest.Item, golden: Path) -> Normalize | None:
    hook = item.ihook.pytest_ciresults_normalize_hits

    def normalize(hits: list[Hit]) -> list[Hit]:
        answer = hook(hits=list(hits), golden_path=golden)
        return hits if answer is None else load_hits(answer)

    return normalize if hook.get_hookimpls() else None


def _update_command(item: pytest.Item) -> str:
    settings = settings_of(item.config)
    words = ["pytest", "--golden-update"]
    if is_expected_to_fail(item):
        words.append("--runxfail")
    if isinstance(settings.golden_watchpoints, Path):
        words.append(f"--golden-watchpoints={settings.golden_watchpoints}")
    if isinstance(item, pytest.Function):
        test = "::".join([*class_names(item), item.name])
        file = os.path.relpath(item.path, item.config.invocation_params.dir)
        return shlex.join([*words, f"{file}::{test}"])
    if settings.golden_watchpoints is True:
        words.append("--golden-watchpoints")
    return shlex.join([*words, f"--golden-actual={settings.golden_actual}"])


def class_names(item: pytest.Item) -> list[str]:
    return [node.name for node in item.listchain() if isinstance(node, pytest.Class)]

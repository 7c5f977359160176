"""The two ways to evaluate watchpoints. NumPy loads only when one is called."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Callable

from ...util.errors import CiResultsError
from ..hits import Condition, Hit
from .settings_file import WatchSettings, read_settings
from .watchpoint import Watchpoint, by_id, matching, nearest


def _require_extra() -> None:
    if find_spec("numpy") is None:
        raise CiResultsError(
            'evaluating watchpoints needs NumPy, from the extra pytest-ciresults[watch]: pip install ".[watch]" '
            "in a clone of pytest-ciresults"
        )


def evaluate_watchpoints(
    watchpoints: Iterable[Watchpoint],
    tensors: Mapping[str, Any],
    previous: Mapping[str, Any] | None = None,
    *,
    rank_id: int = 0,
    error_on_no_value: bool = False,
) -> list[Hit]:
    """The hits on ``tensors``: anything that NumPy can convert, or PyTorch's, by name.

    ``previous`` has copies from the step before, for the change conditions. An empty tensor is passed
    over, unless ``error_on_no_value``.
    """
    _require_extra()
    from .engine import Watched, find_hits, needs_previous
    from .tensors import as_tensor

    watchers = defaultdict(list)
    for number, watchpoint in by_id(watchpoints).items():
        if watchpoint.condition is Condition.IS_OVERFLOW:
            raise CiResultsError("IS_OVERFLOW reads a dump's hardware records; for arrays, use GENERAL_OVERFLOW")
        for name in _names(number, watchpoint, tensors):
            watchers[name].append((name, number, watchpoint))
    watched = []
    for name in filter(watchers.__contains__, tensors):
        earlier = None
        if previous is not None and name in previous and needs_previous(watchers[name]):
            earlier = as_tensor(name, previous[name])
        watched.append(Watched(as_tensor(name, tensors[name]), watchers[name], earlier, rank=rank_id))
    return find_hits(watched, error_on_no_value)


def _names(number: int, watchpoint: Watchpoint, tensors: Mapping[str, Any]) -> set[str]:
    names: set[str] = set()
    for pattern in watchpoint.nodes:
        if not (found := matching(pattern, tensors)):
            close = nearest(pattern, tensors)
            raise CiResultsError(f"watchpoint {number}: no tensor matches {pattern!r}; the nearest are: {close}")
        names.update(found)
    return names


def evaluate_dump(
    dump: str | os.PathLike[str],
    watchpoints: str | os.PathLike[str] | Iterable[Watchpoint],
    *,
    iteration: int | Iterable[int] | None = None,
    net_name: str | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> list[Hit]:
    """The hits on a MindSpore dump. ``watchpoints`` may be a settings file, which the keywords override.

    Iteration -1 is the initial weights. ``progress`` is called with the elements done, and their total.
    """
    _require_extra()
    from .dump import Dump
    from .engine import find_hits

    if isinstance(watchpoints, (str, os.PathLike)):
        settings = read_settings(Path(watchpoints))
    else:  # overflow records count wherever they are
        settings = WatchSettings(list(watchpoints), is_sync_mode=False)
    chosen = settings.iteration if iteration is None else iteration
    if chosen is None:
        raise CiResultsError('no iteration is chosen; pass --iteration, or set "iteration" in the settings')
    iterations = [int(each) for each in chosen] if isinstance(chosen, Iterable) else [int(chosen)]
    folder = Dump(Path(dump), net_name or settings.net_name, settings.is_sync_mode)
    return find_hits(folder.watched(by_id(settings.watchpoints), iterations), settings.error_on_no_value, progress)

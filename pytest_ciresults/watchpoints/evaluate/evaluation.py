"""The two ways to evaluate watchpoints. NumPy loads only when one is called."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Callable, Union

from ...util.errors import CiResultsError
from ..hits import Condition, Hit
from .settings_file import WatchSettings, read_settings
from .watchpoint import Watchpoint, by_id

Named = Union[Mapping[str, Any], Iterable[tuple[str, Any]]]


def _require_extra() -> None:
    if find_spec("numpy") is None:
        raise CiResultsError(
            "evaluating watchpoints needs NumPy, from the extra pytest-ciresults[watch]: "
            'pip install ".[watch]" in a clone of pytest-ciresults'
        )


def checked_for_arrays(watchpoints: Iterable[Watchpoint]) -> dict[int, Watchpoint]:
    _require_extra()
    numbered = by_id(watchpoints)
    if any(watchpoint.condition is Condition.IS_OVERFLOW for watchpoint in numbered.values()):
        raise CiResultsError(
            "IS_OVERFLOW reads a dump's hardware records; for arrays, use GENERAL_OVERFLOW"
        )
    return numbered


def evaluate_watchpoints(
    watchpoints: Iterable[Watchpoint],
    tensors: Named,
    previous: Named | None = None,
    *,
    rank_id: int = 0,
    error_on_no_value: bool = False,
) -> list[Hit]:
    """The hits on ``tensors``: anything that NumPy can convert, or PyTorch's, by name.

    ``previous`` has copies from the step before, for the change conditions. An empty tensor is
    passed over, unless ``error_on_no_value``.
    """
    numbered = checked_for_arrays(watchpoints)
    from .engine import Watched, find_hits
    from .tensors import as_tensor, by_slot, share_memory
    from .verdict import needs_previous

    now = _by_name("tensors", tensors)
    before = _by_name("previous", {} if previous is None else previous)
    watchers = defaultdict(list)
    for number, watchpoint in numbered.items():
        for name in watchpoint.select(number, now):
            watchers[name].append((name, number, watchpoint))
    watched = []
    for name in now:
        if name not in watchers:
            continue
        earlier = by_slot(before[name]) if name in before and needs_previous(watchers[name]) else {}
        for slot, value in by_slot(now[name]).items():
            if share_memory(value, earlier.get(slot)):
                raise CiResultsError(
                    f"{name} and its previous value share memory, so no change can show; "
                    "pass copies, such as copy.deepcopy(model.state_dict())"
                )
            old = as_tensor(name, earlier[slot]) if slot in earlier else None
            tensor = as_tensor(name, value)
            watched.append(Watched(tensor, watchers[name], previous=old, slot=slot, rank=rank_id))
    return find_hits(watched, error_on_no_value)


def _by_name(argument: str, tensors: Named) -> Mapping[str, Any]:
    if hasattr(tensors, "named_parameters") and not isinstance(tensors, Mapping):
        raise CiResultsError(
            f"{argument} is a model; pass its named_parameters(), or use watch_model"
        )
    if hasattr(tensors, "keys"):
        return tensors  # type: ignore[return-value]
    if isinstance(tensors, Iterable) and not hasattr(tensors, "shape"):
        pairs = list(tensors)
        if all(map(_is_named, pairs)):
            return dict(pairs)
    raise CiResultsError(
        f'{argument} need names; pass a dict such as {{"output": value}}, or pairs'
    )


def _is_named(pair: object) -> bool:
    return isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], str)


def evaluate_dump(
    dump: str | os.PathLike[str],
    watchpoints: str | os.PathLike[str] | Iterable[Watchpoint],
    *,
    iteration: int | Iterable[int] | None = None,
    net_name: str | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> list[Hit]:
    """The hits on a MindSpore dump.

    ``watchpoints`` may be a settings file, which the keywords override. Iteration -1 is the initial
    weights. ``progress`` is called with the elements done, and their total.
    """
    _require_extra()
    from .dump import Dump
    from .engine import find_hits

    if isinstance(watchpoints, (str, os.PathLike)):
        settings = read_settings(Path(watchpoints))
    else:
        # Nothing tells the dump's mode, so overflow records count if it has any.
        settings = WatchSettings(list(watchpoints), is_sync_mode=False)
    chosen = settings.iteration if iteration is None else iteration
    if chosen is None:
        raise CiResultsError(
            'no iteration is chosen; pass --iteration, or set "iteration" in the settings'
        )
    iterations = [int(each) for each in chosen] if isinstance(chosen, Iterable) else [int(chosen)]
    folder = Dump(Path(dump), net_name or settings.net_name, settings.is_sync_mode)
    watched = folder.watched(by_id(settings.watchpoints), iterations)
    return find_hits(watched, settings.error_on_no_value, progress)

"""The smallest change that makes a golden match new hits."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Callable

from ..hits import Hit
from .comparison import changes_between, compare
from .rules import Rules

Normalize = Callable[[list[Hit]], list[Hit]]


def revise(
    golden: list[Hit], actual: list[Hit], rules: Rules, normalize: Normalize | None = None
) -> list[Hit]:
    """What still matches stays as it is, and where it is.

    Hits are compared as ``normalize`` leaves them, but stored as the debugger gave them. Sketches
    are judged by one another, so they must all be of one run, and none of the old ones stays.
    """
    if any(hit.sketch for hit in (*golden, *actual)):
        return actual
    golden_view = _view(golden, normalize)
    actual_view = _view(actual, normalize)
    if golden_view is None or actual_view is None:
        return revise(golden, actual, rules)
    golden_places = list(golden_view)
    actual_places = list(actual_view)
    found = compare(
        list(golden_view.values()), list(actual_view.values()), rules._replace(ordered=False)
    )
    partners = {golden_places[g]: actual_places[a] for g, a in found.partners.items()}
    kept = {}
    for golden_place, actual_place in partners.items():
        hit = golden[golden_place]
        if changes_between(golden_view[golden_place], actual_view[actual_place], rules):
            hit = _mended(hit, actual[actual_place], rules)
        kept[actual_place] = hit
    if rules.ordered:
        return [kept.get(place, actual[place]) for place in actual_places]
    newcomers = deque(actual[place] for place in actual_places if place not in kept)
    revised = []
    for place, hit in enumerate(golden):
        if place in partners:
            revised.append(kept[partners[place]])
        elif place not in golden_view:
            revised.append(hit)
        elif newcomers:  # filling a gap spares renumbering all that follow
            revised.append(newcomers.popleft())
    return [*revised, *newcomers]


def _view(hits: Sequence[Hit], normalize: Normalize | None) -> dict[int, Hit] | None:
    """Each hit as the hook leaves it, by position. None unless the hook treats hits one by one."""
    if normalize is None:
        return dict(enumerate(hits))
    view = {place: each for place, hit in enumerate(hits) for each in normalize([hit])}
    all_at_once = normalize(list(hits))
    comparison = compare(list(view.values()), all_at_once, Rules(rtol=0, atol=0, ordered=True))
    return view if comparison.ok else None


def _mended(golden: Hit, actual: Hit, rules: Rules) -> Hit:
    """Take only the fields that differ, so that noise within tolerance stays out of the diff."""
    for change in changes_between(golden, actual, rules):
        if change.parameter is None:
            golden = replace(golden, **{change.field: getattr(actual, change.field)})
        else:
            parameters = list(golden.parameters)
            parameters[change.parameter] = replace(
                parameters[change.parameter], **{change.field: change.actual}
            )
            golden = replace(golden, parameters=tuple(parameters))
    return golden

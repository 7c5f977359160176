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
    """What still matches stays as it is, and where it is. The golden keeps hits as the debugger gave them."""
    golden_view, actual_view = _view(golden, normalize), _view(actual, normalize)
    if golden_view is None or actual_view is None:
        return revise(golden, actual, rules)
    golden_places, actual_places = list(golden_view), list(actual_view)
    found = compare(
        list(golden_view.values()), list(actual_view.values()), rules._replace(ordered=False)
    )
    partners = {golden_places[g]: actual_places[a] for g, a in found.partners.items()}
    kept = {
        a: _mended(golden[g], actual[a], rules)
        if changes_between(golden_view[g], actual_view[a], rules)
        else golden[g]
        for g, a in partners.items()
    }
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
    """Each hit as the hook leaves it, by position. None if the hook does not treat hits one by one."""
    if normalize is None:
        return dict(enumerate(hits))
    view = {place: each for place, hit in enumerate(hits) for each in normalize([hit])}
    return (
        view
        if compare(list(view.values()), normalize(list(hits)), Rules(0, 0, ordered=True))
        else None
    )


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

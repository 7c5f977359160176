"""Cutting a list down to the items that a failure needs.

Each search is a generator. It is given ``fails``, which tries several sublists side by side, and
tells for each whether the case has failed with it. The whole list is known to make it fail.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any, Callable, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Asking = Generator[Any, Any, Answer]
Fails = Callable[[list[tuple[Item, ...]]], Asking[list[bool]]]


def find_one(items: Sequence[Item], fails: Fails[Item], width: int) -> Asking[tuple[Item, ...]]:
    """A guess, which is right if one item is enough. In all, no item is tried more than twice.

    Each round cuts the list into ``width`` + 1 parts. The first part is not tried: it is left if no
    other fails. The later ones are tried, as the latest cases are the likelier cause.
    """
    left = tuple(items)
    while len(left) > 1:
        cuts = [0, *_cuts(0, len(left), width), len(left)]
        first, *others = (left[start:end] for start, end in zip(cuts, cuts[1:]))
        answers = yield from fails(others)
        failing = [part for part, has_failed in zip(others, answers) if has_failed]
        left = failing[-1] if failing else first
    return left


def find_all(items: Sequence[Item], fails: Fails[Item], width: int) -> Asking[tuple[Item, ...]]:
    """For items that are needed together, or where a later one undoes what an earlier one did.

    The shortest start of the list that fails ends in a needed item. That is kept, and the search
    goes on among the items before it, until the kept ones fail by themselves.
    """
    needed: tuple[Item, ...] = ()
    left = tuple(items)
    while left:
        passes = 0
        failing = len(left)
        while failing - passes > 1:
            cuts = _cuts(passes, failing, width)
            answers = yield from fails([left[:cut] + needed for cut in cuts])
            failing = min([failing, *(cut for cut, failed in zip(cuts, answers) if failed)])
            passes = max([passes, *(cut for cut in cuts if cut < failing)])
        needed = (left[failing - 1], *needed)
        left = left[: failing - 1]
        if left and (yield from fails([needed]))[0]:
            break
    return needed


def _cuts(low: int, high: int, count: int) -> list[int]:
    """Up to ``count`` numbers, evenly spaced between the two."""
    parts = min(count + 1, high - low)
    return [low + (high - low) * number // parts for number in range(1, parts)]

"""Quick guesses at the troubles that would make a history simpler. ``troubles`` weighs them."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from operator import itemgetter
from typing import NamedTuple

from .evidence import CaseEvidence, Evidence, Scope
from .model import Trouble

ALWAYS = 0.998
RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, ALWAYS)
COST_OF_AN_END = 3.0
MOST_GUESSES = 3
COST_OF_NAMING = 1.5  # one of the cases that a device always fails, roughly


class Priced(NamedTuple):
    """A failure, and about what it would save to explain it."""

    case: CaseEvidence
    round: int
    price: float


def proposals(evidence: Evidence, scope: Scope, failures: Sequence[Priced]) -> Iterator[Trouble]:
    for_all = list(_for_all_cases(evidence.passes[scope], scope, failures))
    yield from for_all
    if scope is not None:  # in the whole leg, those would simply be breaks
        yield from _for_some_cases(evidence, scope, failures, for_all)


def best_window(scores: Sequence[float], cost_of_an_end: float) -> tuple[float, int, int]:
    """The greatest sum of consecutive scores, with its first and last position."""
    best = (0.0, 0, 0)
    total = 0.0
    first = 0
    for position, score in enumerate(scores):
        if total <= 0:
            total = 0.0
            first = position
        total += score
        if total > best[0]:
            best = (total, first, position)
    if total > 0 and total + cost_of_an_end > best[0]:
        return total, first, len(scores) - 1
    return best


def _for_all_cases(
    passes: Sequence[int], scope: Scope, failures: Sequence[Priced]
) -> Iterator[Trouble]:
    windows = []
    for rate in RATES:
        cost = -math.log(rate)
        scores = [count * math.log1p(-rate) for count in passes]
        for failure in failures:
            if failure.price > cost:
                scores[failure.round] += failure.price - cost
        windows.append((*best_window(scores, COST_OF_AN_END), cost))
    saving, first, last, cost = max(windows)
    if saving > 0:
        count = sum(first <= each.round <= last and each.price > cost for each in failures)
        rate = count / (count + sum(passes[first : last + 1]))
        yield Trouble(scope, first, last, min(rate, ALWAYS))


class _Spell(NamedTuple):
    """A case's failures on one device, with the rounds of its passes there before and after."""

    passed: int
    failures: list[Priced]
    passed_again: int


def _for_some_cases(
    evidence: Evidence, scope: Scope, failures: Sequence[Priced], for_all: Sequence[Trouble]
) -> Iterator[Trouble]:
    """A device that always fails the same cases: they begin to fail together, and end so."""
    rounds = evidence.rounds
    spells = list(_spells(evidence, scope, failures))
    firsts: Counter[int] = Counter()
    lasts: Counter[int] = Counter()
    for _, own, passed_again in spells:
        if len(own) > 1:
            firsts[own[0].round] += len(own)
            lasts[rounds - 1 if passed_again == rounds else own[-1].round] += len(own)
    windows = {(trouble.first, trouble.last) for trouble in for_all}
    windows.update(
        product(dict(firsts.most_common(MOST_GUESSES)), dict(lasts.most_common(MOST_GUESSES)))
    )
    troubles = {}
    for first, last in sorted(window for window in windows if window[0] < window[1]):
        savings = {}
        for passed, own, passed_again in spells:
            if passed < first and last < passed_again:
                price = sum(each.price for each in own if first <= each.round <= last)
                if price > COST_OF_NAMING:
                    savings[own[0].case.test] = price - COST_OF_NAMING
        if savings:
            trouble = Trouble(scope, first, last, ALWAYS, frozenset(savings))
            troubles[trouble] = sum(savings.values())
    yield from heapq.nlargest(MOST_GUESSES, troubles, key=troubles.__getitem__)


def _spells(evidence: Evidence, scope: Scope, failures: Sequence[Priced]) -> Iterator[_Spell]:
    for _, same in groupby(failures, lambda each: each.case.test):
        own = list(same)
        there = (each for each in own[0].case.passes if scope in evidence.scopes_of[each.place])
        passes = [-1, *(point.round for point in there), evidence.rounds]
        following = [bisect_left(passes, each.round) for each in own]
        for index, pairs in groupby(zip(following, own), itemgetter(0)):
            yield _Spell(passes[index - 1], [each for _, each in pairs], passes[index])

"""Giving each failure of a case its one cause."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from .evidence import CaseEvidence, Evidence, Failure, Stretch
from .model import Account, Model, Trouble, chance_of
from .records import Cause
from .series import LASTING
from .troubles import Troubles

SURE = 0.9
LIKELY = 0.8
EXCUSED = 0.9  # a chance of failing anyway, at which a failure tells nothing of its case


class Blame(NamedTuple):
    stretch: Stretch
    failure: Failure
    cause: Cause
    trouble: Trouble | None = None
    """The sick device or bad run, or for an unclear failure the one that is suspected."""


class Verdict(NamedTuple):
    is_flaky: bool
    blames: list[Blame]


class Judge:
    def __init__(self, evidence: Evidence, troubles: Troubles) -> None:
        self._model = Model(evidence, troubles.assumed)
        self._named = troubles.named
        self._suspected = troubles.suspected
        self._brief = [each for each in troubles.background if each.last - each.first < LASTING]
        self._accused = {each.scope for each in (*troubles.named, *troubles.suspected)} - {None}

    def verdict(self, case: CaseEvidence) -> Verdict:
        account = self._model.account(case)
        # A victim must not be taken for flaky, even of a device that is only suspected.
        in_doubt = self._model.account(case, *self._suspected)
        is_flaky = in_doubt.flaky >= LIKELY or any(
            stretch.has_passed_unchanged and self._is_its_own(case.test, failure)
            for stretch in case.stretches
            for failure in stretch.failures
        )
        blames = [
            blame
            for stretch, broken in zip(case.stretches, account.broken)
            for blame in self._blames(case.test, stretch, broken, account, is_flaky)
        ]
        return Verdict(any(blame.cause is Cause.FLAKY for blame in blames), blames)

    def _is_its_own(self, test: str, failure: Failure) -> bool:
        """When a device's sickness began is known only roughly, so all its runs are in doubt."""
        is_reached = any(each.reaches(test, failure) for each in (*self._named, *self._brief))
        return not is_reached and self._accused.isdisjoint(failure.scopes)

    def _blames(
        self, test: str, stretch: Stretch, broken: float, account: Account, is_flaky: bool
    ) -> Iterator[Blame]:
        by_chance = [
            self._by_chance(test, stretch, failure, account.rate, is_flaky)
            for failure in stretch.failures
        ]
        is_unexplained = any(blame.cause is Cause.UNCLEAR for blame in by_chance)
        if stretch.is_standing:  # it needs a person, so it is a break unless it has another cause
            is_break = broken >= 0.5 or is_unexplained
        else:
            is_suspect = all(blame.trouble in self._suspected for blame in by_chance)
            is_break = broken >= (LIKELY if stretch.runs > 1 else SURE) and not is_suspect
        first = self._first_round(test, stretch) if is_break else math.inf
        for blame in by_chance:
            is_in_break = blame.failure.round >= first
            yield Blame(stretch, blame.failure, Cause.BROKEN) if is_in_break else blame

    def _first_round(self, test: str, stretch: Stretch) -> float:
        """The stretch may have begun with failures that a trouble has caused."""
        costs: dict[float, float] = {}
        before = 0.0
        for failure in stretch.failures:
            chance = chance_of(test, failure, self._named)
            if chance < EXCUSED:
                costs.setdefault(failure.round, before + self._model.onsets[failure.round])
            before -= math.log(chance)
        return min(costs, key=costs.__getitem__, default=math.inf)

    def _by_chance(
        self, test: str, stretch: Stretch, failure: Failure, flaky_rate: float, is_flaky: bool
    ) -> Blame:
        reaching = (each for each in self._named if each.reaches(test, failure))
        trouble = max(reaching, key=lambda each: each.rate, default=None)
        if trouble and not (is_flaky and flaky_rate > trouble.rate):
            cause = Cause.BAD_RUN if trouble.scope is None else Cause.DEVICE
            return Blame(stretch, failure, cause, trouble)
        if is_flaky:
            return Blame(stretch, failure, Cause.FLAKY)
        suspect = next((each for each in self._suspected if each.reaches(test, failure)), None)
        return Blame(stretch, failure, Cause.UNCLEAR, suspect)

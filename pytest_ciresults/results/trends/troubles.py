"""Finding the sick devices and hosts, and the bad runs, that make a leg's history simplest."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .evidence import CaseEvidence, Evidence, Scope
from .model import FEWEST_UNRELATED, Model, Trouble, cost_of_choice
from .proposals import COST_OF_AN_END, Priced, proposals
from .series import LASTING, file_of

COST_OF_A_SICK_DEVICE = 8.5  # or host: one run in 500, at one of ten rates
COST_OF_A_BAD_RUN = 6.0  # one in 40
CLEARLY = math.log(10)  # ten times as likely as the alternative
LEAST_SAVING_OF_A_VICTIM = 0.5
MOST_CASES = 0.5
FEWEST_IN_A_BAD_RUN = 10  # cases, unless they are most
LEAST_RATE_TO_TELL = 0.01


class Troubles(NamedTuple):
    named: list[Trouble]
    """Those that are told as the cause of failures."""
    background: list[Trouble]
    """Failures anywhere that are too few, or too recent, to be called a bad run."""
    suspected: list[Trouble]
    """The results fit about as well without each of these."""

    @property
    def assumed(self) -> list[Trouble]:
        return self.named + self.background


class _Candidate(NamedTuple):
    trouble: Trouble
    saving: float
    victims: list[CaseEvidence]


def find_troubles(evidence: Evidence) -> Troubles:
    return _Search(evidence).run()


class _Search:
    """Assumes the trouble that saves most, until none saves anything.

    Attributes:
        _open: By scope, the failures that a further trouble may explain.
        _costs: By test, under the troubles so far.
    """

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._found = Troubles([], [], [])
        self._weigh_cases()

    def run(self) -> Troubles:
        candidates = self._candidates(list(self._open))
        while candidates:
            best, *others = sorted(candidates, key=lambda each: -each.saving)
            twins = [other for other in others if _is_twin(best, other)]
            if best.saving > CLEARLY and not twins and self._has_contrast(best):
                kind = self._found.named if self._is_worth_naming(best) else self._found.background
                kind.append(best.trouble)
                self._weigh_cases()
                candidates = self._candidates(list(self._open))
                continue
            # A suspicion changes no cost, so the other scopes' candidates still hold.
            scopes = [candidate.trouble.scope for candidate in (best, *twins)]
            if scopes == [None]:
                candidates = others
                continue
            for candidate in (best, *twins):
                self._found.suspected.append(candidate.trouble)
                self._close(candidate.trouble)
            candidates = [each for each in others if each.trouble.scope not in scopes]
            candidates += self._candidates(scopes)
        return self._found

    def _weigh_cases(self) -> None:
        self._model = Model(self._evidence, self._found.assumed, is_for_search=True)
        self._costs = {}
        self._open: defaultdict[Scope, list[Priced]] = defaultdict(list)
        for case in self._evidence.cases:
            account = self._model.account(case)
            self._costs[case.test] = account.cost
            for failure, price in zip(case.failures, account.prices):
                for scope in failure.scopes:
                    self._open[scope].append(Priced(case, failure.round, price))
        for trouble in self._found.suspected:
            self._close(trouble)

    def _close(self, trouble: Trouble) -> None:
        self._open[trouble.scope] = [
            each
            for each in self._open[trouble.scope]
            if not trouble.covers(each.case.test, each.round)
        ]

    def _candidates(self, scopes: Sequence[Scope]) -> list[_Candidate]:
        return [candidate for scope in scopes for candidate in self._candidates_in(scope)]

    def _candidates_in(self, scope: Scope) -> Iterator[_Candidate]:
        failures = self._open[scope]
        for trouble in proposals(self._evidence, scope, failures):
            reached = (each.case for each in failures if trouble.covers(each.case.test, each.round))
            savings = [
                (case, self._costs[test] - self._model.account(case, trouble).cost)
                for test, case in {case.test: case for case in reached}.items()
            ]
            victims = [case for case, saving in savings if saving > LEAST_SAVING_OF_A_VICTIM]
            saving = sum(saving for _, saving in savings) - self._cost_of(trouble)
            if saving > -CLEARLY and len(victims) >= (1 if trouble.only else FEWEST_UNRELATED):
                yield _Candidate(trouble, saving, victims)

    def _cost_of(self, trouble: Trouble) -> float:
        """For assuming it, and for the passes that speak against it."""
        evidence = self._evidence
        scope, first, last, rate, only = trouble
        if scope is None:
            cost = COST_OF_A_BAD_RUN + (COST_OF_AN_END if last > first else 0.0)
        else:
            cost = COST_OF_A_SICK_DEVICE + (COST_OF_AN_END if last < evidence.rounds - 1 else 0.0)
        if only:
            return cost + cost_of_choice(evidence.cases_in(scope, first, last), len(only))
        return cost - sum(evidence.passes[scope][first : last + 1]) * math.log1p(-rate)

    def _has_contrast(self, candidate: _Candidate) -> bool:
        """Whether its victims have passed at other times or elsewhere, and so are not just bad."""
        scope, first, last, _, _ = candidate.trouble
        scopes_of = self._evidence.scopes_of
        well = sum(
            any(
                not (first <= point.round <= last and scope in scopes_of[point.place])
                for point in case.passes
            )
            for case in candidate.victims
        )
        return scope is None or well >= FEWEST_UNRELATED

    def _is_worth_naming(self, candidate: _Candidate) -> bool:
        scope, first, last, rate, _ = candidate.trouble
        if scope is not None or rate >= MOST_CASES:
            return True
        if last - first >= LASTING:
            return rate >= LEAST_RATE_TO_TELL
        files = {file_of(case.test) for case in candidate.victims}
        is_wide = len(candidate.victims) >= FEWEST_IN_A_BAD_RUN and len(files) >= FEWEST_UNRELATED
        # Only a later run can show that the cases have not simply broken.
        return is_wide and first < self._evidence.rounds - 1


def _is_twin(best: _Candidate, other: _Candidate) -> bool:
    """Two devices, or two hosts, that its victims had together explain them equally well."""
    scope = best.trouble.scope
    is_alike = type(other.trouble.scope) is type(scope) and other.trouble.scope != scope
    if not is_alike or other.saving < best.saving - CLEARLY:
        return False
    both = [
        other.trouble.reaches(case.test, failure)
        for case in best.victims
        for failure in case.failures
        if best.trouble.reaches(case.test, failure)
    ]
    return sum(both) > len(both) / 2

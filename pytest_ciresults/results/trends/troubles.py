"""Finding the sick devices and the bad runs that make a leg's history simplest."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .evidence import CaseEvidence, Evidence, Scope
from .model import FEWEST_UNRELATED, Model, Trouble
from .proposals import COST_OF_AN_END, Priced, proposals
from .series import LASTING, file_of

COST_OF_A_SICK_DEVICE = 8.5  # one run in 500, at one of ten rates
COST_OF_A_BAD_RUN = 6.0  # one in 40
CLEARLY = math.log(10)  # ten times as likely as the alternative
LEAST_SAVING_OF_A_VICTIM = 0.5
FEWEST_FILES = 2.5  # in effect, where they have unequal shares
MOST_CASES = 0.5
FEWEST_IN_A_BAD_RUN = 10  # cases, unless they are most
BACKGROUND_BELOW = 0.1


class Troubles(NamedTuple):
    certain: list[Trouble]
    suspected: list[Trouble]
    """The results fit about as well without each of these."""


class _Candidate(NamedTuple):
    trouble: Trouble
    saving: float
    victims: list[CaseEvidence]


def is_background(trouble: Trouble) -> bool:
    """A low rate of failures everywhere and for long. It explains no single one."""
    is_long = trouble.last - trouble.first >= LASTING
    return trouble.scope is None and is_long and trouble.rate < BACKGROUND_BELOW


def find_troubles(evidence: Evidence) -> Troubles:
    return _Search(evidence).run()


class _Search:
    """Adds the trouble that saves most, until none saves anything.

    Attributes:
        _ruled_out: The scope, test and round of failures that a refused trouble would have covered.
    """

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._found = Troubles([], [])
        self._ruled_out: set[tuple[Scope, str, int]] = set()

    def run(self) -> Troubles:
        while candidates := sorted(self._candidates(), key=lambda each: -each.saving):
            self._decide(*candidates)
        return self._found

    def _candidates(self) -> Iterator[_Candidate]:
        model = Model(self._evidence, self._found.certain)
        costs = {}
        by_scope = defaultdict(list)
        for case in self._evidence.cases:
            account = model.account(case)
            costs[case.test] = account.cost
            for failure, price in zip(case.failures, account.prices):
                for scope in failure.scopes:
                    if (scope, case.test, failure.round) not in self._ruled_out:
                        by_scope[scope].append(Priced(case, failure.round, price))
        for scope, failures in by_scope.items():
            for trouble in proposals(self._evidence, scope, failures):
                reached = (each for each in failures if trouble.first <= each.round <= trouble.last)
                cases = {each.case.test: each.case for each in reached}.values()
                savings = [costs[case.test] - model.account(case, trouble).cost for case in cases]
                pairs = zip(cases, savings)
                victims = [case for case, saving in pairs if saving > LEAST_SAVING_OF_A_VICTIM]
                saving = sum(savings) - self._cost_of(trouble)
                if trouble.only:
                    saving -= self._cost_of_choice(trouble, len(trouble.only))
                if saving > -CLEARLY and len(victims) >= FEWEST_UNRELATED:
                    yield _Candidate(trouble, saving, victims)

    def _cost_of(self, trouble: Trouble) -> float:
        """For assuming it, and for the passes that speak against it."""
        rounds = range(trouble.first, trouble.last + 1)
        if trouble.scope is None:
            cost = COST_OF_A_BAD_RUN + (COST_OF_AN_END if len(rounds) > 1 else 0.0)
        else:
            has_ended = trouble.last < self._evidence.rounds - 1
            cost = COST_OF_A_SICK_DEVICE + (COST_OF_AN_END if has_ended else 0.0)
        if trouble.only:
            return cost
        passes = sum(self._evidence.passes[trouble.scope][number] for number in rounds)
        return cost - passes * math.log1p(-trouble.rate)

    def _cost_of_choice(self, trouble: Trouble, chosen: int) -> float:
        """For picking its victims among the cases that it could have hit."""
        assert trouble.scope is not None
        exposed = max(self._evidence.cases_on(trouble.scope, trouble.first, trouble.last), chosen)
        return math.log(math.comb(exposed, chosen) * (exposed + 1))

    def _decide(self, best: _Candidate, *others: _Candidate) -> None:
        trouble = best.trouble
        files = Counter(file_of(case.test) for case in best.victims)
        is_spread = len(best.victims) ** 2 / sum(n * n for n in files.values()) >= FEWEST_FILES
        if trouble.scope is None:
            if best.saving > CLEARLY and self._fits_the_leg(best, is_spread):
                self._found.certain.append(trouble)
            else:
                self._rule_out(trouble, best.victims)
            return
        has_moved = _follows_the_device(best)
        if not (is_spread or has_moved or (trouble.rate > MOST_CASES and trouble.only is None)):
            # The cases of a file share its code and fixtures, which are the likelier cause.
            ((file, _),) = files.most_common(1)
            self._rule_out(trouble, [case for case in best.victims if file_of(case.test) == file])
            return
        twins = [other for other in others if _is_twin(best, other)]
        is_proven = has_moved or (is_spread and _have_been_well(best))
        if best.saving > CLEARLY and is_proven and not twins:
            self._found.certain.append(trouble)
            return
        for candidate in (best, *twins):
            self._found.suspected.append(candidate.trouble)
            self._rule_out(candidate.trouble, self._evidence.cases)

    def _fits_the_leg(self, candidate: _Candidate, is_spread: bool) -> bool:
        trouble = candidate.trouble
        if is_background(trouble):
            return True
        if not _have_been_well(candidate):
            return False
        if trouble.rate >= MOST_CASES:
            return True
        # Only a later run can show that the cases have not simply broken.
        is_latest = trouble.first == self._evidence.rounds - 1
        return is_spread and len(candidate.victims) >= FEWEST_IN_A_BAD_RUN and not is_latest

    def _rule_out(self, trouble: Trouble, cases: Sequence[CaseEvidence]) -> None:
        for case in cases:
            rounds = (each.round for each in case.failures if trouble.reaches(case.test, each))
            self._ruled_out.update((trouble.scope, case.test, number) for number in rounds)


def _have_been_well(candidate: _Candidate) -> bool:
    """Whether its victims have passed at other times. If not, they may just be bad cases."""
    trouble = candidate.trouble
    well = sum(
        any(not trouble.first <= point.round <= trouble.last for point in case.passes)
        for case in candidate.victims
    )
    return well >= FEWEST_UNRELATED


def _follows_the_device(candidate: _Candidate) -> bool:
    """Whether, over several runs, its victims have failed on it and passed on others."""
    trouble = candidate.trouble
    rounds = {
        failure.round
        for case in candidate.victims
        for failure in case.failures
        if trouble.reaches(case.test, failure)
    }
    well_elsewhere = sum(
        any(
            trouble.first <= point.round <= trouble.last and trouble.scope not in point.place
            for point in case.passes
        )
        for case in candidate.victims
    )
    return len(rounds) >= LASTING and well_elsewhere >= FEWEST_UNRELATED


def _is_twin(best: _Candidate, other: _Candidate) -> bool:
    """Two devices that its victims had together explain them equally well."""
    if other.trouble.scope in (None, best.trouble.scope) or other.saving < best.saving - CLEARLY:
        return False
    both = [
        other.trouble.reaches(case.test, failure)
        for case in best.victims
        for failure in case.failures
        if best.trouble.reaches(case.test, failure)
    ]
    return sum(both) > len(both) / 2

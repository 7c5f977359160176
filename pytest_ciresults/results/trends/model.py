"""How failures come about, and how unlikely that makes a history.

A cost is minus the logarithm of a probability, so the simplest explanation is the cheapest. It
pays for each cause that it assumes, and for each pass and failure that those causes make unlikely.

A case has two causes of its own. While it is *broken* it always fails, and if it is *flaky* it
fails at some steady rate. A ``Trouble`` is a cause that many cases share.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from .evidence import CaseEvidence, Evidence, Failure, Scope, Stretch
from .series import file_of

# How common each cause is, before any result is seen.
FLAKY_SHARE = 0.03
FLAKY_RATES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5)
BREAKS_PER_RUN = 0.003
BROKEN_FROM_THE_START = 0.02
MENDS_PER_RUN = 0.15
COST_OF_A_FILE = 5.0  # whose cases fail together, as through a fixture
STRAY_RATE = 0.0003  # of failures with no cause that shows again

FEWEST_UNRELATED = 3  # files or cases, for their failures to have a cause in common
STANDING_RUNS = 4  # failed ones up to now, which flakiness never excuses
NOTABLE_CHANCE = 0.05


class Trouble(NamedTuple):
    """For some rounds, attempts on a device, on a host or anywhere fail at a rate."""

    scope: Scope
    first: int
    last: int
    rate: float
    only: frozenset[str] | None = None
    """The cases that it hits, if it spares the others."""

    def covers(self, test: str, number: int) -> bool:
        return self.first <= number <= self.last and (self.only is None or test in self.only)

    def reaches(self, test: str, failure: Failure) -> bool:
        return self.covers(test, failure.round) and self.scope in failure.scopes


def chance_of(test: str, failure: Failure, troubles: Iterable[Trouble]) -> float:
    """That this attempt would fail if nothing were wrong with its case."""
    spared = 1 - STRAY_RATE
    for trouble in troubles:
        if trouble.reaches(test, failure):
            spared *= 1 - trouble.rate
    return 1 - spared


class Account(NamedTuple):
    """One case's history, weighed over all that may be wrong with the case itself."""

    cost: float
    flaky: float
    """The probability that it is."""
    rate: float
    """The flaky rate that is to be expected of it."""
    broken: tuple[float, ...]
    """For each stretch, the probability that it is a break."""
    prices: tuple[float, ...]
    """The cost, shared out among its failures."""


class _Terms(NamedTuple):
    """All of a stretch that its cost depends on."""

    as_break: float
    may_be_flaky: bool
    chances: tuple[float, ...]


class Model:
    """Weighs the cases of a leg, given some troubles.

    Attributes:
        onsets: For each round, the cost of a break that begins in it.
        _alike: By their first and last round, how many stretches no trouble explains.
        _of_files: The same by file, as the cost for each if their file's own code is the cause.
    """

    def __init__(
        self, evidence: Evidence, troubles: Sequence[Trouble], is_for_search: bool = False
    ) -> None:
        """To the search for troubles, a file that fails together is one event even in one run.

        Its cases may still be flaky together, which only their whole histories tell.
        """
        self.troubles = troubles
        beginning = defaultdict(list)
        self._alike: Counter[tuple[int, int]] = Counter()
        together: Counter[tuple[str, int, int]] = Counter()
        for case in evidence.cases:
            for stretch in case.stretches:
                if chance_of(case.test, stretch.failures[0], troubles) > NOTABLE_CHANCE:
                    continue
                if is_for_search or stretch.runs > 1:
                    together[file_of(case.test), stretch.first, stretch.last] += 1
                if not stretch.has_passed_unchanged:
                    beginning[stretch.first].append(case.test)
                    self._alike[stretch.first, stretch.last] += stretch.runs > 1
        self._of_files = {
            key: (COST_OF_A_FILE + cost_of_choice(evidence.file_sizes[key[0]], count)) / count
            for key, count in together.items()
            if count >= FEWEST_UNRELATED
        }
        self.onsets = [
            _cost_of_onset(beginning[number], size) for number, size in enumerate(evidence.sizes)
        ]

    def account(self, case: CaseEvidence, *further: Trouble) -> Account:
        troubles = (*self.troubles, *further)
        terms = tuple(
            _Terms(
                min(
                    self._cost_of_break(stretch),
                    self._of_files.get((file_of(case.test), stretch.first, stretch.last), math.inf),
                ),
                not (stretch.is_standing and stretch.runs >= STANDING_RUNS),
                tuple(chance_of(case.test, failure, troubles) for failure in stretch.failures),
            )
            for stretch in case.stretches
        )
        return _account(len(case.passes), terms)

    def _cost_of_break(self, stretch: Stretch) -> float:
        if stretch.has_passed_unchanged:
            return math.inf
        onset = self.onsets[stretch.first]
        if stretch.is_from_the_start:
            onset = min(onset, -math.log(BROKEN_FROM_THE_START))
        # The longer a break has lasted, the longer it is likely to last.
        length = math.log(1 + MENDS_PER_RUN * (stretch.runs - 1))
        if not stretch.is_standing:
            length += length - math.log(MENDS_PER_RUN)
        # Cases that one commit has broken are mended together.
        alike = self._alike[stretch.first, stretch.last]
        return onset + (length / alike if alike >= FEWEST_UNRELATED else length)


def cost_of_choice(count: int, chosen: int) -> float:
    """For saying how many of some cases are hit, and which."""
    count = max(count, chosen)
    return math.log(math.comb(count, chosen) * (count + 1))


def _cost_of_onset(tests: Sequence[str], size: int) -> float:
    """One commit can break many cases, so a break costs less in a round where many begin."""
    usual = -math.log(BREAKS_PER_RUN)
    if len(set(map(file_of, tests))) < FEWEST_UNRELATED:
        return usual
    # Each pays its part for the commit, and for the cases that the commit has spared.
    share = min(len(tests) / size, 1.0)
    return min(usual, -math.log(share) + 3 / len(tests) + 1)


@lru_cache(maxsize=2**14)
def _account(passes: int, stretches: tuple[_Terms, ...]) -> Account:
    rates = (0.0, *FLAKY_RATES)
    priors = (1 - FLAKY_SHARE, *[FLAKY_SHARE / len(FLAKY_RATES)] * len(FLAKY_RATES))
    by_chance = [[_cost_by_chance(terms, rate) for terms in stretches] for rate in rates]
    either = [
        [_either([cost, terms.as_break]) for cost, terms in zip(costs, stretches)]
        for costs in by_chance
    ]
    totals = [
        sum(costs) - math.log(prior) - passes * math.log1p(-rate)
        for rate, prior, costs in zip(rates, priors, either)
    ]
    cost = _either(totals)
    weights = [math.exp(cost - total) for total in totals]
    broken = tuple(
        sum(weight * math.exp(costs[n] - terms.as_break) for weight, costs in zip(weights, either))
        for n, terms in enumerate(stretches)
    )
    likeliest = either[totals.index(min(totals))]
    return Account(
        cost=cost,
        flaky=1 - weights[0],
        rate=sum(weight * rate for weight, rate in zip(weights, rates)),
        broken=broken,
        prices=_shared_out(cost, stretches, likeliest),
    )


def _cost_by_chance(terms: _Terms, flaky_rate: float) -> float:
    spared = 1 - flaky_rate if terms.may_be_flaky else 1.0
    return -sum(math.log(1 - spared * (1 - chance)) for chance in terms.chances)


def _either(costs: Sequence[float]) -> float:
    """The cost of any one of several alternatives."""
    least = min(costs)
    return least - math.log(sum(math.exp(least - cost) for cost in costs))


def _shared_out(
    cost: float, stretches: Sequence[_Terms], costs: Sequence[float]
) -> tuple[float, ...]:
    """By the costs of the stretches, and within each by how surprising its failures are."""
    shares = []
    for terms, own in zip(stretches, costs):
        surprises = [1e-9 - math.log(chance) for chance in terms.chances]
        part = max(own, 1e-9) / sum(surprises)
        shares += [part * surprise for surprise in surprises]
    factor = cost / sum(shares)
    return tuple(factor * share for share in shares)

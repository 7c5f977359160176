"""When a difference between two experiments is more than luck."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from math import comb

from .experiments import Observation

# The most that a flaky case may have of a chance to look like a case with a cause.
CHANCE = 1e-3
# There are many patterns in which some tries fail, and each is a chance of its own.
CHANCE_OF_A_PATTERN = 1e-4


@dataclass
class Count:
    """The tries of one experiment."""

    tries: int = 0
    failed: int = 0
    """In the same way as in the run."""
    passed: int = 0

    def add(self, observations: Iterable[Observation]) -> None:
        for observation in observations:
            self.tries += 1
            self.failed += observation.is_same
            self.passed += observation.result == "pass"

    def __add__(self, other: Count) -> Count:
        return Count(
            self.tries + other.tries, self.failed + other.failed, self.passed + other.passed
        )


def is_beyond_luck(suspect: Count, control: Count) -> bool:
    """Whether no rate of flakiness is likely to fail so often in one, and never in the other.

    Five failures of five, against none of five, are just enough.
    """
    if control.failed or not suspect.failed:
        return False
    tries = suspect.tries + control.passed  # a try that ends in another way shows nothing
    rate = suspect.failed / tries  # the one that makes this pattern likeliest
    one_order = rate**suspect.failed * (1 - rate) ** (tries - suspect.failed)
    chance = comb(suspect.tries, suspect.failed) * one_order
    return chance <= (CHANCE if suspect.failed == suspect.tries else CHANCE_OF_A_PATTERN)

"""What an inquiry has found out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .evidence import Count
from .experiments import Circumstances, Experiment

Verdict = Literal["alone", "after", "device", "beside", "flaky", "not again", "undecided"]


@dataclass
class Finding:
    """What is known so far. It is fit to be shown at any moment."""

    verdict: Verdict = "undecided"
    cause: Circumstances = ()
    """Confirmed under the verdicts ``after`` and ``beside``. Otherwise only suspected."""
    hash_seed: int | None = None
    """Set where the case is flaky because it depends on the order of hashes."""
    alone: Count = field(default_factory=Count)
    """On its own device."""
    elsewhere: Count = field(default_factory=Count)
    """Alone, on other devices."""
    with_cause: Count = field(default_factory=Count)
    with_all_of: dict[Circumstances, Count] = field(default_factory=dict)
    """With all the circumstances of a kind."""
    does_command_fail: bool | None = None
    other_failure: str = ""
    remarks: list[str] = field(default_factory=list)

    @property
    def experiment(self) -> Experiment | None:
        """The smallest that shows the failure."""
        if self.verdict in ("not again", "undecided"):
            return None
        return Experiment(self.cause, hash_seed=self.hash_seed, as_typed=True)

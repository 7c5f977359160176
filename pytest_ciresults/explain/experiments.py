"""What an inquiry asks to be tried, and what it hears back."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import Literal, NamedTuple

from ..util.text import counted


class Circumstance(NamedTuple):
    """Something that was so when the case failed, and that an experiment can leave out."""

    kind: Literal["import", "earlier", "beside"]
    """Its process had imported a file, or had run a case; or a case ran on its device meanwhile."""
    name: str
    """A path or a node id."""
    worker: str = ""
    began: float = 0.0
    """These two are for a case beside it: which process, and how many seconds after its start."""

    @property
    def file(self) -> str:
        return self.name.partition("::")[0]


Circumstances = tuple[Circumstance, ...]

_WORDS = {
    "import": ("imported file", ""),
    "earlier": ("earlier case", ""),
    "beside": ("case", " beside it"),
}


def describe(circumstances: Sequence[Circumstance]) -> str:
    """Such as ``500 earlier cases and 2 cases beside it``."""
    parts = []
    for kind, (noun, rest) in _WORDS.items():
        if count := sum(each.kind == kind for each in circumstances):
            parts.append(counted(count, noun) + rest)
    return " and ".join(parts)


class Where(Enum):
    OWN = auto()
    """The devices on which the case has failed, or those that stand in for them here."""
    OTHER = auto()
    ANY = auto()


class Experiment(NamedTuple):
    """One run of the case, in a new process."""

    circumstances: Circumstances = ()
    where: Where = Where.OWN
    hash_seed: int | None = None
    """None for the run's own, or a new one if the run had none."""
    as_typed: bool = False
    """Whether it is the command that the user is given, with no help in keeping order or time."""

    def of_kind(self, kind: str) -> list[Circumstance]:
        return [each for each in self.circumstances if each.kind == kind]


class Observation(NamedTuple):
    result: Literal["same failure", "other failure", "pass", "not run"]
    detail: str = ""
    """The other failure, or why the case was not run."""
    hash_seed: int | None = None

    @property
    def is_same(self) -> bool:
        return self.result == "same failure"

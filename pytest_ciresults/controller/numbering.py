"""Naming cases to a worker whose collection differs from the run's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

Identity = tuple[str, int]
"""A node id, and which of the cases with that id is meant."""


def identities(nodeids: Sequence[str]) -> Iterator[Identity]:
    seen: Counter[str] = Counter()
    for nodeid in nodeids:
        yield nodeid, seen[nodeid]
        seen[nodeid] += 1


class Numbering(NamedTuple):
    """From a case's position in one collection to that in the other."""

    to_run: Mapping[int, int]
    to_worker: Mapping[int, int]

    @classmethod
    def between(cls, workers: Sequence[str], runs: Sequence[str]) -> Numbering:
        return cls.among(
            workers, {identity: case for case, identity in enumerate(identities(runs))}
        )

    @classmethod
    def among(cls, workers: Sequence[str], cases: Mapping[Identity, int]) -> Numbering:
        to_run = {
            own: cases[identity]
            for own, identity in enumerate(identities(workers))
            if identity in cases
        }
        return cls(to_run, {case: own for own, case in to_run.items()})

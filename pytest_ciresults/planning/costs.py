"""What cases and fixtures are expected to cost: from history, and from what the run has shown so far."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence

from .jobs import Fixture, Job

FIRST_GUESS = 0.1  # seconds for a case, while there is no history and no case has ended


class Costs:
    def __init__(self, jobs: Sequence[Job], fixtures: Sequence[Fixture]) -> None:
        self.jobs = list(jobs)
        self.fixtures = fixtures
        self.has_history = not jobs or jobs[0].seconds is not None
        self.typical = 0.0 if self.has_history else FIRST_GUESS
        """What to add to a case's seconds from history. Without history, the mean of the cases so far."""
        self.revision = 0
        """Rises whenever the cost of a fixture changes."""
        self._cases_seen = 0
        self._by_key = {each.key: each.seconds for each in fixtures if each.seconds is not None}
        self._by_name = {each.name: each.seconds for each in fixtures if each.seconds is not None}

    def known(self, fixture: int) -> float | None:
        """Its own timing, or else that of the same fixture in another module or with another parameter."""
        own = self.fixtures[fixture]
        return self._by_key.get(own.key, self._by_name.get(own.name))

    def saw_fixture(self, fixture: int, seconds: float) -> None:
        own = self.fixtures[fixture]
        if own.key not in self._by_key:
            self._by_key[own.key] = self._by_name[own.name] = seconds
            self.revision += 1

    def saw_case(self, seconds: float) -> None:
        if not self.has_history:
            self._cases_seen += 1
            self.typical += (seconds - self.typical) / self._cases_seen

    def in_sequence(
        self, cases: Iterable[int], held: Container[int], untimed: float = 0.0
    ) -> Iterator[float]:
        """What history says that each case adds, with the fixtures that it is the first to need.

        ``untimed`` is the least that a fixture costs if it has no timing of its own.
        """
        jobs, paid = self.jobs, set()
        for case in cases:
            job = jobs[case]
            seconds = job.seconds or 0.0
            for fixture in job.fixtures:
                if fixture not in paid and fixture not in held:
                    paid.add(fixture)
                    own = self._by_key.get(self.fixtures[fixture].key)
                    seconds += max(self.known(fixture) or 0.0, untimed) if own is None else own
            yield seconds

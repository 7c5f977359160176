"""What one warm worker has been given, which fixtures it holds, and when it should be done."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from .batches import SHORT, Batch
from .costs import Costs

BRISK = 0.005  # seconds a case; at this pace, waiting for the next batch is what takes the time


class Workload:
    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self.cases: deque[int] = deque()
        """Given and not yet begun."""
        self.tied = False
        self.group: str | None = None
        """That of a tied batch."""
        self.stealable = False
        self.has_claimed = False
        """Whether the worker is known to have claimed a case of this batch."""
        self.is_used = False
        """Whether the worker has been given any case. If so, it may hold its device's memory until it exits."""
        self.stage = 0
        """The latest of the cases that it has begun."""
        self.held: set[int] = set()
        """The fixtures that the worker has, once its running case is set up."""
        self._running: int | None = None
        self._new_fixtures: list[int] = []
        """Those that the running case must set up, and whose time we have not heard yet."""
        self._since = 0.0
        """When the running case began, moved on by the time of its fixtures."""
        self._excess: float | None = None
        """How much longer than history said the last short or unknown case took."""
        self._added: deque[float] = deque()
        """What each of ``cases`` adds by history, as of ``_revision`` of the costs."""
        self._total = 0.0
        self._revision = -1
        self._given_at, self._given_count = 0.0, 0

    def give(self, batch: Batch, stealable: bool, now: float) -> None:
        self.cases = deque(batch.cases)
        self.tied, self.stealable, self.has_claimed = batch.tied, stealable, False
        self.group = self._costs.jobs[batch.cases[0]].group if batch.tied else None
        self.is_used = True
        self._excess, self._revision = None, -1
        self._given_at, self._given_count = now, len(batch.cases)

    def is_past(self, cases: Iterable[int]) -> bool:
        """Whether the worker has run a case of a later stage than one of ``cases``."""
        if not self.stage:
            return False
        stages = (self._costs.jobs[case].stage for case in cases)
        return any(stage is not None and stage < self.stage for stage in stages)

    def appetite(self, now: float) -> int:
        """At the end of a batch: how many short cases the next one may have."""
        return 4 * self._given_count if now - self._given_at < BRISK * self._given_count else 0

    def begin(self, now: float) -> None:
        if self._running is not None:
            self.end(now)
        case = self._running = self.cases.popleft()
        self._since, self.has_claimed = now, True
        if self._revision == self._costs.revision:
            self._total -= self._added.popleft()
        self.stage = max(self.stage, self._costs.jobs[case].stage or 0)
        needed = self._costs.jobs[case].fixtures
        if needed and not self.held.issuperset(needed):
            fixtures = self._costs.fixtures
            self._new_fixtures = [each for each in needed if each not in self.held]
            names = {fixtures[each].name for each in self._new_fixtures}
            self.held = {each for each in self.held if fixtures[each].name not in names}.union(
                needed
            )

    def fixture_used(self, key: str, seconds: float) -> None:
        self._since += seconds
        for fixture in self._new_fixtures:
            if self._costs.fixtures[fixture].key == key:
                self._costs.saw_fixture(fixture, seconds)
                self._new_fixtures.remove(fixture)
                return

    def end(self, now: float) -> None:
        """The running case, if there is one, is over or in its teardown."""
        if self._running is None:
            return
        if self._new_fixtures:  # the case was skipped before it needed them
            self.held.difference_update(self._new_fixtures)
            self._new_fixtures, self._revision = [], -1
        expected = self._costs.jobs[self._running].seconds or 0.0
        if expected < SHORT:
            took = max(now - self._since, 0.0)
            self._excess = max(took - expected, 0.0)
            self._costs.saw_case(took)
        self._running = None

    def take_last(self, count: int) -> list[int]:
        self._revision = -1
        return [self.cases.pop() for _ in range(count)][::-1]

    def running_left(self, now: float) -> float:
        """A case that is overdue is expected to take as long again as it is late."""
        if self._running is None:  # it may hang in the teardown of its last case
            return 0.0 if self.has_claimed else max(now - self._given_at - SHORT, 0.0)
        expected = (self._costs.jobs[self._running].seconds or 0.0) + self._usual_excess()
        expected += sum(self._costs.known(each) or 0.0 for each in self._new_fixtures)
        return abs(expected - (now - self._since))

    def excess(self, now: float) -> float:
        """What to add to history's figure for each waiting case. One behind a slow neighbour is likely as slow."""
        if self._running is None or self._new_fixtures:
            return self._usual_excess()
        expected = self._costs.jobs[self._running].seconds or 0.0
        return max(self._usual_excess(), now - self._since - expected if expected < SHORT else 0.0)

    def _usual_excess(self) -> float:
        return self._costs.typical if self._excess is None else self._excess

    def setting_up_for(self, now: float) -> float:
        """For how long the worker has been busy with fixtures whose time we have not heard."""
        return now - self._since if self._new_fixtures else 0.0

    def left(self, now: float) -> float:
        """The seconds until the worker has run all that it was given."""
        if not self.cases:
            return self.running_left(now)
        if self._revision != self._costs.revision:
            self._added = deque(self._costs.in_sequence(self.cases, self.held))
            self._total, self._revision = sum(self._added), self._costs.revision
        return self.running_left(now) + self._total + len(self.cases) * self.excess(now)

"""The planner hears late of what its workers do, while the tickets in their pipes are always up to date."""

import random
from collections import Counter

from pytest_ciresults.planning import events
from tests.planning.test_fixtures import Module, play
from tests.simulation import Simulation

FROM_WORKERS = (events.Asked, events.CaseBegan, events.FixtureUsed, events.WorkerGone)


class LateNews(Simulation):
    """Each worker's messages keep their order."""

    def play(self):
        self.heard_at, self.refusals = Counter(), 0
        return super().play()

    def tell(self, event):
        if isinstance(event, FROM_WORKERS):
            arrival = self.now + self.chance.choice([0, 0.05, 0.5])
            self.heard_at[event.slot] = max(arrival, self.heard_at[event.slot] + 1e-6)
            self.after(self.heard_at[event.slot] - self.now, super().tell, event)
        else:
            super().tell(event)

    def on_recall(self, slot, number, all_or_none):
        batch = self.batches[slot]
        if all_or_none and len(batch) < number:
            self.refusals += 1
            if (
                self.chance.random() < 0.5
            ):  # the worker looks into the pipe before the tickets are back
                batch.clear()
        super().on_recall(slot, number, all_or_none)


def test_every_case_runs_once_however_late_the_news():
    refusals = 0
    for seed in range(300):
        chance = random.Random(seed)
        modules = [
            Module(
                chance.choice([0.001, 0.3, 5]),
                chance.randint(1, 8),
                chance.choice([0.001, 0.05, 1]),
            )
            for _ in range(chance.randint(1, 8))
        ]
        has_history = chance.random() < 0.5
        run = play(modules, chance.randint(2, 4), has_history, kind=LateNews, seed=seed)
        assert sorted(each.case for each in run.runs) == list(range(len(run.jobs))), seed
        refusals += run.refusals
    assert refusals > 20

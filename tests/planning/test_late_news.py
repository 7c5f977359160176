"""The planner hears late of what its workers do, while the tickets in their pipes are current."""

import random
from collections import Counter

from pytest_ciresults.planning import events
from tests.planning.test_fixtures import Module, scenario_of
from tests.simulation import FaultySimulator

FROM_WORKERS = (events.Asked, events.CaseBegan, events.FixtureUsed, events.WorkerGone)


class LateNews(FaultySimulator):
    """Delays each worker's messages, and keeps their order."""

    def __init__(self, scenario):
        super().__init__(scenario)
        self.heard_at = Counter()
        self.refused_steals = 0

    def tell(self, event):
        if isinstance(event, FROM_WORKERS):
            arrival = self.now + self.chance.choice([0, 0.05, 0.5])
            self.heard_at[event.slot] = max(arrival, self.heard_at[event.slot] + 1e-6)
            self.after(self.heard_at[event.slot] - self.now, super().tell, event)
        else:
            super().tell(event)

    def steal(self, command):
        cases = self.workers[command.slot].cases
        if command.all_or_none and len(cases) < command.number:
            self.refused_steals += 1
            if self.chance.random() < 0.5:
                # The worker looks into the pipe before the tickets are back.
                cases.clear()
        return super().steal(command)


def test_every_case_runs_once_however_late_the_news():
    refused_steals = 0
    for seed in range(300):
        chance = random.Random(seed)
        modules = [
            Module(
                fixture_seconds=chance.choice([0.001, 0.3, 5]),
                cases=chance.randint(1, 8),
                case_seconds=chance.choice([0.001, 0.05, 1]),
            )
            for _ in range(chance.randint(1, 8))
        ]
        has_history = chance.random() < 0.5
        scenario = scenario_of(modules, chance.randint(2, 4), has_history, seed=seed)
        simulator = LateNews(scenario)
        played = simulator.play()
        assert sorted(run.case for run in played.runs) == list(range(len(scenario.jobs))), seed
        refused_steals += simulator.refused_steals
    assert refused_steals > 20

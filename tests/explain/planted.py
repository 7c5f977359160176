"""Suites with a planted cause, against which an inquiry runs with no process."""

import random
from contextlib import suppress
from dataclasses import dataclass, field

from pytest_ciresults.explain.experiments import Circumstance, Observation, Where
from pytest_ciresults.explain.inquiry import Inquiry

KINDS = ("alone", "after", "after two", "import", "device", "beside", "flaky", "hash seed", "gone")


@dataclass
class Planted:
    """``fails`` gets the set of circumstances, whether the device is its own, and the hash seed."""

    circumstances: list
    fails: object
    verdict: str
    cause: set = field(default_factory=set)
    width: int = 1
    seed: int = 0
    experiments: list = field(default_factory=list)

    def inquiry(self):
        return Inquiry(self.circumstances, self.width, self.width > 1, has_hash_seed=False)

    def investigate(self):
        inquiry = self.inquiry()
        steps = inquiry.steps()
        chance = random.Random(self.seed)
        with suppress(StopIteration):
            batch = next(steps)
            while True:
                self.batch = batch
                batch = steps.send([self.observe(experiment, chance) for experiment in batch])
        return inquiry.finding

    def observe(self, experiment, chance):
        self.experiments.append(experiment)
        assert len(self.experiments) < 2000, "the inquiry goes on for ever"
        present = set(experiment.circumstances)
        present |= {Circumstance("import", each.file) for each in experiment.of_kind("earlier")}
        is_own = experiment.where is Where.OWN
        if experiment.where is Where.ANY:
            is_own = chance.randrange(self.width) == 0
        seed = experiment.hash_seed or chance.randrange(1, 10_000)
        has_failed = self.fails(present, is_own, seed)
        return Observation("same failure" if has_failed else "pass", hash_seed=seed)


def circumstances_of(earlier=40, beside=0):
    cases = [Circumstance("earlier", f"test_{n // 10}.py::test_{n}") for n in range(earlier)]
    files = [Circumstance("import", f"test_{n}.py") for n in range(earlier // 10 + 3)]
    others = [Circumstance("beside", f"test_other.py::test_{n}", "gw1") for n in range(beside)]
    return [*files, *cases, *others]


def plant(kind, seed, strength=1.0):
    """A cause of that ``strength`` makes the case fail in that share of its runs."""
    chance = random.Random(f"{kind} {seed}")
    everything = circumstances_of(chance.randrange(2, 500), chance.randrange(1, 6))
    width = chance.choice([2, 4, 8] if kind == "device" else [1, 2, 4, 8])
    rate = chance.uniform(0.2, 0.6)

    def some(of_kind, count=1):
        return set(chance.sample([each for each in everything if each.kind == of_kind], count))

    causes = {
        "after": some("earlier"),
        "after two": some("earlier", 2),
        "import": some("import"),
        "beside": some("beside"),
    }
    cause = causes.get(kind, set())
    rules = {
        "device": lambda present, is_own, seed: is_own and chance.random() < strength,
        "flaky": lambda present, is_own, seed: chance.random() < rate,
        "hash seed": lambda present, is_own, seed: seed % 3 == 0,
        "gone": lambda present, is_own, seed: False,
    }
    fails = rules.get(kind, lambda present, *_: cause <= present and chance.random() < strength)
    verdicts = {"after two": "after", "import": "after", "hash seed": "flaky", "gone": "not again"}
    return Planted(everything, fails, verdicts.get(kind, kind), cause, width, seed)

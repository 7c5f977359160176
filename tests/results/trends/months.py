"""Made-up months of nightly runs with planted causes, and how well `find_trends` finds them."""

import random
from collections import Counter, defaultdict
from datetime import datetime, timezone

from tests.made import NOON, case, write_run

NIGHTS = 30
DAY = 86400
STRAY_RATE = 0.0005
KINDS = (
    "broken",
    "mended",
    "flaky",
    "failing device",
    "slower device",
    "bad run",
    "slower",
    "lapsed",
    "renamed",
)


class Month:
    """The seed chooses how the month is run, and what goes wrong in it. Causes may overlap.

    ``shown`` has the nights on which a cause has made a failure that nothing else would have.
    """

    def __init__(self, seed, is_sound=False):
        self.chance = chance = random.Random(seed)
        self.cases = chance.choice([60, 120, 200])
        self.devices = chance.choice([4, 8] if self.cases > 60 else [2, 4])
        self.is_fixed = chance.random() < 0.5
        self.is_bare = chance.random() < 0.3
        self.has_retries = not self.is_bare and chance.random() < 0.3
        missing = chance.sample(range(1, NIGHTS - 1), chance.randrange(4))
        self.nights = [night for night in range(NIGHTS) if night not in missing]
        self.usual = [chance.lognormvariate(1, 1) + 0.2 for _ in range(self.cases)]
        self.home = [chance.randrange(self.devices) for _ in range(self.cases)]
        self.widths = [2 if chance.random() < 0.08 else 1 for _ in range(self.cases)]
        self.breaks = {}
        self.flaky = {}
        self.slower = {}
        self.lapses = {}
        self.renames = {}
        self.sick = self.slow = self.bad_run = None
        self.shown = defaultdict(list)
        self.failing = set()
        if not is_sound:
            self._plant_in_cases()
            self._plant_in_machines()

    def _night(self, earliest=3, before_end=1):
        return self.chance.choice(self.nights[earliest : len(self.nights) - before_end + 1])

    def _span(self, shortest):
        first = self._night(before_end=shortest)
        start = self.nights.index(first)
        length = self.chance.randrange(shortest, 9) if self.chance.random() < 0.4 else NIGHTS
        return self.nights[start : start + length]

    def _plant_in_cases(self):
        chance = self.chance
        free = chance.sample(range(self.cases), 30)
        for _ in range(3):
            self.flaky[free.pop()] = chance.uniform(0.15, 0.4)
            self.breaks[free.pop()] = self._span(2)
        if chance.random() < 0.3:  # a flaky case breaks
            self.breaks[next(iter(self.flaky))] = self.nights[-chance.randrange(1, 8) :]
        if chance.random() < 0.3:  # one commit breaks cases of many files
            span = self._span(2)
            self.breaks.update({free.pop(): span for _ in range(chance.randrange(4, 12))})
        self.slower[free.pop()] = self._night(earliest=5, before_end=5)
        self.lapses = {free.pop(): (self._night(before_end=4), how) for how in ("skip", None)}
        self.renames = {each: self._night() for each in (free.pop(), next(reversed(self.breaks)))}
        if chance.random() < 0.3:  # a file's fixture breaks
            file = chance.randrange(self.cases // 6)
            span = self._span(2)
            others = {*self.lapses, *self.slower, *self.breaks, *self.flaky}
            self.breaks.update(dict.fromkeys(set(range(6 * file, 6 * file + 6)) - others, span))

    def _plant_in_machines(self):
        chance = self.chance
        sick, slow = chance.sample(range(self.devices), 2)
        if chance.random() < 0.8:
            rate = chance.choice([0.2, 0.3, 0.5, 1.0, "some"])
            # Some cards fail only the cases that use their broken part, and those always.
            rates = [(chance.random() < 0.4) if rate == "some" else rate for _ in self.usual]
            self.sick = (sick, self._span(3), rates)
        if chance.random() < 0.4:
            self.slow = (slow, self._span(4))
        if chance.random() < 0.6:
            self.bad_run = (self._night(before_end=2), chance.choice([0.5, 0.8, 1.0]))

    def name(self, number, night=NIGHTS):
        new = "_anew" if night >= self.renames.get(number, NIGHTS + 1) else ""
        return f"tests/test_{number // 6}.py::test_{number}{new}"

    def write(self, folder):
        for night in self.nights:
            pace = self.chance.lognormvariate(0, 0.05) * (2 if night == 20 else 1)
            rows = filter(None, (self._row(number, night, pace) for number in range(self.cases)))
            options = {"at": night * DAY, "bare": self.is_bare, "ci": {"sha": f"commit{night}"}}
            write_run(folder / f"{night}/out.csv", *rows, **options)
        return self

    def _row(self, number, night, pace):
        chance = self.chance
        since, result = self.lapses.get(number, (NIGHTS, None))
        first = self.home[number] if self.is_fixed else chance.randrange(self.devices)
        devices = self._devices(number, first)
        failed_on = None
        if night < since:
            result = "fail" if self._fails(number, night, devices) else "pass"
            if result == "fail" and self.has_retries:
                failed_on = "+".join(map(str, devices))
                devices = self._devices(number, first + self.widths[number])
                result = "fail" if self._fails(number, night, devices) else "pass"
            (self.failing.add if result == "fail" else self.failing.discard)(number)
        seconds = self.usual[number] * pace * chance.lognormvariate(0, 0.1)
        if night >= self.slower.get(number, NIGHTS):
            seconds *= 2
            if result == "pass" and not failed_on:
                self.shown["slower", number].append(night)
        if self.slow and self.slow[0] in devices and night in self.slow[1]:
            seconds *= 1.5
        place = "+".join(map(str, devices))
        name = self.name(number, night)
        return result and case(name, result, round(seconds, 3), place, retried=failed_on)

    def _devices(self, number, first):
        return sorted({(first + step) % self.devices for step in range(self.widths[number])})

    def _fails(self, number, night, devices):
        draw = self.chance.random
        causes = []
        if night in self.breaks.get(number, ()):
            causes.append(("break", number))
        if draw() < self.flaky.get(number, STRAY_RATE):
            causes.append(("flaky", number))
        if self.sick:
            device, span, rates = self.sick
            if device in devices and night in span and draw() < rates[number]:
                causes.append(("failing device", device))
        if self.bad_run and night == self.bad_run[0] and draw() < self.bad_run[1]:
            causes.append(("bad run", night))
        if len(causes) == 1:
            self.shown[causes[0]].append(night)
        return bool(causes)

    def planted(self):
        """By kind and subject: the first nights that are right, and whether it has shown enough."""
        causes = {}
        for number, span in self.breaks.items():
            nights = sorted(set(self.shown["break", number]))
            kind = "broken" if span[-1] == self.nights[-1] else "mended"
            causes[kind, number] = ({span[0], *nights[:1]}, len(nights) >= 2)
        for number in range(self.cases):
            nights = set(self.shown["flaky", number])
            # A stray failure that passes on its retry is a flake too.
            if nights and (number in self.flaky or self.has_retries):
                causes["flaky", number] = (
                    None,
                    len(nights) >= 3 and ("broken", number) not in causes,
                )
        if self.sick:
            device, span, _ = self.sick
            nights = self.shown["failing device", device]
            causes["failing device", device] = ({span[0], *nights[:1]}, len(nights) >= 6)
        if self.slow:
            causes["slower device", self.slow[0]] = ({self.slow[1][0]}, True)
        if self.bad_run:
            causes["bad run", self.bad_run[0]] = (None, True)
        for number in self.slower:
            causes["slower", number] = (None, len(self.shown["slower", number]) >= 3)
        causes.update({("lapsed", number): (None, True) for number in self.lapses})
        causes.update({("renamed", number): (None, True) for number in self.renames})
        return causes


def number_of(test):
    return int(test.rpartition("::test_")[2].removesuffix("_anew"))


def night_of(moment):
    time = datetime.fromisoformat(moment.date).replace(tzinfo=timezone.utc).timestamp()
    return round((time - NOON) / DAY)


def found_in(trends):
    """By kind and subject, the first night that is told."""
    found = {}
    for kind in ("broken", "mended", "flaky", "slower", "lapsed", "renamed"):
        for each in getattr(trends, kind):
            first = getattr(each, "first_bad", None)
            found[kind, number_of(each.test)] = first and night_of(first)
    for sick in trends.devices:
        kind = "failing device" if sick.symptom == "fails" else "slower device"
        found[kind, int(sick.device or -1)] = night_of(sick.first_bad)
    for runs in trends.bad_runs:
        found["bad run", night_of(runs.first_bad)] = None
    return found


def score(month, trends):
    """Counts by kind and measure, and what was wrong."""
    counts = Counter()
    mistakes = []
    planted = month.planted()
    found = found_in(trends)
    for cause, night in found.items():
        counts[cause[0], "told"] += 1
        if cause not in planted:
            mistakes.append(("invented", *cause))
            continue
        counts[cause[0], "true"] += 1
        if first_nights := planted[cause][0]:
            counts[cause[0], "dated"] += 1
            counts[cause[0], "dated right"] += night in first_nights
    for cause, (_, has_shown) in planted.items():
        counts[cause[0], "planted"] += 1
        if has_shown:
            counts[cause[0], "shown"] += 1
            counts[cause[0], "found"] += cause in found
            if cause not in found:
                mistakes.append(("missed", *cause))
    for number in (number_of(each.test) for each in trends.flaky if not each.withheld):
        counts["quarantine", "entries"] += 1
        counts["quarantine", "standing failures"] += number in month.failing
        counts["quarantine", "victims"] += not month.shown["flaky", number]
    return counts, mistakes

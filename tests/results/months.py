"""Made-up months of nightly runs, with or without planted faults.

python -m tests.results.months prints how many of the faults `find_trends` finds, and how much else
it accuses.
"""

import random
import tempfile
from collections import Counter
from pathlib import Path

from pytest_ciresults import find_trends
from tests.made import case, write_run

NIGHTS = 30
DEVICES = 4
DAY = 86400


def name_of(number):
    return f"tests/test_{number % 20}.py::test_{number}"


PLANTED = {
    *(("flaky", name_of(number)) for number in (1, 2)),
    ("broken", name_of(3)),
    ("slower", name_of(4)),
    *(("lapsed", name_of(number)) for number in (5, 6)),
    ("fails", "2"),
    ("slower device", "3"),
}


def write_month(folder, seed, planted, cases=80, bare=False):
    """Times wander by a tenth.

    Every month has a slow night, a night of outage, a break that is mended, and stray failures.
    """
    chance = random.Random(seed)
    usual = [chance.lognormvariate(1, 1) + 0.2 for _ in range(cases)]
    for night in range(NIGHTS):
        pace = chance.lognormvariate(0, 0.05)
        if night == 20:
            pace *= 2
        rows = []
        for number, seconds in enumerate(usual):
            device = chance.randrange(DEVICES)
            seconds *= pace * chance.lognormvariate(0, 0.1)
            failed = night == 8 or (number == 7 and 12 <= night < 15) or chance.random() < 0.0005
            result = "fail" if failed else "pass"
            if planted:
                is_flaking = number in (1, 2) and chance.random() < 0.25
                is_broken = number == 3 and night >= 22
                if is_flaking or is_broken:
                    result = "fail"
                if not is_broken and device == 2 and night >= 24 and chance.random() < 0.3:
                    result = "fail"
                if number == 4 and night >= 17:
                    seconds *= 2
                if device == 3:
                    seconds *= 1.5
                if number == 5 and night >= 25:
                    result = "skip"
                if number == 6 and night >= 25:
                    continue
            rows.append(case(name_of(number), result, round(seconds, 3), str(device)))
        write_run(
            folder / f"{night}/out.csv",
            *rows,
            at=night * DAY,
            bare=bare,
            ci={"sha": f"commit{night}"},
        )


def accused(trends):
    kinds = ("flaky", "broken", "slower", "lapsed")
    found = {(kind, finding.test) for kind in kinds for finding in getattr(trends, kind)}
    for sick in trends.devices:
        found.add(("fails" if sick.symptom == "fails" else "slower device", sick.device))
    return found


def main(months=100):
    counts = Counter()
    for seed in range(months):
        for planted in (True, False):
            with tempfile.TemporaryDirectory() as folder:
                write_month(Path(folder), seed, planted)
                for finding in accused(find_trends(folder)):
                    is_planted = planted and finding in PLANTED
                    verdict = "found" if is_planted else f"accused (planted={planted})"
                    counts[verdict, finding[0]] += 1
    for (verdict, kind), count in sorted(counts.items()):
        print(f"{count:5} {verdict}: {kind}")


if __name__ == "__main__":
    main()

"""Made-up months of nightly runs, with or without planted faults.

python -m tests.results.months prints how many of the faults `find_trends` finds, and how much else it accuses.
"""

import random
import tempfile
from collections import Counter
from pathlib import Path

from pytest_ciresults import find_trends
from tests.made import case, write_run

NIGHTS, DEVICES, DAY = 30, 4, 86400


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
    """Times wander by a tenth. Every month has a slow night, a night of outage, a break that is mended, and strays."""
    chance = random.Random(seed)
    usual = [chance.lognormvariate(1, 1) + 0.2 for _ in range(cases)]
    for night in range(NIGHTS):
        pace, rows = chance.lognormvariate(0, 0.05) * (2 if night == 20 else 1), []
        for number, seconds in enumerate(usual):
            device, result = chance.randrange(DEVICES), "pass"
            seconds *= pace * chance.lognormvariate(0, 0.1)
            failed = night == 8 or (number == 7 and 12 <= night < 15) or chance.random() < 0.0005
            if planted:
                failed |= number in (1, 2) and chance.random() < 0.25
                failed |= (number == 3 and night >= 22) or (
                    device == 2 and night >= 24 and chance.random() < 0.3
                )
                seconds *= (2 if number == 4 and night >= 17 else 1) * (1.5 if device == 3 else 1)
                result = "skip" if number == 5 and night >= 25 else result
                if number == 6 and night >= 25:
                    continue
            rows.append(
                case(
                    name_of(number),
                    "fail" if failed and result == "pass" else result,
                    round(seconds, 3),
                    str(device),
                )
            )
        write_run(
            folder / f"{night}/out.csv",
            *rows,
            at=night * DAY,
            bare=bare,
            ci={"sha": f"commit{night}"},
        )


def accused(trends):
    kinds = ("flaky", "broken", "slower", "lapsed")
    found = {(kind, each.test) for kind in kinds for each in getattr(trends, kind)}
    return found | {
        ("fails" if each.symptom == "fails" else "slower device", each.device)
        for each in trends.devices
    }


def main(months=100):
    counts = Counter()
    for seed in range(months):
        for planted in (True, False):
            with tempfile.TemporaryDirectory() as folder:
                write_month(Path(folder), seed, planted)
                for finding in accused(find_trends(folder)):
                    verdict = (
                        "found"
                        if planted and finding in PLANTED
                        else f"accused (planted={planted})"
                    )
                    counts[verdict, finding[0]] += 1
    for (verdict, kind), count in sorted(counts.items()):
        print(f"{count:5} {verdict}: {kind}")


if __name__ == "__main__":
    main()

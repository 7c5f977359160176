"""`ciresults trends` as a detector: its precision and recall on months with planted causes."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from common import show

from pytest_ciresults import find_trends

sys.path.append(str(Path(__file__).parents[1]))
from tests.results.trends.months import KINDS, Month, score


def scores(seeds, is_sound, is_verbose):
    total = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            month = Month(seed, is_sound).write(Path(folder))
            counts, mistakes = score(month, find_trends(folder))
        total += counts
        if mistakes and is_verbose:
            print(seed, mistakes, flush=True)
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=2000, help="the model was tuned below it")
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.months)
    total = scores(seeds, False, arguments.verbose)
    measures = {
        "precision": ("true", "told"),
        "recall": ("found", "shown"),
        "first night": ("dated right", "dated"),
    }
    for kind in KINDS:
        for measure, (part, whole) in measures.items():
            if count := total[kind, whole]:
                what = f"{kind} ({total[kind, 'planted']} planted), {measure} of {count}"
                show(what, f"{total[kind, part] / count:.3f}", "0.95")
    for what in ("entries", "standing failures", "victims"):
        show(f"in the quarantine file: {what}", total["quarantine", what])
    sound = scores(seeds[: len(seeds) // 3], True, arguments.verbose)
    for kind in KINDS:
        if invented := sound[kind, "told"] - sound[kind, "true"]:
            show(f"{len(seeds) // 3} months with only stray failures, invented: {kind}", invented)


if __name__ == "__main__":
    main()

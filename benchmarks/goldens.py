"""Comparing shuffled hits, beside DeepDiff. Both sides are given as parsed JSON."""

import random

from common import show, timed
from deepdiff import DeepDiff

from pytest_ciresults import compare_hits


def hits(count, *, one_key=False, parameters=1, spread=1.0, noise=0.0, changed=0):
    values = random.Random(0)
    errors = random.Random(1)

    def parameter(index, is_changed):
        value = (1 + values.random() * spread) * (1 + errors.uniform(-noise, noise)) + is_changed
        return {
            "name": f"p{index}",
            "disabled": False,
            "value": 0.0,
            "hit": True,
            "actual_value": value,
        }

    return [
        {
            "name": "Default/Conv2D" if one_key else f"Default/Conv2D-op{n}",
            "slot": 0,
            "condition": 15,
            "watchpoint_id": 1,
            "parameter": [parameter(index, n < changed) for index in range(parameters)],
            "error_code": 0,
            "rank_id": 0,
            "root_graph_id": 0,
        }
        for n in range(count)
    ]


def shuffled(items):
    return random.Random(2).sample(items, len(items))


def main():
    golden = hits(2000)
    actual = shuffled(hits(2000))
    ours = timed(compare_hits, golden, actual, repeat=20)
    theirs = timed(DeepDiff, golden, actual, ignore_order=True, repeat=5)
    show(
        f"2,000 hits: {ours:.3f} s, DeepDiff {theirs:.2f} s",
        f"{theirs / ours:.0f} times",
        "20 times",
    )
    for what, shape in [
        ("distinct keys", {}),
        ("one key", {"one_key": True}),
        ("one key, 4 values", {"one_key": True, "parameters": 4}),
        (
            "one key, 2 values, all within tolerance",
            {"one_key": True, "parameters": 2, "spread": 1e-7},
        ),
        ("one key, 2 values, overlapping", {"one_key": True, "parameters": 2, "spread": 1e-4}),
    ]:
        small, large = (
            timed(
                compare_hits,
                hits(count, **shape),
                shuffled(hits(count, noise=4e-7, changed=10, **shape)),
                repeat=2,
            )
            for count in (10_000, 100_000)
        )
        show(f"{what}: 100,000 in {large:.1f} s, over 10,000", f"{large / small:.1f}", "near 10")


if __name__ == "__main__":
    main()

"""A golden that catches a layer that has stopped learning.

See it fail with `FREEZE=hidden pytest`.
"""

import os

import numpy as np

from pytest_ciresults import Watchpoint, evaluate_watchpoints

WATCHPOINTS = [
    Watchpoint("general_overflow", "*"),
    Watchpoint("not_changed", "*.weight"),
    Watchpoint("change_too_large", "*.weight", threshold=0.01),
]


def train_step(weights, inputs, targets, frozen):
    hidden = np.tanh(inputs @ weights["hidden.weight"])
    error = (hidden @ weights["output.weight"] - targets) / len(inputs)
    gradients = {
        "hidden.weight": inputs.T @ (error @ weights["output.weight"].T * (1 - hidden**2)),
        "output.weight": hidden.T @ error,
    }
    return {
        name: value if name == f"{frozen}.weight" else value - 0.1 * gradients[name]
        for name, value in weights.items()
    }


def test_every_layer_learns(golden_watchpoints):
    random = np.random.RandomState(0)
    inputs = random.normal(size=(32, 4))
    targets = inputs.sum(axis=1, keepdims=True)
    weights = {
        "hidden.weight": random.normal(size=(4, 8)),
        "output.weight": random.normal(size=(8, 1)),
    }
    hits = []
    for _ in range(3):
        previous = weights
        weights = train_step(weights, inputs, targets, frozen=os.environ.get("FREEZE"))
        hits += evaluate_watchpoints(WATCHPOINTS, weights, previous)
    golden_watchpoints.check(hits)

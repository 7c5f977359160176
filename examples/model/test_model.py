"""A golden of a model's numbers.

See it fail with `FAULT=overflow pytest` or `FAULT=frozen pytest`.
"""

import os

import torch
from transformer import Transformer, train_step

from pytest_ciresults import Watchpoint, watch_model

WATCHPOINTS = [
    Watchpoint("general_overflow"),
    Watchpoint("change_too_small", "*.weight", threshold=1e-6),
    Watchpoint.fingerprint(["blocks.?.output", "*.up.weight.grad"]),
]


def make_model():
    torch.manual_seed(0)
    model = Transformer()
    if os.environ.get("FAULT") == "overflow":
        model.blocks[1].up.weight.data.fill_(3e38)
    if os.environ.get("FAULT") == "frozen":
        model.blocks[0].up.requires_grad_(False)
    return model


def test_training(golden_watchpoints):
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with watch_model(model, WATCHPOINTS) as watch:
        for tokens in torch.randint(50, (3, 4, 17)):
            train_step(model, optimizer, tokens)
            watch.step()
    golden_watchpoints.check(watch)

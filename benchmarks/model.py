"""What watch_model adds to a training step on CPU, beside torch.autograd.detect_anomaly."""

import sys
import warnings
from contextlib import nullcontext
from pathlib import Path
from statistics import median

import torch
from common import show, timed

from pytest_ciresults import Watchpoint, watch_model

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/model"))
from transformer import Transformer, train_step

ROUNDS = 15


def main():
    warnings.filterwarnings("ignore", "Anomaly Detection")
    torch.set_num_threads(1)
    model = Transformer(words=1000, width=256, depth=4)
    tokens = torch.randint(1000, (8, 129))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step(watch):
        train_step(model, optimizer, tokens)
        if watch:
            watch.step()

    ways = {
        "unwatched": nullcontext,
        "every tensor watched for overflow": lambda: watch_model(
            model, [Watchpoint("general_overflow")]
        ),
        "a fingerprint of every tensor": lambda: watch_model(model, [Watchpoint.fingerprint()]),
        "detect_anomaly": torch.autograd.detect_anomaly,
    }
    seconds = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, way in ways.items():
            with way() as watch:
                seconds[name].append(timed(step, watch, repeat=3))
    plain = seconds.pop("unwatched")
    show("an unwatched step", f"{median(plain):.3f} s")
    for name, own in seconds.items():
        ratio = median(each / base for each, base in zip(own, plain))
        goal = "1.17" if "overflow" in name else "1.5" if "fingerprint" in name else ""
        show(f"{name}, over unwatched", f"{ratio:.2f}", goal)


if __name__ == "__main__":
    main()

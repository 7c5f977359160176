"""Fingerprints as a detector: planted bugs and harmless changes, beside pytest-regressions.

It needs torch, transformers and pytest-regressions. Other vector instructions need a process of
their own, so the script calls itself with them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from architectures import BUGS, HARMLESS, UPDATE
from common import show
from pytest_regressions.ndarrays_regression import NDArraysRegressionFixture

from pytest_ciresults import Watchpoint, compare_hits, dump_hits, load_hits, watch_model

STEPS = {"llama": 2, "resnet50": 1, "tagger": 2}
INSTRUCTIONS = {
    "AVX2": {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_CBWR": "AVX2"},
    "SSE": {
        "ATEN_CPU_CAPABILITY": "default",
        "ONEDNN_MAX_CPU_ISA": "SSE41",
        "MKL_CBWR": "COMPATIBLE",
    },
}


def run(make, folder, change=None, dtype=torch.float32):
    """The hits, and the last output. Weights and data come from a file, as a checkpoint's would."""
    torch.manual_seed(0)
    job = make()
    start = folder / f"{make.__name__}.pt"
    if not start.exists():
        torch.save((job.model.state_dict(), job.batch), start)
    weights, job.batch = torch.load(start)
    job.model.load_state_dict(weights)
    job.model.to(dtype)
    if change:
        change(job)
    outputs = []
    job.model.register_forward_hook(lambda _, __, output: outputs.append(output))
    with watch_model(job.model, [Watchpoint.fingerprint(PATTERNS)]) as watch:
        job.train(watch, STEPS[make.__name__])
    for undo in job.undo:
        undo()
    return list(watch), getattr(outputs[-1], "logits", outputs[-1]).detach().float().numpy()


# Only eager attention returns its weights, in a second slot, and its o_proj has its output anyway.
PATTERNS = ["*", "!*.self_attn.output*"]


def regressions_pass(folder, name, output):
    """pytest-regressions' own comparison of two arrays, with its default tolerances."""
    fixture = NDArraysRegressionFixture(folder, folder, None)
    fixture._default_tolerance = {}
    np.savez(folder / "actual.npz", output=output)
    try:
        fixture._check_fn(folder / "actual.npz", folder / f"{name}.npz")
    except AssertionError:
        return False
    return True


def is_at(layer, comparison):
    first = comparison.earliest
    if layer == UPDATE:
        return first.step == 0 and not first.name.endswith(("output", ".grad"))
    return first.name.startswith(layer) or (layer == "output" and first.name == "output.grad")


def judge(make, folder, label, change, layer, counts, dtype=torch.float32):
    name = make.__name__ + ("" if dtype is torch.float32 else "16")
    hits, output = run(make, folder, change, dtype)
    comparison = compare_hits(load_hits(folder / f"{name}.json"), hits)
    kind = "harmless" if layer is None else "bugs"
    is_right = comparison.ok if layer is None else not comparison.ok and is_at(layer, comparison)
    counts[kind] += 1
    counts[f"{kind}: ours right"] += is_right
    counts[f"{kind}: pytest-regressions right"] += regressions_pass(folder, name, output) == (
        layer is None
    )
    said = (
        f"passes, off by up to {comparison.drift:.2g}"
        if comparison.ok
        else str(comparison).split("\n")[1]
    )
    print(f"{'ok   ' if is_right else 'WRONG'} {name}, {label}: {said}", flush=True)


def make_golden(make, folder, dtype):
    name = make.__name__ + ("" if dtype is torch.float32 else "16")
    hits, output = run(make, folder, dtype=dtype)
    dump_hits(hits, folder / f"{name}.json")
    np.savez(folder / f"{name}.npz", output=output)


def in_this_process(folder, instructions, with_bugs):
    counts = Counter()
    for make in BUGS:
        changes = [(instructions, None)] if instructions else HARMLESS[make]
        for label, change in changes:
            judge(make, folder, label, change, None, counts)
        if make.__name__ == "llama":
            label, change = changes[min(1, len(changes) - 1)]
            judge(make, folder, label, change, None, counts, torch.bfloat16)
        for label, change, layer in BUGS[make] if with_bugs else ():
            judge(make, folder, label, change, layer, counts)
    for what, count in counts.items():
        show(f"{instructions or 'the same instructions'}, {what}", str(count))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--instructions", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if arguments.instructions:
        in_this_process(arguments.folder, arguments.instructions, arguments.instructions == "SSE")
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for make in BUGS:
            make_golden(make, folder, torch.float32)
        make_golden(next(iter(BUGS)), folder, torch.bfloat16)
        in_this_process(folder, None, with_bugs=True)
        for instructions, variables in INSTRUCTIONS.items():
            command = [
                sys.executable,
                __file__,
                f"--folder={folder}",
                f"--instructions={instructions}",
            ]
            subprocess.run(command, env={**os.environ, **variables}, check=True)


if __name__ == "__main__":
    main()

"""A golden of a PyTorch model checks its MindSpore port, layer by layer.

Make it with `pytest -k original --golden-update`. The two frameworks need not be on one machine.
See the port fail with `FAULT=gelu pytest` or `FAULT=transposed pytest`.
"""

import zlib

import numpy as np
import pytest

from pytest_ciresults import Watchpoint, watch_model

TOKENS = np.random.RandomState(0).randint(50, size=(4, 17))


def weights_of(name, shape):
    """It stands for a checkpoint that both models load."""
    return np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.3, shape).astype("float32")


@pytest.mark.parametrize("version", ["original", "port"])
def test_one_step(version, golden_watchpoints):
    code = pytest.importorskip(version)
    model = code.load(weights_of)
    with watch_model(model, [Watchpoint.fingerprint()]) as watch:
        code.train_step(model, TOKENS, rate=0.1)
    golden_watchpoints.check(watch, name="one_step")

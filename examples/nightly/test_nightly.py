"""A night in small: many quick operators, models that are slow to load, and long trainings last.

Sleeping stands in for the work, so that it runs without an accelerator.
"""

import time

import pytest

SECONDS = {
    "add": 0.1,
    "matmul": 0.2,
    "softmax": 0.15,
    "conv2d": 0.45,
    "attention": 0.6,
    "layer_norm": 0.25,
}


def launch(seconds):
    """Says whether the work has taken its time."""
    began = time.monotonic()
    time.sleep(seconds)
    return time.monotonic() - began >= seconds


@pytest.fixture(scope="session", params=["bert", "llama"])
def model(request):
    time.sleep(1)
    return request.param


@pytest.mark.level0
@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32", "fp64"])
@pytest.mark.parametrize("operator", SECONDS)
def test_operator(operator, dtype):
    assert launch(SECONDS[operator])


@pytest.mark.level0
@pytest.mark.parametrize("batch", [1, 2, 4, 8, 16])
def test_inference(model, batch):
    assert launch(0.4 + batch / 20)


@pytest.mark.level1
@pytest.mark.parametrize("epochs", [2, 3, 4, 6, 8])
def test_training(epochs):
    assert launch(epochs)

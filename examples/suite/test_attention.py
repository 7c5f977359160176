import math

import pytest

pytestmark = [pytest.mark.level0, pytest.mark.env_onecard]


def softmax(scores):
    weights = [math.exp(score - max(scores)) for score in scores]
    return [weight / sum(weights) for weight in weights]


@pytest.mark.parametrize("length", [128, 512, 1024])
def test_weights_sum_to_one(runtime, length):
    weights = runtime.launch(softmax, range(length), seconds=length / 1000)
    assert sum(weights) == pytest.approx(1)


def test_large_scores_do_not_overflow(runtime):
    assert runtime.launch(softmax, [1e4, 1e4], seconds=0.3) == [0.5, 0.5]


@pytest.mark.xfail(raises=ValueError, reason="an empty sequence has no maximum")
def test_padding_only(runtime):
    runtime.launch(max, [], seconds=0.1)

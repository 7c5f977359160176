import socket

import pytest


def descend(weight, steps):
    for _ in range(steps):
        weight -= 0.1 * 2 * (weight - 3)
    return weight


@pytest.mark.level0
def test_overfits_one_batch(runtime):
    assert runtime.launch(descend, 0.0, 100, seconds=1.2) == pytest.approx(3)


@pytest.mark.level1
@pytest.mark.ci_needs(devices=2)
def test_two_ranks_meet(runtime, ci_device):
    assert len(ci_device.ids) == 2, "this case needs two devices; pass --ci-devices"
    with socket.create_server(("127.0.0.1", ci_device.port)):
        assert runtime.launch(len, ci_device.ids, seconds=0.5) == 2

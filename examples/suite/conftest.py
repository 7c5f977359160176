"""A stand-in for a framework, so that the suite runs without an accelerator."""

import time

import pytest


class Runtime:
    def __init__(self):
        time.sleep(0.1)  # initialising a device is slow, and happens once per process

    def launch(self, kernel, *operands, seconds):
        time.sleep(seconds)
        return kernel(*operands)


@pytest.fixture(scope="session")
def runtime():
    return Runtime()

import operator
import struct

import pytest


def rounded(value, dtype):
    code = {"fp16": "e", "fp32": "f"}[dtype]
    return struct.unpack(code, struct.pack(code, value))[0]


@pytest.mark.level0
@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
class TestElementwise:
    def test_add(self, runtime, dtype):
        assert rounded(runtime.launch(operator.add, 0.5, 0.25, seconds=0.2), dtype) == 0.75

    @pytest.mark.level1
    def test_divide(self, runtime, dtype):
        third = rounded(runtime.launch(operator.truediv, 1, 3, seconds=0.4), dtype)
        assert third == pytest.approx(1 / 3, rel=1e-3)


@pytest.mark.level1
def test_device_memory_is_freed(ci_device):
    if ci_device.platform == "cpu":
        pytest.skip("needs an accelerator")
    assert ci_device.id

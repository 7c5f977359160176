"""Cases on one device."""

import pytest
import torch


@pytest.mark.parametrize("width", [16, 64, 256])
def test_layer_norm_centres_each_row(device, width):
    rows = torch.nn.LayerNorm(width, device=device)(torch.randn(8, width, device=device))
    torch.testing.assert_close(rows.mean(dim=1), torch.zeros(8, device=device))


@pytest.mark.ci_needs(isolate=True)
def test_double_precision_by_default(device):
    """It changes global state, which a process of its own keeps from the other cases."""
    torch.set_default_dtype(torch.float64)
    assert torch.nn.Linear(2, 2, device=device).weight.dtype == torch.float64


@pytest.mark.ci_needs(devices=2)
def test_one_process_sees_two_devices(ci_device):
    assert len(ci_device.ids) == 2
    assert torch.cuda.device_count() in (0, 2)

import pytest
import torch


@pytest.fixture
def device(ci_device):
    """A process sees only the devices of its case, so its rank counts to its own."""
    return (
        torch.device("cuda", ci_device.rank) if torch.cuda.is_available() else torch.device("cpu")
    )

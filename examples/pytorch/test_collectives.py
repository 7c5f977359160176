"""Cases with a process for each device.

They also run under `torchrun --nproc-per-node=2 -m pytest`.
"""

import pytest
import torch
import torch.distributed as dist

pytestmark = pytest.mark.ci_needs(devices=2, ranks=True)


@pytest.fixture(scope="module", autouse=True)
def process_group():
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    yield
    dist.destroy_process_group()


def test_all_reduce_adds_up_the_ranks(device):
    total = torch.tensor(dist.get_rank() + 1.0, device=device)
    dist.all_reduce(total)
    assert total.item() == 3


def test_data_parallel_averages_the_gradients(device):
    layer = torch.nn.Linear(1, 1, bias=False, device=device)
    model = torch.nn.parallel.DistributedDataParallel(layer)
    model(torch.full((1, 1), dist.get_rank() + 1.0, device=device)).sum().backward()
    assert layer.weight.grad.item() == 1.5

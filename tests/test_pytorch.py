"""A suite with real PyTorch: its import, its forked loaders and its native code, inside our workers."""

from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")

SUITE = """
    import torch

    @pytest.fixture(scope="session", params=[4, 8])
    def model(request):
        note("loaded", width=request.param)
        return torch.nn.Linear(3, request.param)

    @pytest.mark.parametrize("batch", [1, 2, 3])
    def test_forward(model, batch):
        assert model(torch.ones(batch, 3)).shape == (batch, model.out_features)

    def test_loader():
        # Tensors would travel through a socket, whose path is too long in the project's temp folder.
        loader = torch.utils.data.DataLoader(range(4), num_workers=2, collate_fn=sum, multiprocessing_context="fork")
        assert sum(loader) == 6

    def test_wrong():
        torch.testing.assert_close(torch.ones(1), torch.zeros(1))

    def test_segfault():
        ctypes.memset(torch.empty(0).data_ptr(), 0, 1)
"""


def test_a_pytorch_suite_has_the_right_verdicts_in_a_first_and_a_second_run(project):
    project.write(test_model=SUITE)
    passing = ["test_loader", *(f"test_forward[{width}-{batch}]" for width in (4, 8) for batch in (1, 2, 3))]
    for _ in range(2):
        project.record("--ci-devices=0-1", status=1)
        assert project.results() == {**dict.fromkeys(passing, "pass"), "test_wrong": "fail", "test_segfault": "crash"}
        assert "SIGSEGV" in project.message("test_segfault")
    loads = [(note["pid"], note["width"]) for note in project.notes("loaded")]
    assert len(loads) == len(set(loads)), "a worker loaded one model twice"

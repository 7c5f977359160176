"""What a model's fingerprints catch, and what they let pass, on real PyTorch."""

import math
import shutil

import numpy as np
import pytest

from pytest_ciresults import Watchpoint, compare_hits, dump_hits, evaluate_watchpoints, watch_model
from tests.harness import REPOSITORY
from tests.watchpoints.model.test_pytorch_model import (
    FINGERPRINT,
    OVERFLOW,
    Apply,
    names,
    network,
    nn,
    torch,
    train,
)


def compared(middle, before=lambda x: x):
    return compare_hits(
        train(network(Apply(before)), FINGERPRINT), train(network(Apply(middle)), FINGERPRINT)
    )


@pytest.mark.parametrize(
    ("middle", "words"),
    [
        (lambda x: x.roll(1, 0), "it has the same values in other places"),
        (lambda x: x * 1.01, "it is scaled by 1.01"),
        (lambda x: x + 0.01 * x.sin() ** 2, "its values have changed"),
        (lambda x: x.flatten(0, 1), "its shape was [3, 5, 8], and is [15, 8]"),
    ],
)
def test_the_first_layer_that_differs_is_named_with_the_kind_of_change(middle, words):
    text = str(compared(middle))
    assert f"earliest difference: 1.output, step 0: {words}" in text
    assert "\nnext: " in text
    assert "rtol" not in text
    assert "missing" not in text.partition("\n")[0]


def transposed_in_memory(values):
    return values.transpose(0, 1).contiguous().transpose(0, 1)


@pytest.mark.parametrize(
    "middle", [transposed_in_memory, lambda x: x.flatten().clone().view(x.shape)]
)
@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_view_has_the_fingerprints_of_its_plain_twin(middle, is_in_place):
    def fingerprints(function, relu):
        return train(network(nn.Sequential(Apply(function), relu)), FINGERPRINT)

    assert compare_hits(
        fingerprints(torch.clone, nn.ReLU()), fingerprints(middle, nn.ReLU(is_in_place))
    )


def one_step(model, optimizer=torch.optim.SGD, **settings):
    torch.manual_seed(1)
    batch = torch.randn(16, 4, dtype=next(model.parameters()).dtype)
    with watch_model(model, FINGERPRINT) as watch:
        model(batch).float().square().mean().backward()
        optimizer(model.parameters(), **{"lr": 1e-3, **settings}).step()
    return watch


def test_a_dropped_weight_decay_shows_in_the_update():
    golden = one_step(network(), torch.optim.AdamW, weight_decay=0.01)
    assert compare_hits(golden, one_step(network(), torch.optim.AdamW, weight_decay=0.01))
    comparison = compare_hits(golden, one_step(network(), torch.optim.AdamW, weight_decay=0.0))
    assert "0.weight, step 0: its update has changed" in str(comparison)


def test_the_noise_of_a_bias_before_a_normalisation_passes():
    def other_rounding(values):
        return values * 3 / 3

    golden, actual = (
        one_step(network(nn.Sequential(Apply(function), nn.BatchNorm1d(8))), torch.optim.Adam)
        for function in (torch.clone, other_rounding)
    )
    was, now = ({hit.name: hit.sketch for hit in watch} for watch in (golden, actual))
    assert was["0.bias.grad"].projections != now["0.bias.grad"].projections
    assert [name for name in was if was[name].is_noise] == ["0.bias.grad", "0.bias"]
    assert compare_hits(golden, actual)


def test_bfloat16_has_its_own_tolerance_and_a_change_of_dtype_is_named():
    def narrow(function):
        return one_step(network(Apply(function)).bfloat16())

    assert compare_hits(narrow(torch.clone), narrow(lambda x: x * 3 / 3))
    assert not compare_hits(narrow(torch.clone), narrow(lambda x: x * 1.1))
    wide = one_step(network(Apply(torch.clone)))
    assert "its dtype was float32, and is bfloat16" in str(compare_hits(wide, narrow(torch.clone)))


def output_of(function, dtype=torch.float32):
    model = nn.Sequential(Apply(torch.clone), Apply(function))
    with watch_model(model, FINGERPRINT) as watch:
        model(torch.linspace(-3, 3, 4000, dtype=dtype).view(4, 1000))
    return watch


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("mask", [-1e9, "min"])
def test_a_mask_hides_nothing(tmp_path, dtype, mask):
    value = torch.finfo(dtype).min if mask == "min" else mask

    def masked(factor):
        return output_of(lambda x: (factor * x).masked_fill(x > 2, value), dtype)

    dump_hits(masked(1), tmp_path / "golden.json")
    assert compare_hits(tmp_path / "golden.json", masked(1))
    assert not compare_hits(tmp_path / "golden.json", masked(1.2))
    assert not compare_hits(output_of(torch.clone, dtype), masked(1))


def test_a_small_activation_is_no_noise():
    assert not compare_hits(output_of(lambda x: x * 1e-6), output_of(lambda x: x.flip(0) * 1e-6))
    plain, rolled = (
        output_of(lambda x, shift=shift: x.softmax(1).roll(shift, 1), torch.bfloat16)
        for shift in (0, 99)
    )
    assert not compare_hits(plain, rolled)


def test_a_run_cannot_widen_its_own_limits():
    of_weights = [Watchpoint.fingerprint("*.weight.grad")]
    model = network()
    stray = train(model, of_weights, call=torch.autocast("cpu")(model))
    assert not compare_hits(train(network(), of_weights), stray)


def test_an_optimiser_that_does_nothing_fails_in_bfloat16_and_a_rate_is_named():
    golden = one_step(network().bfloat16(), torch.optim.Adam)
    assert not compare_hits(golden, one_step(network().bfloat16(), torch.optim.Adam, lr=0.0))
    comparison = compare_hits(one_step(network(), lr=0.1), one_step(network(), lr=0.13))
    assert "its update is scaled by 1.3" in str(comparison)


def test_a_bias_that_noise_has_moved_fails_no_later_step():
    def two_steps(function):
        model = network(nn.Sequential(Apply(function), nn.BatchNorm1d(8)))
        optimizer = torch.optim.Adam(model.parameters())
        with watch_model(model, FINGERPRINT) as watch:
            for batch in torch.randn(2, 16, 4):
                optimizer.zero_grad()
                model(batch).square().mean().backward()
                optimizer.step()
                watch.step()
        return watch

    assert compare_hits(two_steps(torch.clone), two_steps(lambda x: x * 3 / 3))


def test_a_huge_sparse_buffer_and_one_that_is_named_like_a_parameter():
    model = network()
    edges = torch.sparse_coo_tensor([[0], [1]], [math.nan], (10**6, 10**6), check_invariants=True)
    model.register_buffer("edges", edges)
    model[1].register_buffer("bias", torch.ones(3))
    still = Watchpoint("change_too_small", "*.bias", threshold=1e-9)
    assert names(train(model, [*OVERFLOW, still]).hits) == ["edges"]


def test_buffers_are_watched_but_a_mask_is_no_overflow():
    def model(momentum):
        norm = nn.BatchNorm1d(5, momentum=momentum)
        norm.register_buffer("mask", torch.tensor([-math.inf, 0.0]))
        return network(norm)

    comparison = compare_hits(train(model(0.1), FINGERPRINT), train(model(0.9), FINGERPRINT))
    assert comparison.earliest.name == "1.running_mean"
    assert not train(model(0.1), OVERFLOW).hits
    assert names(train(model(math.nan), OVERFLOW).hits) == ["1.running_mean", "1.running_var"]


def test_a_tensor_in_an_object_of_the_modules_own_is_seen():
    model = Apply(lambda x: torch.distributions.Normal(x, 1.0, validate_args=False))
    with watch_model(model, OVERFLOW) as watch:
        model(torch.tensor([math.nan]))
    assert names(watch) == ["output"]


@pytest.mark.parametrize("shape", [(), (7,), (3, 1025), (5, 300, 701)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_model_and_an_array_give_the_same_fingerprint(shape, is_transposed):
    array = np.asarray(np.random.RandomState(0).normal(size=shape), np.float32)
    array = array.T if is_transposed else array
    model = nn.Identity()
    with watch_model(model, [Watchpoint.fingerprint("output")]) as watch:
        model(torch.from_numpy(array))
    assert compare_hits(evaluate_watchpoints(FINGERPRINT, {"output": array.copy()}), watch)


@pytest.mark.slow
def test_a_golden_without_projections_is_compared_on_what_it_holds(project):
    shutil.copytree(REPOSITORY / "examples/model", project.path, dirs_exist_ok=True)
    golden = project.path / "golden/training_expected.json"
    shutil.copy(REPOSITORY / "tests/data/formats/version1/training_expected.json", golden)
    outcome = project.run()
    assert (outcome.status, "--golden-update makes them stronger" in outcome.output) == (0, True)
    project.env["FAULT"] = "frozen"
    assert project.run().status == 1
    del project.env["FAULT"]
    project.run("--golden-update")
    assert len(golden.read_text().splitlines()) == 12 + 2

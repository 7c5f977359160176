"""watch_model, on real MindSpore."""

import math

import numpy as np
import pytest

from pytest_ciresults import CiResultsError, Watchpoint, compare_hits, watch_model
from tests.harness import REPOSITORY

mindspore = pytest.importorskip("mindspore", minversion="2.7")
nn = mindspore.nn

FINGERPRINT = [Watchpoint.fingerprint()]
OVERFLOW = [Watchpoint("general_overflow")]


class Apply(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *inputs, **named):
        return self.function(*inputs, **named)


def network(middle=None):
    layers = [nn.Dense(4, 8), nn.ReLU() if middle is None else middle, nn.Dense(8, 2)]
    model = nn.SequentialCell(layers)
    for number, parameter in enumerate(model.trainable_params()):
        values = np.random.RandomState(number).normal(size=parameter.shape)
        parameter.set_data(mindspore.Tensor(values, mindspore.float32))
    return model.set_train()


def step(model, call=None):
    batch = mindspore.Tensor(np.random.RandomState(9).normal(size=(5, 4)), mindspore.float32)
    parameters = model.trainable_params()
    gradients = mindspore.grad(lambda x: (call or model)(x).square().mean(), None, parameters)(
        batch
    )
    nn.SGD(parameters, learning_rate=0.01)(gradients)


def train(model, watchpoints, steps=1, call=None):
    with watch_model(model, watchpoints) as watch:
        for _ in range(steps):
            step(model, call)
            watch.step()
    return watch


def names(hits):
    return [hit.name for hit in hits]


def test_watching_changes_no_result_and_leaves_no_hook():
    watched = network()
    plain = network()
    watch = train(watched, FINGERPRINT, steps=2)
    seen = len(list(watch))
    step(watched)
    for _ in range(3):
        step(plain)
    for one, other in zip(watched.get_parameters(), plain.get_parameters()):
        assert (one.asnumpy() == other.asnumpy()).all()
    assert watch.first.name == "0.output"
    assert len(list(watch)) == seen
    assert compare_hits(watch, train(network(), FINGERPRINT, steps=2))


def test_first_is_where_a_nan_was_born():
    assert train(network(Apply(lambda x: x * math.inf)), OVERFLOW).first.name == "1.output"
    root_of_zero = Apply(lambda x: (x - x).sqrt() + x)
    assert train(network(root_of_zero), OVERFLOW).first.name == "1.input.grad"


def test_a_frozen_layer_does_not_change():
    model = network()
    model[0].weight.requires_grad = False
    still = Watchpoint("change_too_small", "*.weight", threshold=1e-9)
    assert names(train(model, [still], steps=2).hits) == ["0.weight"]


def test_a_normalisation_has_the_names_of_both_frameworks():
    hits = train(network(nn.BatchNorm1d(8)), [Watchpoint.fingerprint("1.*")]).hits
    assert {"1.weight", "1.bias.grad", "1.running_mean", "1.running_var"} <= set(names(hits))
    hits = train(network(nn.BatchNorm1d(8)), [Watchpoint.fingerprint("*.gamma")]).hits
    assert names(hits) == ["1.gamma"]
    without = Watchpoint.fingerprint(["1.*", "!*.running_*"])
    assert not any("moving" in name for name in names(train(network(nn.BatchNorm1d(8)), [without])))


@pytest.mark.parametrize(
    ("wrap", "unwrap", "slots"),
    [
        (lambda x: (x * 1, None, 2 * x), lambda each: each[0] + each[2], [0, 2]),
        (lambda x: {"a": x * 1, "b": 2 * x}, lambda each: each["a"] + each["b"], [0, 1]),
        (lambda x: [x * 1, (2 * x, "text")], lambda each: each[0] + each[1][0], [0, 1]),
    ],
    ids=["tuple", "dict", "nested"],
)
def test_several_outputs_are_seen_by_slot(wrap, unwrap, slots):
    model = network(Apply(lambda x, scale, mask=None: wrap(x * scale)))

    def call(batch):
        return model[2](unwrap(model[1](model[0](batch), 2, mask=None)))

    hits = train(model, [Watchpoint.fingerprint("?.*")], call=call).hits
    assert [hit.slot for hit in hits if hit.name == "1.output"] == slots
    norms = {hit.name: hit.statistics["norm"] for hit in hits if hit.slot == 0}
    assert norms["1.output.grad"] > 0
    assert norms["0.output.grad"] == pytest.approx(6 * norms["1.output.grad"], rel=1e-5)


def test_bfloat16_is_read():
    model = Apply(lambda x: x)
    with watch_model(model, [Watchpoint.fingerprint("output")]) as watch:
        model(mindspore.Tensor([3, 4], mindspore.bfloat16))
    assert (watch.first.sketch.dtype, watch.first.statistics["norm"]) == ("bfloat16", 5)


@pytest.mark.parametrize("with_gradients", [False, True])
def test_code_under_jit_runs_and_gets_a_warning(with_gradients):
    model = network()

    def forward(x):
        return model(x).sum()

    whole = mindspore.grad(forward, None, model.trainable_params()) if with_gradients else forward
    compiled = mindspore.jit(whole)
    with pytest.warns(UserWarning, match="did not see"), watch_model(model, OVERFLOW):
        compiled(mindspore.Tensor(np.ones((1, 4)), mindspore.float32))


def test_graph_mode_is_refused():
    mindspore.set_context(mode=mindspore.GRAPH_MODE)
    try:
        with pytest.raises(CiResultsError, match="graph mode"), watch_model(network(), OVERFLOW):
            pass
    finally:
        mindspore.set_context(mode=mindspore.PYNATIVE_MODE)


@pytest.mark.parametrize(
    ("fault", "lead"),
    [("", "1 passed"), ("gelu", ": act.output, step 0"), ("transposed", ": attention.mix.output")],
)
def test_a_golden_from_pytorch_checks_the_port(project, fault, lead):
    project.env["FAULT"] = fault
    test = f"{REPOSITORY}/examples/port/test_port.py::test_one_step[port]"
    outcome = project.run(test, "-p", "no:cacheprovider")
    assert (outcome.status, lead in outcome.output) == (bool(fault), True)

"""watch_model, on real PyTorch."""

import copy
import gc
import math
import random
import weakref
from dataclasses import replace

import pytest

from pytest_ciresults import (
    CiResultsError,
    Watchpoint,
    compare_hits,
    evaluate_watchpoints,
    watch_model,
)
from tests.harness import REPOSITORY

torch = pytest.importorskip("torch")
nn = torch.nn

OVERFLOW = [Watchpoint("general_overflow")]
FINGERPRINT = [Watchpoint.fingerprint()]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def network(middle=None):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), middle or nn.ReLU(), nn.Linear(8, 2))


def train(model, watchpoints, steps=1, call=None):
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with watch_model(model, watchpoints) as watch:
        for _ in range(steps):
            optimizer.zero_grad()
            (call or model)(torch.randn(3, 5, 4)).float().square().mean().backward()
            optimizer.step()
            watch.step()
    return watch


def names(hits):
    return [hit.name for hit in hits]


@pytest.mark.slow
def test_every_name_comes_in_the_order_of_execution():
    model = nn.Sequential(nn.Linear(4, 2, bias=False), nn.Tanh())
    assert names(train(model, FINGERPRINT).hits) == [
        "0.output",
        "1.output",
        "output",
        "output.grad",
        "1.output.grad",
        "1.input.grad",
        "0.output.grad",
        "0.weight.grad",
        "0.weight",
    ]


def test_first_is_where_a_nan_was_born_going_forward():
    watch = train(network(Apply(torch.log)), OVERFLOW, steps=2)
    assert watch.first.name == "1.output"
    assert watch.first.step == 0
    assert watch.hits[0].name == "0.output"
    assert watch.hits[0].step == 1


def test_first_is_where_a_nan_was_born_going_backward():
    assert train(network(Apply(lambda x: (x * 0).sqrt())), OVERFLOW).first.name == "1.input.grad"


def test_an_overflow_that_passed_is_not_the_origin_of_a_later_one():
    model = Apply(torch.log)
    with watch_model(model, OVERFLOW) as watch:
        for value in (0.0, 1.0, 0.0, 0.0):
            model(torch.tensor(value))
            watch.step()
    assert "NaN or infinity, first in output, step 2" in str(compare_hits([], watch.hits))


def test_a_frozen_layer_does_not_change():
    model = network()
    model[0].requires_grad_(False)
    watch = train(model, [Watchpoint("change_too_small", "*.weight", threshold=1e-6)], steps=3)
    assert [[(hit.name, hit.error_code) for hit in hits] for hits in watch.steps] == [
        [("0.weight", 0)]
    ] * 3


def test_tuples_and_dicts_are_seen_by_slot():
    model = Apply(lambda x: {"fine": x, "nothing": None, "both": (x, x / 0)})
    with watch_model(model, OVERFLOW) as watch:
        model(torch.ones(2))
    assert [(hit.name, hit.slot) for hit in watch.hits] == [("output", 3)]


def test_evaluate_watchpoints_takes_an_lstms_tuple_and_says_what_to_do_with_a_module():
    lstm = nn.LSTM(2, 3)
    assert [
        hit.slot for hit in evaluate_watchpoints(FINGERPRINT, {"lstm": lstm(torch.ones(1, 2))})
    ] == [0, 1, 2]
    assert len(evaluate_watchpoints(FINGERPRINT, lstm.named_parameters())) == 4
    with pytest.raises(CiResultsError, match="or use watch_model"):
        evaluate_watchpoints(FINGERPRINT, lstm)


def test_a_pattern_that_matches_nothing_names_the_nearest():
    with pytest.raises(
        CiResultsError, match=r"no tensor matches '2.wieght'; the nearest are: 2\.weight"
    ):
        watch_model(network(), [Watchpoint("general_overflow", "2.wieght")])


@pytest.mark.slow
def test_watching_changes_no_result():
    watched, other = network(nn.Dropout()), network(nn.Dropout())
    train(watched, [*FINGERPRINT, Watchpoint("not_changed")], steps=3)
    train(other, [Watchpoint("general_overflow", "0.bias")], steps=3)
    assert all(map(torch.equal, watched.parameters(), other.parameters()))


def test_no_activation_is_kept_alive_and_no_hook_stays_after_an_error():
    model = network()
    with pytest.raises(KeyError), watch_model(model, FINGERPRINT) as watch:  # noqa: PT012
        output = model(torch.ones(4))
        reference = weakref.ref(output)
        del output
        assert reference() is None
        raise KeyError
    assert "output" in names(watch.hits)
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())
    assert not any(each._post_accumulate_grad_hooks for each in model.parameters())


def test_memory_does_not_grow_with_the_steps():
    model = network()
    counts = []
    with watch_model(
        model, [*OVERFLOW, Watchpoint("not_changed", "*.weight.grad", atol=-1)]
    ) as watch:
        for step in range(40):
            model(torch.ones(4)).sum().backward()
            watch.step()
            if step in (9, 39):
                gc.collect()
                counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 2 * 30  # each step leaves its list of hits


def test_an_in_place_operator_gives_the_hits_of_its_twin():
    assert compare_hits(
        train(network(), FINGERPRINT).hits, train(network(nn.ReLU(inplace=True)), FINGERPRINT).hits
    )


def test_a_module_that_is_called_twice_has_two_hits_and_a_shared_weight_one():
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    seen = names(train(nn.Sequential(first, second, first), FINGERPRINT).hits)
    assert seen.count("0.output") == 2
    assert seen.count("0.weight.grad") == 1
    assert "1.weight" not in seen
    assert names(
        train(nn.Sequential(first, second), [Watchpoint.fingerprint("1.weight")]).hits
    ) == ["1.weight"]


def test_autocast_is_read_in_its_own_precision():
    model = network()
    narrow = train(
        model, FINGERPRINT, call=torch.autocast("cpu", torch.bfloat16)(model.__call__)
    ).hits
    wide = train(network(), FINGERPRINT).hits
    assert not compare_hits(wide, narrow).ok
    assert compare_hits(wide, narrow, rtol=0.1).ok


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_hits(reentrant):
    from torch.utils.checkpoint import checkpoint

    def hits(call_of):
        torch.manual_seed(2)
        model = network(nn.Sequential(nn.Linear(8, 8), nn.Tanh()))
        return train(
            model,
            [Watchpoint.fingerprint("?.*")],
            call=lambda x: model[2](call_of(model[1])(model[0](x))),
        ).hits

    saved = hits(lambda block: lambda x: checkpoint(block, x, use_reentrant=reentrant))
    assert compare_hits(hits(lambda block: block), saved)


def test_compiled_code_shows_its_parameters_and_a_warning_names_the_rest():
    with pytest.warns(UserWarning, match="did not see 0.output and .* torch.compile"):
        seen = train(torch.compile(network(), backend="eager"), FINGERPRINT).hits
    assert {"output", "0.weight", "0.weight.grad"} <= set(names(seen))
    assert not compare_hits(train(network(), FINGERPRINT).hits, seen).unexpected


def test_a_copy_of_the_model_is_not_watched():
    model = network(Apply(torch.log))
    with watch_model(
        model, [Watchpoint("general_overflow", "*.weight*"), Watchpoint.fingerprint("output")]
    ) as watch:
        copy.deepcopy(model)(torch.ones(4)).sum().backward()
        model(torch.ones(4))
    assert names(watch.hits) == ["output"]


@pytest.mark.slow
def test_each_rank_of_distributed_data_parallel_has_its_id_and_plain_names(project):
    project.write(
        test_ddp="""
        import torch
        from pytest_ciresults import Watchpoint, watch_model

        @pytest.mark.ci_needs(devices=2, ranks=True)
        def test_ranks():
            torch.distributed.init_process_group("gloo")
            layers = torch.nn.Sequential(torch.nn.Linear(2, 1))
            model = torch.nn.parallel.DistributedDataParallel(layers)
            with watch_model(model, [Watchpoint.fingerprint("0.weight.grad")]) as watch:
                model(torch.ones(2)).sum().backward()
            assert [hit.rank_id for hit in watch.hits] == [torch.distributed.get_rank()]
            torch.distributed.destroy_process_group()
        """
    )
    project.env["GLOO_SOCKET_IFNAME"] = "lo"
    project.record("--ci-devices=0-1")
    assert [(row["Result"], row["Device ID"]) for row in project.rows()] == [("pass", "0+1")]


def some_tensor(chance, size):
    values = torch.randn(size, dtype=torch.float64) * 10 ** chance.randint(-3, 3) + chance.choice(
        [0, 5]
    )
    for _ in range(chance.choice([0, 0, 0, 1, size])):
        values[chance.randrange(size)] = chance.choice([0, 0, math.nan, math.inf, -math.inf])
    return values.fill_(values[0].item()) if chance.random() < 0.1 else values


@pytest.mark.parametrize("seed", range(60))
def test_the_verdicts_are_those_of_evaluate_watchpoints(seed, monkeypatch):
    monkeypatch.setattr("pytest_ciresults.watchpoints.model.readings.CHUNK", 50)
    chance = random.Random(seed)
    torch.manual_seed(seed)
    limit = chance.choice([-0.3, 0.0, 0.02, 1.1, 40.5])
    watchpoints = [
        *(Watchpoint(number, "w") for number in (0, 1, 13, 20)),
        *(Watchpoint(number, "w", threshold=limit) for number in (*range(3, 13), 17, 18, 19)),
        Watchpoint("too_large", "w", abs_mean_gt=limit, abs_max_gt=limit, norm_gt=limit),
        Watchpoint(
            "range", "w", range_start_inclusive=0, range_end_inclusive=2, range_percentage_gt=limit
        ),
    ]
    watchpoints = chance.sample(watchpoints, chance.choice([1, 3, len(watchpoints)]))
    size, dtype = (
        chance.choice([1, 7, 230]),
        chance.choice([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    )
    before = some_tensor(chance, size).to(dtype)
    after = before.clone() if chance.random() < 0.2 else some_tensor(chance, size).to(dtype)
    model = nn.ParameterDict({"w": before.clone()})
    with watch_model(model, watchpoints) as watch:
        model["w"].data.copy_(after)
    expected = evaluate_watchpoints(watchpoints, {"w": after}, {"w": before})
    assert compare_hits(
        expected,
        [replace(hit, step=None) for hit in watch.hits],
        rtol=1e-9,
        atol=1e-9,
        ordered=True,
    )


@pytest.mark.slow
def test_a_fingerprint_survives_other_threads_and_vector_widths(project):
    example = REPOSITORY / "examples/model"
    for threads, vectors in (("1", "default"), ("2", "avx2")):
        project.env.update(OMP_NUM_THREADS=threads, ATEN_CPU_CAPABILITY=vectors)
        assert project.run(example, "-p", "no:cacheprovider").status == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "lead"),
    [
        ("overflow", "NaN or infinity, first in blocks.1.up.output, step 0"),
        ("frozen", "is a layer frozen or detached?"),
    ],
)
def test_the_example_names_the_cause_of_a_planted_fault(project, fault, lead):
    project.env["FAULT"] = fault
    outcome = project.run(REPOSITORY / "examples/model", "-p", "no:cacheprovider")
    assert outcome.status == 1
    assert lead in outcome.output


def test_a_copy_that_was_made_while_watching_can_be_saved(tmp_path):
    model = network()
    with watch_model(model, OVERFLOW):
        model(torch.ones(4))
        torch.save(model, tmp_path / "model.pt")
        best = copy.deepcopy(model)
    torch.save(best, tmp_path / "best.pt")
    assert torch.equal(
        torch.load(tmp_path / "best.pt", weights_only=False)(torch.ones(4)), model(torch.ones(4))
    )


def test_one_of_several_takers_of_a_tensor_is_not_blamed_for_another():
    parts = nn.ModuleDict(
        {"pre": nn.Linear(4, 4), "bad": Apply(lambda x: (x * 0).sqrt()), "good": nn.Tanh()}
    )
    watch = train(
        parts,
        OVERFLOW,
        call=lambda x: parts["bad"](shared := parts["pre"](x)) + parts["good"](shared),
    )
    assert watch.first.name == "bad.input.grad"


def test_an_input_gets_the_gradient_of_its_own_module_and_a_view_its_own():
    parts = nn.ModuleDict(
        {"pre": nn.Linear(2, 2), "flat": nn.Flatten(0), "twice": Apply(lambda x: 2 * x + 3 * x)}
    )
    with watch_model(
        parts, [Watchpoint.fingerprint(["flat.output.grad", "twice.input.grad"])]
    ) as watch:
        shared = parts["pre"](torch.ones(2, 2))
        (parts["flat"](shared).sum() + parts["twice"](shared).sum() + 100 * shared.sum()).backward()
    assert {hit.name: hit.parameters[0].actual_value for hit in watch} == {
        "flat.output.grad": 1,
        "twice.input.grad": 5,
    }


def test_the_watch_itself_has_the_hits_of_all_steps_and_sees_a_layer_that_is_thawed():
    model = network().requires_grad_(False)
    with watch_model(model, [Watchpoint.fingerprint("0.weight.grad")]) as watch:
        assert not model[0].weight.requires_grad
        model.requires_grad_()(torch.ones(4)).sum().backward()
        watch.step()
        watch.step()
    assert watch.hits == []
    assert compare_hits([], watch).unexpected[0].step == 0


@pytest.mark.filterwarnings("ignore")
def test_nested_tensors_and_a_traced_model_can_be_watched():
    encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1
    ).eval()
    with torch.no_grad(), watch_model(encoder, FINGERPRINT) as watch:
        encoder(torch.randn(1, 4, 8), src_key_padding_mask=torch.tensor([[0, 0, 1, 1]]).bool())
    assert "layers.0.linear1.output" in names(watch)
    assert "0.weight.grad" in names(
        train(torch.jit.trace(network(), torch.ones(3, 5, 4)), FINGERPRINT)
    )


def test_selective_checkpointing_gets_the_same_gradients():
    from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

    def weights(watchpoints):
        model = network(Apply(lambda x: x / x.max()))
        saved = [torch.ops.aten.addmm.default, torch.ops.aten.max.default]
        options = {
            "use_reentrant": False,
            "context_fn": lambda: create_selective_checkpoint_contexts(saved),
        }
        train(model, watchpoints, call=lambda x: checkpoint(model, x, **options))
        return model[0].weight

    assert torch.equal(weights(FINGERPRINT), weights([Watchpoint("general_overflow", "0.bias")]))


def test_a_step_can_end_inside_autocast_and_the_first_gradients_are_no_change():
    with torch.autocast("cpu", torch.bfloat16):
        watch = train(
            network(Apply(torch.Tensor.half)),
            [*OVERFLOW, Watchpoint("change_too_large", threshold=9e9)],
        )
    assert watch.first is None


def test_a_compiled_forward_and_a_missing_backward_pass_get_a_warning():
    model = network()
    watch = watch_model(model, [Watchpoint("has_nan", ["*.output", "*.grad"])])
    with pytest.warns(UserWarning, match=r"what '\*.grad' matches"), watch:
        model(torch.ones(4))
    with pytest.warns(UserWarning, match=r"what '\*' matches"):
        train(model, OVERFLOW, call=torch.compile(model, backend="eager"))
    model.forward = torch.compile(model.forward, backend="eager")
    with pytest.warns(UserWarning, match="which run inside torch.compile"):
        train(model, OVERFLOW)


def test_a_list_of_losses_is_one_array():
    (hit,) = evaluate_watchpoints(
        [Watchpoint("sd_gt", threshold=1)], {"losses": [torch.tensor(1.0), 60.0]}
    )
    assert hit.parameters[0].actual_value == pytest.approx(59 / math.sqrt(2))

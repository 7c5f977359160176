import tracemalloc

import numpy as np
import pytest

from pytest_ciresults import (
    CiResultsError,
    HitParameter,
    Watchpoint,
    evaluate_dump,
    evaluate_watchpoints,
)
from pytest_ciresults.watchpoints.evaluate.tensors import CHUNK

EVERYTHING = [
    Watchpoint(
        "too_large", abs_mean_gt=-1, max_gt=0, min_gt=0, mean_gt=0, sd_gt=0, zero_percentage_ge=0
    ),
    Watchpoint("range", range_start_inclusive=0.1, range_end_inclusive=2, range_percentage_gt=-1),
    Watchpoint("change_too_large", threshold=-1),
]


def measured(hits):
    return {
        each.name: each.actual_value
        for hit in hits
        for each in hit.parameters
        if each.name[-3:] in ("_gt", "_ge")
    }


def by_numpy(now, before):
    now, before = now.astype(float), before.astype(float)
    return {
        "abs_mean_gt": abs(now).mean(),
        "max_gt": now.max(),
        "min_gt": now.min(),
        "mean_gt": now.mean(),
        "sd_gt": now.std(ddof=1),
        "zero_percentage_ge": 100 * (now == 0).mean(),
        "max_min_gt": 0,
        "range_percentage_gt": 100 * ((now >= 0.1) & (now <= 2)).mean(),
        "abs_mean_update_ratio_gt": abs(now - before).mean() / (abs(before).mean() + 1e-9),
    }


@pytest.mark.parametrize("dtype", ["float16", "float32", ">f8", "int8", "bool"])
@pytest.mark.parametrize("orders", ["CC", "FF", "CF"])
def test_large_tensors_in_memory_and_on_disk_agree_with_numpy(tmp_path, dtype, orders):
    random = np.random.default_rng(0)
    now, before = (
        np.asarray(random.normal(1, 2, (301, 7, 150)).round(1), dtype, order) for order in orders
    )
    assert now.size > 2 * CHUNK
    for iteration, values in enumerate([before, now]):
        (tmp_path / f"rank_0/Net/0/{iteration}").mkdir(parents=True)
        np.save(
            tmp_path / f"rank_0/Net/0/{iteration}/Parameter.w.0.0.1.output.0.Default.npy", values
        )
    (tmp_path / "rank_0/execution_order").mkdir()
    (tmp_path / "rank_0/execution_order/ms_global_execution_order_graph_0.csv").write_text("0\n1\n")
    for hits in (
        evaluate_watchpoints(EVERYTHING, {"w": now}, {"w": before}),
        evaluate_dump(tmp_path, EVERYTHING, iteration=1),
    ):
        assert measured(hits) == pytest.approx(by_numpy(now, before), rel=1e-12)


@pytest.mark.parametrize("value", [0.1, 1e308])
def test_a_large_constant_has_its_own_mean_and_no_spread(value):
    found = measured(evaluate_watchpoints(EVERYTHING[:1], {"w": np.full(CHUNK + 5000, value)}))
    assert found["mean_gt"] == value
    assert found["abs_mean_gt"] == value
    assert found["sd_gt"] == 0


def test_a_nan_and_an_infinity_in_different_chunks_are_both_flagged():
    values = np.ones(3 * CHUNK, np.float32)
    values[[5, -1]] = np.nan, -np.inf
    hits = evaluate_watchpoints(
        [Watchpoint("has_inf"), Watchpoint("sd_gt", threshold=0)], {"w": values}
    )
    assert [(hit.watchpoint_id, hit.error_code) for hit in hits] == [(1, 0), (2, 3)]


def test_memory_does_not_grow_with_the_tensor(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 1}, raising=False)
    huge = {"w": np.broadcast_to(np.arange(5000, dtype=np.float32), (5000, 5000))}
    tracemalloc.start()
    evaluate_watchpoints(EVERYTHING, huge, huge)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 < huge["w"].size


def test_parameters_go_by_name_and_come_out_as_mindspore_lists_them():
    backwards = [
        HitParameter("atol", False, 1.0, False, 0.0),
        HitParameter("rtol", False, 0.0, False, 0.0),
    ]
    assert evaluate_watchpoints(
        [Watchpoint("not_changed", parameters=backwards)], {"w": [0.5]}, {"w": [0]}
    )
    (hit,) = evaluate_watchpoints(
        [Watchpoint("too_large", "Param[6]", mean_gt=1)], {"Param[6]": [1, 3], "other": None}
    )
    assert [(each.name, each.disabled, each.actual_value) for each in hit.parameters] == [
        ("abs_mean_gt", True, 0),
        ("max_gt", True, 0),
        ("min_gt", True, 0),
        ("mean_gt", False, 2),
    ]


@pytest.mark.parametrize(
    ("declare", "tensors", "message"),
    [
        (
            lambda: Watchpoint("has_nan", "fc.wieght"),
            {"fc.weight": [1], "x": [1]},
            "the nearest are: fc.weight",
        ),
        (lambda: Watchpoint("max_gt"), {}, "give threshold"),
        (lambda: Watchpoint("too_large", max_tg=1), {}, "no parameter 'max_tg'"),
        (lambda: Watchpoint("range", range_percentage_gt=1), {}, "needs range_start_inclusive"),
        (lambda: Watchpoint("is_overflow"), {"w": [1]}, "use GENERAL_OVERFLOW"),
        (
            lambda: Watchpoint("not_changed"),
            {"w": np.ones((2, 3))},
            r"shape \(2, 3\), and had \(3, 2\)",
        ),
        (lambda: Watchpoint("has_nan"), {"w": ["text"]}, "only bool, integer and float"),
        (lambda: Watchpoint("has_nan"), {"w": None}, "is None"),
    ],
)
def test_mistakes_are_told(declare, tensors, message):
    with pytest.raises(CiResultsError, match=message):
        evaluate_watchpoints([declare()], tensors, {"w": np.ones((3, 2))})


class OnDevice:
    """Refuses what PyTorch refuses of a bfloat16 parameter on a GPU, until each obstacle goes."""

    dtype = "torch.bfloat16"

    def __init__(self, *obstacles):
        self.obstacles = set(obstacles)

    def __getattr__(self, step):
        if step not in ("detach", "cpu", "float"):
            raise AttributeError(step)
        return lambda: OnDevice(*self.obstacles - {step})

    def numpy(self):
        if self.obstacles:
            raise TypeError(self.obstacles)
        return np.array([1, 4], np.float32)


def test_a_tensor_that_needs_grad_on_a_device_in_bfloat16():
    assert (
        measured(evaluate_watchpoints(EVERYTHING[:1], {"w": OnDevice("detach", "cpu", "float")}))[
            "mean_gt"
        ]
        == 2.5
    )


@pytest.mark.parametrize("rows", [3, 900])
def test_real_pytorch_tensors(rows):
    torch = pytest.importorskip("torch")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    now = (
        torch.randn(rows, 500, generator=torch.Generator().manual_seed(0))
        .to(device, torch.bfloat16)
        .requires_grad_()
    )
    for before in (now.detach().T.contiguous().T * 2, now.detach().float().relu().to_sparse()):
        expected = by_numpy(
            *(each.detach().to_dense().double().cpu().numpy() for each in (now, before))
        )
        assert measured(
            evaluate_watchpoints(EVERYTHING, {"w": now}, {"w": before})
        ) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("value", "cause"), [(np.ma.masked_equal([1, 2], 2), "masked"), ({"w": [1]}, "flatten")]
)
def test_what_numpy_would_convert_wrongly_is_refused(value, cause):
    with pytest.raises(CiResultsError, match=cause):
        evaluate_watchpoints(EVERYTHING[:1], {"w": value})


def test_a_previous_value_that_is_no_copy_is_refused():
    weights = np.ones(4)
    with pytest.raises(CiResultsError, match="w and its previous value share memory"):
        evaluate_watchpoints(
            [Watchpoint("change_too_large", threshold=1)], {"w": weights}, {"w": weights[:]}
        )


def test_pairs_are_taken_and_a_pattern_can_exclude():
    tensors = iter([("w", np.full(2, np.nan)), ("phase", np.ones(2, complex))])
    (hit,) = evaluate_watchpoints([Watchpoint("has_nan", ["*", "!phase"])], tensors)
    assert hit.name == "w"


def test_a_large_negative_value_has_a_statistic():
    hits = evaluate_watchpoints(
        [Watchpoint("too_large", abs_max_gt=10, norm_gt=10)], {"w": np.array([-4e9, 3e9])}
    )
    assert measured(hits)["abs_max_gt"] == 4e9
    assert measured(hits)["norm_gt"] == pytest.approx(5e9)

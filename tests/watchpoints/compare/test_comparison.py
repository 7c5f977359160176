import itertools
import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_ciresults import CiResultsError, Hit, HitParameter, compare_hits
from pytest_ciresults.watchpoints.compare.comparison import Rules
from pytest_ciresults.watchpoints.compare.pairing import holds, pair_up
from pytest_ciresults.watchpoints.compare.revision import revise
from tests.harness import DUMPS


def hit(*values, name="Default/Conv2D-op369", **fields):
    parameters = tuple(
        HitParameter(f"p{n}", False, 0.0, True, value) for n, value in enumerate(values)
    )
    return replace(Hit(name, 0, 6, 1, parameters), **fields)


small = st.integers(0, 2)
numbers = st.sampled_from([0.0, 1.0, -2.5, 1e300, math.nan, math.inf, -math.inf])
parameters = st.builds(
    HitParameter, st.sampled_from("ab"), st.booleans(), numbers, st.booleans(), numbers
)
hits = st.builds(
    Hit,
    st.sampled_from("xy"),
    small,
    small,
    small,
    st.tuples(parameters, parameters),
    small,
    small,
    small,
)
goldens = st.lists(hits, min_size=1, max_size=12)


def another(value):
    if isinstance(value, bool):
        return not value
    return (
        value + "z" if isinstance(value, str) else 77.0 if isinstance(value, float) else value + 5
    )


@given(goldens, st.data())
@settings(max_examples=200)
def test_a_change_to_any_one_field_is_caught_and_named(golden, data):
    victim = golden[0]
    skipped = ["parameters", "step", "origin", "sketch"]
    if any(hit.name == victim.name for hit in golden[1:]):
        skipped.append("name")  # a name that is still there has not been renamed
    places = [(name, None) for name in vars(victim) if name not in skipped]
    field, index = data.draw(
        st.sampled_from(places + list(itertools.product(vars(victim.parameters[0]), (0, 1))))
    )
    if index is None:
        changed = replace(victim, **{field: another(getattr(victim, field))})
    else:
        edited = list(victim.parameters)
        edited[index] = replace(edited[index], **{field: another(getattr(edited[index], field))})
        changed = replace(victim, parameters=tuple(edited))
    result = compare_hits(golden, data.draw(st.permutations([changed, *golden[1:]])))
    assert not result.ok
    assert result.missing == ()
    assert result.unexpected == ()
    assert [(each.field, each.parameter) for each in result.changed[0].changes] == [(field, index)]
    assert f"{field}: golden" in str(result)


@given(goldens, st.data())
def test_no_shuffle_differs_and_every_dropped_or_repeated_hit_does(golden, data):
    shuffled = data.draw(st.permutations(golden))
    assert compare_hits(golden, shuffled)
    assert repr(compare_hits(golden, shuffled[1:]).missing) == repr((shuffled[0],))
    assert repr(compare_hits(golden, [*shuffled, shuffled[0]]).unexpected) == repr((shuffled[0],))


def largest_pairing(boxes, points):
    owners = {}

    def place(box, tried):
        for point in points.keys() - tried:
            if point not in tried and holds(boxes[box], points[point]):
                tried.add(point)
                if point not in owners or place(owners[point], tried):
                    owners[point] = box
                    return True
        return False

    return sum(place(box, set()) for box in boxes)


@given(st.randoms(use_true_random=True), st.integers(1, 3))
@settings(max_examples=400)
def test_the_pairing_is_as_large_as_any(random, axes):
    def somewhere():
        return [random.randrange(6) for _ in range(axes)]

    boxes = {
        n: [(x - 1, x + random.randrange(3)) for x in somewhere()]
        for n in range(random.randrange(1, 40))
    }
    points = {n: somewhere() for n in range(random.randrange(1, 40))}
    pairs = pair_up(boxes, points)
    assert all(holds(boxes[box], points[point]) for box, point in pairs.items())
    assert len(set(pairs.values())) == len(pairs) == largest_pairing(boxes, points)


def test_a_pairing_that_taking_exact_matches_first_would_miss():
    assert compare_hits([hit(1.0), hit(2.0)], [hit(2.0), hit(3.0)], atol=1)


@pytest.mark.parametrize(
    ("golden", "actual", "tolerance", "equal"),
    [
        (0.1249999, 0.1250001, {"rtol": 1e-5}, True),
        (0.1249999, 0.1250001, {}, False),
        (0.0, 1e-300, {}, False),
        (0.0, 1e-9, {"atol": 1e-8}, True),
        (math.nan, math.nan, {}, True),
        (math.nan, 0.0, {"atol": 1e308}, False),
        (math.inf, math.inf, {}, True),
        (math.inf, -math.inf, {}, False),
        (1.7e308, math.inf, {"rtol": 1}, False),
    ],
)
@pytest.mark.parametrize("ordered", [False, True])
def test_tolerance(golden, actual, tolerance, equal, ordered):
    assert compare_hits([hit(golden)], [hit(actual)], ordered=ordered, **tolerance).ok is equal


def test_a_threshold_has_no_tolerance():
    def with_threshold(value):
        return [Hit("n", 0, 6, 1, (HitParameter("param", False, value, True, 1.0),))]

    assert not compare_hits(with_threshold(1.0), with_threshold(1.0000001), rtol=0.1)
    assert not compare_hits(with_threshold(0.0), with_threshold(-0.0))


@pytest.mark.parametrize("rtol", [-1, math.nan, math.inf])
def test_a_tolerance_that_would_accept_anything_or_nothing_is_refused(rtol):
    with pytest.raises(CiResultsError, match="rtol"):
        compare_hits([], [], rtol=rtol)


def test_order_counts_only_when_asked():
    files = sorted((DUMPS / "order_variants").glob("golden*.json"))
    assert len(files) == 4
    for first, second in itertools.combinations(files, 2):
        assert compare_hits(first, second)
    assert "out of order: hit 1" in str(
        compare_hits([hit(1.0), hit(2.0)], [hit(2.0), hit(1.0)], ordered=True)
    )


def test_op_ids_can_be_ignored():
    golden = [hit(name="a/Add-op1/Mul-op22")]
    assert not compare_hits(golden, [hit(name="a/Add-op7/Mul-op8")])
    assert compare_hits(golden, [hit(name="a/Add-op7/Mul-op8")], ignore_op_ids=True)
    assert not compare_hits(golden, [hit(name="a/Sub-op1/Mul-op22")], ignore_op_ids=True)


def test_the_explanation_is_in_words_and_bounded():
    golden = [hit(2.0), hit(5.0, name="bad"), *(hit(name=f"lost{n}") for n in range(25))]
    text = str(compare_hits(golden, [hit(2.5), hit(0.0, name="bad", error_code=3)]))
    assert text.splitlines()[:4] == [
        "2 changed, 25 missing, 0 matched",
        "earliest difference: Default/Conv2D-op369",
        "likeliest cause: NaN or infinity, first in bad",
        "missing: lost0 slot 0: MIN_LT (watchpoint 1, rank 0, graph 0)",
    ]
    assert (
        "(p0) actual_value: golden 2.0, actual 2.5; off by 0.5 (relative 0.25), tolerance 2e-06"
        in text
    )
    assert "the tensor now holds NaN" in text
    assert "actual 0.0" not in text
    assert "error_code: golden 0 (no error), actual 3 (NAN, INF)" in text
    assert "... and 5 more missing" in text


@given(goldens, goldens, st.booleans())
def test_a_revised_golden_matches(golden, actual, ordered):
    assert compare_hits(revise(golden, actual, Rules(ordered=ordered)), actual, ordered=ordered)


def test_a_revision_keeps_order_and_all_that_is_within_tolerance():
    golden = [hit(1.0, 2.0, name="a"), hit(3.0, name="gone"), hit(4.0, name="c")]
    actual = [
        hit(4.0000001, name="c"),
        hit(9.0, 9.0, 9.0, name="new"),
        hit(1.0000001, 7.0, name="a"),
    ]
    assert revise(golden, actual, Rules()) == [hit(1.0, 7.0, name="a"), actual[1], golden[2]]


def test_a_revision_keeps_hits_as_they_were_before_the_hook():
    def normalize(hits):
        return [replace(each, name=each.name[1:]) for each in hits if each.name != "noise"]

    golden, actual = (
        [hit(1.0, name="noise"), hit(1.0, name="xa")],
        [hit(1.0, name="ya"), hit(2.0, 2.0, name="yb")],
    )
    assert revise(golden, actual, Rules(), normalize) == [*golden, actual[1]]


def test_a_tolerance_by_pattern_and_the_one_that_would_pass():
    golden, actual = (
        [hit(1.0, name="fc.grad"), hit(1.0, name="fc")],
        [hit(1.00003, name="fc.grad"), hit(1.0, name="fc")],
    )
    assert "only values differ, and rtol=3.2e-05 would cover that" in str(
        compare_hits(golden, actual)
    )
    assert compare_hits(golden, actual, rtol=3.2e-05)
    assert compare_hits(golden, actual, rtol={"*.grad": 1e-4})
    assert not compare_hits(golden, actual, rtol={"fc": 1e-4})


def test_missing_gradients_come_before_their_consequences():
    golden = [
        *(hit(1.0, name=f"out{n}") for n in range(30)),
        hit(name="a.grad"),
        hit(name="b.grad"),
    ]
    lines = str(compare_hits(golden, [hit(2.0, name=f"out{n}") for n in range(30)])).splitlines()
    assert (
        lines[2] == "likeliest cause: no hit on a.grad and 1 more; is a layer frozen or detached?"
    )

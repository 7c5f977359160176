"""Fingerprints of arrays: their numbers, their comparison and their file."""

import json
from dataclasses import replace

import numpy as np
import pytest

from pytest_ciresults import (
    CiResultsError,
    Watchpoint,
    compare_hits,
    dump_hits,
    evaluate_watchpoints,
    load_hits,
)
from tests.harness import validator

VALUES = np.random.RandomState(0).normal(size=(64, 64)).astype(np.float32)
NOISE = np.random.RandomState(1).normal(size=(64, 64)).astype(np.float32)


def fingerprints(**arrays):
    return evaluate_watchpoints([Watchpoint.fingerprint()], arrays)


def deviation(before, after, **limits):
    comparison = compare_hits(fingerprints(x=before), fingerprints(x=after), **limits)
    return comparison.changed[0].deviation if comparison.changed else None


def test_the_projections_are_those_that_stored_goldens_have():
    (hit,) = fingerprints(x=np.arange(2_100_000) % 7)
    assert hit.sketch.projections[:4] == (462, -3120, -1008, -2380)


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        (VALUES, VALUES.T, "moved"),
        (VALUES, np.roll(VALUES, 1, 0), "moved"),
        (VALUES, -VALUES, "scaled"),
        (VALUES * 1e-9, VALUES * 3e-9, "scaled"),
        (VALUES, VALUES * 0, "scaled"),
        (VALUES * 0, VALUES * 1e-20, "changed"),
        (VALUES, VALUES + 1e-3 * NOISE, "changed"),
        (VALUES, VALUES.reshape(-1), "shape"),
        (VALUES, VALUES.astype(np.float64), "dtype"),
        (VALUES, np.asfortranarray(VALUES), None),
        (VALUES, VALUES + 1e-6 * NOISE, None),
        (VALUES.astype(np.float16), (VALUES + 1e-3 * NOISE).astype(np.float16), None),
    ],
)
def test_kinds_of_difference(before, after, kind):
    assert getattr(deviation(before, after), "kind", None) == kind


def test_other_values_with_the_same_extremes_are_not_said_to_have_moved():
    for seed in range(50):
        noise = np.random.RandomState(seed).normal(size=VALUES.shape).astype(np.float32)
        changed = np.where(abs(VALUES) < 2, VALUES + 0.01 * noise, VALUES)
        assert deviation(VALUES, changed).kind == "changed"


def test_the_error_is_estimated_within_a_factor_of_two():
    for seed in range(50):
        noise = np.random.RandomState(seed + 1).normal(size=VALUES.shape).astype(np.float32)
        assert 0.005 < deviation(VALUES, VALUES + 0.01 * noise).error < 0.02


def test_the_users_own_limits_count():
    assert deviation(VALUES, VALUES + 0.01 * NOISE, rtol=0.03) is None
    assert deviation(VALUES, VALUES + 1e-5 * NOISE, rtol=1e-6)
    assert deviation(VALUES, VALUES.astype(np.float16), rtol=1e-2) is None
    assert deviation(VALUES * 0, VALUES * 1e-9, atol=1e-7) is None
    assert deviation(VALUES * 0, VALUES, atol=1e-7)


def test_one_names_tolerance_loosens_no_other():
    golden = fingerprints(a=VALUES, b=NOISE)
    assert not compare_hits(
        golden, fingerprints(a=VALUES * 1.005, b=NOISE * 1.01), rtol={"a": 0.01}
    )


def test_an_older_golden_passes_over_new_buffers_but_not_a_new_gradient_or_nan():
    older = [replace(hit, sketch=None) for hit in fingerprints(a=VALUES)]
    assert compare_hits(older, fingerprints(a=VALUES, buffer=NOISE))
    assert not compare_hits(older, fingerprints(a=VALUES, buffer=NOISE * np.nan))
    assert not compare_hits(older, fingerprints(**{"a": VALUES, "thawed.weight.grad": NOISE}))


def test_a_hit_is_never_paired_with_that_of_another_name():
    comparison = compare_hits(fingerprints(a=VALUES, b=NOISE), fingerprints(a=NOISE, b=VALUES))
    pairs = [(each.golden.name, each.actual.name) for each in comparison.changed]
    assert pairs == [("a", "a"), ("b", "b")]


@pytest.fixture
def golden(tmp_path):
    path = tmp_path / "x_expected.json"
    dump_hits(fingerprints(a=VALUES, nan=VALUES * np.nan, b=NOISE), path)
    return path


def test_a_golden_has_a_line_for_each_tensor(golden):
    assert len(golden.read_text().splitlines()) == 3 + 2
    assert load_hits(golden) == fingerprints(a=VALUES, nan=VALUES * np.nan, b=NOISE)
    validator("golden").validate(json.loads(golden.read_text()))


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ('"golden": 2', '"golden": 3', "version 3; update"),
        ('"norm"', '"nrom"', "'nrom' is not a field"),
        ('"projections":[', '"projections":[1,', "projections is damaged"),
        ('"shape":[64', '"shape":["64"', "shape is damaged"),
        ('"dtype":"float32",', "", "'dtype' is missing"),
    ],
)
def test_a_damaged_golden_is_refused(golden, good, bad, message):
    golden.write_text(golden.read_text().replace(good, bad, 1))
    with pytest.raises(CiResultsError, match=message):
        load_hits(golden)

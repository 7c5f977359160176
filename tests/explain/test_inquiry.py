"""The verdicts of an inquiry, on suites whose cause is known."""

import random

import pytest

from pytest_ciresults.explain.evidence import Count, is_beyond_luck
from pytest_ciresults.explain.experiments import Observation
from tests.explain.planted import KINDS, Planted, circumstances_of, plant


def earlier(everything, *numbers):
    cases = [each for each in everything if each.kind == "earlier"]
    return [cases[number] for number in numbers]


@pytest.mark.parametrize("kind", KINDS)
def test_the_planted_cause_is_found(kind):
    for seed in range(15):
        planted = plant(kind, seed)
        finding = planted.investigate()
        assert (finding.verdict, set(finding.cause)) == (planted.verdict, planted.cause), seed
        assert (finding.hash_seed is not None) == (kind == "hash seed")


@pytest.mark.parametrize("kind", ["after", "beside", "device"])
def test_a_cause_that_works_only_at_times_is_mostly_found_and_never_mistaken(kind):
    right = 0
    for seed in range(20):
        planted = plant(kind, seed, strength=0.7)
        finding = planted.investigate()
        if finding.verdict not in ("undecided", "not again"):
            assert (finding.verdict, set(finding.cause)) == (planted.verdict, planted.cause)
            right += 1
    assert right >= 17


def test_no_innocent_case_is_accused_of_a_flaky_one():
    verdicts = {plant("flaky", seed).investigate().verdict for seed in range(300)}
    assert verdicts.isdisjoint({"after", "beside", "device"})


@pytest.mark.parametrize("polluter", [0, 137, 499])
def test_one_among_500_is_found_in_a_dozen_runs(polluter):
    everything = circumstances_of(500)
    (cause,) = earlier(everything, polluter)
    planted = Planted(everything, lambda present, *_: cause in present, "after")
    assert planted.investigate().cause == (cause,)
    first_suspicion = next(
        number
        for number, each in enumerate(planted.experiments, 1)
        if each.circumstances == (cause,)
    )
    assert first_suspicion <= 12
    assert len(planted.experiments) <= 26
    assert sum(len(each.circumstances) for each in planted.experiments) < 1100


def test_a_polluter_is_found_behind_a_case_that_cleans_up():
    everything = circumstances_of(40)
    first, cleaner, second = earlier(everything, 3, 25, 30)

    def fails(present, *_):
        return second in present or (first in present and cleaner not in present)

    assert Planted(everything, fails, "after").investigate().cause in [(first,), (second,)]


def test_a_polluter_that_needs_the_cases_own_device():
    everything = circumstances_of(40)
    (cause,) = earlier(everything, 33)
    planted = Planted(
        everything, lambda present, is_own, _: is_own and cause in present, "", width=4
    )
    assert planted.investigate().cause == (cause,)


def test_an_earlier_case_and_one_beside_it_may_be_needed_together():
    everything = circumstances_of(20, beside=3)
    cause = {*earlier(everything, 7), everything[-1]}
    finding = Planted(everything, lambda present, *_: cause <= present, "").investigate()
    assert (finding.verdict, set(finding.cause)) == ("beside", cause)


def test_a_file_that_a_case_leaves_behind_is_not_taken_for_flakiness():
    everything = circumstances_of(20)
    files = set()

    def fails(present, *_):
        files.update(present.intersection(earlier(everything, 7)))
        return bool(files)

    finding = Planted(everything, fails, "").investigate()
    assert finding.verdict == "undecided"
    assert "may leave a file behind" in finding.remarks[0]


def test_copies_of_a_case_that_break_each_other_do_not_make_it_flaky():
    chance = random.Random(0)
    planted = Planted([], lambda *_: len(planted.batch) > 1 and chance.random() < 0.5, "", width=4)
    finding = planted.investigate()
    assert finding.verdict == "undecided"
    assert "cop" in finding.remarks[0]


def test_another_failure_does_not_count():
    planted = Planted(circumstances_of(5), None, "")
    planted.observe = lambda *_: Observation("other failure", "ImportError: no cupy")
    finding = planted.investigate()
    assert (finding.verdict, finding.other_failure) == ("not again", "ImportError: no cupy")


def test_a_case_that_needs_an_earlier_one_to_run_at_all_accuses_nobody():
    everything = circumstances_of(20)
    (setting_up,) = earlier(everything, 7)
    planted = Planted(everything, None, "")
    planted.observe = lambda experiment, _: Observation(
        "same failure" if setting_up in experiment.circumstances else "other failure"
    )
    finding = planted.investigate()
    assert (finding.verdict, finding.cause) == ("undecided", ())
    assert "cannot pass alone" in finding.remarks[0]


@pytest.mark.parametrize(("same", "verdict"), [(1, "undecided"), (11, "alone")])
def test_a_case_that_never_passes_must_mostly_fail_in_the_same_way(same, verdict):
    results = iter([*["same failure"] * same, *["other failure"] * 100])
    planted = Planted([], None, "")
    planted.observe = lambda *_: Observation(next(results))
    assert planted.investigate().verdict == verdict


@pytest.mark.parametrize(("tries", "verdict"), [(1, "undecided"), (3, "alone")])
def test_what_is_known_when_the_time_runs_out(tries, verdict):
    inquiry = Planted([], None, "").inquiry()
    steps = inquiry.steps()
    next(steps)
    for _ in range(tries):
        steps.send([Observation("same failure")])
    finding = inquiry.cut_short("the time ran out")
    assert (finding.verdict, finding.alone.failed) == (verdict, tries)


@pytest.mark.parametrize(
    ("suspect", "control", "is_proof"),
    [
        (Count(5, 5), Count(5, 0, 5), True),
        (Count(4, 4), Count(5, 0, 5), False),
        (Count(20, 20), Count(20, 1, 19), False),
        (Count(20, 20), Count(20, 0, 0), False),
        (Count(20, 10), Count(20, 0, 20), True),
        (Count(20, 3), Count(20, 0, 20), False),
    ],
)
def test_beyond_luck(suspect, control, is_proof):
    assert is_beyond_luck(suspect, control) == is_proof

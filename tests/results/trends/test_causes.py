"""The one cause that each failure of a history gets."""

import random
from collections import Counter

import pytest

from pytest_ciresults import find_trends
from tests.made import case, write_run
from tests.results.trends.months import DAY, KINDS, Month, night_of, number_of, score
from tests.results.trends.test_trends import nights


@pytest.mark.parametrize(
    ("results", "kind"),
    [
        ("pprpp", "flaky"),
        ("pfpfp", "flaky"),
        ("ppfpp", "unclear"),
        ("ppppppfffppppp", "mended"),
        ("pppff", "broken"),
        ("fffff", "broken"),
        ("pfpfpf", "flaky"),
        ("pfpfpffff", "broken"),
    ],
)
def test_a_case_by_itself(tmp_path, results, kind):
    trends = nights(tmp_path, results)
    kinds = ("flaky", "broken", "mended", "unclear")
    assert [each for each in kinds if getattr(trends, each)] == [kind]


def history(folder, fails, devices=lambda number, night: str(number % 4), seconds=lambda *_: 1):
    """Of 40 cases in 10 files. ``fails`` gets a case's number, the night and the devices."""
    for night in range(20):
        rows = []
        for number in range(40):
            place = devices(number, night)
            result = "fail" if fails(number, night, place.split("+")) else "pass"
            name = f"test_{number // 4}.py::test_{number}"
            rows.append(case(name, result, seconds(night, place), place))
        write_run(folder / f"{night}.csv", *rows, at=night * DAY, bare=True)
    return find_trends(folder)


def sick_spans(trends):
    return [
        (sick.device, night_of(sick.first_bad), night_of(sick.last_bad), sick.is_over)
        for sick in trends.devices
    ]


def breaks(trends):
    return {number_of(each.test): night_of(each.first_bad) for each in trends.broken}


@pytest.mark.parametrize("symptom", ["all", "at random", "always the same"])
def test_a_card_that_keeps_its_cases_is_named_and_they_are_not(tmp_path, symptom):
    chance = random.Random(1)

    def fails(number, night, place):
        hits = {"all": True, "at random": chance.random() < 0.5, "always the same": number < 32}
        return place == ["2"] and night >= 14 and hits[symptom]

    trends = history(tmp_path, fails)
    assert sick_spans(trends) == [("2", 14, 19, False)]
    assert (trends.flaky, trends.broken, trends.unclear) == ((), (), ())


def test_a_card_explains_only_what_failed_while_it_was_sick(tmp_path):
    def fails(number, night, place):
        return (number == 6 and night >= 5) or ("2" in place and 10 <= night <= 14)

    trends = history(tmp_path, fails)
    assert sick_spans(trends) == [("2", 10, 14, True)]
    assert breaks(trends) == {6: 5}


def test_a_case_with_several_devices_is_a_victim_too(tmp_path):
    def devices(number, night):
        return "0+1+2+3" if number == 0 else str((number + night) % 4)

    trends = history(tmp_path, lambda _, night, place: "2" in place and night >= 14, devices)
    assert sick_spans(trends) == [("2", 14, 19, False)]
    assert trends.broken == ()


def test_two_cards_that_are_always_used_together_are_both_only_suspected(tmp_path):
    chance = random.Random(0)
    trends = history(
        tmp_path,
        lambda _, night, place: "2" in place and night >= 10 and chance.random() < 0.4,
        lambda number, _: ("0+1", "2+3")[number % 2],
    )
    assert (trends.devices, trends.flaky) == ((), ())
    assert sorted(each.device for each in trends.unclear if each.device) == ["2", "3"]


@pytest.mark.parametrize(
    ("broken", "devices"),
    [
        (range(0, 40, 3), lambda number, _: str(number % 4)),
        (range(4), lambda n, _: str(n // 4 % 2)),
    ],
    ids=["in many files", "in one file, on one card"],
)
def test_a_commit_that_breaks_many_cases_is_no_card(tmp_path, broken, devices):
    trends = history(tmp_path, lambda number, night, _: number in broken and night >= 14, devices)
    assert (trends.devices, trends.bad_runs) == ((), ())
    assert breaks(trends) == dict.fromkeys(broken, 14)


@pytest.mark.parametrize("bad_night", [8, 19])
def test_a_bad_night_is_held_against_no_case_but_counted_as_it_was(tmp_path, bad_night):
    def fails(number, night, _):
        return night == bad_night or (number == 1 and night in (2, 5, 11, 15))

    trends = history(tmp_path, fails)
    assert [(night_of(each.first_bad), each.is_over) for each in trends.bad_runs] == [
        (bad_night, bad_night < 19)
    ]
    (flaky,) = trends.flaky
    assert (flaky.runs, flaky.failures, flaky.with_other_cause) == (20, 5, 1)
    assert (trends.broken, bool(flaky.withheld)) == ((), bad_night == 19)


def anywhere(number, night):
    return str(random.Random(f"{number} {night}").randrange(4))


def quarantined(trends):
    return [each.test for each in trends.flaky if not each.withheld]


def test_a_wide_break_in_the_latest_run_is_no_card(tmp_path):
    trends = history(tmp_path, lambda number, night, _: night == 19 and number % 5 < 2, anywhere)
    assert (trends.devices, len(trends.broken)) == ((), 16)


@pytest.mark.parametrize("rate", [1.0, 0.7])
def test_the_only_victim_of_a_card_is_not_quarantined(tmp_path, rate):
    chance = random.Random(0)
    trends = history(
        tmp_path,
        lambda number, _, place: number == 1 and place == ["2"] and chance.random() < rate,
        lambda number, night: str((number + night) % 3),
    )
    assert (quarantined(trends), trends.devices) == ([], ())
    assert trends.unclear or trends.flaky


def test_a_suite_that_is_noisy_everywhere_has_one_finding(tmp_path):
    chance = random.Random(0)
    trends = history(tmp_path, lambda *_: chance.random() < 0.12, anywhere)
    assert (trends.devices, trends.broken, len(trends.bad_runs)) == ((), (), 1)


def test_fixtures_that_fail_their_files_now_and_then_are_no_card(tmp_path):
    trends = history(
        tmp_path,
        lambda number, night, _: random.Random(f"{number // 4}/{night}").random() < 0.05,
        lambda number, night: anywhere(number // 4, night),
    )
    assert trends.devices == ()


def test_noisy_times_make_no_slow_card(tmp_path):
    chance = random.Random(0)
    trends = history(tmp_path, lambda *_: False, seconds=lambda *_: chance.lognormvariate(1, 0.5))
    assert trends.devices == ()


def on_hosts(folder, hosts, fails):
    """Each host of a night runs an equal part of 48 cases, on 4 devices."""
    for night in range(12):
        for part, host in enumerate(hosts(night)):
            rows = [
                case(
                    f"f{n // 2}.py::test_{n}",
                    ["pass", "fail"][fails(host, n, night)],
                    device=str(n % 4),
                )
                for n in range(48)
                if n * len(hosts(night)) // 48 == part
            ]
            write_run(folder / f"{night}-{part}.csv", *rows, at=night * DAY + part, ip=host)
    return find_trends(folder)


def test_a_host_that_is_down_is_one_finding(tmp_path):
    trends = on_hosts(tmp_path, lambda _: "abc", lambda host, _, night: host == "b" and night == 5)
    assert [(sick.host, sick.device, sick.is_over) for sick in trends.devices] == [("b", "", True)]
    assert trends.bad_runs == ()


def test_cases_that_always_fail_on_one_host_are_not_flaky(tmp_path):
    trends = on_hosts(
        tmp_path, lambda night: "ba"[night % 2], lambda host, n, _: host == "b" and n < 3
    )
    assert trends.flaky == ()
    assert [(sick.host, sick.device) for sick in trends.devices] == [("b", "")]


def test_a_card_is_found_behind_an_address_that_changes(tmp_path):
    chance = random.Random(0)
    trends = on_hosts(
        tmp_path,
        lambda night: [f"pod{night}"],
        lambda _, n, night: n % 4 == 3 and night > 3 and chance.random() < 0.3,
    )
    assert ([sick.device for sick in trends.devices], trends.flaky) == (["3"], ())


def test_a_card_that_is_no_longer_used_is_not_sick_now(tmp_path):
    trends = history(
        tmp_path,
        lambda _, night, place: place == ["3"] and night > 5,
        lambda number, night: str(number % (4 if night < 10 else 3)),
    )
    assert sick_spans(trends) == [("3", 6, 9, True)]


def test_a_slow_card_has_its_dates_and_its_cases_are_not_slower(tmp_path):
    trends = history(
        tmp_path, lambda *_: False, seconds=lambda night, place: 1 + (place == "3" and night >= 6)
    )
    assert (sick_spans(trends), trends.slower) == ([("3", 6, 19, False)], ())


@pytest.mark.parametrize(
    ("new_name", "is_renamed"),
    [("a.py::test_add_fp32", True), ("b.py::test_add", True), ("a.py::test_mul", False)],
)
def test_a_renamed_case_keeps_its_history(tmp_path, new_name, is_renamed):
    for night in range(10):
        row = case("a.py::test_add" if night < 6 else new_name, "fail" if night > 2 else "pass")
        write_run(tmp_path / f"{night}.csv", row, case("other"), at=night * DAY)
    trends = find_trends(tmp_path)
    (broken,) = trends.broken
    assert (broken.test, night_of(broken.first_bad)) == (new_name, 3 if is_renamed else 6)
    assert len(trends.lapsed) == (not is_renamed)


@pytest.mark.slow
def test_a_slice_of_the_benchmark(tmp_path):
    total = Counter()
    for seed in range(10, 22):
        month = Month(seed).write(tmp_path / str(seed))
        total += score(month, find_trends(tmp_path / str(seed)))[0]
    for kind in KINDS:
        assert total[kind, "true"] >= 0.9 * total[kind, "told"] > 0, kind
        assert total[kind, "found"] >= 0.9 * total[kind, "shown"], kind
    assert total["quarantine", "entries"] > 0
    assert total["quarantine", "standing failures"] == total["quarantine", "victims"] == 0

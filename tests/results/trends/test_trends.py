"""ciresults trends: its files, legs and outputs."""

import json
import shutil
from pathlib import Path

import pytest

from pytest_ciresults import find_trends, validate
from pytest_ciresults.config.quarantine import Quarantine, read_quarantine
from pytest_ciresults.results.records import Shard
from tests.harness import validator
from tests.made import case, write_run
from tests.results.trends.months import DAY, Month, number_of


def nights(folder, *results, **options):
    """One case, with a letter for each night, beside one that always passes."""
    for night, letters in enumerate(zip(*results)):
        rows = [
            case(f"t{n}", {"f": "fail"}.get(x, "pass"), retried=x == "r")
            for n, x in enumerate(letters)
        ]
        write_run(
            folder / f"{options.get('label')}{night}.csv",
            case("good"),
            *rows,
            at=night * DAY,
            **options,
        )
    return find_trends(folder)


@pytest.mark.slow
def test_a_break_has_its_date_and_commits_and_every_format_tells_it(ciresults, tmp_path):
    month = Month(13).write(tmp_path / "nights")
    call = ciresults("trends", "nights", "--format=json", "-o", "trends.html")
    told = json.loads(call.output)
    validator("trends").validate(told)
    broken = told["broken"][-1]
    first_night = month.breaks[number_of(broken["test"])][0]
    assert broken["first_bad"]["commit"] == f"commit{first_night}"
    assert told["by_level"][0]["name"] == "level0"
    Path("trends.json").write_text(call.output)
    assert [(file.kind, file.findings) for file in validate("trends.json")] == [("trends", ())]
    text = ciresults("trends", "nights", "--format=text").output
    markdown = ciresults("trends", "nights", "--format=markdown").output
    for output in (text, markdown, Path("trends.html").read_text()):
        assert broken["test"] in output
        assert f"commit{first_night}" in output


def quarantine_of(ciresults):
    ciresults("trends", ".", "--quarantine-file", "flaky.txt")
    return Quarantine(read_quarantine(Path("flaky.txt")))


@pytest.mark.parametrize("bare", [False, True])
def test_the_quarantine_file_has_no_case_that_fails_now_in_any_leg(ciresults, bare):
    histories = ["pfpfppfppp", "ppfppfpppf", "fppfppffff", "ppppffffff", *["p" * 10] * 10]
    nights(Path(), *histories, label="a", bare=bare)
    quarantine = quarantine_of(ciresults)
    assert [quarantine.covers(f"tests/test_a.py::t{n}") for n in range(4)] == [1, 0, 0, 0]
    assert "t1: it has failed its latest run" in Path("flaky.txt").read_text()
    nights(Path(), "pppppppfff", label="b")
    assert not quarantine_of(ciresults).covers("tests/test_a.py::t0")


def test_no_entry_covers_a_failing_parameter_of_its_case(ciresults):
    nights(Path(), "pfpfppfppp")
    write_run(Path("new.csv"), case("good"), case("t0[a]", "fail", seconds=9), at=10 * DAY)
    assert not quarantine_of(ciresults).covers("tests/test_a.py::t0[a]")


def test_a_retired_leg_withholds_nothing(ciresults):
    nights(Path(), "pfpfppfppppppppp", label="a")
    nights(Path(), "pff", label="b")
    assert quarantine_of(ciresults).covers("tests/test_a.py::t0")


def test_the_only_file_is_named_with_its_damage(ciresults):
    path = write_run(Path("a.csv"), case("a"), case("b"), bare=True)
    path.write_text(path.read_text().replace(",pass,", ",perhaps,", 1))
    call = ciresults("trends", ".")
    assert call.status == 2
    assert all(words in call.errors for words in ("a.csv:2", "perhaps"))


def test_one_failure_is_flaky_if_the_same_commit_has_passed(tmp_path):
    assert len(nights(tmp_path, "ppfpp", ci={"sha": "same"}).flaky) == 1


def test_legs_are_kept_apart(tmp_path):
    nights(tmp_path, "ppppp", label="cpu")
    trends = nights(tmp_path, "fffff", label="gpu")
    assert trends.flaky == ()
    assert [(broken.leg, broken.last_good) for broken in trends.broken] == [("gpu, CPU_X86", None)]


def test_shards_and_copies_are_one_run_and_a_killed_run_stops_no_case(tmp_path):
    for night in range(8):
        is_killed = night > 4
        parts = [1] if is_killed else [1, 2]
        for part in parts:
            options = {
                "shard": Shard(part, 2, "x"),
                "label": f"nightly-2025-01-{night + 10}",
                "status": None if is_killed else 0,
            }
            write_run(
                tmp_path / f"a/{night}-{part}.csv",
                case(f"t{part}"),
                at=night * DAY + part,
                **options,
            )
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    trends = find_trends(tmp_path)
    assert [len(leg.runs) for leg in trends.legs] == [8]
    assert trends.lapsed == ()


def test_a_device_that_has_only_ever_had_bad_cases_cannot_be_told_from_them(tmp_path):
    for night in range(20):
        bad = [
            case(f"b{n}.py::t", "fail" if (night + n) % 3 == 0 else "pass", 9, "1")
            for n in range(10)
        ]
        write_run(
            tmp_path / f"{night}.csv", *bad, *(case(f"t{n}") for n in range(30)), at=night * DAY
        )
    trends = find_trends(tmp_path)
    assert (trends.devices, trends.flaky) == ((), ())
    assert [each.device for each in trends.unclear] == ["1"]


def test_a_file_that_cannot_be_read_is_named_and_left_out(ciresults):
    write_run(Path("a.csv"), case("a"))
    Path("b.csv").write_text("not,results\n1,2\n")
    call = ciresults("trends", ".")
    assert call.status == 0
    assert "left out: b.csv" in call.output
    assert "1 run of 1 leg" in call.output


def test_a_date_in_a_label_goes_and_the_rest_stays(tmp_path):
    for night in range(2):
        for card in ("a100", "4090"):
            write_run(
                tmp_path / f"{card}{night}.csv",
                case("a"),
                at=night * DAY,
                label=f"2025011{night}T0300-{card}",
            )
    assert [(leg.name, len(leg.runs)) for leg in find_trends(tmp_path).legs] == [
        ("4090, CPU_X86", 2),
        ("a100, CPU_X86", 2),
    ]


@pytest.mark.parametrize(
    ("pythons", "legs"), [("919191", 2), ("999111", 1)], ids=["matrix", "upgrade"]
)
def test_pythons_side_by_side_are_legs_of_their_own(tmp_path, pythons, legs):
    for number, minor in enumerate(pythons):
        result = "fail" if minor == "1" else "pass"
        versions = {"python": f"3.{minor}.0"}
        write_run(tmp_path / f"{number}.csv", case("a", result), at=number * 100, versions=versions)
    trends = find_trends(tmp_path)
    assert len(trends.legs) == legs
    assert len(trends.broken) == 1
    assert trends.flaky == ()


def test_a_night_that_was_killed_is_named_and_is_a_round_of_its_own(tmp_path):
    write_run(tmp_path / "0.csv", case("a"), status=None)
    write_run(tmp_path / "1.csv", case("b"), at=DAY)
    trends = find_trends(tmp_path)
    assert len(trends.legs[0].runs) == 2
    assert trends.notes == (f"{tmp_path}/0.csv: the run did not finish",)


@pytest.mark.parametrize(
    ("bare", "other"), [(False, "tests/test_a.py::t[a+b]"), (True, "tests/my_test_a.py::t[a*b]")]
)
def test_the_quarantine_file_excuses_no_namesake(ciresults, bare, other):
    for night, result in enumerate(["pass", "fail"] * 2 + ["pass"]):
        write_run(Path(f"{night}.csv"), case("t[a*b]", result), at=night * DAY, bare=bare)
    ciresults("trends", ".", "--quarantine-file", "flaky.txt")
    quarantine = Quarantine(read_quarantine(Path("flaky.txt")))
    assert quarantine.covers("tests/test_a.py::t[a*b]")
    assert not quarantine.covers(other)


@pytest.mark.parametrize(
    "date", ["2026-01-02-a1b2c3d", "2026-01-02T02:00:00.123456", "2026010202", "20260102.1"]
)
def test_what_changes_with_the_date_is_no_part_of_a_leg(tmp_path, date):
    write_run(tmp_path / "a.csv", case("a"), label=f"nightly-{date}-gpu")
    assert find_trends(tmp_path).legs[0].name == "nightly-gpu, CPU_X86"

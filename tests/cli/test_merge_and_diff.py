import json
import os
import re
from pathlib import Path

import pytest

from pytest_ciresults import load_results
from pytest_ciresults.results.records import Shard
from tests.harness import failing_gate, read_rows
from tests.made import case, write_run


def names(path):
    return [(row["Sequence"], row["Module"]) for row in read_rows(path)]


def test_merging_orders_by_real_time_and_keeps_legs_and_journals(ciresults):
    write_run(
        Path("in/a.csv"), case("a1", seconds=10), case("a2", "fail", message="why"), label="cuda"
    )
    write_run(Path("in/b.csv"), case("b1"), at=5, utc_offset=-8 * 3600)
    write_run(Path("in/c.csv"), case("c1"), at=20, bare=True)
    for _ in range(2):  # the second time, the output is among the inputs
        assert (
            ciresults("merge", "in", "in/a.csv", "in/a.journal.jsonl", "-o", "in/all.csv").status
            == 0
        )
        assert names("in/all.csv") == [("0", "a1"), ("1", "b1"), ("2", "a2"), ("3", "c1")]
    assert ciresults("validate", "--strict", "in/all.csv").status == 0
    legs = {leg.name: leg for leg in load_results("in/all.csv").legs}
    assert sorted(legs) == ["all.csv", "b.csv", "cuda"]
    assert legs["cuda"].cases[1].message == "why"


def test_an_unfinished_run_stays_one(ciresults):
    write_run(Path("a.csv"), case("a"), status=None)
    ciresults("merge", "a.csv", "-o", "all.csv")
    assert "did not finish" in failing_gate(ciresults, "all.csv")


def test_a_failed_merge_loses_nothing(ciresults, monkeypatch):
    write_run(Path("a.csv"), case("a")), write_run(Path("b.csv"), case("b"))
    Path("notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert ciresults("merge", "a.csv", "notes.txt", "-o", "a.csv").status == 2
    assert ciresults("merge", "a.csv", "-o", "notes.txt").status == 2

    def full_disk(fd):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    assert ciresults("merge", "a.csv", "b.csv", "-o", "a.csv").status == 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("bare", [False, True])
def test_diff_lists_each_kind_of_change(ciresults, bare):
    steady = [case("old_failure", "fail"), case("tiny", seconds=0.01), case("drifts", seconds=100)]
    before = [
        case("breaks"),
        case("mended", "crash"),
        case("gone"),
        case("hides", "fail"),
        case("slows", seconds=2),
    ]
    after = [
        case("breaks", "timeout"),
        case("mended"),
        case("born"),
        case("hides", "skip"),
        case("slows", seconds=9),
    ]
    write_run(Path("base.csv"), *steady, *before, bare=bare)
    write_run(
        Path("new.csv"), steady[0], case("tiny", seconds=0.5), case("drifts", seconds=120), *after
    )
    call = ciresults("diff", "base.csv", "new.csv", "--format=json")
    found = {
        kind: [each["test"].split("::")[1] for each in own]
        for kind, own in json.loads(call.output).items()
    }
    assert call.status == 1
    assert found == {
        "newly_failing": ["breaks"],
        "fixed": ["mended"],
        "added": ["born"],
        "removed": ["gone"],
        "newly_skipped": ["hides"],
        "slower": ["slows"],
        "slowdowns": [],
        "problems": [],
    }


def test_diff_fails_on_slowdowns_only_if_asked_and_always_on_an_unfinished_run(ciresults):
    (
        write_run(Path("base.csv"), case("a", seconds=2)),
        write_run(Path("new.csv"), case("a", seconds=9)),
    )
    write_run(Path("killed.csv"), status=None)
    calls = [
        ["new.csv"],
        ["new.csv", "--fail-on-slower"],
        ["new.csv", "--fail-on-slower", "--slower-ratio=5"],
    ]
    assert [ciresults("diff", "base.csv", *each).status for each in [*calls, ["killed.csv"]]] == [
        0,
        1,
        0,
        1,
    ]
    assert (
        "1 slower (over 1.5 times, and by over 1 s)"
        in ciresults("diff", "base.csv", "new.csv").output
    )


def test_a_run_that_was_slower_as_a_whole_names_only_the_cases_beyond_that(ciresults):
    write_run(Path("base.csv"), *(case(f"t{n}", seconds=2 + n) for n in range(12)))
    write_run(
        Path("busy.csv"),
        *(case(f"t{n}", seconds=(2 + n) * (6 if n == 3 else 2)) for n in range(12)),
    )
    write_run(Path("even.csv"), *(case(f"t{n}", seconds=(2 + n) * 2) for n in range(12)))
    output = ciresults("diff", "base.csv", "busy.csv").output
    assert output.startswith("the whole run was 2 times as slow")
    assert output.endswith(
        "1 slower (over 1.5 times, and by over 1 s)\n  tests/test_a.py::t3: 5.000 s -> 30.000 s\n"
    )
    call = ciresults("diff", "base.csv", "even.csv", "--fail-on-slower")
    assert call.status == 1
    assert "the whole run was 2 times as slow" in call.output


def test_one_legs_old_failure_does_not_hide_anothers_new_one(ciresults):
    for run, results in [("base", ("fail", "pass")), ("new", ("pass", "fail"))]:
        for leg, result in zip(("cpu", "cuda"), results):
            write_run(Path(run, f"{leg}.csv"), case("a", result), label=leg)
    call = ciresults("diff", "base", "new")
    assert call.status == 1
    assert re.search(r"cuda.*test_a.py::a|test_a.py::a.*cuda", call.output)


@pytest.mark.parametrize(
    ("legs", "expected"),
    [
        (
            {"cpu": "pass", "cuda": "fail", "rocm": "fail"},
            {"fixed": ["cpu"], "newly_failing": ["cuda", "rocm"]},
        ),
        ({"cuda": "pass", "rocm": "pass"}, {"fixed": ["rocm"]}),  # pooled with the leg that is gone
        ({"cuda": "pass"}, {}),
    ],
)
def test_diff_names_the_legs_and_a_dropped_leg_fixes_nothing(ciresults, legs, expected):
    for run, results in [("base", {"cpu": "fail", "cuda": "pass"}), ("new", legs)]:
        for leg, result in results.items():
            write_run(Path(run, f"{leg}.csv"), case("a", result), label=leg)
    found = json.loads(ciresults("diff", "base", "new", "--format=json").output)
    assert {kind: own[0]["legs"] for kind, own in found.items() if own} == expected


def test_diff_fails_on_a_missing_shard_or_an_empty_run(ciresults):
    (
        write_run(Path("whole.csv"), case("a")),
        write_run(Path("part.csv"), case("a"), shard=Shard(1, 2, "x")),
    )
    write_run(Path("empty.csv"), bare=True)
    calls = [("whole.csv", "part.csv"), ("whole.csv", "empty.csv"), ("part.csv", "part.csv")]
    assert [ciresults("diff", *each).status for each in calls] == [1, 1, 0]


@pytest.mark.parametrize("bare", [False, True])
def test_merging_does_not_make_a_damaged_run_green(ciresults, bare):
    path = write_run(Path("in/a.csv"), case("first"), case("torn"), bare=bare)
    os.truncate(path, path.stat().st_size - 40)
    for _ in range(2):
        assert ciresults("merge", "in", "-o", "in/all.csv").status == 1
        first, (_, of_the_run) = names("in/all.csv")
        assert first == ("0", "first")
        assert of_the_run.endswith("did not finish")
        assert (
            ciresults("summary", "in/all.csv").output.count(
                "a.csv (damaged): the run did not finish"
            )
            == 1
        )
    if not bare:
        before = Path("in/a.journal.jsonl").read_bytes()
        assert ciresults("merge", path, "-o", path).status == 2
        assert Path("in/a.journal.jsonl").read_bytes() == before


def test_a_bare_csv_counts_once_beside_its_copy_or_its_merge(ciresults):
    (
        write_run(Path("a.csv"), case("a"), bare=True),
        write_run(Path("b.csv"), case("b"), case("c"), bare=True),
    )
    Path("copy.csv").write_bytes(Path("a.csv").read_bytes())
    assert ciresults("merge", ".", "-o", "all.csv").status == 0
    assert len(names("all.csv")) == 3
    assert [(leg.name, len(leg.cases)) for leg in load_results(".").legs] == [
        ("a.csv", 1),
        ("b.csv", 2),
    ]


@pytest.mark.parametrize("command", [["merge"], ["report"], ["export", "--to=junit"]])
def test_a_bad_output_is_refused_under_its_own_name(ciresults, command):
    write_run(Path("a.tsv"), case("a"))
    for output, cause in [
        ("a.tsv/x", "cannot write a.tsv/x: Not a directory"),
        ("-", "name of a file"),
        ("", "empty"),
    ]:
        call = ciresults(*command, "a.tsv", "-o", output)
        assert call.status == 2
        assert cause in call.errors
    ciresults(*command, "a.tsv", "-o", "a.tsv")
    assert names("a.tsv") == [("0", "a")]


def test_diff_can_fail_on_cases_that_are_newly_skipped_or_removed(ciresults):
    write_run(Path("base.csv"), case("a"), case("b"), case("c"))
    write_run(Path("skips.csv"), case("a"), case("b"), case("c", "skip"))
    write_run(Path("lacks.csv"), case("a"), case("b"))
    for new, option in [("skips.csv", "--fail-on-skipped"), ("lacks.csv", "--fail-on-removed")]:
        options = ["--fail-on-slower", "--fail-on-skipped", "--fail-on-removed"]
        assert [each for each in options if ciresults("diff", "base.csv", new, each).status] == [
            option
        ]


def test_a_slow_host_excuses_no_case_from_the_gate_and_half_a_suite_is_no_slow_host(ciresults):
    write_run(Path("base.csv"), *(case(f"t{n}", seconds=10) for n in range(12)))
    write_run(Path("half.csv"), *(case(f"t{n}", seconds=30 if n < 7 else 10) for n in range(12)))
    write_run(Path("host.csv"), *(case(f"t{n}", seconds=14 if n else 20) for n in range(12)))
    assert "7 slower (" in ciresults("diff", "base.csv", "half.csv").output
    call = ciresults("diff", "base.csv", "host.csv", "--fail-on-slower")
    assert call.status == 1
    assert "that explains 1 slower case," in call.output

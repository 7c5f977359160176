import json
import re
import shutil
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from pytest_ciresults.util.schemas import schema_names
from tests.harness import DUMPS, SHARED, needs_shared
from tests.made import case, write_run


def three_rows(**options):
    return write_run(
        Path("out.csv"), case("test_a", seconds=5), case("test_b"), case("test_c"), **options
    )


def test_every_kind_is_recognised_in_a_folder(ciresults):
    three_rows()
    Path("summary.json").write_text(ciresults("summary", "out.csv", "--format=json").output)
    shutil.copy(DUMPS / "special_floats/golden.json", "hits.json")
    shutil.copy("out.journal.jsonl", "alone.journal.jsonl")
    Path("other.csv").write_text("a,b\n1,2\n"), Path("other.json").write_text('{"a": 1}')
    call = ciresults("validate", ".")
    assert call.status == 0
    assert "alone.csv, is missing" in call.output
    assert re.findall(r": valid (\w+)", call.output) == ["journal", "golden", "results", "summary"]
    assert [
        ciresults("validate", path).status for path in ("other.csv", "other.json", "absent")
    ] == [2, 2, 2]


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        (",2,pass", ",7,pass", "out.csv:4:6: error: Sequence has a gap: 2 is missing"),
        (",2,pass", ",1,pass", "out.csv:4:6: error: Sequence 1 is repeated"),
        (",pass,", ",fine,", "out.csv:2:7: error: Result is 'fine'; expected one of pass,"),
        (",pass,", ",fine,", "(and 2 more like it)"),
        ("12:00:07", "11:00:07", "out.csv:4:10: error: End time is before Start Time"),
        (
            "5.000",
            "500.000",
            "out.csv:2:8: error: TimeCost is 500.000 s, but Start Time and End time are 5 s apart",
        ),
        ("test_b,", "test_b,extra,", "out.csv:3:1: error: the row has 12 cells"),
        ("TimeCost,", "", "out.csv:1:1: error: the column 'TimeCost' is missing"),
    ],
)
def test_findings_give_file_line_and_column(ciresults, old, new, finding):
    path = three_rows(bare=True)
    path.write_text(path.read_text().replace(old, new))
    call = ciresults("validate", path)
    assert call.status == 1
    assert finding in call.output


def test_faults_of_journals_goldens_and_summaries(ciresults):
    three_rows(status=None)
    summary = ciresults("summary", "out.csv", "--format=json").output
    Path("summary.json").write_text(summary.replace('"status": "failure"', '"status": "green"', 1))
    Path("x_expected.json").write_text('[{"watchpoint_hit1": {}}]')
    Path("bad.journal.jsonl").write_text(
        Path("out.journal.jsonl").read_text().replace('"seconds":1.0', '"seconds":-1.0')
    )
    output = ciresults("validate", ".").output
    for finding in (
        "out.journal.jsonl:1:1: error: the run did not finish",
        "summary.json:3:13: error: $.status",
    ):
        assert finding in output
    assert "x_expected.json:1:22: error: hit 1: the field 'name' is missing" in output
    assert (
        "bad.journal.jsonl:6:1: error: "
        "Expected `float` >= 0.0 - at `$.seconds` (and 1 more like it)" in output
    )


def test_a_journal_of_a_later_format_is_refused_with_the_next_step(ciresults):
    three_rows()
    journal = Path("out.journal.jsonl")
    journal.write_text(
        journal.read_text()
        + '{"event":"novelty","run":"'
        + json.loads(journal.read_text().splitlines()[0])["run"]
        + '"}\n'
    )
    assert ciresults("validate", "out.csv").status == 0
    journal.write_text(journal.read_text().replace('"version":1', '"version":2'))
    assert "upgrade pytest-ciresults" in ciresults("summary", "out.csv").errors


@pytest.mark.parametrize("name", schema_names())
def test_schemas_print(ciresults, name):
    Draft202012Validator.check_schema(json.loads(ciresults("schema", name).output))


@pytest.mark.parametrize("source", ["made", pytest.param("reference", marks=needs_shared)])
def test_ends_that_equal_starts_are_one_warning(ciresults, source):
    path = SHARED / "public/ascend910b_level0.csv"
    if source == "made":
        path = write_run(Path("out.csv"), case("test_a", seconds=5.5), bare=True)
        path.write_text(path.read_text().replace("12:00:05", "12:00:00"))
    call = ciresults("validate", path)
    assert call.status == 0
    assert call.output.count("warning:") == 1
    assert ciresults("validate", path, "--strict").status == 1
    summary = json.loads(ciresults("summary", path, "--format=json").output)
    figures = (
        summary["counts"]["pass"],
        summary["device_count"],
        summary["wall_seconds"],
        summary["lower_bound_seconds"],
    )
    assert figures == ((1, 1, 5.5, 5.5) if source == "made" else (104, 8, 646.195, 626.967))


def test_a_run_that_stopped_early_is_a_warning(ciresults):
    three_rows(unreached=2)
    assert "warning: the run did not finish: 2 selected" in ciresults("validate", ".").output


def test_a_lost_decimal_point_is_noticed_even_without_end_times(ciresults):
    path = write_run(Path("out.csv"), case("a", seconds=5.5), case("b", seconds=7.5), bare=True)
    path.write_text(re.sub(r"(\d)\.(\d+),([^,]+),[^,]+", r"\1\2,\3,\3", path.read_text()))
    assert "was its decimal point lost?" in ciresults("validate", path).output

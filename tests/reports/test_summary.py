"""The summary, its gate, and GitHub."""

import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from pytest_ciresults.reports.formatting import duration, size
from pytest_ciresults.reports.markdown import STEP_SUMMARY_BYTES
from pytest_ciresults.results.records import Host, RunWarning, Shard
from tests.harness import failing_gate, validator
from tests.made import case, write_run

HOSTILE = (
    "<img src=x onerror=alert(1)> `a` | *b* [c](d) ##[error]e\n::stop-commands::f \x1b[2J 100%, @g"
)


def test_the_figures_of_a_run(ciresults):
    slow = case("slow", seconds=2897, retried=True)
    write_run(
        Path("a/out.csv"),
        case("both", seconds=3, device="0+1"),
        slow,
        case("bad", "fail", device="1"),
    )
    write_run(Path("b/out.csv"), case("bad"), ip="10_0_0_2")
    summary = json.loads(ciresults("summary", ".", "--format=json").output)
    validator("summary").validate(summary)
    assert [(leg["name"], leg["status"]) for leg in summary["legs"]] == [
        ("a/out.csv", "failure"),
        ("b/out.csv", "success"),
    ]
    assert [use["busy_seconds"] for use in summary["legs"][0]["devices"]] == [2900, 4]
    assert summary["wall_seconds"] == 2900
    assert summary["lower_bound_seconds"] == 2897
    assert summary["device_count"] == 3
    assert [each["test"] for each in (summary["flaky"][0], summary["slowest"][0])] == [
        "tests/test_a.py::slow"
    ] * 2
    assert "fail  tests/test_a.py::bad  in 1 of 2: a/out.csv" in ciresults("summary", ".").output
    assert duration(2897) == "48m 17s"
    assert duration(3600) == "1h 0m 0s"
    assert size(175_000) == "171 KB"
    assert size(12) == "12 Bytes"


def shards(*parts, digest="same", label=None, on="CPU"):
    hosts = (Host("host", "10_0_0_1", on, "cpu"),)
    return [{"shard": Shard(part, 3, digest), "label": label, "hosts": hosts} for part in parts]


@pytest.mark.parametrize(
    ("runs", "arguments", "problem"),
    [
        ([{}], "", None),
        ([], "", "there are no results"),
        ([{"status": None}], "", "did not finish"),
        ([{"unreached": 2}], "", "2 selected cases never began"),
        ([{"status": 1}], "", "failed outside any case"),
        ([{"status": 2}], "", "was interrupted"),
        ([{}], "--min-passed=2", "fewer than the 2 required"),
        ([{"label": "cpu"}], "--expect=cpu --expect=cuda", "leg cuda is missing"),
        (shards(1, 2, 3), "", None),
        (shards(1, 3), "", "missing shard 2/3"),
        (shards(1, 2) + shards(3, digest="other"), "", "different splits"),
        (shards(1, 2, 3) + shards(1, 2, 3, digest="other"), "", None),
        (
            shards(1, 2, 3, label="cpu") + shards(1, 2, label="cuda"),
            "",
            "missing shard 3/3 (beside cuda)",
        ),
        (shards(1, 2, 3) + shards(1, 2), "", "missing shard 3/3"),
        (
            shards(1, label="a") + shards(2, label="b") + shards(3, label="c", on="GPU"),
            "",
            "shard 3/3 (beside a, b)",
        ),
        (
            shards(1, label="py1") + shards(2, label="py2") + shards(3, label="py3"),
            "--expect=py1",
            "(beside py1)",
        ),
        (
            shards(1, 2, 3, label="py39") + shards(1, 2, 3, label="py312"),
            "--expect=py39 --expect=py312",
            None,
        ),
        (shards(1, label="s1") + shards(2, label="s2") + shards(3, label="s3", on="GPU"), "", None),
    ],
)
def test_the_gate(ciresults, runs, arguments, problem):
    for number, options in enumerate(runs):
        write_run(Path(f"{number}.csv"), case("a"), **options)
    call = ciresults("summary", ".", *arguments.split())
    assert call.status == int(bool(problem))
    assert (problem or "Success") in call.output


def test_only_skips_or_a_lost_csv_do_not_pass_the_gate(ciresults):
    write_run(Path("skips.csv"), case("a", "skip"))
    assert [ciresults("summary", ".", *flag).status for flag in ([], ["--min-passed=0"])] == [1, 0]
    write_run(Path("lost.csv"), case("a")).unlink()
    assert "lost.csv, is missing" in ciresults("summary", ".", "--min-passed=0").output


@pytest.fixture
def github(monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "step.md"))
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "outputs"))


def test_users_text_stays_text(ciresults, github):
    warnings = (RunWarning("UserWarning", HOSTILE),)
    write_run(
        Path("a.csv"),
        case(f"t[{HOSTILE}]", "fail", message=HOSTILE),
        label=HOSTILE,
        warnings=warnings,
        rootdir="sub",
    )
    write_run(Path("b.csv"), case("fine"))
    for command in (
        ["summary", "a.csv", "--format=markdown"],
        ["summary", "a.csv", "--format=json"],
        ["diff", "b.csv", "a.csv"],
    ):
        assert not re.search(r"##\[|\x1b|^\s*::", ciresults(*command).output, re.MULTILINE)
    output = ciresults("summary", "a.csv", "b.csv", "--github").output
    commands = re.findall(r"^\s*::(\S+) (.*?)::", output, re.MULTILINE)
    assert [kind for kind, _ in commands] == ["error", "warning"]
    assert "##[" not in output
    assert [pair.split("=")[0] for pair in commands[0][1].split(",")] == ["file", "line", "title"]
    assert commands[0][1].startswith("file=sub/tests/test_a.py,line=3,")
    page = ElementTree.fromstring(
        f"<p>{MarkdownIt().enable('table').render(Path('step.md').read_text('utf-8'))}</p>"
    )
    assert not {"img", "a", "em"} & {element.tag for element in page.iter()}
    assert "".join(page.find(".//tbody/tr/td").itertext()).startswith(
        "<img src=x onerror=alert(1)> `a` | *b* [c](d)"
    )


def test_githubs_limits_hold_and_failures_come_first(ciresults, github):
    write_run(Path("a.csv"), *(case(f"bad{n}", "fail", message="😀\n" * 2000) for n in range(300)))
    Path("step.md").write_text("x" * (STEP_SUMMARY_BYTES - 5000))
    Path("outputs").write_text("earlier=1")
    errors = re.findall(
        r"^::error .*?::(.*)", ciresults("summary", "a.csv", "--github").output, re.MULTILINE
    )
    assert len(errors) == 10
    assert max(len(each.encode("utf-16-le")) for each in errors) <= 2 * 4096
    written = Path("step.md").read_bytes()
    assert len(written) <= STEP_SUMMARY_BYTES
    assert b"bad50" in written
    assert b"Slowest" not in written
    assert b"more\n" in written
    assert (
        Path("outputs").read_text()
        == "earlier=1\nstatus=failure\npassed=0\nfailed=300\nskipped=0\ntotal=300\n"
    )


@pytest.mark.parametrize(
    ("damage", "status"),
    [
        (lambda text: "", 1),
        (lambda text: text[:30], 1),
        (lambda text: text.partition("\n")[0] + "\n", 1),
        (lambda text: text.partition("\n")[2], 1),
        (lambda text: "loss,step\n1,2\n", 0),
    ],
)
def test_no_csv_in_a_folder_is_passed_over_in_silence(ciresults, damage, status):
    write_run(Path("out/good.csv"), case("a"))
    other = write_run(Path("elsewhere/other.csv"), case("b", "fail"), bare=True)
    other.write_text(damage(other.read_text()))
    Path("out/link").symlink_to("../elsewhere"), Path("out/circle").symlink_to(".")
    call = ciresults("summary", "out")
    assert call.status == status
    assert "other.csv" in call.output


def test_github_gets_a_status_even_from_a_refusal_or_without_stdout(ciresults, github):
    write_run(Path("a.csv"), case("a"))
    assert ciresults("summary", "absent", "--github").status == 2
    subprocess.run(
        f"'{sys.executable}' -m pytest_ciresults summary a.csv --github >&-", shell=True, check=True
    )
    assert re.findall("status=(.*)", Path("outputs").read_text()) == ["failure", "success"]


def test_artifacts_of_one_name_are_told_apart(ciresults):
    for leg in "xy":
        write_run(Path(leg, "a.csv"), case("a"))
    call = ciresults(
        "summary", "--format=json", "--artifact", "x/a.csv", "--artifact", "y/a.csv", "x"
    )
    assert [each["name"] for each in json.loads(call.output)["artifacts"]] == ["x/a.csv", "y/a.csv"]


@pytest.mark.parametrize(
    ("limit", "status"), [("40", 0), ("39", 1), ("95%", 0), ("50 %", 1), ("half", 2), ("101%", 2)]
)
def test_skips_are_counted_by_reason_and_can_fail_the_gate_leg_by_leg(ciresults, limit, status):
    skips = [case(f"gpu{n}", "skip", message="CUDA not available") for n in range(39)] + [
        case("slow", "skip")
    ]
    write_run(Path("out/gpu.csv"), *skips, *(case(f"cpu{n}") for n in range(3)))
    write_run(Path("out/cpu.csv"), *(case(f"cpu{n}") for n in range(100)))
    call = ciresults("summary", "out", f"--max-skipped={limit}")
    assert call.status == status
    assert ("gpu.csv: 40 of 43 cases skipped" in call.output) == (status == 1)
    assert status == 2 or re.search(
        r"39  CUDA not available\n.* 1  \(no reason given\)", call.output
    )


def test_wall_time_leaves_out_the_pauses_between_legs_and_calls(ciresults):
    write_run(Path("a1.csv"), case("a", seconds=2), label="a")
    write_run(Path("a2.csv"), case("b", seconds=3), label="a", at=300)
    write_run(Path("b.csv"), case("a", seconds=4), label="b", at=600)
    output = ciresults("summary", ".").output
    assert (
        "total duration 10m 4s\n1 device, wall time of the longest leg 5.000 s, lower bound 5.000 s"
        in output
    )


@pytest.mark.parametrize(
    "how", [{"label": "gpu"}, {}, {"bare": True}], ids=["labelled", "unlabelled", "bare"]
)
@pytest.mark.parametrize("again", [("good", "bad"), ("bad",)], ids=["whole", "failures"])
def test_a_job_that_was_run_again_can_count_once(ciresults, how, again):
    write_run(Path("1/out.csv"), case("good"), case("bad", "fail"), **how)
    write_run(Path("2/out.csv"), *map(case, again), at=100, **how)
    both = ciresults("summary", ".")
    last = ciresults("summary", ".", "--only-last")
    assert both.status == 1
    assert last.status == 0
    assert re.search(f"{len(again)} cases? ran more than once .* pass --only-last", both.output)
    assert last.output.startswith("Success: 2 passed;")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"label": "a"}, {"label": "b", "at": 100}),
        ({}, {"at": 0.5}),
        ({"versions": {"python": "3.9.1"}}, {"versions": {"python": "3.12.1"}, "at": 100}),
        ({"rootdir": "client"}, {"rootdir": "server", "at": 100}),
        ({"ci": {"job": "cuda"}}, {"ci": {"job": "rocm"}, "at": 100}),
    ],
    ids=["labels", "at once", "Pythons", "rootdirs", "jobs"],
)
def test_only_last_hides_no_failure_of_another_leg(ciresults, first, second):
    write_run(Path("1/out.csv"), case("a", "fail"), **first)
    write_run(Path("2/out.csv"), case("a"), **second)
    summary = json.loads(failing_gate(ciresults, ".", "--only-last", "--format=json"))
    assert [failure["test"] for failure in summary["failures"]] == ["tests/test_a.py::a"]


def test_only_last_does_not_pass_a_job_that_was_killed_twice(ciresults):
    write_run(Path("1/out.csv"), case("a", "fail"), status=None)
    write_run(Path("2/out.csv"), case("a"), at=100, status=None)
    assert "did not finish" in failing_gate(ciresults, ".", "--only-last")


def test_a_later_skip_does_not_replace_a_failure(ciresults):
    write_run(Path("1/out.csv"), case("a", "fail"), case("b"))
    write_run(Path("2/out.csv"), case("a", "skip"), case("b"), at=100)
    summary = json.loads(failing_gate(ciresults, ".", "--only-last", "--format=json"))
    assert [failure["test"] for failure in summary["failures"]] == ["tests/test_a.py::a"]


def test_only_last_clears_a_file_that_can_be_collected_again_and_says_so(ciresults):
    path = write_run(Path("1/out.csv"), case("tests/test_a.py::", "error"))
    journal = path.with_suffix(".journal.jsonl")
    journal.write_text(journal.read_text().replace("test_a.py::", "test_a.py"))
    write_run(Path("2/out.csv"), case("a"), at=100)
    call = ciresults("summary", ".", "--only-last")
    assert call.status == 0
    assert "later runs replace 1 row (1 failed) in 1/out.csv" in call.output


@pytest.mark.parametrize(("again", "status"), [("abc", 0), ("ab", 1), ("axy", 1), ("abxy", 1)])
def test_a_killed_run_goes_only_if_its_work_was_done_later(ciresults, again, status):
    path = write_run(Path("1/out.csv"), *map(case, "abc"), status=None)
    journal = path.with_suffix(".journal.jsonl")
    for file, lost in ((path, 3), (journal, 3)):  # killed while b ran
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:-lost]))
    write_run(Path("2/out.csv"), *map(case, again), at=100)
    assert ciresults("summary", ".", "--only-last").status == status


def test_two_files_whose_paths_differ_only_by_a_link_are_two_legs(ciresults):
    write_run(Path("r.csv"), case("a"))
    write_run(Path("elsewhere/r.csv"), case("b"))
    Path("elsewhere/deep").mkdir()
    Path("link").symlink_to("elsewhere/deep")
    assert ciresults("summary", "r.csv", "link/../r.csv").output.startswith("Success: 2 passed")

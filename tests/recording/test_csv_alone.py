"""A reader who has only the CSV never takes a bad run for a good one."""

import shutil

import pytest

from pytest_ciresults.results.csv.layout import HEADER
from tests.harness import read_rows, slow

THREE = "def test_1(): pass\ndef test_2(): note('second'); wait_for('go')\ndef test_3(): pass"


@pytest.fixture
def gate_on_csv(project, ciresults):
    def judge():
        (project.path / "upload").mkdir(exist_ok=True)
        shutil.copy(project.path / "out.csv", project.path / "upload")
        return ciresults("summary", "upload")

    return judge


@pytest.mark.parametrize("mode", [[], slow(["--ci-devices=0"]), slow(["--ci-csv-append"])])
def test_a_killed_run_fails_the_gate_and_so_does_its_merge(project, gate_on_csv, ciresults, mode):
    project.write(test_a=THREE)
    process = project.start("--ci-csv=out.csv", *mode)
    project.wait_for("second")
    process.kill()
    process.wait()
    assert read_rows(project.path / "out.csv")[-1]["Result"] == "interrupted"
    call = gate_on_csv()
    assert call.status == 1
    assert "did not finish" in call.output
    assert "success" not in call.output
    for source in ("upload", "out.csv"):
        ciresults("merge", source, "-o", "merged.csv")
        assert project.run_rows("merged.csv") == ["interrupted"]
        (project.path / "merged.csv").unlink()
        (project.path / "merged.journal.jsonl").unlink()


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["--ci-csv-append"]])
def test_a_finished_file_has_only_the_rows_of_its_cases(project, gate_on_csv, mode):
    project.write(test_a=THREE)
    project.note("go")
    project.record(*mode)
    text = (project.path / "out.csv").read_text()
    assert text.startswith(HEADER)
    assert text.count("\n") == 4
    assert gate_on_csv().status == 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["--ci-csv-append"], ["--ci-resume"]])
def test_last_nights_rows_do_not_pass_for_a_run_that_dies_while_it_starts(
    project, gate_on_csv, mode
):
    project.write(test_a="def test_a(): pass", conftest="noted('tonight') and die()")
    project.record(*mode)
    project.note("tonight")
    assert project.run("--ci-csv=out.csv", *mode).status == -9
    assert project.results() == {"test_a": "pass"}
    assert gate_on_csv().status == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("conftest", "status", "result"),
    [
        ("def pytest_sessionfinish(session): session.exitstatus = 1", 1, "error"),
        ("def pytest_runtest_teardown(item): item.session.shouldstop = 'enough'", 2, "interrupted"),
        ("import atexit; atexit.register(ctypes.string_at, 0)", -11, "error"),
    ],
)
def test_a_run_that_is_bad_beside_good_rows_keeps_its_own_row(
    project, gate_on_csv, conftest, status, result
):
    project.write(test_a="def test_a(): pass\ndef test_b(): pass", conftest=conftest)
    assert project.run("--ci-csv=out.csv").status == status
    assert project.run_rows() == [result]
    assert gate_on_csv().status == 1

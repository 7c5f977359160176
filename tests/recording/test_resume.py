"""--ci-resume: real runs that are killed and resumed.

The rules are in test_resume_rules.py and test_taking_over.py.
"""

import shutil
import subprocess

import pytest

from pytest_ciresults import load_results, summarize, validate
from tests.harness import slow, wait_until

SUITE = """
    def test_good(): note("good")
    def test_skipped(): note("skipped"); pytest.skip("no")
    def test_bad(): note("bad"); assert noted("mended")
    def test_long(): note("long"); noted("mended") or time.sleep(60)
    def test_last(): note("last")
"""
ALL_GOOD = {
    "test_good": "pass",
    "test_skipped": "skip",
    "test_bad": "pass",
    "test_long": "pass",
    "test_last": "pass",
}


def summary_of(project):
    return summarize(load_results(project.path / "out.csv"))


def kill_in(project, name, *arguments, times=1):
    process = project.start("--ci-csv=out.csv", *arguments)
    project.wait_for(name, times)
    if name == "long":  # the controller may be behind its worker
        wait_until(lambda: '::test_long"' in (project.path / "out.journal.jsonl").read_text())
    process.kill()
    process.wait()


def git(project, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(
        ["git", *identity, *arguments], cwd=project.path, check=True, capture_output=True
    )


@pytest.fixture
def repository(project):
    (project.path / "bin/git").symlink_to(shutil.which("git") or pytest.skip("there is no git"))
    project.write(test_a="def test_it(): note('ran')")
    git(project, "init")
    git(project, "add", "test_a.py", "kit.py", "pytest.ini")
    git(project, "commit", "-m", "Begin")
    return project


@pytest.mark.parametrize(
    "mode", [[], slow(["-n1"]), slow(["--ci-devices=0-1", "--ci-widen", "--dist=loadfile"])]
)
def test_only_cases_without_a_good_row_run_again(project, mode):
    project.write(test_a=SUITE, test_b="pytest.skip('not here', allow_module_level=True)")
    kill_in(project, "long", *mode)
    assert summary_of(project).status == "failure"
    (project.path / "copy").mkdir()
    for name in ("out.csv", "out.journal.jsonl"):
        shutil.copy(project.path / name, project.path / "copy")
    project.note("mended")
    project.record("--ci-resume", *mode)
    assert project.results() == {"": "skip", **ALL_GOOD}
    assert [len(project.notes(name)) for name in ("good", "bad", "long", "last")] == [1, 2, 2, 1]
    summary = summary_of(project)
    assert summary.status == "success"
    assert [each.test for each in summary.flaky] == ["test_a.py::test_bad"]
    assert [each["result"] for each in project.ending("test_long")["attempts"]] == [
        "interrupted",
        "pass",
    ]
    assert [each.findings for each in validate(project.path / "out.csv")] == [()]
    # A copy from before the resume does not count beside it.
    both = load_results([project.path / "copy", project.path / "out.csv"])
    assert summarize(both).status == "success"

    assert "0 cases to run; 5 done" in project.record("--ci-resume", *mode).output
    assert len(project.rows()) == 6
    assert len(project.notes("last")) == 1
    assert summary_of(project).status == "success"


@pytest.mark.slow
def test_a_resume_can_be_killed_while_it_collects_and_while_it_runs(project):
    project.write(
        test_a=SUITE,
        conftest="if noted('stall') > noted('stalled'): note('stalled'); time.sleep(60)",
    )
    kill_in(project, "long", "--ci-resume")
    project.note("stall")
    kill_in(project, "stalled", "--ci-resume")
    assert project.results()["test_good"] == "pass"
    kill_in(project, "long", "--ci-resume", times=2)
    project.note("mended")
    project.record("--ci-resume")
    assert project.results() == ALL_GOOD
    assert len(project.notes("good")) == 1
    assert [each["result"] for each in project.ending("test_bad")["attempts"]] == [
        "fail",
        "fail",
        "pass",
    ]


@pytest.mark.slow
def test_a_collection_that_fails_costs_no_row(project):
    project.write(
        test_a="assert noted('broken') == noted('mended')\ndef test_it(): note('ran')",
        test_b="def test_b(): pass",
    )
    project.record("--ci-resume")
    project.note("broken")
    project.record("--ci-resume", status=2)
    assert project.results() == {"test_it": "pass", "test_b": "pass", "": "error"}
    project.note("mended")
    project.record("--ci-resume")
    assert project.results() == {"test_it": "pass", "test_b": "pass"}
    assert len(project.notes("ran")) == 1


@pytest.mark.slow
def test_a_dependency_group_runs_again_whole(project):
    project.plugins = ["dependency"]
    project.write(
        test_a="""
        @pytest.mark.dependency()
        def test_first(): pass
        @pytest.mark.dependency(depends=["test_first"])
        def test_second(): assert noted("mended")
        @pytest.mark.dependency(depends=["test_second"])
        def test_third(): assert False
        """
    )
    project.record(status=1)
    project.note("mended")
    project.record("--ci-resume", status=1)
    assert project.results() == {"test_first": "pass", "test_second": "pass", "test_third": "fail"}


@pytest.mark.slow
def test_rows_of_another_commit_are_not_taken(repository):
    repository.record()
    git(repository, "commit", "--allow-empty", "-m", "More")
    output = repository.record("--ci-resume", "-q").output
    assert "starting afresh, as the results in out.csv are of another commit" in output
    assert len(repository.notes("ran")) == 2
    assert len(repository.rows()) == 1


DTYPE = "def pytest_addoption(parser): parser.addoption('--dtype', default='fp32')"


def test_rows_of_a_run_with_other_options_of_the_suite_are_not_taken(project):
    project.write(conftest=DTYPE, test_a="def test_it(): note('ran')")
    project.record("--ci-resume")
    assert "of other options (--dtype)" in project.record("--ci-resume", "--dtype=bf16").output
    assert len(project.notes("ran")) == 2


@pytest.mark.slow
def test_what_cannot_change_a_verdict_does_not_count(project):
    project.write(conftest=DTYPE, test_a="def test_it(): note('ran')")
    project.env = {"API_TOKEN": "first-secret", "SCRATCH": "1", "SLURM_RESTART_COUNT": "0"}
    project.record("--ci-resume", "--dtype=bf16", "--ci-job-ignore=SCR*")
    project.env = {"API_TOKEN": "later-secret", "SCRATCH": "2", "SLURM_RESTART_COUNT": "1"}
    harmless = [
        "-q",
        "-x",
        "-rA",
        "--ci-deadline=1h",
        "--ci-devices=0-1",
        "--junitxml=junit.xml",
        "--ci-retries=1",
    ]
    project.record(
        "--dtype", "bf16", "--ci-resume", "--ci-job-ignore=SCR*", "--ci-platform=cpu", *harmless
    )
    assert len(project.notes("ran")) == 1


@pytest.mark.slow
def test_a_resume_that_was_killed_between_its_two_files_goes_on(project):
    project.write(test_a=SUITE)
    kill_in(project, "long", "--ci-resume")
    first = (project.path / "out.csv").read_text()
    kill_in(project, "long", "--ci-resume", times=2)
    own_row = (project.path / "out.csv").read_text().splitlines(keepends=True)[-1]
    project.write_file("out.csv", first + own_row)
    project.note("mended")
    project.record("--ci-resume")
    assert project.results() == ALL_GOOD
    assert len(project.notes("good")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [[], ["--ci-csv=out.csv", "--ci-csv-append"]])
def test_it_needs_a_file_of_its_own(project, arguments):
    outcome = project.run("--ci-resume", *arguments)
    assert outcome.status == 4
    assert "--ci-resume needs a file of its own" in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["-n1"]])
def test_a_skip_in_the_resumed_run_does_not_hide_the_failure(project, mode):
    project.write(
        test_a="def test_it(): noted('no driver') and pytest.skip('no driver'); assert False"
    )
    project.record(status=1)
    project.note("no driver")
    project.record("--ci-resume", *mode, status=1)
    assert project.results() == {"test_it": "fail"}
    assert summary_of(project).status == "failure"


@pytest.mark.slow
def test_a_typo_that_selects_nothing_costs_no_row_and_passes_no_gate(project):
    project.write(
        test_a="""
        def test_a(): note("a")
        def test_b(): noted("go") or pytest.exit("stop")
        def test_c(): pass
        """
    )
    project.record(status=2)
    project.record("--ci-resume", "-k", "tset", status=5)
    assert project.results()["test_a"] == "pass"
    assert summary_of(project).status == "failure"
    project.note("go")
    project.record("--ci-resume")
    assert len(project.rows()) == 3
    assert len(project.notes("a")) == 1
    assert project.run("--ci-csv=out.csv", "--ci-resume", "-k", "tset").status == 5
    assert len(project.rows()) == 3
    assert summary_of(project).status == "failure"


@pytest.mark.slow
def test_rows_of_another_platform_are_not_taken(project):
    project.write(test_a="def test_it(): note('ran')")
    project.record("--ci-devices=0", "--ci-platform=cpu")
    output = project.record("--ci-devices=0", "--ci-platform=cuda", "--ci-resume").output
    assert "of another platform (cpu)" in output
    assert len(project.notes("ran")) == 2


@pytest.mark.slow
def test_fail_on_flaky_counts_the_attempts_of_the_resumed_run(project):
    project.plugins = ["rerunfailures"]
    project.write(test_a="def test_a(): assert noted('mended')")
    assert project.run("--ci-csv=out.csv", "--ci-resume").status == 1
    project.note("mended")
    assert project.run("--ci-csv=out.csv", "--ci-resume", "--fail-on-flaky").status == 7


@pytest.mark.slow
def test_a_shard_cannot_resume_with_its_own_results_as_history(project):
    project.write(test_a="def test_a(): pass")
    outcome = project.run("--ci-csv=out/1.csv", "--ci-resume", "--ci-shard=1/2", "--ci-history=out")
    assert outcome.status == 4
    assert "keep --ci-csv out of --ci-history" in outcome.output

"""--ci-resume: what runs again, and which rows are never taken for this run's."""

import json
import os
import shutil
import subprocess

import pytest

from pytest_ciresults import load_results, summarize, validate
from tests.harness import wait_until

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
    project.write_file("data.txt", "1")
    git(project, "init")
    git(project, "add", "test_a.py", "kit.py", "pytest.ini", "data.txt")
    git(project, "commit", "-m", "Begin")
    return project


@pytest.mark.parametrize(
    "mode", [[], ["--ci-devices=0"], ["-n1"], ["--ci-devices=0-1", "--ci-widen", "--dist=loadfile"]]
)
def test_only_cases_without_a_good_row_run_again(project, mode):
    project.write(test_a=SUITE, test_b="pytest.skip('not here', allow_module_level=True)")
    kill_in(project, "long", *mode)
    assert summary_of(project).status == "failure"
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
def test_a_failure_that_is_not_reached_again_keeps_its_row(project):
    project.write(test_a="def test_a(): assert False\ndef test_b(): assert False")
    project.record(status=1)
    project.record("--ci-resume", "-x", status=1)
    assert project.results() == {"test_a": "fail", "test_b": "fail"}


@pytest.mark.slow
def test_a_copy_from_before_the_resume_does_not_count_beside_it(project):
    project.write(test_a="def test_it(): assert noted('mended')")
    project.record(status=1)
    (project.path / "first").mkdir()
    for name in ("out.csv", "out.journal.jsonl"):
        shutil.copy(project.path / name, project.path / "first")
    project.note("mended")
    project.record("--ci-resume")
    assert (
        summarize(load_results([project.path / "first", project.path / "out.csv"])).status
        == "success"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            lambda project: git(project, "commit", "--allow-empty", "-m", "More"),
            "of another commit",
        ),
        (lambda project: project.write_file("data.txt", "2"), "of other uncommitted changes"),
        (lambda project: project.write(new__helper="x = 1"), "of other uncommitted changes"),
        (lambda project: project.env.update(GITHUB_RUN_ID="8"), "of another CI run"),
        (lambda project: project.env.update(GITHUB_JOB="other"), "of another CI run or job"),
        (lambda project: project.env.update(PYTEST_ADDOPTS="--ci-label=other"), "of another label"),
        (lambda project: project.env.update(PYTEST_ADDOPTS="--ci-shard=1/1"), "of another shard"),
        (lambda project: (project.path / "out.journal.jsonl").unlink(), "without their journal"),
    ],
)
def test_rows_of_something_else_are_not_taken(repository, change, reason):
    repository.env = {"GITHUB_RUN_ID": "7", "GITHUB_JOB": "test"}
    repository.record()
    change(repository)
    assert (
        f"starting afresh, as the results in out.csv are {reason}"
        in repository.record("--ci-resume", "-q").output
    )
    assert len(repository.notes("ran")) == 2
    assert len(repository.rows()) == 1


@pytest.mark.slow
def test_a_retried_job_resumes_in_a_new_checkout_beside_what_tests_left(repository):
    repository.env = {"GITLAB_CI": "true", "CI_PIPELINE_ID": "7", "CI_JOB_URL": "first"}
    repository.write_file("data.txt", "changed")
    repository.record()
    repository.env["CI_JOB_URL"] = "second"
    (repository.path / "test_a.py").touch()
    repository.write_file("checkpoints/model.bin", "weights")
    repository.record("--ci-resume")
    assert len(repository.notes("ran")) == 1


@pytest.mark.slow
def test_without_git_a_file_that_is_newer_than_the_run_decides(project):
    project.write(test_a="def test_it(): pass")
    project.record()
    project.write(test_a="def test_it(): assert False")
    assert "are older than test_a.py" in project.record("--ci-resume", status=1).output


@pytest.mark.slow
def test_last_nights_green_file_does_not_pass_tonight(repository):
    repository.record()
    lines = repository.journal()
    lines[0]["time"] -= 23 * 3600
    repository.write_file("out.journal.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    assert "are 23 hours old" in repository.record("--ci-resume").output
    assert len(repository.notes("ran")) == 2


@pytest.mark.slow
def test_a_journal_that_does_not_tell_its_options_is_not_resumed(repository):
    repository.record()
    lines = [line for line in repository.journal() if line["event"] not in ("code", "inputs")]
    lines[0] = {
        key: value
        for key, value in lines[0].items()
        if key not in ("process", "command", "resumes")
    }
    repository.write_file("out.journal.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    assert "did not record the options" in repository.record("--ci-resume").output
    assert len(repository.notes("ran")) == 2
    assert repository.results() == {"test_it": "pass"}


DTYPE = "def pytest_addoption(parser): parser.addoption('--dtype', default='fp32')"
DTYPE += "; parser.addoption('--covariance'); parser.addoption('--model-key')"


@pytest.mark.parametrize(
    ("options", "variables", "reason"),
    [
        (["--dtype=bf16"], {}, "of other options (--dtype)"),
        ([], {"PYTEST_ADDOPTS": "--dtype=bf16"}, "of other options (--dtype)"),
        (["-m", "not slow"], {}, "of other options (-m)"),
        (["-o", "xfail_strict=true"], {}, "of other options (xfail_strict)"),
        (["--ci-timeout=9"], {}, "of other options (--ci-timeout)"),
        (["-o", "ci_widen=false"], {}, "of other options (--ci-widen)"),
        (["--covariance=full"], {}, "of other options (--covariance)"),
        ([], {"AGENT_MODEL": "bf16"}, "of other environment variables (AGENT_MODEL)"),
        ([], {"DTYPE": "bf16"}, "of other environment variables (DTYPE)"),
    ],
)
def test_rows_of_a_run_with_other_inputs_are_not_taken(project, options, variables, reason):
    project.write(conftest=DTYPE, test_a="def test_it(): note('ran')")
    project.env = {"SAME": "1"}
    project.record("--ci-resume")
    project.env.update(variables)
    assert reason in project.record("--ci-resume", *options).output
    assert len(project.notes("ran")) == 2
    assert "bf16" not in (project.path / "out.journal.jsonl").read_text()


@pytest.mark.slow
def test_a_short_key_is_a_name_and_no_secret(project):
    project.write(conftest=DTYPE, test_a="def test_it(): pass")
    project.record("--ci-resume", "--model-key=llama-7b")
    assert (
        "of other options (--model-key)"
        in project.record("--ci-resume", "--model-key=llama-70b").output
    )


@pytest.mark.slow
def test_an_upgraded_package_starts_afresh(project):
    project.write(test_a="def test_it(): note('ran')")
    installed = project.write_file("site/kernels-1.0.dist-info/METADATA", "Name: kernels").parent
    project.env = {
        "PYTHONPATH": os.pathsep.join(
            [str(project.path / "site"), os.environ.get("PYTHONPATH", "")]
        )
    }
    project.record("--ci-resume")
    installed.rename(installed.with_name("kernels-1.1.dist-info"))
    assert "of other packages (kernels)" in project.record("--ci-resume").output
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
def test_a_skip_does_not_stand_once_there_are_more_devices(project):
    project.write(
        test_a="""
        def test_it():
            if "," not in os.environ["CUDA_VISIBLE_DEVICES"]: pytest.skip()
            assert False
        """
    )
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.record("--ci-resume", "--ci-devices=0")
    project.record("--ci-resume", "--ci-devices=0,1", status=1)
    assert project.results() == {"test_it": "fail"}


@pytest.mark.slow
def test_a_failed_row_beside_the_journal_of_a_good_run_is_not_passed_over(project):
    project.write(test_a="def test_it(): assert not noted('broken')")
    project.record()
    good = (project.path / "out.journal.jsonl").read_text()
    project.note("broken")
    project.record(status=1)
    project.write_file("out.journal.jsonl", good)
    assert (
        "not those that the journal beside them tells of"
        in project.record("--ci-resume", status=1).output
    )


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
def test_shards_and_later_runs_of_another_job_do_not_count(project, ciresults):
    project.write(conftest=DTYPE, test_a="def test_a(): pass\ndef test_b(): pass")
    project.run("--ci-csv=shards/1.csv", "--ci-shard=1/2")
    project.run("--ci-csv=shards/2.csv", "--ci-shard=2/2", "--dtype=bf16")
    call = ciresults("summary", "shards")
    assert call.status == 1
    assert "of other options (--dtype)" in call.output

    project.write(test_a="def test_a(request): assert request.config.option.dtype == 'fp32'")
    for night in (1, 2):
        project.run(f"--ci-csv=runs/{night}-bf16.csv", "--dtype=bf16")
        project.run(f"--ci-csv=runs/{night}-fp32.csv")
    assert ciresults("summary", "runs", "--only-last").status == 1
    assert len(json.loads(ciresults("trends", "runs", "--format=json").output)["legs"]) == 2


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
def test_a_run_that_failed_outside_its_cases_is_run_again_whole(project):
    project.write(
        conftest="def pytest_sessionfinish(session): session.exitstatus = session.testscollected",
        test_a="def test_it(): pass",
    )
    project.record(status=1)
    assert "failed outside any case" in project.record("--ci-resume", status=1).output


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
@pytest.mark.parametrize(
    ("variables", "option", "reason"),
    [
        ({}, "--ci-platform=cuda", "of another platform (cpu)"),
        ({"CI": "true"}, "-q", "this CI does not tell"),
        ({"RANK": "0", "WORLD_SIZE": "2"}, "-q", "ranks cannot resume"),
    ],
)
def test_other_reasons_to_start_afresh(project, variables, option, reason):
    project.write(test_a="def test_it(): note('ran')")
    project.record("--ci-devices=0", "--ci-platform=cpu")
    project.env = variables
    assert (
        reason
        in project.record("--ci-devices=0", "--ci-platform=cpu", "--ci-resume", option).output
    )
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

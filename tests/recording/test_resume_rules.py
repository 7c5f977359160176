"""--ci-resume: which earlier run may be resumed, and the reason that is told if it may not."""

import json
import os
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_ciresults.config.settings import settings_of
from pytest_ciresults.devices.launchers import rank_of
from pytest_ciresults.devices.pool import Device, Pool
from pytest_ciresults.recording import run_record
from pytest_ciresults.recording.inputs import inputs_of
from pytest_ciresults.results.records import Host, Shard
from tests.configs import parsed_config
from tests.harness import failing_gate
from tests.made import case, write_cases

AFRESH = "starting afresh, as the results in out.csv are "
JOURNAL = Path("out.journal.jsonl")
PASSED = (case("test_it"),)


@pytest.fixture(autouse=True)
def suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("test_a.py").write_text("def test_it(): pass")
    Path("data.txt").write_text("1")


@pytest.fixture
def repository():
    if not shutil.which("git"):
        pytest.skip("there is no git")
    git("init")
    git("add", ".")
    git("commit", "-m", "Begin")


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def open_record(*arguments, rank=None):
    config = parsed_config("--ci-csv=out.csv", "--ci-resume", *arguments)
    record = run_record.RunRecord(config, settings_of(config), writes_files=True, rank=rank)
    record.note_inputs(inputs_of(config, os.environ))
    return record


def run_first(*arguments, cases=PASSED, **ending):
    """Leaves the files of a run on one device."""
    record = open_record(*arguments)
    host = Host("here", "10_0_0_1", "CPU_X86", "cpu", ("0",))
    write_cases(record.files, replace(record.run, hosts=(host,)), cases, **ending)


def resume(*arguments, platform="cpu", devices="0"):
    record = open_record(*arguments)
    own = tuple(Device(name, selector=name, identity=name) for name in devices)
    record.resume_if_possible(Pool(platform, own))
    record.files.close()
    return record


def refusal(*arguments, **pool):
    """Why a run with these arguments starts afresh."""
    record = resume(*arguments, **pool)
    assert record.resumption is None
    (notice,) = record.notices
    assert notice.startswith(AFRESH)
    return notice.removeprefix(AFRESH)


def assert_resumes(*arguments):
    record = resume(*arguments)
    assert record.notices == []
    assert record.resumption.done == {"tests/test_a.py::test_it": 1}


def set_variables(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


# ---- The code ----


def test_another_commit_starts_afresh(repository):
    run_first()
    git("commit", "--allow-empty", "-m", "More")
    assert refusal().startswith("of another commit")


@pytest.mark.parametrize("name", ["data.txt", "new/helper.py"])
def test_other_uncommitted_changes_start_afresh(repository, name):
    run_first()
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("2")
    assert refusal() == "of other uncommitted changes"


def test_a_retried_job_resumes_in_a_new_checkout_beside_what_tests_left(repository, monkeypatch):
    set_variables(monkeypatch, GITLAB_CI="true", CI_PIPELINE_ID="7", CI_JOB_URL="first")
    Path("data.txt").write_text("changed")
    run_first()
    monkeypatch.setenv("CI_JOB_URL", "second")
    Path("test_a.py").touch()
    Path("checkpoints").mkdir()
    Path("checkpoints/model.bin").write_text("weights")
    assert_resumes()


def test_without_git_a_file_that_is_newer_than_the_run_decides():
    run_first()
    time.sleep(0.02)  # the file system's clock is coarser than ours
    Path("test_a.py").write_text("def test_it(): assert False")
    assert refusal() == "older than test_a.py"


# ---- The job ----


@pytest.mark.parametrize("name", ["GITHUB_RUN_ID", "GITHUB_JOB"])
def test_another_ci_run_or_job_starts_afresh(monkeypatch, name):
    set_variables(monkeypatch, GITHUB_RUN_ID="7", GITHUB_JOB="test")
    run_first()
    monkeypatch.setenv(name, "8")
    assert refusal() == "of another CI run or job"


def test_another_platform_starts_afresh():
    run_first()
    assert refusal(platform="cuda") == "of another platform (cpu)"


def test_last_nights_green_file_does_not_pass_tonight(monkeypatch):
    run_first()
    monkeypatch.setattr(run_record, "wall_time", lambda: time.time() + 23 * 3600)
    assert refusal() == "23 hours old"


def test_a_ci_that_does_not_name_its_runs_does_not_resume_one_that_has_passed(monkeypatch):
    monkeypatch.setenv("CI", "true")
    run_first()
    assert "this CI does not tell" in refusal()


def test_a_run_that_failed_outside_its_cases_is_run_again_whole():
    run_first(status=1)
    assert refusal() == "of a run that failed outside any case (exit status 1)"


def test_ranks_cannot_resume():
    run_first()
    record = open_record(rank=rank_of({"RANK": "0", "WORLD_SIZE": "2"}))
    record.resume_if_possible(None)
    record.files.close()
    assert record.resumption is None
    assert record.notices == ["starting afresh, as this is rank 0 of 2, and ranks cannot resume"]


# ---- The inputs ----


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--ci-label=other", "of another label (none)"),
        ("--ci-shard=1/1", "of another shard (none)"),
        ("--dtype=bf16", "of other options (--dtype)"),
        ("--covariance=full", "of other options (--covariance)"),
        ("-m level0", "of other options (-m)"),
        ("-o xfail_strict=true", "of other options (xfail_strict)"),
        ("--ci-timeout=9", "of other options (--ci-timeout)"),
        ("-o ci_widen=false", "of other options (--ci-widen)"),
    ],
)
def test_other_options_start_afresh(options, reason):
    run_first()
    assert refusal(*options.split()) == reason


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("PYTEST_ADDOPTS", "--dtype=bf16", "of other options (--dtype)"),
        ("AGENT_MODEL", "bf16", "of other environment variables (AGENT_MODEL)"),
        ("DTYPE", "bf16", "of other environment variables (DTYPE)"),
    ],
)
def test_other_variables_start_afresh(monkeypatch, name, value, reason):
    run_first()
    monkeypatch.setenv(name, value)
    assert refusal().startswith(reason)


def test_the_journal_does_not_tell_the_values_of_options_and_variables(monkeypatch):
    monkeypatch.setenv("DTYPE", "bfloat16")
    run_first("--dtype=bfloat16")
    assert "DTYPE" in JOURNAL.read_text()
    assert "bfloat16" not in JOURNAL.read_text()


def test_a_short_key_is_a_name_and_no_secret():
    run_first("--model-key=llama-7b")
    assert refusal("--model-key=llama-70b") == "of other options (--model-key)"


def test_an_upgraded_package_starts_afresh(monkeypatch, tmp_path):
    installed = tmp_path / "site/kernels-1.0.dist-info"
    installed.mkdir(parents=True)
    monkeypatch.syspath_prepend(installed.parent)
    run_first()
    installed.rename(installed.with_name("kernels-1.1.dist-info"))
    assert refusal().startswith("of other packages (kernels)")


def test_what_cannot_change_a_verdict_does_not_count(monkeypatch):
    set_variables(monkeypatch, API_TOKEN="first-secret", SCRATCH="1", SLURM_RESTART_COUNT="0")
    run_first("--dtype=bf16", "--ci-job-ignore=SCR*")
    set_variables(monkeypatch, API_TOKEN="later-secret", SCRATCH="2", SLURM_RESTART_COUNT="1")
    of_pytest = ["-q", "-x", "-rA", "--junitxml=junit.xml"]
    ours = ["--ci-deadline=1h", "--ci-devices=0-1", "--ci-platform=cpu", "--ci-retries=1"]
    assert_resumes("--dtype", "bf16", "--ci-job-ignore=SCR*", *of_pytest, *ours)


def test_shards_with_other_options_are_not_of_one_split(ciresults):
    run_first("--ci-csv=shards/1.csv", shard=Shard(1, 2, "digest"))
    run_first("--ci-csv=shards/2.csv", "--dtype=bf16", shard=Shard(2, 2, "digest"))
    assert "of other options (--dtype)" in failing_gate(ciresults, "shards")


def test_a_later_run_with_other_options_hides_no_failure(ciresults):
    failed = [case("test_it", "fail", seconds=0)]
    for night in (1, 2):
        run_first(f"--ci-csv=runs/{night}-bf16.csv", "--dtype=bf16", cases=failed)
        run_first(f"--ci-csv=runs/{night}-fp32.csv", cases=[case("test_it", seconds=0)])
    summary = json.loads(failing_gate(ciresults, "runs", "--only-last", "--format=json"))
    assert [failure["test"] for failure in summary["failures"]] == ["tests/test_a.py::test_it"]
    assert len(json.loads(ciresults("trends", "runs", "--format=json").output)["legs"]) == 2


# ---- The files ----


def test_rows_without_their_journal_are_not_taken():
    run_first()
    JOURNAL.unlink()
    assert refusal() == "without their journal"


def test_a_journal_that_does_not_tell_its_options_is_not_resumed():
    run_first()
    lines = JOURNAL.read_text().splitlines(keepends=True)
    JOURNAL.write_text("".join(line for line in lines if json.loads(line)["event"] != "inputs"))
    assert "did not record the options" in refusal()


def test_a_failed_row_beside_the_journal_of_a_good_run_is_not_passed_over():
    run_first()
    good = JOURNAL.read_text()
    run_first(cases=[case("test_it", "fail")])
    JOURNAL.write_text(good)
    assert refusal() == "not those that the journal beside them tells of"


@pytest.mark.parametrize(("devices", "good_rows"), [("0", 1), ("01", 0)])
@pytest.mark.parametrize("result", ["skip", "xfail"])
def test_a_case_that_gave_up_is_done_only_with_as_many_devices(result, devices, good_rows):
    run_first(cases=[case("test_it", result)])
    assert resume(devices=devices).resumption.done == {"tests/test_a.py::test_it": good_rows}

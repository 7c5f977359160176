"""Two real CI runs, rebuilt as result files, and real pytest calls in a CI job."""

import hashlib
import json
from pathlib import Path

import pytest

from pytest_ciresults.results.ci_identity import ci_identity
from pytest_ciresults.results.records import RunWarning
from tests.harness import wait_until
from tests.made import case, write_run


def test_five_legs_with_a_gate_and_five_artifacts(ciresults, monkeypatch):
    labels = [
        f"unit-a100-pytorch_{kind}"
        for kind in ("debug", "unittest", "distributed_unittest", "onnx_unittest")
    ]
    labels.append("integration")
    variables = {
        "GITHUB_WORKFLOW": "all_tests_cuda.yml",
        "GITHUB_RUN_NUMBER": "176",
        "GITHUB_EVENT_NAME": "push",
        "GITHUB_REF": "refs/heads/main",
    }
    for number, label in enumerate([*labels, labels[0]]):
        path = Path(f"legs/{number}/results.csv")
        write_run(path, case(f"test_{number}"), at=number, label=label, ci=ci_identity(variables))
    Path("coverage").mkdir()
    for number in range(5):
        Path(f"coverage/{number}.json").write_text(str(number) * 175_000)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    expected = [f"--expect={label}" for label in labels]
    artifacts = [f"--artifact={path}" for path in Path("coverage").iterdir()]
    assert ciresults("summary", "legs", "--github", *expected, *artifacts).status == 0
    page = Path("step.md").read_text("utf-8")
    for text in (
        "Success: 6 passed",
        "all_tests_cuda.yml #176, on push, branch main",
        f"`{labels[0]}` | success | 2",
    ):
        assert text in page
    assert f"| `3.json` | 171 KB | `sha256:{hashlib.sha256(b'3' * 175_000).hexdigest()}` |" in page
    assert page.count("| success |") == 5
    assert page.count("sha256:") == 5


def test_eight_legs_whose_eight_warnings_fold_into_two(ciresults):
    labels = [
        f"test ({kind} {version}, linux.g5.12xlarge.nvidia.gpu, "
        f'torch=={version} "numpy<2" , cuda, 12.1)'
        for kind in ("CUDA", "CPU")
        for version in ("2.2.2", "2.3", "2.4", "nightly")
    ]
    variables = {
        "GITHUB_RUN_NUMBER": "3740",
        "GITHUB_RUN_ATTEMPT": "2",
        "GITHUB_EVENT_NAME": "pull_request",
    }
    for number, label in enumerate(labels):
        path = Path(f"legs/{number}/results.csv")
        warnings = (RunWarning("UserWarning", f"kind {number // 4}"),)
        write_run(
            path,
            case("test_one"),
            at=number,
            label=label,
            ci=ci_identity(variables),
            warnings=warnings,
        )
    summary = json.loads(ciresults("summary", "legs", "--format=json").output)
    assert summary["status"] == "success"
    assert summary["ci"]["attempt"] == "2"
    assert [leg["name"] for leg in summary["legs"]] == labels
    assert [(each["message"], each["legs"]) for each in summary["warnings"]] == [
        ("kind 0", labels[:4]),
        ("kind 1", labels[4:]),
    ]


@pytest.mark.slow
def test_a_killed_leg_fails_the_gate(project, ciresults):
    project.write(test_two="def test_a(): pass\ndef test_b(): note('here'); time.sleep(600)")
    write_run(project.path / "legs/good.csv", case("test_a"), label="good")
    killed = project.start("--ci-csv=legs/killed.csv", "--ci-label=killed")
    project.wait_for("here")
    killed.kill()
    wait_until(lambda: not project.leftovers())
    call = ciresults("summary", "legs")
    assert call.status == 1
    assert "killed: the run did not finish; still running: test_two.py::test_b" in call.output


def test_a_single_job_annotates_the_failing_line_without_a_csv(project):
    project.write(deep__test_bad="def test_bad():\n    value = 1\n    assert value == 2")
    project.env = {"GITHUB_OUTPUT": "outputs", "GITHUB_WORKSPACE": str(project.path.parent)}
    step_summary = project.write_file("step.md", "of an earlier call\n")
    project.env["GITHUB_STEP_SUMMARY"] = str(step_summary)
    outcome = project.run("--ci-github")
    assert outcome.status == 1
    assert (
        f"\n::error file={project.path.name}/deep/test_bad.py,line=4,"
        "title=deep/test_bad.py%3A%3Atest_bad::" in outcome.output
    )
    assert (project.path / "outputs").read_text().startswith("status=failure\npassed=0\nfailed=1\n")
    assert step_summary.read_text("utf-8").startswith("of an earlier call\n")
    assert "Failure: 1 failed" in step_summary.read_text("utf-8")
    assert not list(project.path.glob("tmp/ciresults-*"))

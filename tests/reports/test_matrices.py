"""Two real CI runs, rebuilt from real pytest calls, and one with a killed leg."""

import hashlib
import json
from pathlib import Path

import pytest

from tests.harness import wait_until


def run_legs(project, labels, *arguments):
    for number, label in enumerate(labels):
        project.env["LEG"] = str(number)
        own = [f"--ci-csv=legs/{number}/results.csv", f"--ci-label={label}"]
        assert project.run(*own, *arguments).status == 0


@pytest.mark.slow
def test_five_legs_with_a_gate_and_five_artifacts(project, ciresults, monkeypatch):
    labels = [
        f"unit-a100-pytorch_{kind}"
        for kind in ("debug", "unittest", "distributed_unittest", "onnx_unittest")
    ]
    labels.append("integration")
    project.write(test_one="def test_one(): pass")
    project.env = {
        "GITHUB_WORKFLOW": "all_tests_cuda.yml",
        "GITHUB_RUN_NUMBER": "176",
        "GITHUB_EVENT_NAME": "push",
        "GITHUB_REF": "refs/heads/main",
        "PYTEST_ADDOPTS": "--ci-csv-append",
    }
    run_legs(project, labels)
    run_legs(project, labels[:1])
    for number in range(5):
        project.write_file(f"coverage/{number}.json", str(number) * 175_000)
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


@pytest.mark.slow
def test_eight_legs_whose_eight_warnings_fold_into_two(project, ciresults):
    labels = [
        f"test ({kind} {version}, linux.g5.12xlarge.nvidia.gpu, "
        f'torch=={version} "numpy<2" , cuda, 12.1)'
        for kind in ("CUDA", "CPU")
        for version in ("2.2.2", "2.3", "2.4", "nightly")
    ]
    project.write(
        test_one="import warnings\n"
        "def test_one(): warnings.warn(f'kind {int(os.environ[\"LEG\"]) // 4}')"
    )
    project.env = {
        "GITHUB_RUN_NUMBER": "3740",
        "GITHUB_RUN_ATTEMPT": "2",
        "GITHUB_EVENT_NAME": "pull_request",
    }
    project.env["GITHUB_STEP_SUMMARY"] = str(project.write_file("step.md", ""))
    run_legs(project, labels, "--ci-github")
    assert Path("step.md").read_text("utf-8").count("Success: 1 passed") == 8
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
    project.write(
        test_two="def test_a(): pass\ndef test_b():\n"
        " if os.environ['LEG'] == 'x': note('here'); time.sleep(600)"
    )
    run_legs(project, ["good"])
    project.env["LEG"] = "x"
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
    outcome = project.run("--ci-github")
    assert outcome.status == 1
    assert (
        f"\n::error file={project.path.name}/deep/test_bad.py,line=4,"
        "title=deep/test_bad.py%3A%3Atest_bad::" in outcome.output
    )
    assert (project.path / "outputs").read_text().startswith("status=failure\npassed=0\nfailed=1\n")
    assert not list(project.path.glob("tmp/ciresults-*"))

import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.harness", "tests.differential", "tests.simulation")

from pytest_ciresults.cli import main  # noqa: E402
from tests.harness import Call, Project  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """Tests see neither this machine's devices nor the CI job around them."""
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "PYTEST_", "COV_", "SLURM")) or name.endswith(
            ("VISIBLE_DEVICES", "AFFINITY_MASK")
        ):
            monkeypatch.delenv(name)
    for name in (
        "DEVICE_ID",
        "CUDA_DEVICE_ORDER",
        "OMP_NUM_THREADS",
        "CI",
        "GITLAB_CI",
        "JENKINS_URL",
        "BUILDKITE",
        "TF_BUILD",
        "CIRCLECI",
        "RANK",
        "PYTHONDONTWRITEBYTECODE",
    ):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.end_processes()


@pytest.fixture
def ciresults(capsys, tmp_path, monkeypatch):
    """Call the command line in this process, in the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        try:
            status = main([str(each) for each in arguments])
        except SystemExit as stop:
            status = stop.code
        return Call(status, *capsys.readouterr())

    return call

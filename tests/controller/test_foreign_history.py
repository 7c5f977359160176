"""Starting from what a team has: its timings, and its CI's variables."""

import json

import pytest

from pytest_ciresults.config.parallel_jobs import own_part
from pytest_ciresults.controller.history import read_history
from pytest_ciresults.planning.estimates import estimate, for_env_type
from pytest_ciresults.results.ci_identity import ci_identity
from pytest_ciresults.util.errors import CiResultsError

SUITE = """
    class TestIt:
        @pytest.mark.parametrize("n", ["a.b", "c::d", "e", "f"])
        def test_it(self, n): time.sleep(0.6 if n == "e" else 0.05)
"""


@pytest.mark.slow
def test_the_timings_of_junit_put_the_long_case_in_a_shard_of_its_own(project):
    project.write(sub__test_a=SUITE)
    project.run("--junitxml=junit.xml")
    project.env = {"BUILDKITE_PARALLEL_JOB": "0", "BUILDKITE_PARALLEL_JOB_COUNT": "2"}
    project.record("--ci-history=junit.xml", "--ci-shard=auto")
    assert list(project.results()) == ["TestIt::test_it[e]"]


@pytest.mark.parametrize("form", [dict, list], ids=["today's", "old"])
def test_the_durations_of_pytest_split_give_each_case_its_time(tmp_path, form):
    seconds = {"sub/test_a.py::TestIt::test_it[a.b]": 0.6, "sub/test_a.py::test_it[c::d]": 0.05}
    path = tmp_path / ".test_durations"
    path.write_text(json.dumps(form(seconds.items())))
    timings, notices = read_history([path])
    assert estimate(list(seconds), for_env_type(timings, "GPU")) == [0.6, 0.05]
    assert notices == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [("<a><b></a>", "broken XML"), ("<html/>", "not JUnit's"), ('{"a": []}', "not pytest-split's")],
)
def test_a_history_of_another_kind_is_refused(tmp_path, text, cause):
    path = tmp_path / "history"
    path.write_text(text)
    with pytest.raises(CiResultsError, match=f"--ci-history: .*{cause}"):
        read_history([path])


def slurm(task, least, most, step, count):
    names = ("ID", "MIN", "MAX", "STEP", "COUNT")
    return {
        f"SLURM_ARRAY_TASK_{name}": str(value)
        for name, value in zip(names, (task, least, most, step, count))
    }


@pytest.mark.parametrize(
    ("variables", "part"),
    [
        ({"CI_NODE_TOTAL": "1"}, "1/1"),
        (slurm(14, 10, 16, 2, 4), "3/4"),
    ],
)
def test_the_part_of_a_parallel_job(variables, part):
    assert own_part(variables) == part


@pytest.mark.parametrize("variables", [{}, slurm(6, 0, 32, 1, 19)])
def test_a_part_is_never_guessed(variables):
    with pytest.raises(ValueError, match=r"give PART/PARTS|not evenly spaced"):
        own_part(variables)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (
            {"GITLAB_CI": "true", "CI_COMMIT_SHA": "abc", "CI_JOB_URL": "u"},
            {"provider": "gitlab", "sha": "abc", "url": "u"},
        ),
        ({"JENKINS_URL": "j", "GIT_BRANCH": "main"}, {"provider": "jenkins", "branch": "main"}),
        (
            {"BUILDKITE": "true", "BUILDKITE_COMMIT": "HEAD", "BUILDKITE_LABEL": "a"},
            {"provider": "buildkite", "job": "a"},
        ),
        (
            {"TF_BUILD": "True", "BUILD_SOURCEBRANCH": "refs/heads/x"},
            {"provider": "azure", "branch": "x"},
        ),
        ({"BUILD_NUMBER": "7"}, {}),
    ],
)
def test_the_identity_of_a_run(variables, expected):
    assert ci_identity(variables) == expected

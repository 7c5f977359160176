"""``--ci-shard=auto`` splits a suite among parallel jobs, and never among the legs of a matrix."""

import pytest

from pytest_ciresults.config.parallel_jobs import own_part
from pytest_ciresults.results.ci_identity import ci_identity

GITLAB = {"CI_NODE_INDEX": "2", "CI_NODE_TOTAL": "3"}
AZURE = {"SYSTEM_JOBPOSITIONINPHASE": "2", "SYSTEM_TOTALJOBSINPHASE": "3"}
ARRAY = {
    f"SLURM_ARRAY_TASK_{name}": value
    for name, value in {"ID": "0", "MIN": "0", "MAX": "3", "COUNT": "4"}.items()
}


@pytest.mark.parametrize(
    ("variables", "part"),
    [
        ({**GITLAB, "CI_JOB_NAME": "test 2/3"}, "2/3"),
        ({**GITLAB, "CI_JOB_NAME": "test: [cuda, 2/3]"}, "1/1"),
        ({**AZURE, "SYSTEM_PARALLELEXECUTIONTYPE": "MultiMachine"}, "2/3"),
        ({**AZURE, "SYSTEM_PARALLELEXECUTIONTYPE": "MultiConfiguration"}, "1/1"),
        ({"SYSTEM_JOBPOSITIONINPHASE": "1", "SYSTEM_TOTALJOBSINPHASE": "1"}, "1/1"),
        ({"CIRCLE_NODE_INDEX": "0", "CIRCLE_NODE_TOTAL": "3"}, "1/3"),
        ({**GITLAB, "CI_JOB_NAME": "submit: [cuda]", **ARRAY}, "1/4"),
    ],
)
def test_the_part_of_a_job(variables, part):
    assert own_part(variables) == part


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (GITLAB, "without CI_JOB_NAME"),
        (AZURE, "without SYSTEM_PARALLELEXECUTIONTYPE"),
        ({**GITLAB, "CI_JOB_NAME": "test 2/3", **ARRAY}, "both a parallel job"),
    ],
)
def test_a_job_that_may_be_either_is_refused(variables, cause):
    with pytest.raises(ValueError, match=cause):
        own_part(variables)


def test_a_rerun_on_circleci_is_the_same_run():
    job = {
        "CIRCLECI": "true",
        "CIRCLE_JOB": "test",
        "CIRCLE_SHA1": "abc",
        "CIRCLE_WORKFLOW_WORKSPACE_ID": "w",
    }
    expected = {"provider": "circleci", "job": "test", "sha": "abc", "run_id": "w"}
    for workflow in ("w", "rerun"):
        assert ci_identity({**job, "CIRCLE_WORKFLOW_ID": workflow}) == expected

"""Which CI run this is. Only these named variables are read from the environment."""

from __future__ import annotations

from collections.abc import Mapping

from ..util.secrets import masked
from ..util.text import storable

# By provider: the variable that shows it, and the variable for each of our keys.
# A `run_id` must stay the same when a job is retried.
_PROVIDERS = {
    "gitlab": (
        "GITLAB_CI",
        {
            "job": "CI_JOB_NAME",
            "run_number": "CI_PIPELINE_IID",
            "run_id": "CI_PIPELINE_ID",
            "trigger": "CI_PIPELINE_SOURCE",
            "sha": "CI_COMMIT_SHA",
            "branch": "CI_COMMIT_REF_NAME",
            "repository": "CI_PROJECT_PATH",
            "url": "CI_JOB_URL",
        },
    ),
    "jenkins": (
        "JENKINS_URL",
        {
            "workflow": "JOB_NAME",
            "job": "STAGE_NAME",
            "run_number": "BUILD_NUMBER",
            "run_id": "BUILD_TAG",
            "sha": "GIT_COMMIT",
            "branch": "GIT_BRANCH",
            "url": "BUILD_URL",
        },
    ),
    "buildkite": (
        "BUILDKITE",
        {
            "workflow": "BUILDKITE_PIPELINE_SLUG",
            "job": "BUILDKITE_LABEL",
            "run_number": "BUILDKITE_BUILD_NUMBER",
            "run_id": "BUILDKITE_BUILD_ID",
            "sha": "BUILDKITE_COMMIT",
            "branch": "BUILDKITE_BRANCH",
            "url": "BUILDKITE_BUILD_URL",
        },
    ),
    "azure": (
        "TF_BUILD",
        {
            "workflow": "BUILD_DEFINITIONNAME",
            "job": "SYSTEM_JOBDISPLAYNAME",
            "run_number": "BUILD_BUILDNUMBER",
            "run_id": "BUILD_BUILDID",
            "attempt": "SYSTEM_JOBATTEMPT",
            "sha": "BUILD_SOURCEVERSION",
            "branch": "BUILD_SOURCEBRANCH",
        },
    ),
    "circleci": (
        "CIRCLECI",
        {
            "job": "CIRCLE_JOB",
            "run_number": "CIRCLE_BUILD_NUM",
            # A rerun is a new workflow, in the same workspace.
            "run_id": "CIRCLE_WORKFLOW_WORKSPACE_ID",
            "sha": "CIRCLE_SHA1",
            "branch": "CIRCLE_BRANCH",
            "actor": "CIRCLE_USERNAME",
            "repository": "CIRCLE_PROJECT_REPONAME",
            "url": "CIRCLE_BUILD_URL",
        },
    ),
}
_GITHUB = {
    "workflow": "GITHUB_WORKFLOW",
    "job": "GITHUB_JOB",
    "run_number": "GITHUB_RUN_NUMBER",
    "run_id": "GITHUB_RUN_ID",
    "attempt": "GITHUB_RUN_ATTEMPT",
    "trigger": "GITHUB_EVENT_NAME",
    "sha": "GITHUB_SHA",
    "actor": "GITHUB_ACTOR",
    "repository": "GITHUB_REPOSITORY",
}


def ci_identity(environ: Mapping[str, str]) -> dict[str, str]:
    provider = next((name for name, (sign, _) in _PROVIDERS.items() if environ.get(sign)), "github")
    names = _GITHUB if provider == "github" else _PROVIDERS[provider][1]
    known = {key: environ[name] for key, name in names.items() if environ.get(name)}
    if not known:
        return {}
    if provider == "github":
        known["branch"] = environ.get("GITHUB_HEAD_REF") or environ.get("GITHUB_REF", "")
        if environ.get("GITHUB_SERVER_URL") and known.keys() >= {"repository", "run_id"}:
            repository = f"{environ['GITHUB_SERVER_URL']}/{known['repository']}"
            known["url"] = f"{repository}/actions/runs/{known['run_id']}"
    elif provider == "azure" and environ.get("SYSTEM_COLLECTIONURI") and "run_id" in known:
        project = f"{environ['SYSTEM_COLLECTIONURI']}{environ.get('SYSTEM_TEAMPROJECTID', '')}"
        known["url"] = f"{project}/_build/results?buildId={known['run_id']}"
    known["branch"] = known.get("branch", "").removeprefix("refs/heads/").removeprefix("refs/tags/")
    if known.get("sha") == "HEAD":  # Buildkite's word for a commit that it has not resolved
        del known["sha"]
    return {
        "provider": provider,
        **{key: masked(storable(value), ()) for key, value in known.items() if value},
    }

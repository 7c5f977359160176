"""Which CI run this is. Only these named variables are read from the environment."""

from __future__ import annotations

from collections.abc import Mapping

from ..util.text import storable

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
    known = {key: environ[name] for key, name in _GITHUB.items() if environ.get(name)}
    if not known:
        return {}
    ref = environ.get("GITHUB_REF", "").removeprefix("refs/heads/").removeprefix("refs/tags/")
    known["branch"] = environ.get("GITHUB_HEAD_REF") or ref
    if environ.get("GITHUB_SERVER_URL") and known.keys() >= {"repository", "run_id"}:
        known["url"] = f"{environ['GITHUB_SERVER_URL']}/{known['repository']}/actions/runs/{known['run_id']}"
    return {"provider": "github", **{key: storable(value) for key, value in known.items() if value}}

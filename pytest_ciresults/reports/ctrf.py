"""Results in the Common Test Report Format."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from .. import __version__
from ..results.load import Results
from ..results.records import Attempt, Case
from ..results.timeline import Timeline
from .formatting import in_three_words

_ENVIRONMENT = {
    "workflow": "buildName",
    "run_id": "buildId",
    "url": "buildUrl",
    "repository": "repositoryName",
    "sha": "commit",
    "branch": "branchName",
}
_STATUSES = ("passed", "failed", "skipped", "pending", "other")


def as_ctrf(results: Results, problems: Sequence[str]) -> Iterator[str]:
    """Each of ``problems`` is a failed test, or a dashboard would show a killed run as green."""
    runs = [run for leg in results.legs for run in leg.runs]
    cases = results.cases
    timeline = Timeline(runs)
    counts = Counter(map(_status, cases))
    counts["failed"] += len(problems)
    summary = {
        "tests": len(cases) + len(problems),
        **{status: counts[status] for status in _STATUSES},
        "flaky": sum(case.flaky for case in cases),
        "start": _milliseconds(min(map(timeline.start, cases), default=0)),
        "stop": _milliseconds(max(map(timeline.end, cases), default=0)),
    }
    ci = next((run.ci for run in runs if run.ci), {})
    environment = {theirs: ci[ours] for ours, theirs in _ENVIRONMENT.items() if ours in ci}
    if commit := next((run.commit for run in runs if run.commit), None):
        environment["commit"] = commit
    yield '{"reportFormat": "CTRF", "specVersion": "0.0.0", '
    yield f'"generatedBy": "pytest-ciresults {__version__}",\n'
    yield f'"results": {{"tool": {{"name": "pytest"}}, "summary": {json.dumps(summary)},\n'
    yield f'"environment": {json.dumps(environment)}, "tests": ['
    tests = (_test(case, leg.name, timeline) for leg in results.legs for case in leg.cases)
    separator = ""
    for test in chain(tests, map(_problem_as_test, problems)):
        yield f"{separator}\n{json.dumps(test)}"
        separator = ","
    yield "\n]}}\n"


def _problem_as_test(problem: str) -> dict[str, Any]:
    return {"name": "results are complete", "status": "failed", "duration": 0, "message": problem}


def _test(case: Case, leg: str, timeline: Timeline) -> dict[str, Any]:
    device = "+".join(case.devices)
    tags = [case.level] if case.level else []
    if case.quarantined:
        tags.append("quarantined")
    retries = [_retry(number, attempt) for number, attempt in enumerate(case.attempts[:-1], 1)]
    extra: dict[str, Any] = {"host": case.ip, "envType": case.env_type}
    if case.properties:
        extra["properties"] = dict(case.properties)
    optional = {
        "message": case.message,
        "filePath": case.file,
        "line": case.line,
        "tags": tags,
        "retries": len(retries),
        "retryAttempts": retries,
        "flaky": case.flaky,
    }
    return {
        "name": case.test,
        "status": _status(case),
        "rawStatus": case.result,
        "duration": _milliseconds(case.seconds),
        "start": _milliseconds(timeline.start(case)),
        "stop": _milliseconds(timeline.end(case)),
        "suite": [leg, case.stem],
        "device": device,
        "threadId": f"{case.ip}/{device}",
        "extra": extra,
        **{key: value for key, value in optional.items() if value},
    }


def _retry(number: int, attempt: Attempt) -> dict[str, Any]:
    facts = {
        "attempt": number,
        "status": in_three_words(attempt.result),
        "duration": _milliseconds(attempt.seconds),
    }
    return {**facts, "message": attempt.message} if attempt.message else facts


def _status(case: Case) -> str:
    return "other" if case.failed and case.quarantined else in_three_words(case.result)


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)

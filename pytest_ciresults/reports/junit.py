"""Results as JUnit XML. Each device is a testsuite, with its host and id as properties.

GitLab and Jenkins key a test's history by the name of its suite, so by default all suites of a leg
have the leg's name.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta, timezone
from xml.sax.saxutils import escape, quoteattr

from ..results.load import Results
from ..results.records import Attempt, Case
from ..util.text import storable

_ELEMENTS = {
    "fail": "failure",
    "error": "error",
    "crash": "error",
    "timeout": "error",
    "interrupted": "error",
    "skip": "skipped",
    "xfail": "skipped",
}


def as_junit(results: Results, problems: Sequence[str], suite_per_device: bool) -> Iterator[str]:
    suites = defaultdict(list)
    for leg in results.legs:
        for case in leg.cases:
            suites[leg.name, case.ip, case.env_type, case.devices].append(case)
    totals = _totals(results.cases, len(problems))
    del totals["skipped"]
    yield f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites{_attributes(totals)}>\n'
    for (leg_name, ip, env_type, devices), cases in suites.items():
        properties = {
            "leg": leg_name,
            "host": ip,
            "env_type": env_type,
            "device": "+".join(devices),
        }
        name = f"{leg_name} on {ip} device {properties['device']}" if suite_per_device else leg_name
        suite = {"name": name, "hostname": ip, **_totals(cases), "timestamp": _timestamp(cases[0])}
        yield f"<testsuite{_attributes(suite)}>\n"
        yield f"{_properties(properties.items())}\n"
        yield from map(_testcase, cases)
        yield "</testsuite>\n"
    if problems:  # or a dashboard would show a killed run as green
        yield f"<testsuite{_attributes({'name': 'ciresults', **_totals([], len(problems))})}>\n"
        for problem in problems:
            yield '<testcase classname="ciresults" name="results are complete">'
            yield f"<error message={_quoted(problem)}/></testcase>\n"
        yield "</testsuite>\n"
    yield "</testsuites>\n"


def _timestamp(case: Case) -> str:
    """Jenkins takes one without a zone for UTC. A bare CSV has none to give."""
    zone = None if case.utc_offset is None else timezone(timedelta(seconds=case.utc_offset))
    return case.start_time.replace(tzinfo=zone).isoformat(timespec="seconds")


def _properties(pairs: Iterable[tuple[str, str]]) -> str:
    listed = "".join(
        f"<property{_attributes({'name': name, 'value': value})}/>" for name, value in pairs
    )
    return f"<properties>{listed}</properties>"


def _element(case: Case) -> str | None:
    return "skipped" if case.failed and case.quarantined else _ELEMENTS.get(case.result)


def _totals(cases: Sequence[Case], more_errors: int = 0) -> dict[str, object]:
    kinds = Counter(map(_element, cases))
    return {
        "tests": len(cases) + more_errors,
        "failures": kinds["failure"],
        "errors": kinds["error"] + more_errors,
        "skipped": kinds["skipped"],
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }


def _testcase(case: Case) -> str:
    """Named as pytest's own --junitxml names it."""
    path = (case.nodeid or "").partition("::")[0]
    module = path.removesuffix(".py").replace("/", ".") or case.stem
    function, bracket, parameters = case.name.partition("[")
    *classes, name = function.split("::")
    classname = ".".join([module, *classes])
    name += bracket + parameters
    attributes = f"classname={_quoted(classname)} name={_quoted(name or module)}"
    if case.file:
        attributes += f" file={_quoted(case.file)}"
    inner = _outcome(case)
    if case.properties:
        inner = _properties(case.properties) + inner
    return f'<testcase {attributes} time="{case.seconds:.3f}">{inner}</testcase>\n'


def _outcome(case: Case) -> str:
    """The elements that tell how the case went. A plain pass has none."""
    if element := _element(case):
        message = case.message.partition("\n")[0] or case.result
        if case.failed and case.quarantined:
            message = f"quarantined: {message}"
        attributes = _attributes({"type": case.result, "message": message})
        return f"<{element}{attributes}>{escape(storable(case.message))}</{element}>"
    if case.flaky:
        return "".join(_flaky_failure(attempt) for attempt in case.attempts if attempt.is_broken)
    return ""


def _flaky_failure(attempt: Attempt) -> str:
    attributes = _attributes({"type": attempt.result, "message": attempt.message})
    return f"<flakyFailure{attributes}/>"


def _attributes(values: Mapping[str, object]) -> str:
    return "".join(f" {name}={_quoted(str(value))}" for name, value in values.items())


def _quoted(text: str) -> str:
    return f'"{text}"' if text.isidentifier() else quoteattr(storable(text))

"""Results as JUnit XML. Each device is a testsuite, with its host and id as properties.

GitLab and Jenkins key a test's history by the name of its suite, so by default all suites of a leg have the leg's name.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta, timezone
from xml.sax.saxutils import escape, quoteattr

from ..results.load import Results
from ..results.records import Case
from ..util.text import storable

_ELEMENTS = {
    "fail": "failure", "error": "error", "crash": "error", "timeout": "error", "interrupted": "error",
    "skip": "skipped", "xfail": "skipped",
}  # fmt: skip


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
        own = {"name": name, "hostname": ip, **_totals(cases)}
        yield f"<testsuite{_attributes({**own, 'timestamp': _timestamp(cases[0])})}>\n"
        yield f"{_properties(properties.items())}\n"
        yield from map(_testcase, cases)
        yield "</testsuite>\n"
    if problems:  # or a dashboard would show a killed run as green
        yield f"<testsuite{_attributes({'name': 'ciresults', **_totals([], len(problems))})}>\n"
        for problem in problems:
            error = f"<error message={_quoted(problem)}/>"
            yield f'<testcase classname="ciresults" name="results are complete">{error}</testcase>\n'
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
    names = f"classname={_quoted('.'.join([module, *classes]))} name={_quoted(name + bracket + parameters or module)}"
    inner = ""
    if element := _element(case):
        message = "quarantined: " * (case.failed and case.quarantined) + (
            case.message.partition("\n")[0] or case.result
        )
        fields = {"type": case.result, "message": message}
        inner = f"<{element}{_attributes(fields)}>{escape(storable(case.message))}</{element}>"
    elif case.flaky:
        earlier = (
            {"type": each.result, "message": each.message}
            for each in case.attempts
            if each.is_broken
        )
        inner = "".join(f"<flakyFailure{_attributes(fields)}/>" for fields in earlier)
    names += f" file={_quoted(case.file)}" if case.file else ""
    inner = _properties(case.properties) + inner if case.properties else inner
    return f'<testcase {names} time="{case.seconds:.3f}">{inner}</testcase>\n'


def _attributes(values: Mapping[str, object]) -> str:
    return "".join(f" {name}={_quoted(str(value))}" for name, value in values.items())


def _quoted(text: str) -> str:
    return f'"{text}"' if text.isidentifier() else quoteattr(storable(text))

"""What is told of one failure, as JSON and as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from ..reports.formatting import duration
from ..util.text import counted, headline, inert, inert_json, one_line
from .evidence import Count
from .experiments import describe
from .failures import Failure
from .finding import Finding, Verdict
from .setting import Setting

JSON_VERSION = 1
MOST_NAMED = 20


@dataclass(frozen=True)
class Tries:
    how: str
    tries: int
    failed: int


@dataclass(frozen=True)
class Explanation:
    """``schemas/explanation.schema.json`` describes the fields."""

    test: str
    result: str
    message: str
    verdict: Verdict = "undecided"
    devices: Sequence[str] = ()
    imports: Sequence[str] = ()
    earlier: Sequence[str] = ()
    beside: Sequence[str] = ()
    hash_seed: int | None = None
    evidence: Sequence[Tries] = ()
    command: str | None = None
    does_command_fail: bool | None = None
    remarks: Sequence[str] = ()
    differences: Sequence[str] = ()
    experiments: int = 0
    seconds: float = 0.0

    @property
    def has_cause(self) -> bool:
        return self.verdict not in ("not again", "undecided")


def unexplained(failure: Failure, why: str) -> Explanation:
    message = headline(failure.attempt.message)
    return Explanation(failure.case.test, failure.attempt.result, message, remarks=[why])


def explanation_of(
    setting: Setting, finding: Finding, differences: Sequence[str], experiments: int, seconds: float
) -> Explanation:
    failure = setting.failure
    experiment = finding.experiment
    remarks = list(finding.remarks)
    if finding.other_failure:
        remarks.append(f"a failure of another kind was not counted: {finding.other_failure}")

    def names(kind: str) -> list[str]:
        return [each.name for each in finding.cause if each.kind == kind]

    return Explanation(
        test=failure.case.test,
        result=failure.attempt.result,
        message=headline(failure.attempt.message),
        verdict=finding.verdict,
        devices=setting.own_devices,
        imports=names("import"),
        earlier=names("earlier"),
        beside=names("beside"),
        hash_seed=finding.hash_seed,
        evidence=[
            Tries(how, each.tries, each.failed)
            for how, each in _counts(setting, finding)
            if each.tries
        ],
        command=setting.typed_command(experiment) if experiment else None,
        does_command_fail=finding.does_command_fail,
        remarks=remarks,
        differences=differences,
        experiments=experiments,
        seconds=round(seconds, 1),
    )


def _counts(setting: Setting, finding: Finding) -> Iterator[tuple[str, Count]]:
    if finding.hash_seed is not None:
        yield f"with PYTHONHASHSEED={finding.hash_seed}", finding.with_cause
    elif finding.cause:
        yield "with the above", finding.with_cause
    own = f" on device {'+'.join(setting.own_devices)}" if setting.devices else ""
    yield f"alone{own}", finding.alone
    yield "alone on other devices", finding.elsewhere
    if finding.experiment is None:
        for circumstances, count in finding.with_all_of.items():
            yield f"with the run's {describe(circumstances)}", count


def as_json(explanations: Sequence[Explanation]) -> str:
    return inert_json({"version": JSON_VERSION, "explanations": list(map(asdict, explanations))})


def as_text(explanation: Explanation) -> str:
    return inert("\n".join(map(one_line, _lines(explanation))))


def _lines(explanation: Explanation) -> Iterator[str]:
    yield f"{explanation.result}: {explanation.test}"
    if explanation.message:
        yield f"  {explanation.message}"
    yield ""
    yield _verdict_line(explanation)
    suspects = [
        *(f"the import of {file}" for file in explanation.imports),
        *(f"after {case}" if explanation.beside else case for case in explanation.earlier),
        *explanation.beside,
    ]
    yield from (f"  {suspect}" for suspect in suspects[:MOST_NAMED])
    if len(suspects) > MOST_NAMED:
        yield f"  ... and {len(suspects) - MOST_NAMED} more"
    if explanation.evidence:
        cost = f"{counted(explanation.experiments, 'run')}, {duration(explanation.seconds)}"
        yield f"Evidence ({cost}):"
    for tries in explanation.evidence:
        yield f"  {tries.how}, it failed {tries.failed} of {counted(tries.tries, 'time')}"
    yield from (f"Note: {remark}" for remark in explanation.remarks)
    if explanation.differences:
        yield "How this differs from the run:"
        yield from (f"  {difference}" for difference in explanation.differences)
    if explanation.command:
        yield _about_command(explanation)
        yield f"  {explanation.command}"


def _verdict_line(explanation: Explanation) -> str:
    cases = len(explanation.earlier) + len(explanation.beside)
    these = "this case" if cases == 1 else "these cases"
    has_suspects = cases or explanation.imports
    if explanation.verdict == "after" and not cases:
        return "It fails after:"
    if explanation.hash_seed is not None:
        return (
            "It is flaky by itself: it depends on Python's hash seed, as the order of a set does."
        )
    return {
        "alone": "It fails alone.",
        "after": f"It fails after {these}:",
        "device": f"It fails only on device {'+'.join(explanation.devices)}.",
        "beside": f"It fails only beside {these}:",
        "flaky": "It is flaky by itself.",
        "not again": "It did not happen again.",
        "undecided": "No verdict. It has failed with these, which is not confirmed:"
        if has_suspects
        else "No verdict.",
    }[explanation.verdict]


def _about_command(explanation: Explanation) -> str:
    if explanation.does_command_fail is None:
        return "To see it, perhaps after a few tries:"
    if explanation.does_command_fail:
        return "To see it:"
    return "The nearest command, which passed here, as it cannot fix order and timing:"

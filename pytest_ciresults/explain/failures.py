"""A recorded failure, and what the journal tells of its circumstances."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..results.load import Results
from ..results.records import NO_DEVICE, Attempt, Case, Host, Run, Stay
from ..util.errors import CiResultsError
from ..util.text import some_of
from .experiments import Circumstance
from .signature import Signature, signature_of


class Failure(NamedTuple):
    run: Run
    case: Case
    attempt: Attempt
    """The first that failed. A retry has had a new process, so it has less to tell."""
    stay: Stay

    @property
    def file(self) -> str:
        return self.case.test.partition("::")[0]

    @property
    def signature(self) -> Signature:
        return signature_of(self.attempt)

    @property
    def host(self) -> Host | None:
        """None if the case was pinned to no device."""
        hosts = (host for host in self.run.hosts if host.ip == self.stay.ip)
        return next((host for host in hosts if set(self.stay.devices) <= set(host.devices)), None)

    def circumstances(self) -> list[Circumstance]:
        """Imports come first, and the cases are in the order in which they began."""
        others = [(stay, case) for case in self.run.cases if case.name for stay in case.stays]
        others = sorted(
            (pair for pair in others if pair[1].test != self.case.test),
            key=lambda pair: (pair[0].start, pair[1].sequence),
        )
        found = [*self._earlier(others), *self._beside(others)]
        if "--ci-standalone" not in self.run.command:
            files = {case.test.partition("::")[0] for _, case in others} - {self.file}
            found[:0] = (Circumstance("import", file) for file in sorted(files))
        return list(dict.fromkeys(found))

    def _earlier(self, others: Sequence[tuple[Stay, Case]]) -> Iterator[Circumstance]:
        own = self.stay
        before = [
            (stay, case)
            for stay, case in others
            if (stay.start, case.sequence) < (own.start, self.case.sequence)
            # A resumed run names its workers anew.
            and (stay.start < self.run.start) == (own.start < self.run.start)
        ]
        if own.worker:
            workers = {own.worker}
        else:  # an older journal names only the process of a case's last attempt
            workers = {stay.worker for stay, _ in before if _shares_device(stay, own)}
        for stay, case in before:
            if stay.worker in workers and (own.worker or _shares_device(stay, own)):
                yield Circumstance("earlier", case.test)

    def _beside(self, others: Sequence[tuple[Stay, Case]]) -> Iterator[Circumstance]:
        own = self.stay
        for stay, case in others:
            # Workers that are pinned to no device have only the host to share.
            is_near = _shares_device(stay, own) if self.host else stay.ip == own.ip
            overlaps = stay.start < own.end and own.start < stay.end
            is_other_process = stay.worker != own.worker or not own.worker
            if overlaps and is_other_process and is_near:
                yield Circumstance("beside", case.test, stay.worker, stay.start - own.start)


def _shares_device(one: Stay, other: Stay) -> bool:
    return one.ip == other.ip and bool(set(one.devices) & set(other.devices) - {NO_DEVICE})


def failures_in(results: Results, wanted: str | None) -> list[Failure]:
    """The failure of the test that is ``wanted``, or else one for each test that has failed.

    Those that are like an earlier one come last, as the time may not be enough for all.
    """
    runs = sorted((run for leg in results.legs for run in leg.runs), key=lambda run: -run.start)
    if not runs:
        raise CiResultsError(
            "explain needs the journal, which tells what ran in which process; "
            "keep the .journal.jsonl file beside its CSV"
        )
    by_test: dict[str, Failure] = {}
    for run in runs:
        for failure in _failures_of(run, is_named=wanted is not None):
            by_test.setdefault(failure.case.test, failure)
    if wanted is not None:
        return [by_test[_resolve(wanted, list(by_test), results)]]
    seen: set[Signature] = set()
    firsts: list[Failure] = []
    repeats: list[Failure] = []
    for failure in by_test.values():
        signature = failure.signature._replace(text="")
        (repeats if signature in seen else firsts).append(failure)
        seen.add(signature)
    return firsts + repeats


def _failures_of(run: Run, is_named: bool) -> Iterator[Failure]:
    """A run without workers dies with its case. Of several that were cut off, none is a suspect."""
    unended = run.unended
    is_suspect = is_named or (len(unended) == 1 and run.exit_status is None)
    for case in (*run.cases, *unended):
        if not case.name:
            continue  # a file that could not be collected
        attempts = list(zip(case.attempts, case.stays))
        broken = [pair for pair in attempts if pair[0].is_broken]
        if case.result == "interrupted" and (is_named or (is_suspect and case in unended)):
            broken.append(attempts[-1])
        if is_named:  # the run does not count it as a failure if the case then passes alone
            broken += [pair for pair in attempts if pair[0].crowded_out]
        if broken:
            yield Failure(run, case, *broken[0])


def _resolve(wanted: str, failed: Sequence[str], results: Results) -> str:
    """By its node id, or by any part of it that only one failure has."""
    if wanted in failed:
        return wanted
    ending = [test for test in failed if test.endswith((f"::{wanted}", f"/{wanted}"))]
    # A path from the root of the repository is longer than the node id.
    longer = [test for test in failed if wanted.endswith(f"/{test}")]
    has_not_failed = any(case.test == wanted or case.name == wanted for case in results.cases)
    matches = ending or longer or ([] if has_not_failed else [t for t in failed if wanted in t])
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise CiResultsError(f"{wanted} fits {some_of(matches)}; give one of these in full")
    lack = "has not failed in" if has_not_failed else "is no failure of"
    choice = f"choose from {some_of(failed)}" if failed else "no case has"
    raise CiResultsError(f"{wanted} {lack} these results; {choice}")

"""From the causes of one leg's failures to the findings that are told."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Union

from .causes import Blame, Judge, Verdict
from .evidence import Evidence, Scope
from .lapses import join_renamed, lapse
from .model import Trouble
from .records import (
    BadRuns,
    Broken,
    Cause,
    DeviceHistory,
    Flaky,
    History,
    Lapsed,
    Mended,
    Renamed,
    SickDevice,
    Slower,
    Unclear,
)
from .series import FAILED, LASTING, RETRIED, SKIPPED, LegSeries, Point
from .slowdowns import SlowDevice, slow_devices, slowdown
from .troubles import find_troubles
from .withholding import doubt_in_leg

Finding = Union[BadRuns, Broken, Flaky, Lapsed, Mended, Renamed, SickDevice, Slower, Unclear]
_NO_FAILURE = Verdict(False, [])


class LegFindings:
    """Iterating gives the findings.

    Attributes:
        failing: The cases whose latest verdict is a failure.
    """

    def __init__(self, leg: LegSeries, device_names: Sequence[tuple[str, str]]) -> None:
        self._leg = leg
        self._device_names = device_names
        self._renamed = {each.test: each for each in join_renamed(leg)}
        self._evidence = Evidence(leg, device_names)
        self._troubles = find_troubles(self._evidence)
        self._slow_devices = list(slow_devices(leg))
        judge = Judge(self._evidence, self._troubles)
        self._verdicts = {case.test: judge.verdict(case) for case in self._evidence.cases}
        self._cases = {case.test: case for case in self._evidence.cases}
        self.failing = {
            case.test for case in self._evidence.cases if case.stretches[-1].is_standing
        }

    def __iter__(self) -> Iterator[Finding]:
        yield from self._renamed.values()
        yield from self._of_troubles()
        yield from map(self._of_slow_device, self._slow_devices)
        for test, points in self._leg.series.items():
            if lapsed := lapse(test, self._leg, points):
                yield lapsed
                continue
            yield from self._of_failures(test, points)
            for slow in self._slow_devices:
                points = [point for point in points if not slow.reaches(point)]
            if slower := slowdown(test, self._leg, points):
                yield slower

    # ---- Of cases ----

    def _of_failures(self, test: str, points: Sequence[Point]) -> Iterator[Finding]:
        leg = self._leg
        verdict = self._verdicts.get(test, _NO_FAILURE)
        is_broken = False
        in_breaks = (blame for blame in verdict.blames if blame.cause is Cause.BROKEN)
        for stretch, same in groupby(in_breaks, lambda blame: blame.stretch):
            rounds = sorted({blame.failure.round for blame in same})
            first = leg.rounds[rounds[0]]
            if not stretch.is_standing:
                yield Mended(test, leg.name, len(rounds), first, leg.rounds[rounds[-1]])
            elif points[-1].outcome != SKIPPED:
                is_broken = True
                good = [each.round for each in points if each.has_passed and each.round < rounds[0]]
                last_good = leg.rounds[good[-1]] if good else None
                yield Broken(test, leg.name, len(rounds), first, last_good)
        if verdict.is_flaky and not is_broken:
            yield self._flaky(test, points, verdict.blames)
        if unclear := [
            leg.rounds[blame.failure.round]
            for blame in verdict.blames
            if blame.cause is Cause.UNCLEAR and not blame.trouble
        ]:
            yield Unclear(leg.name, test, None, None, unclear[0], unclear[-1], cases=1)

    def _flaky(self, test: str, points: Sequence[Point], blames: Sequence[Blame]) -> Flaky:
        flakes = [blame.failure for blame in blames if blame.cause is Cause.FLAKY]
        rounds = {flake.round for flake in flakes}
        renamed = self._renamed.get(test)
        named_since = self._leg.rounds.index(renamed.since) if renamed else 0
        return Flaky(
            test=test,
            leg=self._leg.name,
            runs=sum(point.outcome != SKIPPED for point in points),
            failures=sum(point.outcome == FAILED for point in points),
            passed_on_retry=sum(point.outcome == RETRIED for point in points),
            with_other_cause=sum(
                bool(each.failed_at) for each in points if each.round not in rounds
            ),
            withheld=doubt_in_leg(self._evidence, self._cases[test], flakes, named_since),
        )

    # ---- Of devices and runs ----

    def _of_troubles(self) -> Iterator[Finding]:
        victims: defaultdict[Trouble | None, set[str]] = defaultdict(set)
        for test, verdict in self._verdicts.items():
            for blame in verdict.blames:
                victims[blame.trouble].add(test)
        for same in _joined(self._troubles.named):
            tests = sorted(set().union(*(victims[trouble] for trouble in same)))
            span = range(same[0].first, max(trouble.last for trouble in same) + 1)
            if tests:
                yield self._of_trouble(same[0].scope, span, tests)
        for trouble in self._troubles.suspected:
            reached = {
                (case.test, failure.round)
                for case in self._evidence.cases
                for failure in case.failures
                if trouble.reaches(case.test, failure)
            }
            cases = len({test for test, _ in reached})
            first = self._leg.rounds[trouble.first]
            last = self._leg.rounds[max(number for _, number in reached)]
            host, device = self._name_of(trouble.scope)
            yield Unclear(self._leg.name, None, host, device, first, last, cases)

    def _name_of(self, scope: Scope) -> tuple[str, str]:
        assert scope is not None
        return (scope, "") if isinstance(scope, str) else self._device_names[scope]

    def _of_trouble(self, scope: Scope, span: range, tests: Sequence[str]) -> Finding:
        leg = self._leg
        failures = self._evidence.failures
        first = leg.rounds[span[0]]
        last = leg.rounds[max(number for number in span if failures[scope][number])]
        failed = sum(failures[scope][number] for number in span)
        attempts = sum(self._evidence.attempts(scope, number) for number in span)
        share = round(failed / attempts, 3)
        is_over = self._is_over(scope, span[-1])
        if scope is None:
            return BadRuns(leg.name, first, last, len(tests), share, is_over)
        failed_elsewhere = sum(failures[None][number] for number in span) - failed
        elsewhere = sum(self._evidence.attempts(None, number) for number in span) - attempts
        factor = failed / attempts * max(elsewhere, 1) / max(failed_elsewhere, 1)
        host, device = self._name_of(scope)
        return SickDevice(
            host=host,
            device=device,
            symptom="fails",
            cases=len(tests),
            factor=round(factor, 2),
            examples=tuple(tests[:3]),
            leg=leg.name,
            first_bad=first,
            last_bad=last,
            is_over=is_over,
            tests=tuple(tests),
            share=share,
        )

    def _of_slow_device(self, slow: SlowDevice) -> SickDevice:
        host, device = self._device_names[slow.device]
        return SickDevice(
            host=host,
            device=device,
            symptom="slower",
            cases=len(slow.tests),
            factor=round(slow.factor, 2),
            examples=tuple(slow.tests[:3]),
            leg=self._leg.name,
            first_bad=self._leg.rounds[slow.first],
            last_bad=self._leg.rounds[slow.last],
            is_over=self._is_over(slow.device, slow.last),
            tests=tuple(slow.tests),
        )

    def _is_over(self, scope: Scope, last: int) -> bool:
        """It has passed since, or is no longer used."""
        evidence = self._evidence
        lately = self._leg.whole[-LASTING:]
        is_gone = len(lately) == LASTING and not any(
            evidence.attempts(scope, number) for number in range(lately[0], evidence.rounds)
        )
        return is_gone or any(evidence.passes[scope][last + 1 :])

    # ---- The evidence ----

    def histories(self) -> Iterator[History]:
        rounds = len(self._leg.rounds)
        for test, points in self._leg.series.items():
            results = bytearray(b"-" * rounds)
            causes = ["-"] * rounds
            seconds: list[float | None] = [None] * rounds
            devices: list[tuple[int, ...]] = [()] * rounds
            for number, outcome, own_seconds, place, failed_at in points:
                if results[number] != FAILED:
                    results[number] = outcome
                    seconds[number] = round(own_seconds, 3)
                    devices[number] = tuple(sorted(set(chain(*failed_at)))) if failed_at else place
            for blame in reversed(self._verdicts.get(test, _NO_FAILURE).blames):
                causes[blame.failure.round] = blame.cause.value
            yield History(
                test=test,
                leg=self._leg.name,
                results=results.decode(),
                seconds=tuple(seconds),
                causes="".join(causes),
                devices=tuple(devices),
            )

    def device_histories(self) -> Iterator[DeviceHistory]:
        passes = self._evidence.passes
        failures = self._evidence.failures
        for scope in {*passes, *failures}:
            if isinstance(scope, int):
                name = self._leg.name
                yield DeviceHistory(scope, name, tuple(passes[scope]), tuple(failures[scope]))


def _joined(troubles: Iterable[Trouble]) -> Iterator[list[Trouble]]:
    """A sickness whose rate has changed is found in parts, which touch or overlap."""
    by_scope: defaultdict[Scope, list[list[Trouble]]] = defaultdict(list)
    for trouble in sorted(troubles, key=lambda each: each.first):
        groups = by_scope[trouble.scope]
        if not groups or trouble.first > max(each.last for each in groups[-1]) + 1:
            groups.append([])
        groups[-1].append(trouble)
    return (group for groups in by_scope.values() for group in groups)

"""Making several processes that run one case together look like one worker."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator, Sequence
from itertools import starmap
from typing import TYPE_CHECKING, Any, Callable

from msgspec import Struct, field
from msgspec.structs import replace

from ...protocol import messages
from ...results.rank_results import RankResult, is_echo, leading_rank, name_ranks
from .actions import Action, JoinRanks, RemoveLogs, Steps
from .exits import ExitKind, ProcessExit
from .report import LOG_FINISH, LOG_START, HookCall, Report
from .setup import Clock, Limits, Setup

if TYPE_CHECKING:
    from .events import Message, RanksJoined
    from .workers import Worker

Merged = Generator[Action, Any, "list[Message]"]
"""Yields actions, and returns what a single worker would have said."""


class Rank(Struct, eq=False):
    number: int
    worker: Worker
    reports: list[Report] = field(default_factory=list)
    log: str = ""
    asked_at: float | None = None
    """Set while it waits for an answer: before its case, and again before the case's teardown."""
    ended: messages.Ended | None = None
    has_died: bool = False
    """Whether its process ended before its case did, by no doing of ours and before any failure."""
    trouble_at: float | None = None
    """When we heard that it had stopped taking part."""
    skipped_at: float | None = None

    def add(self, report: Report, now: float) -> None:
        self.reports.append(report)
        if report.subtest is not None or report.is_strict_xpass or report.outcome == "passed":
            return
        if report.outcome == "failed" or report.xfail is not None:
            if self.trouble_at is None:
                self.trouble_at = now
        elif report.outcome == "skipped" and report.when != "teardown":
            self.skipped_at = now

    @property
    def is_over(self) -> bool:
        return self.ended is not None or self.worker.exit is not None

    @property
    def has_left_body(self) -> bool:
        return any(report.when != "setup" or report.outcome != "passed" for report in self.phases)

    @property
    def phases(self) -> list[Report]:
        return [report for report in self.reports if report.subtest is None]

    @property
    def failure(self) -> Report | None:
        failures = (report for report in self.reports if report.outcome == "failed")
        return next((report for report in failures if not report.is_strict_xpass), None)

    @property
    def skip(self) -> Report | None:
        return next((report for report in self.phases if report.outcome == "skipped"), None)

    @property
    def has_failed_by_itself(self) -> bool:
        failure = self.failure
        return self.has_died or (failure is not None and not is_echo(failure.message))

    @property
    def seconds(self) -> float:
        return sum(report.duration for report in self.phases)

    def describe(self) -> str:
        exit = self.worker.exit
        if exit and self.has_died:
            return exit.describe()
        if self.failure:
            return self.failure.message
        if skip := self.skip:
            return f"skipped: {skip.message}" if skip.xfail is None else "failed as expected"
        if self.has_left_body:
            return "passed"
        assert exit
        return "\n\n".join(["ended while it was still running", *exit.postmortem.evidence()])


class RankGroup:
    """The ranks of one case. What they say together is taken for the word of rank 0's worker.

    The ranks begin together, once all have asked for the case. Their reports are kept until each
    has ended or exited. One of them then leads: its reports, or its death, are the case's.

    A rank that leaves the test's body asks again, and is kept waiting a moment for the others. So
    rank 0 does not take the process group's store away from a slower rank, and a failure does not
    cause a second one that might be taken for the first.

    After a failure the others may wait in a collective for ever, and are ended. They may do the
    same after a skip, and the case is then an error. ``Limits`` has all these times.
    """

    def __init__(self, workers: Sequence[Worker], setup: Setup, clock: Clock) -> None:
        self._ranks = [Rank(number, worker) for number, worker in enumerate(workers)]
        self._keeps_all_logs = setup.keeps_all_logs
        self._clock = clock
        self._began_at: float | None = None
        self._trouble_at: float | None = None
        self._log_start: HookCall | None = None
        self._has_started = False
        self._has_verdict = False
        self._has_reported = False

    @property
    def is_running(self) -> bool:
        """From then on no rank may be shut down: all run the case, or none."""
        return self._began_at is not None

    def hear(self, worker: Worker, message: Message) -> Merged:
        assert worker.rank is not None
        said = self._note(self._ranks[worker.rank], message)
        yield from self.keep_together()
        if not self._has_verdict and all(rank.is_over for rank in self._ranks):
            self._has_verdict = True
            said += yield from self._joint_reports()
        if isinstance(message, ProcessExit) and all(rank.worker.exit for rank in self._ranks):
            said += self._joint_exit()
        return said

    def _note(self, rank: Rank, message: Message) -> list[Message]:
        now = self._clock.now
        if isinstance(message, messages.Started):
            return self._note_start(rank, message)
        if isinstance(message, HookCall):
            if message.name == LOG_START and self._log_start is None:
                self._log_start = message
                return [message]
            return [] if message.name in (LOG_START, LOG_FINISH) else [message]
        if isinstance(message, messages.FixtureTimed) and rank.number == 0:
            return [message]
        if isinstance(message, Report):
            rank.add(message, now)
        elif isinstance(message, messages.Ask):
            rank.asked_at = now
        elif isinstance(message, messages.Ended):
            rank.ended = message
        elif isinstance(message, ProcessExit) and not rank.ended and rank.trouble_at is None:
            was_ended_by_us = message.kind is ExitKind.DISMISSED or rank.worker.was_shut_down
            if not was_ended_by_us:
                rank.has_died = True
                rank.trouble_at = now
        return []

    def _note_start(self, rank: Rank, started: messages.Started) -> list[Message]:
        said: list[Message] = [] if self._has_started else [started]
        self._has_started = True
        if started.log:
            rank.log = started.log
            said.append(messages.Logging(self._logs))
        return said

    @property
    def _logs(self) -> list[str]:
        return [rank.log for rank in self._ranks if rank.log]

    def logs_by_writer(self) -> list[tuple[Worker, Sequence[str]]]:
        return [(rank.worker, [rank.log]) for rank in self._ranks if rank.log]

    # ---- Keeping the ranks together ----

    def keep_together(self) -> Steps:
        ranks = self._ranks
        if self._trouble_at is None and any(rank.trouble_at is not None for rank in ranks):
            self._trouble_at = self._clock.now
        if self.is_running:
            yield from self._end_those_left_waiting()
            yield from self._let_tear_down()
        elif self._trouble_at is not None:
            yield from _dismiss(ranks)
        elif all(rank.asked_at is not None and not rank.worker.was_shut_down for rank in ranks):
            self._began_at = self._clock.now
            for rank in ranks:
                yield from _answer(rank)

    def _end_those_left_waiting(self) -> Steps:
        unfinished = [rank for rank in self._ranks if not rank.is_over]
        if self._trouble_at is None:
            yield from self._end_after_skip(unfinished)
            return
        waited = self._clock.now - self._trouble_at
        if not any(rank.has_failed_by_itself for rank in self._ranks):
            waited -= Limits.ranks_show_a_cause
        if waited > Limits.ranks_catch_up + Limits.ranks_tear_down:
            yield from _dismiss(unfinished)
        elif waited > Limits.ranks_catch_up:
            yield from _dismiss([rank for rank in unfinished if not rank.has_left_body])

    def _end_after_skip(self, unfinished: Sequence[Rank]) -> Steps:
        """A rank may wait for one that has skipped, in the test's body or in a teardown."""
        skipper = self._first_to_skip()
        waiting = [rank for rank in unfinished if rank.skipped_at is None]
        if skipper is None or skipper.skipped_at is None or not waiting:
            return
        limit = Limits.ranks_agree
        if all(rank.has_left_body for rank in waiting):
            limit += Limits.ranks_tear_down
        if self._clock.now > skipper.skipped_at + limit:
            _blame_skip(skipper, waiting, f"had not finished {limit:g} s later")
            self._trouble_at = self._clock.now
            yield from _dismiss(unfinished)

    def _let_tear_down(self) -> Steps:
        is_any_in_body = any(not (rank.is_over or rank.has_left_body) for rank in self._ranks)
        for rank in self._ranks:
            if rank.asked_at is None:
                continue
            if not is_any_in_body or self._clock.now > rank.asked_at + Limits.ranks_catch_up:
                yield from _answer(rank)

    def _first_to_skip(self) -> Rank | None:
        times = {rank: rank.skipped_at for rank in self._ranks if rank.skipped_at is not None}
        return min(times, key=times.__getitem__, default=None)

    # ---- One verdict ----

    def _leader(self) -> Rank | None:
        """None if the ranks were ended before any had a result."""
        results = [self._result_of(rank) for rank in self._ranks]
        has_trouble = any(rank.trouble_at is not None or rank.failure for rank in self._ranks)
        if not has_trouble and not all(rank.ended for rank in self._ranks):
            return None
        return self._ranks[leading_rank(result for result in results if result)]

    def _result_of(self, rank: Rank) -> RankResult | None:
        exit = rank.worker.exit
        if rank.has_died and exit:
            failed_at = rank.trouble_at
            if exit.postmortem.timed_out:  # they all ran out of time together, so the lowest leads
                failed_at = self._first_trouble_among(_has_timed_out)
            return RankResult(rank.number, exit.postmortem.result, failed_at=failed_at)
        if failure := rank.failure:
            return RankResult(rank.number, "fail", failure.message, self._time_of(rank))
        if rank.trouble_at is not None:
            return RankResult(rank.number, "xfail")
        if not rank.ended:
            return None
        has_run = any(each.when == "call" and each.outcome != "skipped" for each in rank.reports)
        return RankResult(rank.number, "pass" if has_run else "skip")

    def _time_of(self, failed: Rank) -> float:
        """On our clock. A report takes a while to write, so its host's clock orders them better."""
        assert failed.failure
        stop = failed.failure.stop
        neighbours = [rank for rank in self._ranks if rank.worker.host == failed.worker.host]
        own = [rank for rank in neighbours if _has_own_failure(rank)]
        first_stop = min((rank.failure.stop for rank in own if rank.failure), default=stop)
        return self._first_trouble_among(own.__contains__) + stop - first_stop

    def _first_trouble_among(self, is_chosen: Callable[[Rank], bool]) -> float:
        times = (rank.trouble_at for rank in self._ranks if is_chosen(rank))
        return min((time for time in times if time is not None), default=self._clock.now)

    def _joint_reports(self) -> Merged:
        """Nothing if a death decides the case, which the joint exit will tell."""
        self._blame_skip_for_lost_peers()
        leader = self._leader()
        if leader is None or leader.has_died or self._log_start is None:
            return []
        assert self._began_at is not None
        seconds = self._clock.now - self._began_at
        longest = max(rank.seconds if rank.ended else seconds for rank in self._ranks)
        others = [rank for rank in self._ranks if rank is not leader]
        joined: RanksJoined = yield JoinRanks(
            leader=leader.number,
            reports={rank.number: rank.reports for rank in self._ranks},
            extra_seconds=longest - leader.seconds,
            accounts=_accounts_of(others) if leader.failure else (),
            cut_short=[rank.number for rank in others if not rank.has_left_body],
        )
        has_failed = any(report.has_failed for report in joined.reports)
        if not (self._keeps_all_logs or has_failed):
            yield from starmap(RemoveLogs, self.logs_by_writer())
        peak = max((rank.ended.peak_memory or 0 for rank in self._ranks if rank.ended), default=0)
        self._has_reported = True
        log_finish = HookCall(LOG_FINISH, self._log_start.arguments)
        return [*joined.reports, log_finish, messages.Ended(seconds, peak or None)]

    def _blame_skip_for_lost_peers(self) -> None:
        """Some backends notice that a rank has skipped and gone. Their error hides the cause."""
        skipper = self._first_to_skip()
        abandoned = [rank for rank in self._ranks if rank.failure and rank.skipped_at is None]
        if skipper and abandoned and not any(rank.has_failed_by_itself for rank in self._ranks):
            _blame_skip(skipper, abandoned, "lost the connection to it")

    def _joint_exit(self) -> list[Message]:
        exits = {rank: rank.worker.exit for rank in self._ranks if rank.worker.exit}
        leader = self._leader() if self._has_started and not self._has_reported else None
        if leader:
            others = _accounts_of([rank for rank in self._ranks if rank is not leader])
            exit = exits[leader]._replace(
                heading=f"rank {leader.number}: ",
                appendix=tuple(f"{who}: {what}" for who, what in others),
            )
        else:
            # A rank that we have ended says nothing of the run.
            own_ends = [
                exit
                for rank, exit in exits.items()
                if rank.has_died or (rank.ended and exit.finishing)
            ]
            exit = min(own_ends or exits.values(), key=lambda exit: exit.postmortem.is_clean)
        return [exit.finishing, exit] if exit.finishing else [exit]


def _has_timed_out(rank: Rank) -> bool:
    return rank.has_died and rank.worker.exit is not None and rank.worker.exit.postmortem.timed_out


def _has_own_failure(rank: Rank) -> bool:
    return rank.has_failed_by_itself and not rank.has_died


def _answer(rank: Rank) -> Steps:
    rank.asked_at = None
    return rank.worker.answer_ask()


def _dismiss(ranks: Sequence[Rank]) -> Steps:
    for rank in ranks:
        yield from rank.worker.dismiss()


def _blame_skip(skipper: Rank, waiting: Sequence[Rank], their_fate: str) -> None:
    """Turn a rank's skip into an error in its setup, which makes it the leader."""
    skip = skipper.skip
    assert skip
    others = name_ranks(rank.number for rank in waiting)
    error = replace(skip, when="setup").as_failure(
        f"the ranks disagreed: this one skipped ({skip.message}), and {others} did not, "
        f"and {their_fate}. Skip on all ranks, or on none"
    )
    teardowns = [report for report in skipper.reports if report.when == "teardown"]
    skipper.reports = [error, *teardowns]
    skipper.trouble_at = skipper.skipped_at


def _accounts_of(ranks: Sequence[Rank]) -> list[tuple[str, str]]:
    """Who, and what became of them. Ranks that wait in one collective have one stack."""
    numbers_by_account = defaultdict(list)
    for rank in ranks:
        numbers_by_account[rank.describe()].append(rank.number)
    return [(name_ranks(numbers), account) for account, numbers in numbers_by_account.items()]

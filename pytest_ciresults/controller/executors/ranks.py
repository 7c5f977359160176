"""The ranks executor: a fresh process for each device, which run one case together."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Callable

from ...compat.xdist import Node, Relayed
from ...devices import ports
from ...devices.rank_variables import names_in_environment, variables_of_rank
from ...protocol import messages
from ...protocol.logs import remove_logs
from ...protocol.worker_config import Address
from ...recording.execution import has_failed
from ...util.clock import now
from ..worker_pool import Fleet
from ..workers import ExecutorEvent, Gone, Worker
from .base import Executor
from .fresh import FreshExecutor
from .rank_outcomes import (
    Outcome,
    as_one_death,
    as_one_report_list,
    blame_skip,
    blame_skip_for_lost_peers,
    first_to_skip,
    leader_of,
)

TIME_TO_CATCH_UP = 2.0  # for the other ranks, once one has left the test's body
TIME_TO_SHOW_A_CAUSE = (
    10.0  # on top, after an xfail or a lost connection: another rank may yet fail for real
)
TIME_TO_TEAR_DOWN = 10.0  # after a failure, when a teardown may wait for a rank that is gone
TIME_TO_AGREE = (
    10.0  # for the other ranks to skip too, or to leave the test's body, once one has skipped
)


class _Rank(FreshExecutor):
    outcome: Outcome
    asked_at: float | None = None
    """Set while it waits for an answer: before its case, and again before the case's teardown."""

    def _on_ask(self) -> None:
        self.asked_at = now()
        self._tell(self, messages.Ask(after_failure=False))

    def answer(self) -> None:
        if self.asked_at is not None:
            self.asked_at = None
            super()._on_ask()


class RanksExecutor(Executor):
    """All ranks begin together, and their reports are held until the verdict is known.

    A rank that leaves the test's body waits a moment for the others. So rank 0 does not take the process group's
    store away from a slower rank, and a failure does not cause a second one that might be taken for the first.
    After a failure the others may wait in a collective for ever, and are ended. They may do the same after a skip,
    and the case is then an error.
    """

    def __init__(
        self,
        fleet: Fleet,
        tell: Callable[[Executor, ExecutorEvent], None],
        slot: int,
        devices: Sequence[str],
        cases: Mapping[int, Address],
        caller: tuple[Executor, messages.RunFresh] | None = None,
    ) -> None:
        super().__init__(fleet, tell)
        (address,) = cases.values()
        self.caller, self.unbegun = caller, dict(cases)
        size = min(address.ranks, len(devices) or 1)
        self._ranks = [
            _Rank(fleet, self._hear, slot, devices, cases, caller, sees_all=True)
            for _ in range(size)
        ]
        self.worker = self._ranks[0].worker
        self._ports = self.worker.host.run(ports.reserve, 2) or (0, 0)
        inherited = self._inherited_variables(slot)
        for number, rank in enumerate(self._ranks):
            rank.outcome = Outcome(number)
            self._assign(rank.worker, number, size, inherited)
        self._are_running = self._has_verdict = False
        self._trouble_at: float | None = None
        self._began_at = 0.0
        self._logstart: Relayed | None = None

    def _inherited_variables(self, slot: int) -> set[str]:
        """The names of those that a rank would start with: its host's, those of ``--tx``, and its caller's."""
        names = set(self.worker.host.run(names_in_environment) or ())
        if spec := self._fleet.slots.specs[slot]:
            names.update(spec.env)
        if self.caller:
            environment = self.caller[1].environment
            names.update(environment)
            names.difference_update(name for name, value in environment.items() if value is None)
        return names

    def _assign(self, worker: Worker, rank: int, size: int, inherited: Collection[str]) -> None:
        master_port, own_port = self._ports
        worker.briefing = worker.briefing._replace(rank=rank, port=own_port)
        pool, devices = worker.host.facts.pool, worker.briefing.devices
        variables = variables_of_rank(rank, size, master_port, inherited)
        worker.variables = {**variables, **pool.variables_of_rank(devices, rank)}

    @property
    def node(self) -> Node:
        return self._ranks[0].node

    @property
    def workers(self) -> list[Worker]:
        return [rank.worker for rank in self._ranks]

    def start(self) -> None:
        self._fleet.inbox.tickers.append(self._go_on)
        for rank in self._ranks:
            rank.start()

    def send_away(self) -> None:
        self.was_sent_away = True
        for rank in () if self._are_running else self._ranks:  # all run the case, or none
            rank.send_away()

    def _hear(self, rank: Executor, event: ExecutorEvent) -> None:
        assert isinstance(rank, _Rank)
        outcome = rank.outcome
        if isinstance(event, messages.Started):
            if self.unbegun.pop(event.case, None):
                self.worker.heard_at = rank.worker.heard_at
                self._tell(self, event)
            if event.log:
                rank.logs = [event.log]
                self._tell(
                    self, messages.Logging([path for each in self._ranks for path in each.logs])
                )
        elif isinstance(event, Relayed):
            self._on_relayed(outcome, event)
        elif isinstance(event, messages.Ended):
            outcome.ended = event
        elif isinstance(event, messages.Finishing):
            outcome.finishing = event
        elif isinstance(event, Gone):
            outcome.note_end(event, was_ended_by_us=rank.worker.leave_by is not None)
        elif isinstance(event, messages.FixtureTimed) and outcome.rank == 0:
            self._tell(self, event)
        self._go_on()

    def _on_relayed(self, outcome: Outcome, event: Relayed) -> None:
        if event.hook == "pytest_runtest_logreport":
            outcome.add(event.arguments["report"])
        elif event.hook == "pytest_runtest_logstart":
            if self._logstart is None:
                self._logstart = event
                self._tell(self, event)
        elif event.hook != "pytest_runtest_logfinish":
            self._tell(self, event)

    def _go_on(self) -> None:
        outcomes = [rank.outcome for rank in self._ranks]
        if self._trouble_at is None and any(each.trouble_at is not None for each in outcomes):
            self._trouble_at = now()
        if self._are_running:
            self._let_leave()
        elif self._trouble_at is not None:
            self._dismiss(self._ranks)
        elif not self.was_sent_away and all(rank.asked_at is not None for rank in self._ranks):
            self._are_running, self._began_at = True, now()
            for rank in self._ranks:
                rank.answer()
        if not self._has_verdict and all(each.ended or each.gone for each in outcomes):
            self._has_verdict = True
            self._report(outcomes)
        if all(each.gone for each in outcomes):
            self._finish(outcomes)

    def _let_leave(self) -> None:
        unfinished = [rank for rank in self._ranks if not (rank.outcome.ended or rank.outcome.gone)]
        in_body = [rank for rank in unfinished if not rank.outcome.has_left_body]
        if self._trouble_at is not None:
            is_certain = any(rank.outcome.has_failed_by_itself for rank in self._ranks)
            waited = now() - self._trouble_at - (0.0 if is_certain else TIME_TO_SHOW_A_CAUSE)
            if waited > TIME_TO_CATCH_UP:
                self._dismiss(
                    unfinished if waited > TIME_TO_CATCH_UP + TIME_TO_TEAR_DOWN else in_body
                )
        else:
            self._end_if_left_waiting(unfinished)
        for rank in self._ranks:
            if rank.asked_at is not None and (
                not in_body or now() > rank.asked_at + TIME_TO_CATCH_UP
            ):
                rank.answer()

    def _end_if_left_waiting(self, unfinished: Sequence[_Rank]) -> None:
        """A rank that has not skipped may wait for one that has, in the test's body or in a fixture's teardown."""
        skipper = first_to_skip([rank.outcome for rank in self._ranks])
        waiting = [rank.outcome for rank in unfinished if rank.outcome.skipped_at is None]
        if skipper is None or skipper.skipped_at is None or not waiting:
            return
        are_tearing_down = all(each.has_left_body for each in waiting)
        limit = TIME_TO_AGREE + (TIME_TO_TEAR_DOWN if are_tearing_down else 0.0)
        if now() > skipper.skipped_at + limit:
            blame_skip(skipper, waiting, f"had not finished {limit:g} s later")
            self._trouble_at = now()
            self._dismiss(unfinished)

    def _dismiss(self, ranks: Sequence[_Rank]) -> None:
        for rank in ranks:
            if not rank.outcome.gone:
                self._fleet.dismiss(rank.worker)

    def _report(self, outcomes: Sequence[Outcome]) -> None:
        """Unless a death decides the case, which ``Gone`` will tell."""
        blame_skip_for_lost_peers(outcomes)
        leader = leader_of(outcomes)
        if leader is None or leader.has_died or self._logstart is None:
            return
        seconds = now() - self._began_at
        reports = list(as_one_report_list(leader, outcomes, seconds))
        if (
            self.logs
            and self.worker.briefing.settings.get("ci_logs_keep") != "all"
            and not any(map(has_failed, reports))
        ):
            self.worker.host.run(remove_logs, self.logs)
        for report in reports:
            self._tell(self, Relayed("pytest_runtest_logreport", {"report": report}))
        self._tell(self, self._logstart._replace(hook="pytest_runtest_logfinish"))
        self.worker.heard_at = max(rank.worker.heard_at for rank in self._ranks)
        self._tell(
            self,
            messages.Ended(
                seconds,
                max((each.ended.peak_memory or 0 for each in outcomes if each.ended), default=0)
                or None,
            ),
        )

    def _finish(self, outcomes: Sequence[Outcome]) -> None:
        with suppress(ValueError):  # the run's end has cleared the list
            self._fleet.inbox.tickers.remove(self._go_on)
        self.worker.host.run(ports.release, self._ports)
        speaker, gone = as_one_death(outcomes, in_case=self.running is not None)
        self.worker = self._ranks[speaker.rank].worker
        if speaker.finishing:
            self._tell(self, speaker.finishing)
        self._tell(self, gone)

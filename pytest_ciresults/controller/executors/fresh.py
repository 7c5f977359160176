"""The fresh executor: a new process that collects only the files of its cases, runs them, and exits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Callable

from ...compat.xdist import Node, Relayed
from ...protocol import messages
from ...protocol.worker_config import Address
from ...util.clock import now, wall_time
from ..worker_pool import Fleet
from ..workers import ExecutorEvent, Gone, Worker
from .base import Executor


class FreshExecutor(Executor):
    """``cases`` has an address for each position in the run's collection.

    With a ``caller``, the process stands in for a warm worker that has begun the case and waits. Its
    start-up then counts as the case's setup, since the device is taken meanwhile.

    With ``sees_all``, no other process could show its cases more devices.
    """

    def __init__(
        self,
        fleet: Fleet,
        tell: Callable[[Executor, ExecutorEvent], None],
        slot: int,
        devices: Sequence[str],
        cases: Mapping[int, Address],
        caller: tuple[Executor, messages.RunFresh] | None = None,
        sees_all: bool = False,
    ) -> None:
        super().__init__(fleet, tell)
        self.caller = caller
        self.unbegun = {case: address for case, address in cases.items() if not address.is_prelude}
        self._has_begun = self._in_prelude = False
        self._positions = list(cases)
        self._has_asked = False
        self._startup = 0.0
        told = {"view": "own"} if sees_all else {}
        only = tuple(cases.values())
        self.worker = fleet.new_worker(
            slot, self._receive, devices=tuple(devices), only=only, asks=True, **told
        )

    @property
    def node(self) -> Node:
        return self.caller[0].node if self.caller else self.worker.node

    def start(self) -> None:
        self._fleet.start(self.worker, self.caller and (self.caller[0].worker, self.caller[1]))

    def _receive(self, worker: Worker, event: ExecutorEvent) -> None:
        if isinstance(event, messages.Ask):
            self._on_ask()
        elif isinstance(event, messages.Started):
            self._in_prelude = self._positions[event.case] not in self.unbegun
            if not self._in_prelude:
                self._begin(event._replace(case=self._positions[event.case]))
        elif self._in_prelude and not isinstance(event, (Gone, messages.Finishing)):
            self._in_prelude = not isinstance(event, messages.Ended)
        elif isinstance(event, Relayed):
            self._relay(event)
        elif isinstance(event, Gone):
            self._blame_first_case(event)
            self._tell(self, event)
        elif not isinstance(
            event, (messages.Collected, messages.NotCollected)
        ):  # the run has its collection
            self._tell(self, event)

    def _on_ask(self) -> None:
        everything = messages.RunCases(range(len(self._positions)), with_tickets=False)
        self.worker.send(
            messages.Leave() if self._has_asked or self.worker.leave_by is not None else everything
        )
        self._has_asked = True

    def _begin(self, started: messages.Started) -> None:
        del self.unbegun[started.case]
        self._has_begun = True
        self._startup = now() - self.worker.started_at if self.caller else 0.0
        self._tell(self, started)

    def _relay(self, event: Relayed) -> None:
        arguments = event.arguments
        if event.hook == "pytest_collectreport" or arguments.get("when", "runtest") != "runtest":
            return  # a warm worker has told of the same file already
        if self._startup and "report" in arguments:
            arguments["report"].duration += self._startup
            self._startup = 0.0
        self._tell(self, event)

    def _blame_first_case(self, gone: Gone) -> None:
        """A process that dies while it starts would do so again, so its first case gets the crash."""
        was_wanted = self.worker.leave_by is None and (self.caller or not gone.unreachable)
        if not self._has_begun and was_wanted:
            case, address = next(iter(self.unbegun.items()))
            self.worker.heard_at = wall_time() - (now() - self.worker.started_at)
            self._begin(
                messages.Started(
                    case,
                    address.nodeid,
                    address.path,
                    None,
                    address.level,
                    (),
                    address.retries,
                    address.quarantined,
                )
            )
            location = (address.path, None, address.nodeid.partition("::")[2])
            self._tell(
                self,
                Relayed(
                    "pytest_runtest_logstart", {"nodeid": address.nodeid, "location": location}
                ),
            )

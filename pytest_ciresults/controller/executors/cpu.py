"""The executor of ``--ci-cpu-workers``: a warm worker that sees no device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable

from ...protocol import messages
from ..numbering import Numbering
from ..worker_pool import Fleet
from ..workers import ExecutorEvent, Worker
from .base import Executor
from .warm import WarmExecutor


class CpuExecutor(WarmExecutor):
    """Without a device, a suite may collect other cases, or fail to. The run's own collection stays what it is."""

    is_optional = True

    def __init__(
        self,
        fleet: Fleet,
        tell: Callable[[Executor, ExecutorEvent], None],
        slot: int,
        collection: messages.Collected,
        lacks: Callable[[Sequence[int]], None],
        tells_failures: bool,
    ) -> None:
        """``lacks`` is told the cases of the run's ``collection`` that the worker has not, or would mark otherwise."""
        super().__init__(fleet, tell, slot, asks=True, tells_failures=tells_failures)
        self._collection = collection
        self._lacks = lacks

    def _receive(self, worker: Worker, event: ExecutorEvent) -> None:
        if isinstance(event, messages.Collected):
            runs = self._collection
            self.numbering = Numbering.between(event.nodeids, runs.nodeids)
            alike = {
                case
                for own, case in self.numbering.to_run.items()
                if event.marks.get(own) == runs.marks.get(case)
            }
            self._lacks([case for case in range(len(runs.nodeids)) if case not in alike])
        elif isinstance(event, messages.Started):
            assert self.numbering
            self._tell(self, event._replace(case=self.numbering.to_run[event.case]))
        else:
            super()._receive(worker, event)

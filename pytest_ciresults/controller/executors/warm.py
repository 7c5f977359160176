"""The warm executor: a worker that has collected the whole suite, and runs case after case."""

from __future__ import annotations

from typing import Any, Callable

from ...protocol.messages import Collected, NotCollected
from ..worker_pool import Fleet
from ..workers import ExecutorEvent, Worker
from .base import Executor


class WarmExecutor(Executor):
    has_collected = False

    def __init__(
        self, fleet: Fleet, tell: Callable[[Executor, ExecutorEvent], None], slot: int, **told: Any
    ) -> None:
        super().__init__(fleet, tell)
        self.worker = fleet.new_worker(slot, self._receive, **told)

    def start(self) -> None:
        self._fleet.start(self.worker)

    def _receive(self, worker: Worker, event: ExecutorEvent) -> None:
        self.has_collected |= isinstance(event, Collected)
        is_of_collection = (
            isinstance(event, NotCollected) or getattr(event, "hook", "") == "pytest_collectreport"
        )
        if not (self.is_optional and is_of_collection):
            self._tell(self, event)

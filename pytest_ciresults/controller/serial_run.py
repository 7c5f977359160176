"""A run without workers: the main process is its own warm worker, and a message is a function call."""

from __future__ import annotations

from collections import deque

from ..protocol.messages import FromWorker, ToWorker
from ..protocol.worker_config import WorkerConfig
from ..util.clock import wall_time
from .dispatcher import Dispatcher
from .executors.warm import WarmExecutor


class InProcessLink:
    told_to_leave = False

    def __init__(self, dispatcher: Dispatcher, devices: tuple[str, ...]) -> None:
        self._fleet = dispatcher.fleet
        self._worker = WarmExecutor(self._fleet, dispatcher.handle, slot=0, devices=devices).worker
        self._answers: deque[ToWorker] = deque()
        self._worker.answers = self._answers

    @property
    def briefing(self) -> WorkerConfig:
        return self._worker.briefing

    def send(self, message: FromWorker) -> None:
        self._fleet.deliver(self._worker, message, wall_time())

    def receive(self) -> ToWorker:
        self._fleet.inbox.run_until(lambda: self._answers)
        return self._answers.popleft()

    def wait_for_receipt(self) -> None:
        """The dispatcher has a message by the time that ``send`` returns."""

    def take_ticket(self) -> bool:
        """Nobody can take a case away from the main process."""
        return True

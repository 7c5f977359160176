"""A run without workers: the main process is its own worker, and a message is a function call."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from ...forkserver.libraries import LibraryWatch
from ...protocol import messages
from ...protocol.worker_config import Connection, Role
from ...util.clock import wall_time
from ..cluster import Cluster
from ..event_queue import EventQueue
from ..state import actions, events
from ..state.workers import OF_THE_PROCESS, Worker, new_worker
from .base import Driver, RunParts

if TYPE_CHECKING:
    from ...compat.xdist import Node


class SerialDriver(Driver):
    """pytest's own loop runs the cases. Ours runs only while a one-shot worker has a case."""

    def __init__(self, parts: RunParts) -> None:
        assert parts.launch.local
        cluster = Cluster(parts.config, parts.launch, [(parts.launch.local, None)])
        super().__init__(parts, cluster, EventQueue(), parts.run)
        devices = parts.launch.own_devices
        self._worker = new_worker(self.state.setup, Role.MAIN, 0, devices, name="main")
        self._answers: deque[messages.ToWorker] = deque()
        self.handle(events.Joined(self._worker))

    def connection(self) -> Connection:
        config = self.starter.config_of(self._worker, None)
        return Connection(config, _InProcessLink(self), libraries=LibraryWatch().stop)

    def worker_behind(self, node: Node) -> Worker | None:
        return self._worker if node is None else None

    def send(self, action: actions.Send) -> None:
        if action.worker is self._worker:
            self._answers.append(action.message)
        else:
            super().send(action)

    def hear(self, message: messages.FromWorker) -> None:
        if type(message) in OF_THE_PROCESS:
            self.starter.note(self._worker, None, message)
        self.handle(events.Heard(self._worker, message, wall_time()))

    def wait_for_answer(self) -> messages.ToWorker:
        self.run_until(lambda: self._answers)
        return self._answers.popleft()


class _InProcessLink:
    told_to_shut_down = False

    def __init__(self, driver: SerialDriver) -> None:
        self._driver = driver

    def send(self, message: messages.FromWorker) -> None:
        self._driver.hear(message)

    def receive(self) -> messages.ToWorker:
        return self._driver.wait_for_answer()

    def wait_for_receipt(self) -> None:
        """The state machine has a message by the time that ``send`` returns."""

    def take_ticket(self) -> bool:
        """Nobody can take a case away from the main process."""
        return True

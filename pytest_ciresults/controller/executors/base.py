"""What the dispatcher expects of an executor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Callable

from ...compat.xdist import Node
from ...planning.jobs import Device
from ...protocol.messages import Leave, RunFresh, Started
from ...protocol.worker_config import Address
from ...util.clock import now
from ..numbering import Numbering
from ..worker_pool import Fleet
from ..workers import ExecutorEvent, State, Worker

TIME_TO_GIVE_UP = (
    2.0  # for a worker that is no longer needed to finish starting, and so leave in good order
)


class Executor(ABC):
    """Starts one or more processes, hears all that they say, and tells the dispatcher what concerns the run.

    To the dispatcher it must look like one worker: ``Started``, the relayed reports and ``Ended`` for each
    case, and ``Gone`` once nothing of it is left on its devices. ``Gone`` in the middle of a case is a crash.
    """

    worker: Worker
    """The process whose host, devices and name go into the rows."""
    caller: tuple[Executor, RunFresh] | None = None
    """The warm executor that this one stands in for, and its request."""

    is_optional = False
    """Whether the run can do without its worker, so that a failure to start or to collect is no failure of the run."""
    numbering: Numbering | None = None
    """Set where its worker counts the cases otherwise than the run."""

    def __init__(self, fleet: Fleet, tell: Callable[[Executor, ExecutorEvent], None]) -> None:
        self._fleet = fleet
        self._tell = tell
        self.unbegun: dict[int, Address] = {}
        """The cases that it was started for and has not begun. If it dies, the planner gets them back."""
        self.was_sent_away = False
        # The dispatcher keeps the rest.
        self.running: Started | None = None
        self.latest: Started | None = None
        self.saw_failure = False
        self.logs: Sequence[str] = ()
        """Of the attempt under way, as its host names them."""

    @property
    def node(self) -> Node:
        """What the reports of its cases carry as their ``node``."""
        return self.worker.node

    @property
    def devices(self) -> list[Device]:
        """As the planner names them."""
        host, own = self._fleet.slots[self.worker.slot].device
        return [(host, name) for name in self.worker.briefing.devices or (own,)]

    @property
    def owner(self) -> Executor:
        """The executor that began its case: its caller, or else itself."""
        return self.caller[0] if self.caller else self

    @property
    def workers(self) -> list[Worker]:
        """All its processes."""
        return [self.worker]

    @abstractmethod
    def start(self) -> None: ...

    def send_away(self) -> None:
        """Let the running case end, and begin no more."""
        self.was_sent_away = True
        if self.worker.state is State.STARTING:
            self.worker.leave_by = now() + TIME_TO_GIVE_UP
        self.worker.send(Leave())

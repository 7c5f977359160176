"""What the controller knows of one worker process.

A worker is in one of four states, and each has a clock:

STARTING  until it has collected. The limit follows from how long other workers took. The first workers
          have none, as nothing tells how long the user's collection should take.
WORKING   its watchdog keeps the clocks of its cases, of the time between them, and of its finish.
DOWN      its pytest has ended, and it has been dismissed. ``compat.execnet.dismiss`` has a limit.
GONE      its process has ended, and how is known.
"""

from __future__ import annotations

import pickle
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Callable, NamedTuple, Union

from ..compat import execnet
from ..compat.xdist import Node, Relayed
from ..protocol.messages import PICKLE_PROTOCOL, Finishing, FromWorker, Placed, ToWorker
from ..protocol.worker_config import WorkerConfig
from ..util.clock import now
from ..util.environment import Variables
from .hosts import HostLink
from .postmortem import Postmortem


class State(Enum):
    STARTING = auto()
    WORKING = auto()
    DOWN = auto()
    GONE = auto()


class Gone(NamedTuple):
    postmortem: Postmortem
    unreachable: bool = False
    """True if the worker never started, because its host cannot be reached."""


ExecutorEvent = Union[FromWorker, Relayed, Gone]


@dataclass(eq=False)
class Worker:
    slot: int
    host: HostLink
    briefing: WorkerConfig
    receive: Callable[[Worker, ExecutorEvent], None]
    """Its executor's method. It is called in the main thread."""
    placed: Placed
    name: str = "main"
    state: State = State.STARTING
    started_at: float = field(default_factory=now)
    launched_at: float = field(default_factory=now)
    """Later than ``started_at`` if it had to wait for a template."""
    variables: Variables = field(default_factory=dict)
    """What its executor sets in its environment."""
    heard_at: float = 0.0
    """When its latest message arrived. The main thread may be seconds behind."""
    finishing: Finishing | None = None
    leave_by: float | None = None
    """Set if it is no longer needed, and should not be waited for while it starts."""
    overdue: float = 0.0
    error: str = ""
    gateway: execnet.Gateway = None
    node: Node = None
    channel: execnet.Channel = None
    scratch: str = ""
    number: int | None = None
    """That of ``PYTEST_XDIST_WORKER``. Unlike the name, it passes to another process once this one is gone."""

    answers: deque[ToWorker] | None = None
    """Where the main process is its own worker, messages go here."""

    def send(self, message: ToWorker) -> None:
        if self.answers is not None:
            self.answers.append(message)
        elif self.channel is not None:
            with suppress(OSError):  # its death is next in the inbox
                self.channel.send(pickle.dumps(message, PICKLE_PROTOCOL))

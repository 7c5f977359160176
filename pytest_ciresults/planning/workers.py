"""The state of each slot, and of the warm worker in it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum, auto

from ..results.records import NO_DEVICE
from . import events
from .allocation import Allocation
from .jobs import Device, Slot
from .workload import Workload


def is_cpu(device: Device) -> bool:
    """Whether it stands for the workers of a host that see no device."""
    return device[1] == NO_DEVICE


class SlotState(IntEnum):
    VACANT = auto()
    """It has no worker."""
    STARTING = auto()
    """Its worker has not asked for cases yet."""
    ASKING = auto()
    """Its worker waits for an answer."""
    WORKING = auto()
    LEAVING = auto()
    """Its worker has been told to shut down, and has not exited yet."""
    CLOSED = auto()
    """No worker can be started there any more."""


class Workers:
    """What the planner knows of the warm workers. A worker is named by the position of its slot.

    A slot goes round these states. A worker can also be shut down while it starts or works, and it
    can crash at any time::

        VACANT -> STARTING -> ASKING <-> WORKING
           ^                    |
           +----- LEAVING <-----+

    Attributes:
        states: By slot.
        in_state: The slots that are in each state.
        loads: By slot, from a worker's first answer until it exits.
        pending_loads: The loads that have cases which their worker has not begun.
        must_leave: The workers that get no more cases, and are shut down when they next ask.
        can_wait: The workers whose last question came outside a teardown.
    """

    def __init__(self, slots: Sequence[Slot], allocation: Allocation) -> None:
        self._slots = slots
        self._allocation = allocation
        self.states = [SlotState.VACANT] * len(slots)
        self.in_state: dict[SlotState, set[int]] = {state: set() for state in SlotState}
        self.in_state[SlotState.VACANT].update(range(len(slots)))
        self.loads: dict[int, Workload] = {}
        self.pending_loads: dict[int, Workload] = {}
        self.must_leave: set[int] = set()
        self.can_wait: set[int] = set()

    def set_state(self, slot: int, state: SlotState) -> None:
        self.in_state[self.states[slot]].remove(slot)
        self.in_state[state].add(slot)
        self.states[slot] = state

    def start(self, slot: int) -> events.StartWorker:
        self._allocation.enter([self._slots[slot].device])
        self.set_state(slot, SlotState.STARTING)
        return events.StartWorker(slot)

    def shut_down(self, slot: int) -> events.Shutdown:
        self.set_state(slot, SlotState.LEAVING)
        return events.Shutdown(slot)

    def remove(self, slot: int, replaceable: bool) -> None:
        """Forget a worker whose process has ended."""
        self.loads.pop(slot, None)
        self.must_leave.discard(slot)
        self._allocation.leave([self._slots[slot].device])
        self.set_state(slot, SlotState.VACANT if replaceable else SlotState.CLOSED)

    def active(self) -> list[int]:
        """The slots whose worker has not been told to shut down."""
        wanted = (SlotState.STARTING, SlotState.ASKING, SlotState.WORKING)
        return [slot for slot, state in enumerate(self.states) if state in wanted]

    def may_get_cases(self, slot: int) -> bool:
        return slot not in self.must_leave and self._allocation.is_open(self._slots[slot].device)

    def is_running(self, group: str) -> bool:
        return any(self.loads[slot].group == group for slot in self.in_state[SlotState.WORKING])

    def usable_devices(self, with_cpu: bool = False) -> set[Device]:
        """The devices that are not retired, and on which a worker runs or can be started."""
        usable = set()
        for slot, state in zip(self._slots, self.states):
            if state is SlotState.CLOSED or self._allocation.is_retired(slot.device):
                continue
            if with_cpu or not is_cpu(slot.device):
                usable.add(slot.device)
        return usable

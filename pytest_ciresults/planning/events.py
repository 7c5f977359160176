"""What the planner is told, and what it answers. Slots and cases are named by their positions."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, Union

from .jobs import Device, Fixture, Job, NextAttempt


class HostDevices(NamedTuple):
    host: int
    names: tuple[str, ...]

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple((self.host, name) for name in self.names)


class Reservation(NamedTuple):
    """Devices that are set aside for fresh processes, and the cases that those will run."""

    cases: tuple[int, ...]
    """Empty for the process of the all-devices collection."""
    parts: tuple[HostDevices, ...]
    """There are several only for a case whose ranks span hosts. Each is then a whole host."""
    sees_all: bool = False
    """Whether no other reservation could have more devices."""

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(device for part in self.parts for device in part.devices)


# ---- Events ----


class Tick(NamedTuple):
    """Time has passed."""


class Planned(NamedTuple):
    """The cases are known."""

    jobs: Sequence[Job]
    fixtures: Sequence[Fixture] = ()
    startup: float = 0.0
    """The seconds that a new worker needs before it can run a case."""
    deadline: float | None = None
    held: Collection[int] = frozenset()
    """The cases that no warm worker may get before ``Revised``."""
    may_retire_devices: bool = False
    given: Mapping[int, int] = {}
    """By slot, a case that its worker has got before the plan."""


class Revised(NamedTuple):
    """The all-devices collection has ended after ``Planned``. No warm worker may run these."""

    jobs: Mapping[int, Job | None]
    """What each case turns out to need, or None if it does not exist.

    New cases have the next positions.
    """


class Asked(NamedTuple):
    """A worker wants more cases, and has dropped any that it had not begun."""

    slot: int
    may_stay: bool = True
    """False if it must be replaced instead."""
    after_failure: bool = False
    can_wait: bool = False
    """False in the teardown of a case, which cannot end without an answer."""


class CaseBegan(NamedTuple):
    """A worker has begun the first of the cases that it was given."""

    slot: int


class FixtureUsed(NamedTuple):
    """A worker has spent this long on a shared fixture."""

    slot: int
    key: str
    seconds: float


class Holds(NamedTuple):
    """The bytes that a worker holds on a shared device, before its first case and after each."""

    slot: int
    total: int
    kept: Mapping[str, int]
    """The part that its cases have left, by the fixture's key, or under ""."""


class Measured(NamedTuple):
    """What other programs have left of a device's memory."""

    device: Device
    free: int


class NeedDevices(NamedTuple):
    """Workers without a device cannot run these cases, or with None any."""

    cases: Sequence[int] | None


class Stolen(NamedTuple):
    """The answer to ``Steal``: the worker will never begin its last ``number`` cases."""

    slot: int
    number: int


class Locked(NamedTuple):
    """The answer to ``Lock``."""

    devices: tuple[Device, ...]
    granted: bool


class WorkerGone(NamedTuple):
    """The process has ended, so its device is free of it."""

    slot: int
    replaceable: bool = True
    retry: NextAttempt | None = None
    """Set if it died in a case that must run again."""


class FreshGone(NamedTuple):
    """A fresh process has ended. The cases in ``unbegun`` need another."""

    reservation: Reservation
    unbegun: tuple[int, ...] = ()
    retry: NextAttempt | None = None


class Retry(NamedTuple):
    """A case has failed in a process that lives on, and must run again."""

    attempt: NextAttempt


class Tried(NamedTuple):
    """An attempt on one device has ended. Told only in a run with retries."""

    case: int
    device: Device
    process: str
    outcome: Literal["passed", "will be retried", "other"]


class Widen(NamedTuple):
    """The case has skipped itself, and must run again with all devices in view."""

    case: int
    isolated: bool


class MoveToDevice(NamedTuple):
    """The case has skipped itself in a worker without a device, and must run again on a device."""

    case: int


class DeviceFailed(NamedTuple):
    """The device is known to be bad, and must be retired."""

    device: Device


class Stop(NamedTuple):
    """Let running cases end, and begin no more."""


Event = Union[
    Tick,
    Planned,
    Revised,
    Asked,
    CaseBegan,
    FixtureUsed,
    Holds,
    Measured,
    NeedDevices,
    MoveToDevice,
    Stolen,
    Locked,
    WorkerGone,
    FreshGone,
    Retry,
    Tried,
    Widen,
    DeviceFailed,
    Stop,
]

# ---- Commands ----


class StartWorker(NamedTuple):
    slot: int


class Give(NamedTuple):
    """The answer to ``Asked``, unless that is ``Shutdown``."""

    slot: int
    cases: Sequence[int]
    """Empty if the worker must end its teardown, and then ask again."""
    stealable: bool
    alone: bool = False
    """On a shared device: whether no other case will run beside them."""


class Shutdown(NamedTuple):
    """Have the worker exit, after its running case if it has one."""

    slot: int


class StartFresh(NamedTuple):
    reservation: Reservation


class Steal(NamedTuple):
    """Take up to ``number`` cases back from the end of a worker's batch.

    The next event must be its answer, ``Stolen``.
    """

    slot: int
    number: int
    all_or_none: bool = False
    """If set, the worker keeps its cases unless all ``number`` are still there."""


class Lock(NamedTuple):
    """Lock these devices of one host against other runs, all or none.

    The next event must be its answer, ``Locked``.
    """

    devices: tuple[Device, ...]


class Unlock(NamedTuple):
    devices: tuple[Device, ...]


class RetireDevice(NamedTuple):
    """The planner has retired a device. These cases failed on it in a row, and passed elsewhere."""

    device: Device
    cases: Sequence[int]


Command = Union[StartWorker, Give, Shutdown, StartFresh, Steal, Lock, Unlock, RetireDevice]

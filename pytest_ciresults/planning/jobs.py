"""What the planner knows of each case, and of the fixtures that cases share."""

from __future__ import annotations

from typing import NamedTuple

from ..util.amounts import Amount

# What ``Job.devices`` can be besides a number.
ALL_DEVICES = -1  # all devices that a host began with
ALL_LEFT = -2  # all devices of a host that have not been retired
WORKERS_DEVICE = -3  # one of the devices that have a slot, even if it is a MIG slice

Device = tuple[int, str]
"""The number of a host, and the id of one of its devices."""


class Job(NamedTuple):
    """What one case needs, and what it is expected to cost."""

    module: str
    seconds: float | None = None
    """Without its shared fixtures. None where there is no history at all."""
    group: str | None = None
    """The cases of a group run in one worker, in pytest's order."""
    devices: int = 0
    """How many it needs to itself, or ALL_DEVICES. 0 for a case that runs in any worker."""
    fixtures: tuple[int, ...] = ()
    """The shared fixtures that it needs, as positions in the list of ``Fixture``."""
    rank: int = 0
    """A lower rank starts first, whatever the timings say, as under ``--ff``."""
    shares_process: bool = False
    """Whether the cases of its group that need a fresh process get one together, not one each."""
    is_widened: bool = False
    """Whether no warm worker can run it, as it exists or runs only with more devices in view."""
    needs_device: bool = True
    is_isolated: bool = False
    memory: Amount | None = None
    """What it has declared for each of its devices."""
    peak: int | None = None
    """The bytes that it was measured to take."""
    stage: int | None = None
    """After a case of a later stage, a process runs none of an earlier one. None fits anywhere."""
    may_span_hosts: bool = False
    """Whether it has a rank for each device, so that its devices need not be of one host."""
    only_on: frozenset[str] | None = None
    """The ids that a case which reserves devices may get. None for any."""

    def width(self, whole_host: int) -> int:
        """How many devices it keeps busy, on a host that has ``whole_host`` of them."""
        return whole_host if self.devices in (ALL_DEVICES, ALL_LEFT) else max(self.devices, 1)

    def widened(self, isolated: bool, keep_devices: bool = False) -> Job:
        """The job for a process that sees all devices.

        With ``keep_devices``, a case that asks for several devices gets just those.
        """
        if keep_devices and self.devices not in (0, 1):
            return self._replace(is_widened=True)
        shares = self.shares_process or not isolated
        return self._replace(
            group="widened", devices=ALL_LEFT, shares_process=shares, is_widened=True
        )


class Fixture(NamedTuple):
    """One set-up of a fixture of class, module, package or session scope, in a serial run."""

    key: str
    """The same for all set-ups of one fixture with one scope and parameter. Timings use it."""
    name: str
    """The same for all set-ups of one fixture, which are likely to cost alike."""
    lasting: bool = False
    """True for a session fixture without parameters, which a worker keeps until it ends."""
    seconds: float | None = None
    """Set-up and teardown together. None if it has never been timed."""

    @property
    def scope(self) -> str:
        """The id of the node with which it ends. Empty for the session."""
        return self.key.partition("[")[0].rpartition("::")[0]

    @property
    def has_parameter(self) -> bool:
        return self.key.endswith("]")


class NextAttempt(NamedTuple):
    """A case that must run again."""

    case: int
    avoid: frozenset[Device] = frozenset()
    """The devices on which it has failed. It goes to another if there is one."""
    alone: bool = False
    """Whether it has failed beside other cases, and needs an empty device."""


class Slot(NamedTuple):
    """A place for one warm worker at a time. Several slots may share a device."""

    device: Device
    stealable: bool = True
    """False where cases, once sent, cannot be taken back."""
    can_be_cleared: bool = True
    """Whether its worker is pinned to the device, and can make way there for a fresh process."""

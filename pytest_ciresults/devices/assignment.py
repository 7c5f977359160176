"""What the ``ci_device`` fixture gives a test."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class CiDevice:
    ids: tuple[str, ...]
    """The case's devices, as the Device ID column names them."""
    platform: str
    port: int
    """A free TCP port that no other running case on this host has.

    Under ``ranks=True``, all ranks get the same.
    """
    rank: int = 0
    """This process's rank, under ``ranks=True`` or a launcher."""

    @property
    def id(self) -> str:
        """This rank's device, which without ranks is the first of ``ids``."""
        return self.ids[self.rank % len(self.ids)]

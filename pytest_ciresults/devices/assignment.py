"""What the ``ci_device`` fixture gives a test."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class CiDevice:
    ids: tuple[str, ...]
    """The case's devices on this host, as the Device ID column names them."""
    platform: str
    port: int
    """A free TCP port that no other running case on this host has.

    Under ``ranks=True``, all ranks get the same.
    """
    rank: int = 0
    """This process's rank, under ``ranks=True`` or a launcher."""
    local_rank: int | None = None
    """Under ``ranks=True``: its place among the ranks of this host."""

    @property
    def id(self) -> str:
        """This rank's device, which without ranks is the first of ``ids``."""
        position = self.rank if self.local_rank is None else self.local_rank
        return self.ids[position % len(self.ids)]

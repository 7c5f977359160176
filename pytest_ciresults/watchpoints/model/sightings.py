"""What the hooks of any framework hand to the watch."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from ..evaluate.statistics import Statistics
    from ..evaluate.tensors import Array
    from .nodes import Node


class Sighting(NamedTuple):
    node: Node
    slot: int
    reading: Any
    """Its numbers may still be on the device. Several sightings can share one."""


class Measured(NamedTuple):
    """A reading whose numbers have arrived."""

    statistics: Statistics
    shape: tuple[int, ...]
    dtype: str
    projections: Array | None = None
    has_previous: bool = False


class FrameworkHooks(Protocol):
    sightings: list[Sighting]
    """The readings that have not been judged yet, in the order of execution."""
    computes_in: str
    """The coarsest dtype in which the model has computed, beside those of the readings."""

    @property
    def rank(self) -> int: ...

    def attach(self) -> None: ...

    def detach(self) -> None: ...

    def end_step(self) -> None: ...

    def read_stored(self, node: Node) -> Sighting | None:
        """Of a parameter or a buffer, as it is now."""

    def collect(self, readings: Iterable[Any]) -> Mapping[Hashable, Measured]:
        """Empty tensors are left out."""

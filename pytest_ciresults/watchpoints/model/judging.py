"""Turning the sightings of a model's step into hits."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..evaluate.fingerprints import as_stored, find_noise, size_of, sketch_of, with_stored_digits
from ..evaluate.verdict import judge
from ..hits import OVERFLOWS, ErrorFlag, Hit, Sketch
from ..precision import coarsest

if TYPE_CHECKING:
    from ..evaluate.tensors import Array
    from .nodes import Node
    from .sightings import Measured, Sighting

Found = Mapping[Hashable, "Measured"]


class Judge:
    """It remembers what one step's hits need of the earlier ones.

    Attributes:
        _projections: By parameter, those of its value when the last step ended.
        _masks: The buffers that had an infinity from the start, which is then no overflow.
        _noisy: The names of the parameters whose gradients have been only noise.
        _precision: The coarsest dtype in which the model has computed so far.
    """

    def __init__(self) -> None:
        self._projections: dict[Node, Array] = {}
        self._masks: set[Node] = set()
        self._noisy: set[str] = set()
        self._precision = ""

    def note_start(self, sightings: Sequence[Sighting], found: Found) -> None:
        """These are of the parameters and buffers, before the first step."""
        for node, _, reading in sightings:
            if (measured := found.get(reading)) is None:
                continue
            if node.side == "buffer" and measured.statistics.has_inf:
                self._masks.add(node)
            elif node.side == "value" and measured.projections is not None:
                self._projections[node] = measured.projections

    def hits(
        self, sightings: Sequence[Sighting], found: Found, computes_in: str, like: Hit
    ) -> Iterator[Hit]:
        """``like`` has the rank, the step and the origin that they all get."""
        for sighting in sightings:
            sighting.node.was_seen = True
        seen = [sighting for sighting in sightings if sighting.reading in found]
        sketches = self._sketches(seen, found, computes_in)
        for index, (node, slot, reading) in enumerate(seen):
            measured = found[reading]
            statistics = measured.statistics
            if node.wanted.is_only_overflow and not (statistics.has_nan or statistics.has_inf):
                continue
            for name, number, watchpoint in node.watchers:
                is_only_mask = node in self._masks and not statistics.has_nan
                if is_only_mask and (
                    watchpoint.condition in OVERFLOWS or watchpoint.is_fingerprint
                ):
                    continue
                fired, flags, parameters = judge(watchpoint, statistics, measured.has_previous)
                if like.step == 0 and flags == ErrorFlag.NO_PREVIOUS_TENSOR:
                    # The first step's gradients have nothing to be compared with, which is normal.
                    continue
                if not (fired or flags):
                    continue
                sketch = sketches.get(index) if watchpoint.is_fingerprint else None
                yield Hit(
                    name=name,
                    slot=slot,
                    condition=int(watchpoint.condition),
                    watchpoint_id=number,
                    parameters=with_stored_digits(parameters) if sketch else parameters,
                    error_code=flags,
                    rank_id=like.rank_id,
                    step=like.step,
                    origin=like.origin,
                    sketch=sketch,
                )

    def _sketches(
        self, seen: Sequence[Sighting], found: Found, computes_in: str
    ) -> dict[int, Sketch]:
        """Of the finite tensors that have projections, by position."""
        sketches = {}
        sizes = []
        for index, (node, _, reading) in enumerate(seen):
            measured = found[reading]
            statistics = measured.statistics
            if measured.projections is None or statistics.has_nan or statistics.has_inf:
                continue
            used = measured.dtype if node.is_activation else ""
            self._precision = coarsest([self._precision, computes_in, used])
            sketch = sketch_of(
                measured.shape, measured.dtype, measured.projections, self._precision
            )
            if node.side == "value":
                sketch = replace(sketch, update=self._update_of(node, measured.projections))
            sketches[index] = sketch
            # Token ids are no measure for the embeddings that follow them.
            is_activation = node.is_activation and "float" in measured.dtype
            precision = sketch.precision or sketch.dtype
            sizes.append(size_of(node.names[0], statistics, precision, is_activation))
        for index, is_noise in zip(list(sketches), find_noise(sizes)):
            node = seen[index].node
            if is_noise and node.side == "grad":
                self._noisy.add(node.names[0].removesuffix(".grad"))
            # Adam makes a whole step of any gradient, however small.
            if is_noise or (node.names[0] in self._noisy and sketches[index].update):
                sketches[index] = replace(sketches[index], is_noise=True)
        return sketches

    def _update_of(self, node: Node, projections: Array) -> tuple[float, ...]:
        """Projections are sums, so the difference of two is that of the update."""
        update = projections - self._projections.get(node, projections)
        self._projections[node] = projections
        return as_stored(update) if update.any() else ()

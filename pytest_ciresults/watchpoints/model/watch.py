"""``watch_model``. A framework's part loads only when it is called."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from ...util.errors import CiResultsError
from ..evaluate.evaluation import checked_for_arrays
from ..evaluate.watchpoint import Watchpoint
from ..hits import Hit

if TYPE_CHECKING:
    from .nodes import ModelNodes
    from .sightings import FrameworkHooks, Sighting


def watch_model(model: Any, watchpoints: Iterable[Watchpoint]) -> ModelWatch:
    """Watch a model's outputs, parameters, buffers and gradients, within a ``with`` block."""
    if not (_is_module(model) or _is_cell(model)):
        raise CiResultsError(
            f"watch_model takes a torch.nn.Module or a mindspore.nn.Cell, not a "
            f"{type(model).__name__}; for arrays, use evaluate_watchpoints"
        )
    return ModelWatch(model, watchpoints)


def _is_module(model: object) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _is_cell(model: object) -> bool:
    return "mindspore" in sys.modules and isinstance(model, sys.modules["mindspore"].nn.Cell)


def _nodes_and_hooks(
    model: Any, watchpoints: Mapping[int, Watchpoint]
) -> tuple[ModelNodes, FrameworkHooks]:
    if _is_cell(model):
        from .cells import CellHooks, CellNodes

        cells = CellNodes(model, watchpoints)
        return cells, CellHooks(cells)
    from .hooks import Hooks
    from .torch_nodes import TorchNodes

    modules = TorchNodes(model, watchpoints)
    return modules, Hooks(modules)


class ModelWatch:
    """Evaluates watchpoints on a model, step by step.

    While the model runs, hooks take readings that stay on the device. They are fetched and judged
    when a step ends or ``first`` is asked for.

    Attributes:
        steps: The hits of each step that has ended, in the order of execution.
        _open: The hits so far of the step under way.
        _origin: The first NaN or infinity of an unbroken series of steps that each had one.
        _rank: This process's rank in a distributed run.
    """

    def __init__(self, model: Any, watchpoints: Iterable[Watchpoint]) -> None:
        numbered = checked_for_arrays(watchpoints)
        from .judging import Judge

        self.steps: list[list[Hit]] = []
        self._watchpoints = list(numbered.values())
        self._nodes, self._hooks = _nodes_and_hooks(model, numbered)
        self._hits_from = Judge()
        self._at_start: list[Sighting] = []
        self._open: list[Hit] = []
        self._origin: Hit | None = None
        self._rank = 0
        self._is_watching = False

    def __enter__(self) -> ModelWatch:
        if self._is_watching:
            raise CiResultsError(
                "this watch is already in use; call watch_model again for a second one"
            )
        self._rank = self._hooks.rank
        try:
            self._hooks.attach()
            first = (
                node for node in self._nodes.stored if node.has_fingerprint or node.side == "buffer"
            )
            self._at_start = list(filter(None, map(self._hooks.read_stored, first)))
        except BaseException:
            self._hooks.detach()
            raise
        self._is_watching = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """What came after the last ``step()`` joins that step. A block without any is one step."""
        try:
            if not self.steps:
                self.step()
            self._judge()
            self.steps[-1] += [replace(hit, step=len(self.steps) - 1) for hit in self._open]
        except RuntimeError:
            if kind is None:  # otherwise the device is lost, and the error under way says why
                raise
        finally:
            self._is_watching = False
            self._open = []
            self._hooks.detach()
        if kind is None:
            self._warn_of_unseen()

    def step(self) -> None:
        """End a step, after the optimiser's. The parameters are looked at now."""
        if not self._is_watching:
            raise CiResultsError("step() belongs inside the block: with watch_model(...) as watch:")
        self._hooks.end_step()
        self._judge()
        overflow = next((hit for hit in self._open if hit.tells_of_overflow), None)
        if overflow is None:
            self._origin = None
        elif self._origin is None:
            self._origin = overflow
        self.steps.append(self._open)
        self._open = []

    def __iter__(self) -> Iterator[Hit]:
        """The hits of all steps, so that a golden check can take the watch itself."""
        return chain(*self.steps[:-1], self.hits)

    @property
    def hits(self) -> list[Hit]:
        """Those of the last step."""
        if not self.steps:
            raise CiResultsError(
                "no step has ended yet; call step() first, or read the hits after the with block"
            )
        return self.steps[-1]

    @property
    def first(self) -> Hit | None:
        """The first hit of all steps, in the order of execution."""
        self._judge()
        return next((hits[0] for hits in (*self.steps, self._open) if hits), None)

    def _judge(self) -> None:
        hooks = self._hooks
        sightings = hooks.sightings
        hooks.sightings = []
        found = hooks.collect(sighting.reading for sighting in (*self._at_start, *sightings))
        self._hits_from.note_start(self._at_start, found)
        self._at_start = []
        like = Hit("", 0, 0, 0, rank_id=self._rank, step=len(self.steps), origin=self._origin)
        self._open += self._hits_from.hits(sightings, found, hooks.computes_in, like)

    def _warn_of_unseen(self) -> None:
        """Silence about a tensor that was never looked at would pass for health."""
        nodes = self._nodes
        compiled = []
        for module, sides in nodes.modules.items():
            if module in nodes.compiled:
                compiled += [name for node in sides.values() for name, _, _ in node.watchers]
        patterns = [pattern for watchpoint in self._watchpoints for pattern in watchpoint.patterns]
        unseen = nodes.unseen(patterns)
        if compiled:
            more = f" and {len(compiled) - 1} more" if len(compiled) > 1 else ""
            problem = (
                f"{compiled[0]}{more}, which run inside torch.compile or TorchScript. Run the "
                "model uncompiled, or watch only names such as '*.weight' and '*.weight.grad'."
            )
        elif replaced := nodes.replaced():
            problem = f"{replaced[0]}, since its parameter was replaced inside the block."
        elif unseen:
            problem = (
                f"what {unseen[0]!r} matches: the module was not called, gave no tensor, "
                "got no gradient, or ran inside compiled code."
            )
        else:
            return
        warnings.warn(f"watch_model did not see {problem}", stacklevel=3)

"""``watch_model``. PyTorch loads only when it is called."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from ...util.errors import CiResultsError
from ..evaluate.evaluation import checked_for_arrays
from ..evaluate.watchpoint import Watchpoint
from ..hits import ErrorFlag, Hit


def watch_model(model: Any, watchpoints: Iterable[Watchpoint]) -> ModelWatch:
    """Evaluate watchpoints on a PyTorch module's outputs, parameters and gradients, within a ``with`` block."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(model, torch.nn.Module)):
        raise CiResultsError(
            f"watch_model takes a torch.nn.Module, not a {type(model).__name__}; for arrays, use evaluate_watchpoints"
        )
    return ModelWatch(model, watchpoints)


class ModelWatch:
    def __init__(self, model: Any, watchpoints: Iterable[Watchpoint]) -> None:
        numbered = checked_for_arrays(watchpoints)
        from .hooks import Hooks
        from .nodes import ModelNodes

        self.steps: list[list[Hit]] = []
        """The hits of each step that has ended, in the order of execution."""
        self._watchpoints = list(numbered.values())
        self._nodes = ModelNodes(model, numbered)
        self._hooks = Hooks(self._nodes)
        self._open: list[Hit] = []
        self._origin: Hit | None = None
        self._rank = 0
        self._is_watching = False

    def __enter__(self) -> ModelWatch:
        import torch.distributed

        if self._is_watching:
            raise CiResultsError(
                "this watch is already in use; call watch_model again for a second one"
            )
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self._rank = torch.distributed.get_rank()
        try:
            self._hooks.attach()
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
            self._is_watching, self._open = False, []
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
        self._origin = overflow and (self._origin or overflow)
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
        from ..evaluate.verdict import judge
        from .readings import collect

        sightings, self._hooks.sightings = self._hooks.sightings, []
        statistics = collect(each.reading for each in sightings)
        for node, slot, reading in sightings:
            node.was_seen, found = True, statistics.get(reading)
            if found is None or (
                node.wanted.is_only_overflow and not (found.has_nan or found.has_inf)
            ):
                continue
            for name, number, watchpoint in node.watchers:
                fired, flags, parameters = judge(watchpoint, found, reading.has_previous)
                # The first step's gradients have nothing to be compared with, and that is no finding.
                if fired or (flags and (self.steps or flags != ErrorFlag.NO_PREVIOUS_TENSOR)):
                    stored = (
                        name,
                        slot,
                        int(watchpoint.condition),
                        number,
                        parameters,
                        flags,
                        self._rank,
                    )
                    self._open.append(Hit(*stored, step=len(self.steps), origin=self._origin))

    def _warn_of_unseen(self) -> None:
        """Silence about a tensor that was never looked at would pass for health."""
        nodes = self._nodes
        compiled = [
            name
            for module, sides in nodes.modules.items()
            for node in (sides.values() if module in nodes.compiled else ())
            for name, _, _ in node.watchers
        ]
        unseen = nodes.unseen([pattern for each in self._watchpoints for pattern in each.patterns])
        if compiled:
            more = f" and {len(compiled) - 1} more" * (len(compiled) > 1)
            problem = (
                f"{compiled[0]}{more}, which run inside torch.compile or TorchScript. "
                "Run the model uncompiled, or watch only names such as '*.weight' and '*.weight.grad'."
            )
        elif unseen:
            problem = (
                f"what {unseen[0]!r} matches: the module was not called, gave no tensor, got no gradient, "
                "or ran inside torch.compile."
            )
        else:
            return
        warnings.warn(f"watch_model did not see {problem}", stacklevel=3)

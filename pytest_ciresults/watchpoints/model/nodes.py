"""The names of what can be watched in a model, and which watchpoints watch each."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import torch

from ...compat.torch import COMPILED, WRAPPED, has_compiled_forward, is_compiled_in_place
from ...util.errors import CiResultsError
from ..evaluate.statistics import Wanted
from ..evaluate.verdict import Watcher, needs_previous, wanted_by
from ..evaluate.watchpoint import CHANGES, Watchpoint, matching

Side = Literal["output", "output.grad", "input.grad", "value", "grad"]

_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


@dataclass(eq=False)
class Node:
    """One side of a module or of a parameter. A shared one has several names, and is still watched once."""

    names: list[str] = field(default_factory=list)
    watchers: list[Watcher] = field(default_factory=list)
    was_seen: bool = False

    @cached_property
    def wanted(self) -> Wanted:
        return wanted_by([watchpoint for _, _, watchpoint in self.watchers])

    @cached_property
    def needs_previous(self) -> bool:
        return needs_previous(self.watchers)


class ModelNodes:
    def __init__(self, model: torch.nn.Module, watchpoints: Mapping[int, Watchpoint]) -> None:
        self.modules: defaultdict[torch.nn.Module, defaultdict[Side, Node]] = defaultdict(
            lambda: defaultdict(Node)
        )
        self.parameters: defaultdict[torch.Tensor, defaultdict[Side, Node]] = defaultdict(
            lambda: defaultdict(Node)
        )
        self.compiled: set[torch.nn.Module] = set()
        """The modules whose calls are inside compiled code, where no hook runs."""
        self._add("", model, False)
        for number, watchpoint in watchpoints.items():
            # An output's shape may change from step to step, and a copy of each would be kept alive.
            can_change = watchpoint.condition in CHANGES
            nodes = list(
                _nodes(*self.parameters.values(), *(() if can_change else self.modules.values()))
            )
            kind = (
                "parameter or gradient of one, as a change condition needs,"
                if can_change
                else "tensor"
            )
            chosen = watchpoint.select(
                number, {name: None for node in nodes for name in node.names}, kind
            )
            for node in nodes:
                node.watchers += [
                    (name, number, watchpoint) for name in node.names if name in chosen
                ][:1]

    def unseen(self, patterns: Sequence[str]) -> list[str]:
        """The patterns that have seen nothing, or only parameters though they match outputs too."""
        of_modules = list(_nodes(*self.modules.values()))
        found = []
        for nodes in (of_modules, [*of_modules, *_nodes(*self.parameters.values())]):
            was_seen = {
                name: node.was_seen for node in nodes if node.watchers for name in node.names
            }
            found += [
                each
                for each in patterns
                if {was_seen[name] for name in matching(each, was_seen)} == {False}
            ]
        return found

    def _add(self, prefix: str, module: torch.nn.Module, is_compiled: bool) -> None:
        """A wrapper adds nothing to a name, so one golden serves the model with and without it."""
        is_compiled |= is_compiled_in_place(module)
        children = {name: child for name, child in module._modules.items() if child is not None}
        wrappers = ("module",) if isinstance(module, _PARALLEL) else (COMPILED, *WRAPPED)
        if (wrapped := next(filter(children.__contains__, wrappers), None)) and wrapped != COMPILED:
            self._add(prefix, children[wrapped], is_compiled)
            return
        # A ModuleList is never called.
        if inspect.getattr_static(module, "forward") is not torch.nn.Module.forward:
            sides: Sequence[Side] = ("output", "output.grad", "input.grad")
            for side in sides:
                self.modules[module][side].names.append(prefix + side)
            self.compiled.update([module] * is_compiled)
        owner = children[wrapped] if wrapped else module
        while isinstance(owner, _PARALLEL):
            owner = owner.module
        for name, parameter in owner._parameters.items():
            if isinstance(parameter, torch.nn.parameter.UninitializedParameter):
                raise CiResultsError(
                    f"{prefix}{name} has no shape yet; call the model once before you watch it"
                )
            if parameter is not None:
                self.parameters[parameter]["value"].names.append(prefix + name)
                self.parameters[parameter]["grad"].names.append(f"{prefix}{name}.grad")
        for name, child in owner._modules.items():
            if child is not None:
                self._add(
                    f"{prefix}{name}.",
                    child,
                    is_compiled or bool(wrapped) or has_compiled_forward(module),
                )


def _nodes(*owners: Mapping[Side, Node]) -> Iterator[Node]:
    return (node for sides in owners for node in sides.values())

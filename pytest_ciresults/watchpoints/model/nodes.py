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
    """One side of a module or parameter. A shared one has several names, and is watched once."""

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
    """All that can be watched in a model, each with its watchers.

    A walk over the modules names three sides of each module (its output, the output's gradient and
    the input's gradient) and two of each parameter (its value and its gradient). Each watchpoint
    then joins the nodes that its patterns choose, under the first name that they choose.

    Attributes:
        modules: The nodes of each module, by side.
        parameters: The nodes of each parameter, by side.
        compiled: The modules whose calls are inside compiled code, where no hook runs.
    """

    def __init__(self, model: torch.nn.Module, watchpoints: Mapping[int, Watchpoint]) -> None:
        self.modules: defaultdict[torch.nn.Module, defaultdict[Side, Node]] = defaultdict(
            lambda: defaultdict(Node)
        )
        self.parameters: defaultdict[torch.Tensor, defaultdict[Side, Node]] = defaultdict(
            lambda: defaultdict(Node)
        )
        self.compiled: set[torch.nn.Module] = set()
        self._add("", model, is_compiled=False)
        for number, watchpoint in watchpoints.items():
            self._assign(number, watchpoint)

    def _assign(self, number: int, watchpoint: Watchpoint) -> None:
        nodes = list(_nodes(*self.parameters.values()))
        if watchpoint.condition in CHANGES:
            # An output's shape may change from step to step, and its copy would be kept alive.
            kind = "parameter or gradient of one, as a change condition needs,"
        else:
            kind = "tensor"
            nodes += _nodes(*self.modules.values())
        names = dict.fromkeys(name for node in nodes for name in node.names)
        chosen = watchpoint.select(number, names, kind)
        for node in nodes:
            for name in node.names:
                if name in chosen:
                    node.watchers.append((name, number, watchpoint))
                    break

    def unseen(self, patterns: Sequence[str]) -> list[str]:
        """The patterns that have seen nothing, or only parameters though they match outputs too."""
        of_modules = list(_nodes(*self.modules.values()))
        found = []
        for nodes in (of_modules, [*of_modules, *_nodes(*self.parameters.values())]):
            was_seen = {
                name: node.was_seen for node in nodes if node.watchers for name in node.names
            }
            for pattern in patterns:
                names = matching(pattern, was_seen)
                if names and not any(was_seen[name] for name in names):
                    found.append(pattern)
        return found

    def _add(self, prefix: str, module: torch.nn.Module, is_compiled: bool) -> None:
        """A wrapper adds nothing to a name, so one golden serves the model with and without it."""
        if is_compiled_in_place(module):
            is_compiled = True
        children = {name: child for name, child in module._modules.items() if child is not None}
        wrappers = ("module",) if isinstance(module, _PARALLEL) else (COMPILED, *WRAPPED)
        wrapped = next((name for name in wrappers if name in children), None)
        if wrapped and wrapped != COMPILED:
            self._add(prefix, children[wrapped], is_compiled)
            return
        # A ModuleList is never called.
        if inspect.getattr_static(module, "forward") is not torch.nn.Module.forward:
            sides: Sequence[Side] = ("output", "output.grad", "input.grad")
            for side in sides:
                self.modules[module][side].names.append(prefix + side)
            if is_compiled:
                self.compiled.add(module)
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
                is_inside = is_compiled or wrapped is not None or has_compiled_forward(module)
                self._add(f"{prefix}{name}.", child, is_compiled=is_inside)


def _nodes(*owners: Mapping[Side, Node]) -> Iterator[Node]:
    return (node for sides in owners for node in sides.values())

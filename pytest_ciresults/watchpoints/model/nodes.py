"""The names of what can be watched in a model, and which watchpoints watch each."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Callable, Literal

from ..evaluate.statistics import Wanted
from ..evaluate.tensors import dtype_name_of
from ..evaluate.verdict import Watcher, needs_previous, wanted_by
from ..evaluate.watchpoint import CHANGES, Watchpoint, matching
from ..hits import OVERFLOWS

Side = Literal["output", "output.grad", "input.grad", "value", "grad", "buffer"]
_OF_A_MODULE: Sequence[Side] = ("output", "output.grad", "input.grad")


@dataclass(eq=False)
class Node:
    """One side of a module or parameter, or a buffer. A shared one has several names.

    Attributes:
        is_measured_anyway: Set for a gradient that tells whether a fingerprint is only noise.
        holder, key: Where the model keeps a parameter or a buffer, which it may replace.
    """

    side: Side
    names: list[str] = field(default_factory=list)
    watchers: list[Watcher] = field(default_factory=list)
    was_seen: bool = False
    is_measured_anyway: bool = False
    holder: Mapping[str, Any] = field(default_factory=dict)
    key: str = ""

    @property
    def is_activation(self) -> bool:
        return self.side in _OF_A_MODULE

    @property
    def is_read(self) -> bool:
        return bool(self.watchers) or self.is_measured_anyway

    @property
    def tensor(self) -> Any:
        """What the model has under its name now, or None."""
        # TorchScript's holders have no ``get``.
        return self.holder[self.key] if self.key in self.holder else None  # noqa: SIM401

    @cached_property
    def wanted(self) -> Wanted:
        watchpoints = [watchpoint for _, _, watchpoint in self.watchers]
        if self.is_measured_anyway:
            watchpoints.append(Watchpoint.fingerprint())
        return wanted_by(watchpoints)

    @cached_property
    def needs_previous(self) -> bool:
        return needs_previous(self.watchers)

    @cached_property
    def has_fingerprint(self) -> bool:
        return any(watchpoint.is_fingerprint for _, _, watchpoint in self.watchers)


class ModelNodes:
    """All that can be watched in a model, each with its watchers.

    A framework's walk over the modules names three sides of each module (its output, the output's
    gradient and the input's gradient), two of each parameter (its value and its gradient), and each
    buffer. Each watchpoint then joins the nodes that its patterns choose, under the first name that
    they choose.

    Attributes:
        modules: The nodes of each module, by side.
        parameters: Each parameter as the model had it at first, with its nodes by side.
        buffers: The node of each.
        compiled: The modules whose calls are inside compiled code, where no hook runs.
        _synonyms: A tensor's name in the other framework. To exclude either excludes both.
    """

    def __init__(self, model: Any, watchpoints: Mapping[int, Watchpoint]) -> None:
        self.modules: dict[Any, dict[Side, Node]] = {}
        self._parameters: dict[int, tuple[Any, dict[Side, Node]]] = {}
        self._buffers: dict[int, Node] = {}
        self.compiled: set[Any] = set()
        self._synonyms: dict[str, str] = {}
        self._name_all(model)
        self.parameters = list(self._parameters.values())
        self.buffers = list(self._buffers.values())
        for number, watchpoint in watchpoints.items():
            self._assign(number, watchpoint)
        self._measure_neighbours()

    def _name_all(self, model: Any) -> None:
        raise NotImplementedError

    def _add_module(self, prefix: str, module: Any) -> None:
        sides = self.modules.setdefault(module, {side: Node(side) for side in _OF_A_MODULE})
        for side, node in sides.items():
            node.names.append(prefix + side)

    def _add_parameter(self, name: str, key: str, tensor: Any, holder: Mapping[str, Any]) -> None:
        new: dict[Side, Node] = {
            "value": Node("value", holder=holder, key=key),
            "grad": Node("grad"),
        }
        _, sides = self._parameters.setdefault(id(tensor), (tensor, new))
        sides["value"].names.append(name)
        sides["grad"].names.append(f"{name}.grad")

    def _add_buffer(self, name: str, key: str, tensor: Any, holder: Mapping[str, Any]) -> None:
        node = self._buffers.setdefault(id(tensor), Node("buffer", holder=holder, key=key))
        node.names.append(name)

    @property
    def _of_parameters(self) -> list[Node]:
        return list(_nodes(*(sides for _, sides in self.parameters)))

    @property
    def stored(self) -> list[Node]:
        """The watched parameters and buffers, which are read when a step ends."""
        nodes = [*(sides["value"] for _, sides in self.parameters), *self.buffers]
        return [node for node in nodes if node.watchers]

    def copies(self, copy_of: Callable[[Any], Any]) -> dict[Node, Any]:
        """Of the parameters and buffers that a change condition will compare with."""
        nodes = (node for node in self.stored if node.needs_previous and node.tensor is not None)
        return {node: copy_of(node.tensor) for node in nodes}

    @property
    def main_dtype(self) -> str:
        """That of most of its weights."""
        elements = Counter({"": 0})
        for tensor, _ in self.parameters:
            elements[dtype_name_of(tensor)] += math.prod(tensor.shape)
        return max(elements, key=elements.__getitem__)

    @property
    def has_fingerprints(self) -> bool:
        nodes = (*_nodes(*self.modules.values()), *self._of_parameters, *self.buffers)
        return any(node.has_fingerprint for node in nodes)

    def _assign(self, number: int, watchpoint: Watchpoint) -> None:
        nodes = self._of_parameters
        if watchpoint.condition in CHANGES:
            # An output's shape may change from step to step, and its copy would be kept alive.
            kind = "parameter or gradient of one, as a change condition needs,"
        else:
            kind = "tensor"
            nodes += _nodes(*self.modules.values())
        nodes += self._buffers_for(watchpoint, [name for node in nodes for name in node.names])
        names = dict.fromkeys(name for node in nodes for name in node.names)
        chosen = watchpoint.select(number, names, kind)
        for node in nodes:
            for name in node.names:
                if name in chosen and not watchpoint.excludes(self._synonyms.get(name, name)):
                    node.watchers.append((name, number, watchpoint))
                    break

    def _buffers_for(self, watchpoint: Watchpoint, others: Sequence[str]) -> list[Node]:
        """A threshold that suits weights is not for a mask or a counter, so it must ask for it."""
        if watchpoint.is_fingerprint or watchpoint.condition in OVERFLOWS:
            return self.buffers
        naming = [pattern for pattern in watchpoint.patterns if not matching(pattern, others)]
        return [node for node in self.buffers if any(matching(each, node.names) for each in naming)]

    def _measure_neighbours(self) -> None:
        """A parameter's gradient is noise if it is tiny beside the others of its layer."""
        by_layer = defaultdict(list)
        for _, sides in self.parameters:
            by_layer[id(sides["value"].holder)].append(sides)
        for layer in by_layer.values():
            if len(layer) > 1 and any(node.has_fingerprint for node in _nodes(*layer)):
                for sides in layer:
                    sides["grad"].is_measured_anyway = True

    def unseen(self, patterns: Sequence[str]) -> list[str]:
        """The patterns that have seen nothing, or only parameters though they match outputs too."""
        of_modules = list(_nodes(*self.modules.values()))
        found = []
        for nodes in (of_modules, [*of_modules, *self._of_parameters, *self.buffers]):
            was_seen = {
                name: node.was_seen for node in nodes if node.watchers for name in node.names
            }
            for pattern in patterns:
                names = matching(pattern, was_seen)
                if names and not any(was_seen[name] for name in names):
                    found.append(pattern)
        return found

    def replaced(self) -> list[str]:
        """The watched gradients of parameters that the model no longer has."""
        gone = (
            sides["grad"]
            for tensor, sides in self.parameters
            if sides["value"].tensor is not tensor
        )
        return [name for node in gone for name, _, _ in node.watchers]


def _nodes(*owners: Mapping[Side, Node]) -> Iterator[Node]:
    return (node for sides in owners for node in sides.values())

"""The gradient that one call of a module sends back to its inputs.

A tensor's own gradient is the sum over all that take it, and could not tell which of them gave a
NaN. So this reads the edges of the autograd graph that lead from within the call to the input. It
adds nothing to the graph.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Callable

import torch
from torch.autograd.graph import get_gradient_edge
from torch.utils.hooks import RemovableHandle

from ...compat.torch import next_node_number, node_number, unnoticed, whole_base
from .views import View

Edge = tuple[Any, int]
"""A node of the graph, and which of its inputs."""


class Call:
    """One call of a module, whose inputs' gradients are wanted.

    It is made before the module runs, as an in-place operator gives its input another history.
    After the call, ``hook`` walks the graph back from the outputs, over the nodes that the call
    has made, and hooks each node that has an edge to an input. The gradients on all edges to one
    input are summed.

    Attributes:
        inputs: The slot and tensor of each input that requires a gradient.
        _slots: For each edge that leads to an input, the slots of that input.
        _views: For an edge that leads to the base of an input, how the input lies in it.
        _first_node: The sequence number that the call's first node gets.
    """

    def __init__(self, inputs: Iterable[tuple[int, torch.Tensor]]) -> None:
        self.inputs = [(slot, tensor) for slot, tensor in inputs if tensor.requires_grad]
        self._slots: defaultdict[Edge, list[int]] = defaultdict(list)
        self._views: dict[Edge, View] = {}
        with unnoticed():
            for slot, tensor in self.inputs:
                self._slots[_edge(tensor)].append(slot)
            for slot, tensor in self.inputs:
                base = whole_base(tensor)
                if base is not None and (edge := _edge(base)) not in self._slots:
                    self._slots[edge].append(slot)
                    self._views[edge] = View.of(tensor, base)
        self._first_node = next_node_number()

    def hook(
        self, outputs: Iterable[torch.Tensor], on_gradient: Callable[[int, torch.Tensor], None]
    ) -> tuple[list[RemovableHandle], set[int]]:
        """The handles, and the slots that the call has computed anything from."""
        handles = []
        sums: dict[int, _Sum] = {}
        for node, index, slot in self._edges_to_inputs(outputs):
            total = sums.setdefault(slot, _Sum(partial(on_gradient, slot)))
            total.parts += 1
            view = self._views.get(node.next_functions[index])
            handles.append(node.register_hook(partial(total.add, index, view)))
        return handles, set(sums)

    def _edges_to_inputs(self, outputs: Iterable[torch.Tensor]) -> Iterator[tuple[Any, int, int]]:
        if not self._slots:
            return
        pending = [output.grad_fn for output in outputs]
        visited = set()
        while pending:
            node = pending.pop()
            if node is None or node in visited or node_number(node) < self._first_node:
                continue
            visited.add(node)
            for index, edge in enumerate(node.next_functions):
                if slots := self._slots.get(edge):
                    yield from ((node, index, slot) for slot in slots)
                else:
                    pending.append(edge[0])


def _edge(tensor: torch.Tensor) -> Edge:
    edge = get_gradient_edge(tensor)
    return edge.node, edge.output_nr


class _Sum:
    """Adds up the gradients of ``parts`` edges, and passes the sum on once all have arrived."""

    def __init__(self, on_whole: Callable[[torch.Tensor], None]) -> None:
        self.parts = 0
        self._on_whole = on_whole
        self._arrived: list[torch.Tensor | None] = []

    def add(
        self, index: int, view: View | None, gradients: tuple[torch.Tensor | None, ...], _: object
    ) -> None:
        own = gradients[index]
        self._arrived.append(view.gradient(own) if view and own is not None else own)
        if len(self._arrived) != self.parts:
            return
        given = [gradient for gradient in self._arrived if gradient is not None]
        self._arrived = []
        if not given:
            return
        with torch.no_grad():
            total = given[0]
            for gradient in given[1:]:
                total = total + gradient
            self._on_whole(total)

"""The hooks that see a model's tensors as they are computed."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils.hooks import RemovableHandle

from ..evaluate.tensors import slots_of
from .nodes import ModelNodes, Node, Side
from .readings import Reading, plain


class Sighting(NamedTuple):
    node: Node
    slot: int
    reading: Reading


@dataclass
class _Activation:
    """A tensor that goes from module to module. It is read once, under however many names."""

    tensor: weakref.ref[torch.Tensor]
    version: int
    reading: Reading | None = None
    gradients: list[tuple[Node, int]] = field(default_factory=list)
    """The node and slot of each name that its gradient has, in the order of the backward pass."""


class Hooks:
    def __init__(self, nodes: ModelNodes) -> None:
        self.sightings: list[Sighting] = []
        """In the order of execution."""
        self._nodes = nodes
        self._handles: list[RemovableHandle] = []
        self._handles_of_step: list[RemovableHandle] = []
        self._activations: dict[int, _Activation] = {}
        self._previous: dict[Node, torch.Tensor] = {}
        self._latest_gradients: dict[Node, torch.Tensor] = {}
        self._is_attached = False

    def attach(self) -> None:
        self._is_attached = True
        for module, sides in self._nodes.modules.items():
            if module not in self._nodes.compiled:
                self._hook_module(module, sides)
        self._begin_step()

    def detach(self) -> None:
        self._is_attached = False
        self._forget_step()
        while self._handles:
            self._handles.pop().remove()
        self._previous.clear()
        self._latest_gradients.clear()

    def end_step(self) -> None:
        for parameter, sides in self._nodes.parameters.items():
            if sides["value"].watchers:
                self._see_whole(sides["value"], parameter)
        self._forget_step()
        self._begin_step()

    def _begin_step(self) -> None:
        self._previous, self._latest_gradients = self._latest_gradients, {}
        for parameter, sides in self._nodes.parameters.items():
            if sides["value"].needs_previous:
                self._previous[sides["value"]] = plain(parameter).clone()
            if sides["grad"].watchers and parameter.requires_grad:  # which may change between steps
                self._hook_parameter(parameter, sides["grad"])

    def _forget_step(self) -> None:
        self._activations.clear()
        while self._handles_of_step:
            self._handles_of_step.pop().remove()

    def _see_whole(self, node: Node, tensor: torch.Tensor) -> None:
        self.sightings.append(Sighting(node, 0, Reading(tensor, node.wanted, self._previous.get(node))))

    # The hooks are plain functions, as a deep copy of the model would copy this object along with a method.

    def _hook_parameter(self, parameter: torch.Tensor, node: Node) -> None:
        def after_accumulation(parameter: torch.Tensor) -> None:
            if parameter.grad is not None:
                self._see_whole(node, parameter.grad)
                if node.needs_previous:
                    self._latest_gradients[node] = plain(parameter.grad).clone()

        self._handles_of_step.append(parameter.register_post_accumulate_grad_hook(after_accumulation))

    def _hook_module(self, module: torch.nn.Module, sides: Mapping[Side, Node]) -> None:
        output, of_output, of_input = sides["output"], sides["output.grad"], sides["input.grad"]

        def is_watched(called: torch.nn.Module) -> bool:
            # In compiled code the hooks do nothing, so that it stays the same code.
            if torch.compiler.is_compiling():
                return False
            return self._is_attached and (called is module or hasattr(called, "_is_replica"))

        def before(called: torch.nn.Module, positional: Any, named: Any) -> None:
            if is_watched(called) and torch.is_grad_enabled():
                for slot, tensor in _tensors((positional, named)):
                    self._watch_gradient(tensor, of_input, slot)

        def after(called: torch.nn.Module, _: Any, returned: Any) -> None:
            if is_watched(called):
                output.was_seen = True
                for slot, tensor in _tensors(returned):
                    if output.watchers and not _is_recomputing():
                        self._see_output(tensor, output, slot)
                    if of_output.watchers:
                        self._watch_gradient(tensor, of_output, slot)

        if of_input.watchers:
            self._handles.append(module.register_forward_pre_hook(before, with_kwargs=True))
        if output.watchers or of_output.watchers or of_input.watchers:
            self._handles.append(module.register_forward_hook(after))

    def _activation(self, tensor: torch.Tensor) -> _Activation:
        """An in-place operator makes it another one."""
        if tensor.is_inference():  # which counts no versions
            return _Activation(weakref.ref(tensor), 0)
        known, version = self._activations.get(id(tensor)), tensor._version
        if known is None or known.tensor() is not tensor or known.version != version:
            known = self._activations[id(tensor)] = _Activation(weakref.ref(tensor), version)
        return known

    def _see_output(self, tensor: torch.Tensor, node: Node, slot: int) -> None:
        activation = self._activation(tensor)
        if activation.reading is None or activation.reading.wanted != node.wanted:
            activation.reading = Reading(tensor, node.wanted)
        self.sightings.append(Sighting(node, slot, activation.reading))

    def _watch_gradient(self, tensor: torch.Tensor, node: Node, slot: int) -> None:
        """The gradient passes a tensor's names in the reverse of the order in which it got them."""
        if not tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
            return
        names = self._activation(tensor).gradients
        if not names:
            self._hook_gradient(self._lasting(tensor), names)
        if (node, slot) not in names:
            names.insert(0, (node, slot))

    def _lasting(self, tensor: torch.Tensor) -> torch.Tensor:
        """An in-place operator on a view drops the view's hooks. A base that no module has shown has its gradient."""
        base = tensor._base
        if base is None or base.grad_fn is None or base.numel() != tensor.numel():
            return tensor
        known = self._activations.get(id(base))
        return tensor if known and known.tensor() is base else base

    def _hook_gradient(self, tensor: torch.Tensor, names: list[tuple[Node, int]]) -> None:
        def on_gradient(gradient: torch.Tensor | None) -> None:
            reading = None
            for node, slot in names if gradient is not None else ():
                if reading is None or reading.wanted != node.wanted:
                    reading = Reading(gradient, node.wanted)
                self.sightings.append(Sighting(node, slot, reading))

        self._handles_of_step.append(tensor.register_hook(on_gradient))


def _tensors(value: Any) -> list[tuple[int, torch.Tensor]]:
    """Tensors of torch.func's transforms cannot outlive their call, and those on the meta device have no values."""
    return [
        (slot, each)
        for slot, each in enumerate(slots_of(value))
        if isinstance(each, torch.Tensor)
        and not (each.is_meta or torch._C._functorch.is_functorch_wrapped_tensor(each))
    ]


def _is_recomputing() -> bool:
    """Activation checkpointing runs a module again within the backward pass."""
    return bool(torch._C._current_graph_task_id() != -1)

"""The hooks that see a model's tensors as they are computed."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Callable, NamedTuple

import torch
from torch.utils.hooks import RemovableHandle

from ...compat.torch import is_recomputing, is_transformed, whole_base
from ..evaluate.tensors import slots_of
from .edges import Call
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


class _Calls(threading.local):
    """Those under way. DataParallel runs a module in several threads at once."""

    def __init__(self) -> None:
        self.stack: list[Call] = []


class Hooks:
    def __init__(self, nodes: ModelNodes) -> None:
        self.sightings: list[Sighting] = []
        """In the order of execution."""
        self._nodes = nodes
        self._handles: list[RemovableHandle] = []
        self._handles_of_step: list[RemovableHandle] = []
        self._activations: dict[int, _Activation] = {}
        self._calls = _Calls()
        self._previous: dict[Node, torch.Tensor] = {}
        self._latest_gradients: dict[Node, torch.Tensor] = {}

    def attach(self) -> None:
        for module, sides in self._nodes.modules.items():
            if module not in self._nodes.compiled:
                self._hook_module(module, sides)
        for parameter, sides in self._nodes.parameters.items():
            if sides["grad"].watchers and _can_learn(parameter):
                self._hook_parameter(parameter, sides["grad"])
        self._begin_step()

    def detach(self) -> None:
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

    def _forget_step(self) -> None:
        self._activations.clear()
        while self._handles_of_step:
            self._handles_of_step.pop().remove()

    def _see_whole(self, node: Node, tensor: torch.Tensor) -> None:
        self.sightings.append(
            Sighting(node, 0, Reading(tensor, node.wanted, self._previous.get(node)))
        )

    def _hook_parameter(self, parameter: torch.Tensor, node: Node) -> None:
        def after_accumulation(parameter: torch.Tensor) -> None:
            if parameter.grad is not None:
                self._see_whole(node, parameter.grad)
                if node.needs_previous:
                    self._latest_gradients[node] = plain(parameter.grad).clone()

        # A frozen parameter takes no hook, and may be thawed later.
        learns = parameter.requires_grad
        self._handles.append(
            parameter.requires_grad_().register_post_accumulate_grad_hook(after_accumulation)
        )
        parameter.requires_grad_(learns)

    def _hook_module(self, module: torch.nn.Module, sides: Mapping[Side, Node]) -> None:
        output, of_output, of_input = sides["output"], sides["output.grad"], sides["input.grad"]

        def before(_: torch.nn.Module, positional: Any, named: Any) -> None:
            inputs = _tensors((positional, named)) if torch.is_grad_enabled() else ()
            self._calls.stack.append(
                Call(each for each in inputs if not isinstance(each[1], torch.nn.Parameter))
            )

        def after(_: torch.nn.Module, given: Any, returned: Any) -> None:
            outputs = _tensors(returned)
            if of_input.watchers and self._calls.stack:
                self._watch_input_gradients(
                    self._calls.stack.pop(), [each for _, each in outputs], of_input
                )
            for slot, tensor in outputs:
                if output.watchers and not is_recomputing():
                    self._see_output(tensor, output, slot)
                if of_output.watchers:
                    self._watch_gradient(tensor, of_output, slot, given)

        if of_input.watchers:
            self._handles.append(
                module.register_forward_pre_hook(_ModuleHook(before), with_kwargs=True)
            )
        if output.watchers or of_output.watchers or of_input.watchers:
            self._handles.append(module.register_forward_hook(_ModuleHook(after), always_call=True))

    def _watch_input_gradients(self, call: Call, outputs: list[torch.Tensor], node: Node) -> None:
        def on_gradient(slot: int, gradient: torch.Tensor) -> None:
            self.sightings.append(Sighting(node, slot, Reading(gradient, node.wanted)))

        handles, used = call.hook(outputs, on_gradient)
        self._handles_of_step += handles
        for slot, tensor in call.inputs:
            if slot not in used and any(
                tensor is each for each in outputs
            ):  # it is merely passed on
                self._watch_gradient(tensor, node, slot, ())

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

    def _watch_gradient(self, tensor: torch.Tensor, node: Node, slot: int, given: Any) -> None:
        """The gradient passes a tensor's names in the reverse of the order in which it got them."""
        if not tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
            return
        names = self._activation(tensor).gradients
        if not names:
            self._hook_gradient(_lasting(tensor, given), names)
        if (node, slot) not in names:
            names.insert(0, (node, slot))

    def _hook_gradient(self, tensor: torch.Tensor, names: list[tuple[Node, int]]) -> None:
        def on_gradient(gradient: torch.Tensor | None) -> None:
            reading = None
            for node, slot in names if gradient is not None else ():
                if reading is None or reading.wanted != node.wanted:
                    reading = Reading(gradient, node.wanted)
                self.sightings.append(Sighting(node, slot, reading))

        self._handles_of_step.append(tensor.register_hook(on_gradient))


class _ModuleHook:
    """In a copy of the model, or a saved one, it becomes a function that does nothing."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> None:
        # In compiled code it does nothing either, so that the code stays the same.
        if not torch.compiler.is_compiling():
            self._function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_do_nothing,)


def _can_learn(parameter: torch.Tensor) -> bool:
    return bool(
        (parameter.is_floating_point() or parameter.is_complex()) and not parameter.is_inference()
    )


def _do_nothing(*_: object) -> None:
    pass


def _tensors(value: Any) -> list[tuple[int, torch.Tensor]]:
    """Those that have values to read."""
    return [
        (slot, each)
        for slot, each in enumerate(slots_of(value))
        if isinstance(each, torch.Tensor) and not (each.is_meta or is_transformed(each))
    ]


def _lasting(output: torch.Tensor, given: Any) -> torch.Tensor:
    """An in-place operator on a view drops the view's hooks. A base that the module has made has the same gradient."""
    if (base := whole_base(output)) is None:
        return output
    return (
        output if any(base is each or base is each._base for _, each in _tensors(given)) else base
    )

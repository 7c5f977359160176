"""The hooks that see a model's tensors as they are computed."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Callable

import torch
from torch.utils.hooks import RemovableHandle

from ...compat.torch import is_recomputing, is_transformed, unnoticed, whole_base
from ..evaluate.tensors import slots_of
from ..precision import coarsest
from .edges import Call
from .nodes import ModelNodes, Node, Side
from .readings import Reading, collect, plain
from .sightings import Sighting
from .views import View


@dataclass
class _Activation:
    """A tensor that goes from module to module. It is read once, under however many names."""

    tensor: weakref.ref[torch.Tensor]
    version: int
    reading: Reading | None = None
    gradients: list[tuple[Node, int]] = field(default_factory=list)
    """The node and slot of each name of its gradient, in the order of the backward pass."""


class _Calls(threading.local):
    """The calls under way. DataParallel runs a module in several threads at once."""

    def __init__(self) -> None:
        self.stack: list[Call] = []


class Hooks:
    """Takes a reading of each watched tensor at the moment that it is computed.

    A forward hook reads a module's outputs, and hooks them for their gradients. A forward pre-hook
    starts a ``Call``, which finds the gradients of the module's inputs. A parameter's gradient is
    read once it has been accumulated, and its value at the end of the step. Hooks on modules and
    parameters last until ``detach``, and those on the autograd graph until the step ends.

    Attributes:
        sightings, computes_in: As in ``FrameworkHooks``.
        _handles: The hooks on modules and parameters.
        _handles_of_step: The hooks on this step's graph.
        _activations: The tensors that modules have returned in this step, by ``id``.
        _calls: This thread's module calls that have not returned yet.
        _previous: Copies of what the change conditions compare with in this step.
        _latest_gradients: Copies of this step's gradients, for the next step's ``_previous``.
    """

    def __init__(self, nodes: ModelNodes) -> None:
        self.sightings: list[Sighting] = []
        self._nodes = nodes
        self.computes_in = nodes.main_dtype
        self._handles: list[RemovableHandle] = []
        self._handles_of_step: list[RemovableHandle] = []
        self._activations: dict[int, _Activation] = {}
        self._calls = _Calls()
        self._previous: dict[Node, torch.Tensor] = {}
        self._latest_gradients: dict[Node, torch.Tensor] = {}

    collect = staticmethod(collect)

    @property
    def rank(self) -> int:
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        return torch.distributed.get_rank() if is_distributed else 0

    def attach(self) -> None:
        outermost: Any = next(iter(self._nodes.modules), None)
        if self._nodes.has_fingerprints and outermost not in (None, *self._nodes.compiled):
            hook = _ModuleHook(self._note_autocast)
            self._handles.append(outermost.register_forward_pre_hook(hook))
        for module, sides in self._nodes.modules.items():
            if module not in self._nodes.compiled:
                self._hook_module(module, sides)
        for parameter, sides in self._nodes.parameters:
            if sides["grad"].is_read and _can_learn(parameter):
                self._hook_parameter(parameter, sides["grad"])
        self._begin_step()

    def detach(self) -> None:
        self._forget_step()
        while self._handles:
            self._handles.pop().remove()
        self._previous.clear()
        self._latest_gradients.clear()

    def end_step(self) -> None:
        self.sightings += filter(None, map(self.read_stored, self._nodes.stored))
        self._forget_step()
        self._begin_step()

    def read_stored(self, node: Node) -> Sighting | None:
        tensor = node.tensor
        if tensor is None or tensor.is_meta:
            return None
        previous = self._previous.get(node)
        if node.side == "buffer" and tensor.layout is not torch.strided and previous is None:
            tensor = _stored_values(tensor)
        if previous is not None and previous.numel() != plain(tensor).numel():
            previous = None  # it has been replaced by one of another size
        return Sighting(node, 0, Reading(tensor, node.wanted, previous, node.side == "value"))

    def _note_autocast(self, *_: object) -> None:
        """Under autocast, even a float32 tensor has the rounding errors of narrower ones."""
        accelerator = (
            torch.accelerator.current_accelerator() if hasattr(torch, "accelerator") else None
        )
        for kind in {"cpu", accelerator.type if accelerator else "cuda"}:
            if torch.is_autocast_enabled(kind):
                narrow = str(torch.get_autocast_dtype(kind)).removeprefix("torch.")
                self.computes_in = coarsest([self.computes_in, narrow])

    def _begin_step(self) -> None:
        stored = self._nodes.copies(lambda tensor: plain(tensor).clone())
        self._previous = {**self._latest_gradients, **stored}
        self._latest_gradients = {}

    def _forget_step(self) -> None:
        self._activations.clear()
        while self._handles_of_step:
            self._handles_of_step.pop().remove()

    def _see_whole(self, node: Node, tensor: torch.Tensor) -> None:
        reading = Reading(tensor, node.wanted, self._previous.get(node))
        self.sightings.append(Sighting(node, 0, reading))

    def _hook_parameter(self, parameter: torch.Tensor, node: Node) -> None:
        def after_accumulation(parameter: torch.Tensor) -> None:
            if parameter.grad is not None:
                self._see_whole(node, parameter.grad)
                if node.needs_previous:
                    self._latest_gradients[node] = plain(parameter.grad).clone()

        # A frozen parameter may be thawed later, and PyTorch lets only a thawed one take a hook.
        learns = parameter.requires_grad
        parameter.requires_grad_(True)
        self._handles.append(parameter.register_post_accumulate_grad_hook(after_accumulation))
        parameter.requires_grad_(learns)

    def _hook_module(self, module: torch.nn.Module, sides: Mapping[Side, Node]) -> None:
        output = sides["output"]
        of_output = sides["output.grad"]
        of_input = sides["input.grad"]

        def before(_: torch.nn.Module, positional: Any, named: Any) -> None:
            inputs = _tensors((positional, named)) if torch.is_grad_enabled() else ()
            activations = [
                (slot, tensor)
                for slot, tensor in inputs
                if not isinstance(tensor, torch.nn.Parameter)
            ]
            self._calls.stack.append(Call(activations))

        def after(_: torch.nn.Module, given: Any, returned: Any) -> None:
            outputs = _tensors(returned) or _tensors(_attributes_of(returned))
            if of_input.watchers and self._calls.stack:
                call = self._calls.stack.pop()
                self._watch_input_gradients(call, [tensor for _, tensor in outputs], of_input)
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
            # An input that the module returns as it is has no edge within the call.
            if slot not in used and any(tensor is output for output in outputs):
                self._watch_gradient(tensor, node, slot, ())

    def _activation(self, tensor: torch.Tensor) -> _Activation:
        """The record of a tensor. One that an in-place operator has changed gets a new record."""
        if tensor.is_inference():  # it has no version counter
            return _Activation(weakref.ref(tensor), 0)
        known = self._activations.get(id(tensor))
        version = tensor._version
        if known is None or known.tensor() is not tensor or known.version != version:
            known = _Activation(weakref.ref(tensor), version)
            self._activations[id(tensor)] = known
        return known

    def _see_output(self, tensor: torch.Tensor, node: Node, slot: int) -> None:
        activation = self._activation(tensor)
        if activation.reading is None or activation.reading.wanted != node.wanted:
            activation.reading = Reading(tensor, node.wanted)
        self.sightings.append(Sighting(node, slot, activation.reading))

    def _watch_gradient(self, tensor: torch.Tensor, node: Node, slot: int, given: Any) -> None:
        """The newest name comes first, as the backward pass visits the modules in reverse."""
        if not tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
            return
        names = self._activation(tensor).gradients
        if not names:
            self._hook_gradient(tensor, _own_base(tensor, given), names)
        if (node, slot) not in names:
            names.insert(0, (node, slot))

    def _hook_gradient(
        self, tensor: torch.Tensor, base: torch.Tensor | None, names: list[tuple[Node, int]]
    ) -> None:
        view = None if base is None else View.of(tensor, base)

        def on_gradient(gradient: torch.Tensor | None) -> None:
            if gradient is None:
                return
            if view:
                with unnoticed():
                    gradient = view.gradient(gradient)
            reading = None
            for node, slot in names:
                if reading is None or reading.wanted != node.wanted:
                    reading = Reading(gradient, node.wanted)
                self.sightings.append(Sighting(node, slot, reading))

        lasting = tensor if base is None else base
        self._handles_of_step.append(lasting.register_hook(on_gradient))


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


def _stored_values(sparse: torch.Tensor) -> torch.Tensor:
    """A graph's adjacency matrix would not fit in any memory as a dense tensor."""
    if sparse.is_mkldnn:
        return sparse
    return (sparse.coalesce() if sparse.is_sparse else sparse).values()


def _can_learn(parameter: torch.Tensor) -> bool:
    return bool(
        (parameter.is_floating_point() or parameter.is_complex()) and not parameter.is_inference()
    )


def _do_nothing(*_: object) -> None:
    pass


def _tensors(value: Any) -> list[tuple[int, torch.Tensor]]:
    """The slot and tensor of each member that has values to read."""
    return [
        (slot, member)
        for slot, member in enumerate(slots_of(value))
        if isinstance(member, torch.Tensor) and not (member.is_meta or is_transformed(member))
    ]


def _attributes_of(returned: object) -> dict[str, Any]:
    """For a module that returns an object of its own, such as a distribution."""
    if isinstance(returned, (torch.Tensor, torch.nn.Module)):
        return {}
    return getattr(returned, "__dict__", {})


def _own_base(output: torch.Tensor, given: Any) -> torch.Tensor | None:
    """A base has the gradient of ``output`` if the module has made it, and was not ``given`` it."""
    base = whole_base(output)
    if base is None:
        return None
    was_given = any(base is tensor or base is tensor._base for _, tensor in _tensors(given))
    return None if was_given else base

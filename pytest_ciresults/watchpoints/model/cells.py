"""Watching a MindSpore ``Cell`` in its eager mode, under the names that a PyTorch model has."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import mindspore

from ...util.errors import CiResultsError
from ..evaluate.engine import Watched, measure_all
from ..evaluate.sketching import project
from ..evaluate.tensors import as_tensor, dtype_name_of, slots_of
from .nodes import ModelNodes, Node, Side
from .sightings import Measured, Sighting

_LAYERS = ("mindspore.nn.layer.normalization", "mindspore.nn.layer.embedding")
# Their parameters get PyTorch's name first, so that one golden serves a model and its port.
_IN_PYTORCH = {
    "embedding_table": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}

_is_none = mindspore.ops.constexpr(lambda value: value is None, check=False)


def _is_being_compiled() -> Any:
    """``mindspore.jit`` compiles the hooks too. It gives a ``constexpr`` None for any function."""

    def any_function() -> int:
        return 0

    return _is_none(any_function)


class CellNodes(ModelNodes):
    def _name_all(self, model: Any) -> None:
        self._add("", model)

    def _add(self, prefix: str, cell: Any) -> None:
        if not isinstance(cell, (mindspore.nn.CellList, mindspore.nn.CellDict)):  # never called
            self._add_module(prefix, cell)
        is_built_in = any(each.__module__.startswith(_LAYERS) for each in type(cell).__mro__)
        for key, parameter in cell._params.items():
            if parameter is None:
                continue
            # MindSpore keeps a normalisation's running statistics as parameters that do not learn.
            add = self._add_buffer if key.startswith("moving_") else self._add_parameter
            if is_built_in and key in _IN_PYTORCH:
                add(prefix + _IN_PYTORCH[key], key, parameter, cell._params)
                for side in ("", ".grad"):
                    names = (prefix + key + side, prefix + _IN_PYTORCH[key] + side)
                    self._synonyms.update([names, names[::-1]])
            add(prefix + key, key, parameter, cell._params)
        for name, buffer in getattr(cell, "_buffers", {}).items():
            if buffer is not None:
                self._add_buffer(prefix + name, name, buffer, cell._buffers)
        for name, child in cell._cells.items():
            if child is not None:
                self._add(f"{prefix}{name}.", child)


class _Reading:
    """A tensor is fetched and measured at once, so each reading waits for the device."""

    def __init__(self, tensor: Any, node: Node, previous: Any = None) -> None:
        name = node.names[0]
        own = as_tensor(name, tensor)
        earlier = None if previous is None else as_tensor(name, previous)
        if earlier and earlier.shape != own.shape:
            earlier = None
        self.measured = None
        if found := measure_all([Watched(own, (), earlier, wanted=node.wanted)]):
            is_finite = not (found[0].has_nan or found[0].has_inf)
            projections = project(own) if node.wanted.has_sketch and is_finite else None
            self.measured = Measured(
                found[0], own.shape, own.dtype_name, projections, bool(earlier)
            )


class CellHooks:
    """The counterpart of ``Hooks``. Its hooks return nothing, so they change no value."""

    def __init__(self, nodes: CellNodes) -> None:
        self.sightings: list[Sighting] = []
        self.computes_in = nodes.main_dtype
        self._nodes = nodes
        self._handles: list[Any] = []
        self._handles_of_step: list[Any] = []
        self._previous: dict[Node, Any] = {}
        self._latest_gradients: dict[Node, Any] = {}

    @property
    def rank(self) -> int:
        communication = mindspore.communication
        return int(communication.get_rank()) if communication.GlobalComm.INITED else 0

    def attach(self) -> None:
        if mindspore.get_context("mode") != mindspore.PYNATIVE_MODE:
            raise CiResultsError(
                "no hook runs in MindSpore's graph mode; "
                "call mindspore.set_context(mode=mindspore.PYNATIVE_MODE) before you watch"
            )
        for cell, sides in self._nodes.modules.items():
            if sides["output"].watchers or sides["output.grad"].watchers:
                self._handles.append(cell.register_forward_hook(self._on_output(sides)))
            if sides["input.grad"].watchers:
                self._handles.append(
                    cell.register_backward_hook(self._on_inputs(sides["input.grad"]))
                )
        for parameter, sides in self._nodes.parameters:
            if sides["grad"].is_read and parameter.requires_grad:
                self._handles.append(
                    parameter.register_hook(partial(self._on_gradient, sides["grad"]))
                )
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

    def _begin_step(self) -> None:
        self._previous = {**self._latest_gradients, **self._nodes.copies(_copy_of)}
        self._latest_gradients = {}

    def _forget_step(self) -> None:
        while self._handles_of_step:
            self._handles_of_step.pop().remove()

    def read_stored(self, node: Node) -> Sighting | None:
        if node.tensor is None:
            return None
        return Sighting(node, 0, _Reading(node.tensor, node, self._previous.get(node)))

    def collect(self, readings: Iterable[_Reading]) -> dict[Hashable, Measured]:
        return {reading: reading.measured for reading in readings if reading.measured}

    def _see(self, node: Node, slot: int, tensor: Any) -> None:
        self.sightings.append(Sighting(node, slot, _Reading(tensor, node)))

    def _on_output(self, sides: Mapping[Side, Node]) -> Any:
        def hook(cell: Any, inputs: Any, output: Any) -> None:
            if not _is_being_compiled():
                self._see_outputs(sides, output)

        return hook

    def _see_outputs(self, sides: Mapping[Side, Node], output: Any) -> None:
        """A cell's backward hook has the outputs' gradients only if they are in a plain tuple."""
        for slot, tensor in _tensors(output) or _tensors(getattr(output, "__dict__", {})):
            if sides["output"].watchers:
                self._see(sides["output"], slot, tensor)
            is_computed = tensor._requires_grad and not isinstance(tensor, mindspore.Parameter)
            if sides["output.grad"].watchers and is_computed:
                hook = partial(self._see, sides["output.grad"], slot)
                self._handles_of_step.append(tensor.register_hook(hook))

    def _on_inputs(self, node: Node) -> Any:
        def hook(cell: Any, of_inputs: Any, of_outputs: Any) -> None:
            if not _is_being_compiled():
                for slot, gradient in _tensors(of_inputs):
                    self._see(node, slot, gradient)

        return hook

    def _on_gradient(self, node: Node, gradient: Any) -> None:
        reading = _Reading(gradient, node, self._previous.get(node))
        self.sightings.append(Sighting(node, 0, reading))
        if node.needs_previous:
            self._latest_gradients[node] = _copy_of(gradient)


def _tensors(value: Any) -> list[tuple[int, Any]]:
    members = enumerate(slots_of(value))
    return [(slot, member) for slot, member in members if isinstance(member, mindspore.Tensor)]


def _copy_of(tensor: Any) -> Any:
    if dtype_name_of(tensor) == "bfloat16":  # NumPy has no such type
        tensor = tensor.float()
    return tensor.asnumpy().copy()

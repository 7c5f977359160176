"""The walk over a PyTorch model that names its tensors."""

from __future__ import annotations

import inspect

import torch

from ...compat.torch import COMPILED, WRAPPED, has_compiled_forward, is_compiled_in_place
from ...util.errors import CiResultsError
from .nodes import ModelNodes

_PARALLEL = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


class TorchNodes(ModelNodes):
    def _name_all(self, model: torch.nn.Module) -> None:
        self._add("", model, is_compiled=False)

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
            self._add_module(prefix, module)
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
                self._add_parameter(prefix + name, name, parameter, owner._parameters)
        for name, buffer in owner._buffers.items():
            if buffer is not None and not torch.nn.parameter.is_lazy(buffer):
                self._add_buffer(prefix + name, name, buffer, owner._buffers)
        for name, child in owner._modules.items():
            if child is not None:
                is_inside = is_compiled or wrapped is not None or has_compiled_forward(module)
                self._add(f"{prefix}{name}.", child, is_compiled=is_inside)

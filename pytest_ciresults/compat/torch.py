"""Non-public parts of PyTorch, for ``watch_model``."""

from __future__ import annotations

import inspect
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

# The attributes under which checkpoint_wrapper and FSDP keep the module that they wrap.
WRAPPED = ("_checkpoint_wrapped_module", "_fsdp_wrapped_module")
COMPILED = "_orig_mod"


def is_recomputing() -> bool:
    """Activation checkpointing runs a module again within the backward pass."""
    return bool(torch._C._current_graph_task_id() != -1)


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it belongs to a transform of torch.func, and cannot outlive that call."""
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(tensor))


def is_compiled_in_place(module: torch.nn.Module) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return True
    return bool(vars(module).get("_compiled_call_impl"))


def has_compiled_forward(module: torch.nn.Module) -> bool:
    forward = inspect.getattr_static(module, "forward", None)
    is_disabled = getattr(forward, "_torchdynamo_disable", False)
    return hasattr(forward, "_torchdynamo_orig_callable") and not is_disabled


def unnoticed() -> AbstractContextManager[Any]:
    """Selective checkpointing counts the operators that it sees, and ours would shift its cache."""
    if not torch._C._len_torch_dispatch_stack():
        return nullcontext()
    manager: AbstractContextManager[Any] = _disable_current_modes()
    return manager


def without_autocast() -> AbstractContextManager[Any]:
    """On any kind of device."""
    manager: AbstractContextManager[Any] = torch._C._DisableAutocast()
    return manager


def multiplies_in_full() -> bool:
    """Whether products of float32 matrices on the processor keep all their bits."""
    try:
        return bool(torch.get_float32_matmul_precision() == "highest")
    except RuntimeError:  # the user has set it for each backend apart
        return False


def next_node_number() -> int:
    """Autograd numbers its nodes in the order in which a thread makes them."""
    return int(torch.autograd._get_sequence_nr())


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def whole_base(tensor: torch.Tensor) -> torch.Tensor | None:
    """The computed tensor of which this is a view, if the view has all its elements."""
    base = tensor._base
    if base is None or base.grad_fn is None or base.numel() != tensor.numel():
        return None
    # A view of complex numbers or of a nested tensor has no place in its base's strides.
    is_dense = base.layout is torch.strided and not (base.is_nested or tensor.is_nested)
    return base if is_dense and base.dtype is tensor.dtype and _has_no_overlap(tensor) else None


def _has_no_overlap(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() or 0 not in tensor.stride()

"""The gradient of a view, from that of its base.

An in-place operator on a view drops the view's hooks, and sends its gradient to the base.
"""

from __future__ import annotations

from typing import NamedTuple

import torch


class View(NamedTuple):
    """How a tensor lies in a base, all of whose elements it has. It keeps neither alive."""

    shape: torch.Size
    strides: tuple[int, ...]
    strides_of_base: tuple[int, ...] | None
    """None if both are in C order."""

    @classmethod
    def of(cls, tensor: torch.Tensor, base: torch.Tensor) -> View:
        is_reshaped = tensor.is_contiguous() and base.is_contiguous()
        return cls(tensor.shape, tensor.stride(), None if is_reshaped else base.stride())

    def gradient(self, of_base: torch.Tensor) -> torch.Tensor:
        of_base = of_base.detach()
        if self.strides_of_base is None:
            return of_base.reshape(self.shape)
        if of_base.stride() != self.strides_of_base:
            of_base = of_base.new_empty_strided(of_base.shape, self.strides_of_base).copy_(of_base)
        return of_base.as_strided(self.shape, self.strides)

"""A tensor's statistics, reduced on its own device. Only a few numbers leave it, and only when they are asked for."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import reduce

import torch

from ...compat.torch import unnoticed, without_autocast
from ..evaluate.statistics import NEED_MOMENTS, Statistics, Wanted

CHUNK = 2**22  # elements; this bounds the float64 copies
_READ_AS_THEY_ARE = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


class Reading:
    """It holds no reference to the tensor."""

    def __init__(
        self, tensor: torch.Tensor, wanted: Wanted, previous: torch.Tensor | None = None
    ) -> None:
        self.wanted, self.has_previous = wanted, previous is not None
        self.chunks: list[tuple[int, dict[Hashable, torch.Tensor]]] = []
        with unnoticed():
            self._read(plain(tensor), previous, wanted)

    def _read(self, tensor: torch.Tensor, previous: torch.Tensor | None, wanted: Wanted) -> None:
        if not (count := tensor.numel()):
            return
        if wanted.is_only_overflow:
            low, high = torch.aminmax(
                tensor if tensor.is_contiguous() else _in_stored_order(tensor)
            )
            self.chunks.append((count, {"min": low, "max": high}))
            return
        earlier = previous.reshape(-1).split(CHUNK) if previous is not None else ()
        for index, chunk in enumerate(tensor.reshape(-1).split(CHUNK)):
            self.chunks.append(
                (len(chunk), dict(_reduced(chunk, earlier[index] if earlier else None, wanted)))
            )


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """Dense, real, of this process, and outside any graph."""
    tensor = tensor.detach()
    if (
        type(tensor) is torch.Tensor
        and tensor.dtype in _READ_AS_THEY_ARE
        and tensor.layout is torch.strided
    ):
        return (
            torch.cat([each.flatten() for each in tensor.unbind()]) if tensor.is_nested else tensor
        )
    if hasattr(tensor, "to_local"):  # a DTensor
        return plain(tensor.to_local())
    if tensor.is_nested or tensor.layout is not torch.strided:
        return plain(tensor.values() if tensor.is_nested else tensor.to_dense())
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.dtype in _READ_AS_THEY_ARE else tensor.to(_widest(tensor))


def _in_stored_order(tensor: torch.Tensor) -> torch.Tensor:
    """A transposed tensor would be copied before it is reduced."""
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))


def _widest(tensor: torch.Tensor) -> torch.dtype:
    return torch.float32 if tensor.device.type in ("mps", "npu") else torch.float64


def _reduced(
    values: torch.Tensor, previous: torch.Tensor | None, wanted: Wanted
) -> Iterator[tuple[Hashable, torch.Tensor]]:
    names = wanted.statistics
    yield "nan", values.isnan().any()
    yield "max", values.nan_to_num(-math.inf, math.inf, -math.inf).max()
    yield "min", values.nan_to_num(math.inf, math.inf, -math.inf).min()
    if "zero_percentage" in names:
        yield "nonzero", values.count_nonzero()
    if not (wanted.ranges or previous is not None or names & {"abs_mean", *NEED_MOMENTS}):
        return
    wide = values.to(_widest(values))
    for low, high in wanted.ranges:
        yield ("within", low, high), ((wide >= low) & (wide <= high)).sum()
    if "abs_mean" in names:
        yield "abs", wide.abs().mean()
    if names & NEED_MOMENTS:
        mean = wide.mean()
        yield from (("value", mean), ("squares", (wide - mean).square().sum()))
    if previous is not None:
        change, size = (wide - previous).abs(), previous.to(wide.dtype).abs()
        yield from (("abs_change", change.mean()), ("abs_previous", size.mean()))
        for rtol, atol in wanted.closeness:
            yield ("close", rtol, atol), (change <= atol + rtol * size).all()


def collect(readings: Iterable[Reading]) -> dict[Reading, Statistics]:
    """For those of tensors that are not empty. This waits for each device once for each dtype."""
    readings = [each for each in dict.fromkeys(readings) if each.chunks]
    alike: defaultdict[Hashable, list[torch.Tensor]] = defaultdict(list)
    for reading in readings:
        for _, scalars in reading.chunks:
            for scalar in scalars.values():
                alike[scalar.device, scalar.dtype].append(scalar)
    with without_autocast():
        numbers = {
            id(each): number
            for own in alike.values()
            for each, number in zip(own, torch.stack(own).tolist())
        }
    return {
        reading: reduce(
            Statistics.join,
            [
                _statistics(
                    count, {key: numbers[id(each)] for key, each in scalars.items()}, reading.wanted
                )
                for count, scalars in reading.chunks
            ],
        )
        for reading in readings
    }


def _statistics(count: int, numbers: dict[Hashable, float], wanted: Wanted) -> Statistics:
    high, low = numbers["max"], numbers["min"]
    if wanted.is_only_overflow:
        return Statistics(count, math.isnan(high), math.isinf(high) or math.isinf(low))
    found = Statistics(count, bool(numbers["nan"]), high == math.inf or low == -math.inf)
    found.max, found.min = max(found.max, high), min(found.min, low)
    found.zeros, found.squares = (
        count - int(numbers.get("nonzero", count)),
        numbers.get("squares", 0.0),
    )
    found.means = {
        name: numbers[name]
        for name in ("value", "abs", "abs_change", "abs_previous")
        if name in numbers
    }
    if high == low and not found.has_nan:  # a sum's rounding must not give a constant a spread
        found.squares = 0.0
        found.means.update(value=low, abs=abs(low))
    found.within = {bounds: int(numbers[("within", *bounds)]) for bounds in wanted.ranges}
    found.close = {limits: bool(numbers.get(("close", *limits))) for limits in wanted.closeness}
    return found

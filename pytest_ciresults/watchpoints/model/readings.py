"""A tensor's statistics, reduced on its own device. Only a few numbers leave it, on demand."""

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
    """What was measured of a tensor, still on its device. It holds no reference to the tensor.

    Taking a reading only queues reductions, so the model does not wait. ``collect`` later fetches
    the results of many readings at once.

    Attributes:
        wanted: What was measured.
        has_previous: Whether there was an earlier value to compare with.
        chunks: For each chunk, its number of elements and its scalars by name.
    """

    def __init__(
        self, tensor: torch.Tensor, wanted: Wanted, previous: torch.Tensor | None = None
    ) -> None:
        self.wanted = wanted
        self.has_previous = previous is not None
        self.chunks: list[tuple[int, dict[Hashable, torch.Tensor]]] = []
        with unnoticed():
            self._read(plain(tensor), previous, wanted)

    def _read(self, tensor: torch.Tensor, previous: torch.Tensor | None, wanted: Wanted) -> None:
        count = tensor.numel()
        if not count:
            return
        if wanted.is_only_overflow:
            low, high = torch.aminmax(
                tensor if tensor.is_contiguous() else _in_stored_order(tensor)
            )
            self.chunks.append((count, {"min": low, "max": high}))
            return
        earlier = previous.reshape(-1).split(CHUNK) if previous is not None else ()
        for index, chunk in enumerate(tensor.reshape(-1).split(CHUNK)):
            earlier_chunk = earlier[index] if earlier else None
            scalars = dict(_reduced(chunk, earlier_chunk, wanted))
            self.chunks.append((len(chunk), scalars))


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """Dense, real, of this process, and outside any graph."""
    tensor = tensor.detach()
    is_usual = type(tensor) is torch.Tensor and tensor.dtype in _READ_AS_THEY_ARE
    if is_usual and tensor.layout is torch.strided:
        if tensor.is_nested:
            return torch.cat([member.flatten() for member in tensor.unbind()])
        return tensor
    if hasattr(tensor, "to_local"):  # a DTensor
        return plain(tensor.to_local())
    if tensor.is_nested:
        return plain(tensor.values())
    if tensor.layout is not torch.strided:
        return plain(tensor.to_dense())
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
        yield "value", mean
        yield "squares", (wide - mean).square().sum()
    if previous is not None:
        change = (wide - previous).abs()
        size = previous.to(wide.dtype).abs()
        yield "abs_change", change.mean()
        yield "abs_previous", size.mean()
        for rtol, atol in wanted.closeness:
            yield ("close", rtol, atol), (change <= atol + rtol * size).all()


def collect(readings: Iterable[Reading]) -> dict[Reading, Statistics]:
    """The statistics of the tensors that are not empty. Waits once for each device and dtype."""
    readings = [reading for reading in dict.fromkeys(readings) if reading.chunks]
    alike: defaultdict[Hashable, list[torch.Tensor]] = defaultdict(list)
    for reading in readings:
        for _, scalars in reading.chunks:
            for scalar in scalars.values():
                alike[scalar.device, scalar.dtype].append(scalar)
    fetched: dict[int, float] = {}
    with without_autocast():
        for group in alike.values():
            fetched.update(zip(map(id, group), torch.stack(group).tolist()))
    statistics = {}
    for reading in readings:
        parts = []
        for count, scalars in reading.chunks:
            numbers = {name: fetched[id(scalar)] for name, scalar in scalars.items()}
            parts.append(_statistics(count, numbers, reading.wanted))
        statistics[reading] = reduce(Statistics.join, parts)
    return statistics


def _statistics(count: int, numbers: dict[Hashable, float], wanted: Wanted) -> Statistics:
    high = numbers["max"]
    low = numbers["min"]
    if wanted.is_only_overflow:
        has_inf = math.isinf(high) or math.isinf(low)
        return Statistics(count, has_nan=math.isnan(high), has_inf=has_inf)
    has_inf = high == math.inf or low == -math.inf
    found = Statistics(count, has_nan=bool(numbers["nan"]), has_inf=has_inf)
    found.max = max(found.max, high)
    found.min = min(found.min, low)
    found.zeros = count - int(numbers.get("nonzero", count))
    found.squares = numbers.get("squares", 0.0)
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

"""A tensor's statistics, reduced on its own device. Only a few numbers leave it, on demand."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, reduce
from itertools import chain, islice
from typing import Any

import torch

from ...compat.torch import multiplies_in_full, unnoticed, without_autocast
from ..evaluate.sketching import (
    BLOCK,
    SIDE,
    joined,
    signs_of_columns,
    signs_of_rows,
    tiles_of_blocks,
)
from ..evaluate.statistics import NEED_MOMENTS, Statistics, Wanted
from ..evaluate.tensors import dtype_name_of
from ..hits import MASKED, PROJECTIONS
from .sightings import Measured

CHUNK = 2**22  # elements; this bounds the float64 copies
_SQUARES_FIT = (1e-17, 1e15)  # beyond these, float32 cannot hold a block's sum of squares
_READ_AS_THEY_ARE = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


class Reading:
    """What was measured of a tensor, still on its device. It holds no reference to the tensor.

    Taking a reading only queues reductions, so the model does not wait. ``collect`` later fetches
    the results of many readings at once.

    Attributes:
        wanted: What was measured.
        has_previous: Whether there was an earlier value to compare with.
        chunks: For each chunk, its number of elements and its scalars by name.
        projections: For a fingerprint, those of each block.
    """

    def __init__(
        self,
        tensor: torch.Tensor,
        wanted: Wanted,
        previous: torch.Tensor | None = None,
        is_precise: bool = False,
    ) -> None:
        """``is_precise`` is for a parameter, as its update is the difference of two readings."""
        self.wanted = wanted
        self.has_previous = previous is not None
        self.chunks: list[tuple[int, dict[Hashable, torch.Tensor]]] = []
        self.projections: list[torch.Tensor] = []
        self.dtype = tensor.dtype
        with unnoticed():
            tensor = plain(tensor)
            self.shape = tensor.shape
            if tensor.numel():
                self._read(tensor, previous, wanted, is_precise)

    def _read(
        self, tensor: torch.Tensor, previous: torch.Tensor | None, wanted: Wanted, is_precise: bool
    ) -> None:
        if wanted.is_only_overflow:
            low, high = torch.aminmax(
                tensor if tensor.is_contiguous() else _in_stored_order(tensor)
            )
            self.chunks.append((tensor.numel(), {"min": low, "max": high}))
            return
        if wanted.has_sketch:
            with without_autocast():
                self._sketch(tensor, _dtype_of_products(tensor, is_precise))
        if wanted.is_only_sketch:
            return
        earlier = previous.reshape(-1).split(CHUNK) if previous is not None else ()
        for index, chunk in enumerate(tensor.reshape(-1).split(CHUNK)):
            earlier_chunk = earlier[index] if earlier else None
            scalars = dict(_reduced(chunk, earlier_chunk, wanted))
            self.chunks.append((len(chunk), scalars))

    def _sketch(self, tensor: torch.Tensor, dtype: torch.dtype) -> None:
        """Each block is read from memory once, and its other passes find it in the cache."""
        for block in _blocks(tensor):
            low, high = torch.aminmax(block)
            # To look at the extremes now would make the model wait for an accelerator.
            is_usual = block.is_cpu and _are_usual(low.item(), high.item())
            values = block.to(dtype if is_usual else _widest(block))
            may_be_masked = self.dtype.is_floating_point and not is_usual
            self.projections.append(_projected(_unmasked(values) if may_be_masked else values))
            if self.wanted.is_only_sketch:
                scalars: dict[Hashable, torch.Tensor] = {"min": low, "max": high}
                scalars["sum_of_abs"] = values.abs().sum()
                scalars["sum_of_squares"] = values.dot(values)
                self.chunks.append((len(block), scalars))


def _are_usual(low: float, high: float) -> bool:
    largest = max(high, -low)
    return low > MASKED and (not largest or _SQUARES_FIT[0] < largest < _SQUARES_FIT[1])


def _unmasked(values: torch.Tensor) -> torch.Tensor:
    """No sum of them overflows."""
    largest = torch.finfo(values.dtype).max / (2 * BLOCK)
    return values.masked_fill(values <= MASKED, -1.0).clamp_(max=largest)


def _blocks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """In C order, whatever the layout. No more than a block is ever copied."""
    if tensor.numel() <= BLOCK:
        yield tensor.reshape(-1)
    elif tensor.is_contiguous():
        yield from tensor.view(-1).split(BLOCK)
    else:
        for tiles in tiles_of_blocks(tensor.shape):
            yield torch.cat([tensor[tile].reshape(-1) for tile in tiles])


def _dtype_of_products(tensor: torch.Tensor, is_precise: bool) -> torch.dtype:
    """An accelerator may multiply float32 matrices with fewer bits, and a processor if told to."""
    is_enough = tensor.is_cpu and tensor.dtype is not torch.float64 and multiplies_in_full()
    return torch.float32 if is_enough and not is_precise else _widest(tensor)


def _projected(values: torch.Tensor) -> torch.Tensor:
    of_rows, of_columns = _signs_on(values.device, values.dtype)
    rows, rest = divmod(len(values), SIDE)
    total = None
    if rows:
        whole = (values[: rows * SIDE] if rest else values).view(rows, SIDE)
        total = torch.linalg.vecdot(of_rows[:, :rows] @ whole, of_columns)
    if rest:
        last = of_columns[:, :rest] @ values[rows * SIDE :] * of_rows[:, rows]
        total = last if total is None else total + last
    assert total is not None
    return total


@cache
def _signs_on(device: torch.device, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    with torch.inference_mode(False):  # they outlast the call that is first to need them
        tables = (signs_of_rows(), signs_of_columns())
        of_rows, of_columns = (
            torch.tensor(each.T.copy(), dtype=dtype, device=device) for each in tables
        )
    return of_rows, of_columns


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


def collect(readings: Iterable[Reading]) -> dict[Hashable, Measured]:
    """Empty tensors are left out."""
    readings = [reading for reading in dict.fromkeys(readings) if reading.chunks]
    scalars = [
        each for reading in readings for _, chunk in reading.chunks for each in chunk.values()
    ]
    vectors = [each for reading in readings for each in reading.projections]
    fetched = _fetch([*scalars, *vectors])
    measured: dict[Hashable, Measured] = {}
    for reading in readings:
        parts = []
        for count, chunk in reading.chunks:
            numbers = {name: fetched[id(scalar)] for name, scalar in chunk.items()}
            parts.append(_statistics(count, numbers, reading.wanted))
        blocks = [fetched[id(each)] for each in reading.projections]
        measured[reading] = Measured(
            statistics=reduce(Statistics.join, parts),
            shape=tuple(reading.shape),
            dtype=dtype_name_of(reading),
            projections=joined(blocks) if blocks else None,
            has_previous=reading.has_previous,
        )
    return measured


def _fetch(tensors: Sequence[torch.Tensor]) -> dict[int, Any]:
    """Each scalar as a number and each vector as a list, by ``id``. A device makes one transfer."""
    by_device: defaultdict[torch.device, defaultdict[Hashable, list[torch.Tensor]]]
    by_device = defaultdict(lambda: defaultdict(list))
    for tensor in tensors:
        by_device[tensor.device][tensor.dtype, tensor.dim()].append(tensor)
    fetched: dict[int, Any] = {}
    for alike in by_device.values():
        with without_autocast():
            stacks = [
                torch.stack(group).to(_widest(group[0])).flatten() for group in alike.values()
            ]
            numbers = iter(torch.cat(stacks).tolist())
        for tensor in chain.from_iterable(alike.values()):
            fetched[id(tensor)] = (
                list(islice(numbers, PROJECTIONS)) if tensor.dim() else next(numbers)
            )
    return fetched


def _statistics(count: int, numbers: dict[Hashable, float], wanted: Wanted) -> Statistics:
    high = numbers["max"]
    low = numbers["min"]
    if wanted.is_only_overflow:
        has_inf = math.isinf(high) or math.isinf(low)
        return Statistics(count, has_nan=math.isnan(high), has_inf=has_inf)
    if wanted.is_only_sketch:
        return _of_fingerprint(count, numbers)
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


def _of_fingerprint(count: int, numbers: dict[Hashable, float]) -> Statistics:
    high = numbers["max"]
    low = numbers["min"]
    found = Statistics(count, has_nan=math.isnan(high), has_inf=math.isinf(high) or math.isinf(low))
    if found.has_nan or found.has_inf:
        return found
    found.max = high
    found.min = low
    largest = max(high, -low)
    total = min(numbers["sum_of_abs"], largest * count)
    found.squares = numbers["sum_of_squares"]
    if not largest * largest / 2 <= found.squares < math.inf:  # it has left the range of its dtype
        found.squares = total * total / count * math.pi / 2  # as in a normal distribution
    found.means = {"value": 0.0, "abs": total / count}  # the squares are distances from zero
    return found

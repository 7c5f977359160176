"""The projections of a fingerprint. Goldens store them, so nothing here may ever change.

A tensor's elements, in C order, are cut into blocks of ``SIDE`` rows of ``SIDE``. In a projection,
an element's sign is the product of one for its block, one for its row and one for its column. So
a block takes two small matrix products, and no table has the size of a tensor.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from ..hits import MASKED, PROJECTIONS
from .tensors import Array, Tensor

SIDE = 1024
BLOCK = SIDE * SIDE
DIGITS = 7

Tile = tuple[slice, ...]


def _signs(table: int, first: int, count: int) -> Array:
    """A row of signs for each index, from the bits of SplitMix64's hash of it."""
    state = np.arange(first, first + count, dtype=np.uint64) * np.uint64(3) + np.uint64(table + 1)
    state *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    bits = (state[:, None] >> np.arange(PROJECTIONS, dtype=np.uint64)) & np.uint64(1)
    return 1.0 - 2.0 * bits


@cache
def signs_of_columns() -> Array:
    return _signs(0, 0, SIDE)


@cache
def signs_of_rows() -> Array:
    return _signs(1, 0, SIDE)


def joined(blocks: Sequence[Sequence[float]]) -> Array:
    """The projections of a tensor, from those of its blocks."""
    total: Array = (np.asarray(blocks) * _signs_of_blocks(len(blocks))).sum(axis=0)
    return total


@cache
def _signs_of_blocks(count: int) -> Array:
    return _signs(2, 0, count)


def tiles_of_blocks(shape: Sequence[int]) -> Iterator[list[Tile]]:
    """For each block, the tiles whose elements make it up, in order."""
    count = math.prod(shape)
    for start in range(0, count, BLOCK):
        yield list(_tiles_between(shape, start, min(start + BLOCK, count)))


def _tiles_between(shape: Sequence[int], start: int, stop: int) -> Iterator[Tile]:
    if not shape:
        yield ()
        return
    inner = shape[1:]
    size = math.prod(inner)
    while start < stop:
        index, offset = divmod(start, size)
        whole = 0 if offset else (stop - start) // size
        if whole:
            yield (slice(index, index + whole), *(slice(0, length) for length in inner))
            start += whole * size
            continue
        end = min(offset + stop - start, size)
        for tile in _tiles_between(inner, offset, end):
            yield (slice(index, index + 1), *tile)
        start += end - offset


def project(tensor: Tensor) -> Array:
    """For a tensor that is not empty."""
    blocks = []
    for tiles in tiles_of_blocks(tensor.shape):
        parts = [tensor.read(tile) for tile in tiles]
        padding = np.zeros(-sum(map(len, parts)) % SIDE)
        rows = np.concatenate([*parts, padding], dtype=np.float64).reshape(-1, SIDE)
        if "float" in tensor.dtype_name:
            rows[rows <= MASKED] = -1.0
        blocks.append((rows @ signs_of_columns() * signs_of_rows()[: len(rows)]).sum(axis=0))
    return joined(blocks)


def rounded(number: float) -> float:
    """As a golden has it, so that the same tensor gives exactly the same fingerprint."""
    finite = max(min(number, sys.float_info.max), -sys.float_info.max)
    return float(f"{finite:.{DIGITS}g}")

"""Reading a tensor piece by piece, from memory, from a device, or from a ``.npy`` file."""

from __future__ import annotations

import math
import os
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, Union

import numpy as np
from numpy.typing import NDArray

from ...util.errors import CiResultsError

CHUNK = 2**17  # elements; with its float64 copies, a chunk stays in a core's cache

Array = NDArray[Any]
Piece = Union[slice, tuple[slice, ...]]
"""A stretch of the elements as they are stored, or a tile of the axes."""


class Tensor(Protocol):
    shape: tuple[int, ...]
    dtype_name: str
    order: Literal["C", "F"] | None
    """None if it cannot be read in stretches."""

    def read(self, piece: Piece) -> Array: ...


def pieces(tensor: Tensor, previous: Tensor | None) -> Iterator[Piece]:
    """Pieces that hold the same elements of both."""
    count = math.prod(tensor.shape)
    if count > CHUNK and tensor.order and (previous is None or previous.order == tensor.order):
        return (slice(start, min(start + CHUNK, count)) for start in range(0, count, CHUNK))
    return _tiles(tuple(slice(0, length) for length in tensor.shape))


def _tiles(tile: tuple[slice, ...]) -> Iterator[Piece]:
    """Halving the longest side keeps a tile compact in either order of storage."""
    lengths = [side.stop - side.start for side in tile]
    if math.prod(lengths) <= CHUNK:
        yield tile
        return
    axis = lengths.index(max(lengths))
    middle = tile[axis].start + lengths[axis] // 2
    for half in (slice(tile[axis].start, middle), slice(middle, tile[axis].stop)):
        yield from _tiles((*tile[:axis], half, *tile[axis + 1 :]))


def _check_dtype(dtype: np.dtype[Any], what: object, advice: str = "") -> None:
    # JAX's bfloat16 is of none of these kinds, but can be cast.
    if dtype.kind in "biuf" or np.can_cast(dtype, np.float64):
        return
    if dtype.hasobject:
        why = "holds Python objects, and nothing is ever unpickled"
    else:
        why = f"has the dtype {dtype}"
    raise CiResultsError(
        f"{what} {why}; only bool, integer and float tensors can be watched{advice}"
    )


class _InMemory:
    def __init__(self, array: Array, dtype_name: str = "") -> None:
        """``dtype_name`` is for an array that NumPy has had to widen."""
        self._array = array
        self.dtype_name = dtype_name or array.dtype.name
        self.shape: tuple[int, ...] = array.shape
        self.order: Literal["C", "F"] | None = "C" if array.flags.c_contiguous else None

    def read(self, piece: Piece) -> Array:
        if isinstance(piece, slice):
            return self._array.reshape(-1)[piece]
        return np.ravel(self._array[piece])


class _InFramework:
    """A large PyTorch tensor, which is copied off its device and widened one piece at a time."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.dtype_name = dtype_name_of(tensor)
        self.shape: tuple[int, ...] = tuple(tensor.shape)
        self.order: Literal["C", "F"] | None = "C" if tensor.is_contiguous() else None

    def read(self, piece: Piece) -> Array:
        tensor = self._tensor.view(-1) if isinstance(piece, slice) else self._tensor
        return np.ravel(_from_torch(tensor[piece]))


def dtype_name_of(tensor: Any) -> str:
    """NumPy's word for the dtype of a tensor of PyTorch or MindSpore."""
    return str(tensor.dtype).removeprefix("torch.").lower()


def _from_mindspore(tensor: Any) -> Array:
    is_known = dtype_name_of(tensor) != "bfloat16"
    return np.asarray((tensor if is_known else tensor.float()).asnumpy())


def _from_torch(tensor: Any) -> Array:
    tensor = tensor.cpu()
    try:
        return np.asarray(tensor.numpy())
    except TypeError:  # NumPy has no bfloat16 or float8, and float32 holds both exactly
        return np.asarray(tensor.float().numpy())


def slots_of(value: Any) -> list[Any]:
    """The members of nested tuples, lists, dicts and dataclasses, in order. None keeps its slot."""
    # "detach" is tried first, as asking a nested tensor for its shape raises.
    if hasattr(value, "detach") or hasattr(value, "shape"):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    elif is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, (tuple, list)):
        return [leaf for member in value for leaf in slots_of(member)]
    return [value]


def by_slot(value: Any) -> dict[int, Any]:
    """A value has one slot, unless it is tensors that make no single array, as an LSTM returns."""
    members = slots_of(value) if isinstance(value, (tuple, list)) else ()
    if not any(hasattr(member, "detach") for member in members):
        return {0: value}
    try:
        whole = np.asarray(value)
        if whole.dtype != object:
            return {0: whole}
    except (ValueError, RuntimeError, TypeError):
        pass
    return {slot: member for slot, member in enumerate(members) if member is not None}


def share_memory(one: Any, other: Any) -> bool:
    """Whether both are the same elements, and those can change."""
    address = _address(one)
    return bool(address) and address == _address(other)


def _address(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.ctypes.data if value.size and value.flags.writeable else 0
    return int(value.data_ptr()) if str(getattr(value, "layout", "")) == "torch.strided" else 0


def as_tensor(name: str, value: Any) -> Tensor:
    if value is None:
        raise CiResultsError(
            f"{name} is None, as a gradient is before the first backward pass; leave it out"
        )
    if isinstance(value, Mapping):
        raise CiResultsError(f"{name} is a mapping; flatten it to names such as {name}.weight")
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise CiResultsError(f"{name} has masked elements; pass its .compressed() or .filled()")
    advice = f", so leave it out with the pattern {f'!{name}'!r}"
    dtype_name = ""
    try:
        if hasattr(value, "asnumpy"):
            dtype_name = dtype_name_of(value)
            value = _from_mindspore(value)
        elif hasattr(value, "detach") and hasattr(value, "cpu"):
            value = value.detach()
            if getattr(value, "is_quantized", False):
                value = value.dequantize()
            if "sparse" in str(getattr(value, "layout", "")):
                value = value.to_dense()
            if hasattr(value, "is_contiguous") and math.prod(value.shape) > CHUNK:
                large = _InFramework(value)
                first_element = large.read(tuple(slice(0, 1) for _ in large.shape))
                _check_dtype(first_element.dtype, name, advice)
                return large
            dtype_name = dtype_name_of(value)
            value = _from_torch(value)
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise CiResultsError(f"{name} cannot be read as an array: {error}") from error
    _check_dtype(array.dtype, name, advice)
    return _InMemory(array, dtype_name)


class NpyFile:
    """A tensor in a ``.npy`` file. Only the header is kept, and each piece is read when needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                major, _ = np.lib.format.read_magic(file)
                if major == 1:
                    header = np.lib.format.read_array_header_1_0(file)
                else:
                    header = np.lib.format.read_array_header_2_0(file)
                self.shape, is_fortran, self._dtype = header
                self._offset = file.tell()
                stored = os.fstat(file.fileno()).st_size - self._offset
        except (OSError, ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
            raise CiResultsError(f"{path} is not a .npy file ({error}); dump it again") from error
        _check_dtype(self._dtype, path)
        self.dtype_name: str = self._dtype.name
        self.order: Literal["C", "F"] | None = "F" if is_fortran else "C"
        needed = math.prod(self.shape) * self._dtype.itemsize
        if min(self.shape, default=0) < 0 or stored < needed:
            raise CiResultsError(
                f"{path} is truncated: it has {stored} of {needed} bytes; dump it again"
            )

    def read(self, piece: Piece) -> Array:
        count = math.prod(self.shape)
        if isinstance(piece, slice):
            return self._stretch(piece.start, piece.stop - piece.start)
        if count <= CHUNK:
            return np.ravel(self._stretch(0, count).reshape(self.shape, order=self.order))
        # Mapped anew each time, so that the pages of earlier tiles do not add up.
        mapped = np.memmap(
            self.path,
            self._dtype,
            mode="r",
            offset=self._offset,
            shape=self.shape,
            order=self.order,
        )
        return np.array(mapped[piece]).ravel()

    def _stretch(self, start: int, count: int) -> Array:
        values = np.empty(count, self._dtype)
        with open(self.path, "rb", buffering=0) as file:
            file.seek(self._offset + start * self._dtype.itemsize)
            if file.readinto(values.view(np.uint8).data) != values.nbytes:
                raise CiResultsError(
                    f"{self.path} shrank while it was being read; wait until the dump is complete"
                )
        return values

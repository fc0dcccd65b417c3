"""Laying tensors out in memory: strided layouts, guard bands and poison."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from opconform._spec.dtypes import FLOATS, Array, cast, dtype_name, finfo, numpy_dtype
from opconform._spec.errors import Violation

GUARD_ELEMENTS = 1024


def poison(dtype: str, guard: str) -> float:
    """NaN spoils any sum. A maximum or a minimum may skip it, and needs a huge value."""
    sign = -1 if guard == "low" else 1
    if dtype not in FLOATS:
        return cast(sign * 0x7A7A7A7A, dtype).item()
    return math.nan if guard == "nan" else sign * float(finfo(dtype).max) * 0.75


@dataclass(frozen=True)
class Placed:
    """A tensor as a view of a flat buffer that is poison wherever the tensor is not."""

    buffer: Array
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    offset: int

    @property
    def view(self) -> Array:
        size = self.buffer.itemsize
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, self.buffer.dtype, self.buffer, self.offset * size, strides)


def place(tensor: Array, layout: str | None = None, guard: str | None = None) -> Placed:
    """For "broadcast", each axis along which the tensor is constant gets stride 0."""
    strides, span = _strides(tensor, layout)
    margin = GUARD_ELEMENTS if guard else 0
    offset = margin + (layout in ("offset", "sliced"))
    dtype = dtype_name(tensor)
    buffer = np.full(offset + span + margin, poison(dtype, guard or "nan"), numpy_dtype(dtype))
    placed = Placed(buffer, tensor.shape, strides, offset)
    placed.view[...] = tensor
    return placed


def _strides(tensor: Array, layout: str | None) -> tuple[tuple[int, ...], int]:
    innermost_first = list(reversed(range(tensor.ndim)))
    if layout == "transposed":
        innermost_first.reverse()
    if layout == "channels_last" and tensor.ndim > 2:
        innermost_first.insert(0, innermost_first.pop(-2))
    strides, span = [0] * tensor.ndim, 2 if layout == "sliced" else 1
    for axis in innermost_first:
        if layout == "broadcast" and tensor.size and (tensor == tensor.take([0], axis)).all():
            continue
        strides[axis] = span
        span *= max(tensor.shape[axis], 1) + (layout == "padded")
    return tuple(strides), span if tensor.size else 0


def overrun(buffer: Array, guard: str) -> str | None:
    """Which guard band of a buffer from `place` was written to, if any."""
    intact = _band(dtype_name(buffer), guard)
    if buffer[:GUARD_ELEMENTS].tobytes() != intact:
        return "before the start"
    return "past the end" if buffer[-GUARD_ELEMENTS:].tobytes() != intact else None


@functools.cache
def _band(dtype: str, guard: str) -> bytes:
    return np.full(GUARD_ELEMENTS, poison(dtype, guard), numpy_dtype(dtype)).tobytes()


def poisoned(shape: tuple[int, ...], dtype: str, guard: str) -> Placed:
    """An output buffer between guard bands, in which an unwritten element shows."""
    return place(np.full(shape, poison(dtype, guard), numpy_dtype(dtype)), None, guard)


def require_untouched(name: str, buffer: Array, before: bytes, guard: str | None) -> None:
    if buffer.tobytes() == before:
        return
    if guard and (where := overrun(buffer, guard)):
        raise Violation(f"wrote {where} of {name}")
    raise Violation(f"modified its input {name}")

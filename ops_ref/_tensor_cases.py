"""Shapes, axes and data for the operators that move or pick elements."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opconform import Array, Case, Draw

INT32_LIMITS = (-(2**31), 2**31 - 1)
INT64_LIMITS = (-(2**63), 2**63 - 1)
AXIS_LIMITS = {"line": 9, "across": 5, "third": 4, "fourth": 3, "fifth": 3}
USUAL_ELEMENTS = 10_000


def draw_rank(draw: Draw, *, scalar: bool = False) -> int:
    if scalar and draw.corner("scalar", 0.05):
        return 0
    return 5 if draw.corner("rank_five", 0.12) else draw.choice(1, 2, 3, 2, 3, 4)


def draw_shape(draw: Draw, rank: int, axis: int | None = None) -> list[int]:
    """`axis`, or else a drawn one, is the line: the axis that is most often long."""
    if rank == 0:
        return []
    line, *others = fitted(_draw_extents(draw, rank))
    turn = draw.integer(0, max(rank - 2, 0))
    others = others[turn:] + others[:turn]
    others.insert(draw.integer(0, rank - 1) if axis is None else axis, line)
    return others


def _draw_extents(draw: Draw, rank: int) -> list[int]:
    limits = dict(list(AXIS_LIMITS.items())[:rank])
    small = [draw.integer(1, 3) for _ in range(rank)]
    if draw.corner("line_past_1024", 0.1):
        return [draw.choice(1025, 1100, 1500, 2049, 2200, 4099), *small[1:]]
    if draw.corner("line_past_65536", 0.005):
        return [66_001, *small[1:]]
    if draw.corner("line_past_a_block", 0.12):
        return [draw.choice(33, 45, 65, 100, 130, 257, 300, 520), *small[1:]]
    if draw.corner("whole_vectors", 0.06):  # A kernel may have its own path for multiples of 4.
        return [draw.choice(4, 8, 16, 12) for _ in small[:3]] + small[3:]
    if rank > 1 and draw.corner("two_long_axes", 0.05):
        return [draw.choice(33, 65, 70), draw.choice(34, 67, 129), *small[2:]]
    if draw.corner("tiny_extents", 0.1):
        return [draw.choice(1, 1, 0, 2) for _ in range(rank)]
    first_two = list(limits)[:2]
    return list(draw.shape(empty=first_two, long=first_two, longest=1031, ones=0.1, **limits))


def fitted(extents: list[int], limit: int = USUAL_ELEMENTS) -> list[int]:
    """Cuts short axes to 2, and then to 1, while there are too many elements."""
    extents = list(extents)
    for most in (2, 1):
        for axis in reversed(range(len(extents))):
            if math.prod(extents) > limit and extents[axis] < 16:
                extents[axis] = min(extents[axis], most)
    return extents


def spelled(draw: Draw, axis: int, rank: int) -> int:
    """The axis, counted from either end."""
    return axis - rank if draw.corner("negative_axis", 0.45) else axis


def draw_lines(draw: Draw) -> tuple[list[int], int]:
    """A shape, and the axis to work along."""
    rank = draw_rank(draw)
    axis = draw.integer(0, rank - 1)
    return draw_shape(draw, rank, axis), spelled(draw, axis, rank)


def with_huge_empty_axis(draw: Draw, shape: list[int]) -> list[int]:
    """As a corner, an extent that only an empty tensor can afford."""
    return [0, 2**24 + 1] if draw.corner("extent_past_float32", 0.003) else shape


def draw_compared(draw: Draw, shape: list[int], axis: int) -> Array:
    """Data that is compared along an axis."""
    kind = draw.one_corner("ties", "climbing", "sinking", "flat_lines", "dtype_ends", chance=0.45)
    if kind is None:
        return draw.tensor(*shape, extreme=True)
    if kind == "dtype_ends":
        return draw.rng.choice(_ends(draw.dtype)[: draw.choice(3, 2, 4)], shape)
    if kind == "ties":
        reach = draw.choice(1, 3, 1 + shape[axis] // 6)
        values = draw.rng.integers(-reach, reach + 1, shape)
    elif kind == "flat_lines":
        values = np.broadcast_to(draw.rng.integers(-2, 3, shape).sum(axis, keepdims=True), shape)
    else:  # New records and ties up to the end of a long line, which noise does not give.
        values = draw.rng.integers(-1, 3, shape).cumsum(axis) * (1 if kind == "climbing" else -1)
    # Zeros of both signs are equal, though their bits differ.
    return np.where(values == 0, draw.rng.choice((0.0, -0.0), shape), values)


def _ends(dtype: str) -> Array:
    import ml_dtypes

    if dtype.startswith("int"):
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, -1])
    largest = min(float(ml_dtypes.finfo(dtype).max), 1e300)  # Leaves room for differences.
    return np.array([-largest, largest, 0, -1])


def invalid_axes(
    changes: Callable[[int], Mapping[str, Any]],
) -> dict[str, Callable[[Case], Mapping[str, Any]]]:
    """`changes` gives the attributes that name one axis of `input`."""
    return {
        "axis_at_the_rank": lambda case: changes(case["input"].ndim),
        "axis_below_minus_the_rank": lambda case: changes(-case["input"].ndim - 1),
        "axis_past_32_bits": lambda case: changes(2**32),
        "axis_at_the_end_of_int64": lambda case: changes(INT64_LIMITS[0]),
        "scalar_input": lambda case: {"input": 1, **changes(0)},
    }

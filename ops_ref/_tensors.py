"""What the operators that move or pick elements share."""

import math

import numpy as np

from opconform import Array, Case, require

ANY_DTYPE = ("float32", "float64", "float16", "bfloat16", "int32", "int64")
MOST_ELEMENTS = 2**58


def resolve_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"the axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def read_extents(shape: Array) -> list[int]:
    require(shape.ndim == 1, "shape must be a vector")
    require(bool((shape >= 0).all()), "shape must have no negative entry")
    require(math.prod(filter(None, shape.tolist())) <= MOST_ELEMENTS, "shape is too large")
    return shape.tolist()


def add_at_positions(cotangent: Array, positions: Array, input: Array, axis: int) -> Array:
    """The transpose of np.take_along_axis."""
    target: list[Array] = list(np.indices(positions.shape, sparse=True))
    target[axis] = positions
    gradient = np.zeros_like(input)
    np.add.at(gradient, tuple(target), cotangent)
    return gradient


def running_best(input: Array, axis: int, best: np.ufunc) -> tuple[Array, Array]:
    """The best value so far along an axis, and the last position that holds it."""
    values = best.accumulate(input, axis)
    positions: Array = np.indices(input.shape, sparse=True)[axis]
    return values, np.maximum.accumulate(np.where(input == values, positions, 0), axis)


def no_sum(case: Case) -> int:
    """The accumulation of an operator whose gradient only moves elements too."""
    return 1

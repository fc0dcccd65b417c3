"""A few numbers that stand for a tensor, so that two models can be compared without storing it."""

import functools
from typing import NamedTuple

import numpy as np

from opconform._spec import Array

LENGTH = 64


class Sketch(NamedTuple):
    """A few numbers that stand for a tensor, so that it can be matched with others.

    Two tensors of one size are about as far apart as their `numbers`.
    """

    shape: tuple[int, ...]
    size: int
    numbers: Array
    is_uniform: bool

    def distance(self, other: "Sketch") -> float:
        is_alike = self.size == other.size
        return float(np.linalg.norm(self.numbers - other.numbers)) if is_alike else np.inf


def sketch(tensor: Array) -> Sketch:
    """Large values are compressed, or a mask of -1e9 would drown all others."""
    values = np.zeros(-(-tensor.size // LENGTH) * LENGTH)
    values[: tensor.size] = tensor.ravel()
    # One model masks with -inf, and another with the lowest float.
    finite = np.nan_to_num(values, copy=False, nan=1e31).clip(-1e30, 1e31)
    rows = np.arcsinh(finite).reshape(-1, LENGTH)
    signs = _signs(len(rows).bit_length())[: len(rows)]
    is_uniform = not tensor.size or bool((values[: tensor.size] == values[0]).all())
    return Sketch(tensor.shape, tensor.size, signs @ rows, is_uniform)


@functools.cache
def _signs(bits: int) -> Array:
    return np.random.default_rng(0).choice((-1.0, 1.0), 2**bits)

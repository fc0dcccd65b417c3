"""The kinds of data that tensors are filled with."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from opconform._spec.dtypes import FLOATS, Array, finfo

Shape = tuple[int, ...]
Filling = Callable[[Generator, Shape, str], Array]


def small_integers(rng: Generator, shape: Shape, dtype: str) -> Array:
    return rng.integers(0, 2, shape) if dtype == "bool" else rng.integers(-8, 9, shape)


def ramp(rng: Generator, shape: Shape, dtype: str) -> Array:
    steps = np.arange(1, math.prod(shape) + 1).reshape(shape) * rng.choice((1, -1))
    return steps / max(1, steps.size // 32) if dtype in FLOATS else steps


def few_values(rng: Generator, shape: Shape, dtype: str) -> Array:
    return rng.integers(-1, 2, shape) + rng.integers(-1, 2)


def all_negative(rng: Generator, shape: Shape, dtype: str) -> Array:
    return -rng.uniform(0.5, 8, shape) if dtype in FLOATS else -rng.integers(1, 1000, shape)


def large_mean(rng: Generator, shape: Shape, dtype: str) -> Array:
    mean = {"bfloat16": 24, "float16": 100}.get(dtype, 3000)
    return rng.choice((1, -1)) * mean * rng.uniform(0.5, 1) + rng.standard_normal(shape)


def tiny_values(rng: Generator, shape: Shape, dtype: str) -> Array:
    return rng.standard_normal(shape) * (
        2.0**-7 if dtype == "float16" else 10 ** -rng.uniform(2, 9)
    )


def large_values(rng: Generator, shape: Shape, dtype: str) -> Array:
    """Past float16's range, in the dtypes that reach there."""
    return rng.standard_normal(shape) * (30 if dtype == "float16" else 10 ** rng.uniform(2, 6))


def mixed_scales(rng: Generator, shape: Shape, dtype: str) -> Array:
    """Each row or channel at its own scale, so that the small ones get checked."""
    leading = min(2, max(len(shape) - 1, 0))
    decades = 1 if dtype == "float16" else 3
    scales = 10 ** rng.uniform(-decades, decades, shape[:leading] + (1,) * (len(shape) - leading))
    return rng.standard_normal(shape) * scales


def close_values(rng: Generator, shape: Shape, dtype: str) -> Array:
    """Neighbours in the dtype, which a narrower type cannot tell apart."""
    if dtype in FLOATS:
        return rng.choice((1, -1)) * (1 + rng.integers(0, 8, shape) * float(finfo(dtype).eps))
    return rng.choice((1, -1)) * (np.iinfo(dtype).max // 4 + rng.integers(0, 8, shape))


def whole_range(rng: Generator, shape: Shape, dtype: str) -> Array:
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)


def very_negative(rng: Generator, shape: Shape, dtype: str) -> Array:
    """Below any initial value that a maximum might wrongly start from."""
    if dtype in FLOATS:
        return -very_positive(rng, shape, dtype)
    return np.iinfo(dtype).min + rng.integers(0, 4, shape)


def very_positive(rng: Generator, shape: Shape, dtype: str) -> Array:
    if dtype not in FLOATS:
        return np.iinfo(dtype).max - rng.integers(0, 4, shape)
    return min(float(finfo(dtype).max), 1e200) / 4 * rng.uniform(0.75, 1, shape)


def _by_name(*fillings: Filling) -> dict[str, Filling]:
    return {filling.__name__: filling for filling in fillings}


FILLINGS = _by_name(
    ramp, few_values, all_negative, large_mean, tiny_values, large_values, mixed_scales
)
INTEGER_FILLINGS = _by_name(ramp, few_values, all_negative, whole_range)
EXTREME_FILLINGS = _by_name(very_negative, very_positive, close_values)

"""The element types, by name."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int32", "int64")
DTYPES = FLOATS + INTEGERS

ONNX_CODES = {"float32": 1, "int32": 6, "int64": 7, "float16": 10, "float64": 11, "bfloat16": 16}
ONNX_DTYPES = {code: name for name, code in ONNX_CODES.items()}


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes  # It can take a second, which collecting tests need not spend.

    return np.dtype(ml_dtypes.bfloat16)


def dtype_name(array: Array) -> str:
    return _name(array.dtype)


@functools.cache
def _name(dtype: np.dtype[Any]) -> str:
    """numpy works it out anew each time."""
    return dtype.name


def usual_dtype(dtypes: Sequence[str]) -> str:
    """The one to test where only one is tested."""
    return "float32" if "float32" in dtypes else dtypes[0]


def is_float(array: Array) -> bool:
    return dtype_name(array) in FLOATS


def cast(values: ArrayLike, dtype: str) -> Array:
    """A contiguous copy, rounded to dtype."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array(values, order="C").astype(numpy_dtype(dtype))


def widen(array: Array) -> Array:
    """Floats as float64. Integers stay as they are, since float64 cannot hold them all."""
    return array.astype(np.float64) if is_float(array) else array


@functools.cache
def finfo(dtype: str) -> Any:
    import ml_dtypes

    return ml_dtypes.finfo(numpy_dtype(dtype))


def unit_roundoff(dtype: str) -> float:
    return float(finfo(dtype).eps) / 2

"""The table of element types, and helpers for arrays of them. Elsewhere a dtype is its name."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


class Dtype(NamedTuple):
    """One element type, as each library and file format knows it."""

    name: str  # Also numpy's and torch's name.
    is_float: bool
    size: int  # In bytes.
    module: str  # The one that gives numpy this type.
    onnx: int  # Also its number in the C ABI, whose header scripts/generate_abi.py writes.
    stored: str  # Its code in a safetensors file.
    tensorrt: str | None


TABLE = (
    Dtype("float32", True, 4, "numpy", 1, "F32", "float32"),
    Dtype("float64", True, 8, "numpy", 11, "F64", None),  # It would silently become float32.
    Dtype("float16", True, 2, "numpy", 10, "F16", "float16"),
    Dtype("bfloat16", True, 2, "ml_dtypes", 16, "BF16", "bfloat16"),
    Dtype("int32", False, 4, "numpy", 6, "I32", "int32"),
    Dtype("int64", False, 8, "numpy", 7, "I64", "int64"),
    Dtype("bool", False, 1, "numpy", 9, "BOOL", None),
    Dtype("int8", False, 1, "numpy", 3, "I8", None),
    Dtype("uint8", False, 1, "numpy", 2, "U8", None),
    Dtype("int16", False, 2, "numpy", 5, "I16", None),
    Dtype("float8_e4m3fn", True, 1, "ml_dtypes", 17, "F8_E4M3", None),
    Dtype("float8_e5m2", True, 1, "ml_dtypes", 19, "F8_E5M2", None),
)
# Of an operator and an adapter that name none. A new row must not join these.
DEFAULT_FLOATS = ("float32", "float64", "float16", "bfloat16")
DEFAULT_DTYPES = (*DEFAULT_FLOATS, "int32", "int64")

DTYPES = tuple(row.name for row in TABLE)
# float8 values are steps of a quantiser, as integers are: they match exactly, and have no gradient.
FLOAT8 = tuple(row.name for row in TABLE if row.is_float and row.size == 1)
FLOATS = tuple(row.name for row in TABLE if row.is_float and row.size > 1)
ONNX_CODES = {row.name: row.onnx for row in TABLE}
ONNX_DTYPES = {row.onnx: row.name for row in TABLE}
STORED_DTYPES = {row.stored: row.name for row in TABLE}
# Runtimes do not know these as numpy has them, so they cross over as raw bytes.
FOREIGN_TO_NUMPY = {row.name: row for row in TABLE if row.module != "numpy"}


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name not in FOREIGN_TO_NUMPY:
        return np.dtype(name)
    # The import can take a second, which collecting tests need not spend.
    return np.dtype(getattr(importlib.import_module(FOREIGN_TO_NUMPY[name].module), name))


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


def as_bytes(array: Array) -> memoryview:
    """Its elements in order, with no copy if they lie so."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def widen(array: Array) -> Array:
    """Floats as float64. Integers stay as they are, since float64 cannot hold them all."""
    return array.astype(np.float64) if is_float(array) or dtype_name(array) in FLOAT8 else array


@functools.cache
def finfo(dtype: str) -> Any:
    row = FOREIGN_TO_NUMPY.get(dtype)
    return (importlib.import_module(row.module) if row else np).finfo(numpy_dtype(dtype))


def unit_roundoff(dtype: str) -> float:
    return float(finfo(dtype).eps) / 2

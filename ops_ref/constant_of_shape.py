"""constant_of_shape: a tensor of given extents, filled with one value."""

from typing import Any

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator, Output, require

from ._paths import GOLDEN
from ._tensor_cases import draw_rank, draw_shape, with_huge_empty_axis
from ._tensors import read_extents

DTYPES = ("float32", "float64", "float16", "int32", "int64")


def reference(shape: Array, *, value: int | float, dtype: str) -> Array:
    if dtype.startswith("int"):
        fits = value % 1 == 0 and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
        require(fits, f"{dtype} cannot hold the value {value}")
        return np.broadcast_to(np.array(int(value), dtype), read_extents(shape))
    return np.broadcast_to(np.array(float(value)).astype(dtype), read_extents(shape))


def _draw_integer(draw: Draw) -> int | float:
    limits = np.iinfo(draw.dtype)
    match draw.one_corner("lowest", "highest", "every_bit", "written_as_a_float", chance=0.6):
        case "lowest":
            return limits.min + draw.integer(0, 1)
        case "highest":
            return limits.max - draw.integer(0, 1)
        case "every_bit":
            return draw.integer(limits.min, limits.max)
        case "written_as_a_float":
            return float(draw.integer(-9, 9) * 2 ** draw.choice(0, limits.bits - 5))
    return draw.integer(-9, 9)


def _draw_real(draw: Draw) -> int | float:
    limits = np.finfo("float16" if draw.dtype == "float16" else "float32")
    sign, fraction = draw.choice(1, -1), draw.rng.uniform(1, 2)
    corner = draw.one_corner(
        "zero", "small_integer", "long_integer", "tiny", "huge", "dtype_end", chance=0.6
    )
    match corner:
        case "zero":
            return draw.choice(0, 0.0)
        case "small_integer":
            return sign * draw.integer(1, 9)
        case "long_integer":
            bits = 14 if draw.dtype == "float16" else draw.choice(24, 31, 32, 50)
            return sign * (int(fraction * 2 ** (bits - 1)) * 2 + 1)
        case "tiny":
            return float(np.float32(sign * fraction * 2.0 ** draw.integer(limits.minexp, -10)))
        case "huge":
            return float(np.float32(sign * fraction * 2.0 ** draw.integer(10, limits.maxexp - 2)))
        case "dtype_end":
            return sign * float(limits.max)
    return float(np.float32(sign * fraction * 2.0 ** draw.integer(-3, 4)))


def generator(draw: Draw) -> dict[str, Any]:
    return {
        "shape": with_huge_empty_axis(draw, draw_shape(draw, draw_rank(draw, scalar=True))),
        "value": _draw_integer(draw) if draw.dtype.startswith("int") else _draw_real(draw),
        "dtype": draw.dtype,
    }


constant_of_shape = Operator(
    "constant_of_shape",
    inputs=[Input("shape", dtype="int64")],
    outputs=[Output("output", copied=True)],
    attrs=[Attribute("value", int | float, 0), Attribute("dtype", str, "float32", choices=DTYPES)],
    reference=reference,
    generator=generator,
    invalid={
        "negative_extent": {"shape": [2, -1]},
        "two_negative_extents": {"shape": [-2, -3]},
        "negative_extent_beside_zero": {"shape": [0, -1]},
        "fraction_as_an_integer": {"value": 1.5, "dtype": "int64"},
        "nan_as_an_integer": {"value": float("nan"), "dtype": "int64"},
        "past_int32": {"value": 2**31, "dtype": "int32"},
        "below_int32": {"value": -(2**31) - 1, "dtype": "int32"},
        "past_int64": {"value": 2**63, "dtype": "int64"},
        "past_int64_as_a_float": {"value": 2.0**63, "dtype": "int64"},
    },
    dtypes=DTYPES,
    golden=GOLDEN,
)

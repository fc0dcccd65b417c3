"""expand: a tensor and a shape broadcast against each other."""

import math
from typing import Any

import numpy as np

from opconform import Array, Case, Draw, Input, Operator, Output, require

from ._paths import GOLDEN
from ._tensor_cases import draw_rank, draw_shape
from ._tensors import ANY_DTYPE, read_extents


def _output_shape(input: Array, shape: Array) -> tuple[int, ...]:
    extents = read_extents(shape)
    for has, asked in zip(reversed(input.shape), reversed(extents)):
        require(has == asked or 1 in (has, asked), f"cannot expand extent {has} to {asked}")
    return np.broadcast_shapes(input.shape, tuple(extents))


def reference(input: Array, shape: Array) -> Array:
    return np.broadcast_to(input, _output_shape(input, shape))


def gradient(cotangent: Array, input: Array, shape: Array) -> Array:
    ones = [axis - input.ndim for axis, extent in enumerate(input.shape) if extent == 1]
    return cotangent.sum((*range(cotangent.ndim - input.ndim), *ones)).reshape(input.shape)


def generator(draw: Draw) -> dict[str, Any]:
    rank = draw_rank(draw, scalar=True)
    output = draw_shape(draw, rank)
    has, asked = list(output), list(output)
    if not draw.corner("nothing_stretched", 0.05):
        for axis in range(rank):
            if draw.flag(0.4):
                has[axis] = 1
            elif draw.corner("one_against_more", 0.35):
                asked[axis] = 1
    if rank:
        cut = draw.integer(1, max(rank - 1, 1))
        corner = draw.one_corner("new_axes", "shorter_shape", chance=0.55)
        if corner == "new_axes":
            has, asked[:cut] = has[cut:], output[:cut]
        elif corner == "shorter_shape":
            asked, has[:cut] = asked[cut:], output[:cut]
        elif corner := draw.one_corner("scalar_input", "shape_of_no_entries", chance=0.2):
            has, asked = ([], output) if corner == "scalar_input" else (output, [])
    return {"input": draw.tensor(*has, extreme=True), "shape": asked}


def _copies(case: Case) -> int:
    return math.prod(_output_shape(case["input"], case["shape"])) // max(case["input"].size, 1)


expand = Operator(
    "expand",
    inputs=[Input("input", grad=True, moved=False), Input("shape", dtype="int64")],
    outputs=[Output("output", copied=True)],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        "longer_extent": {"input": np.ones((3, 2)), "shape": [3, 4]},
        "shorter_extent": {"input": np.ones((3, 2)), "shape": [2, 2]},
        "zero_against_two": {"input": np.ones((3, 2)), "shape": [3, 0]},
        "two_against_zero": {"input": np.ones((3, 0)), "shape": [3, 2]},
        "extent_past_32_bits": {"input": np.ones((3, 2)), "shape": [3, 2**32 + 2]},
        "minus_one_against_more": {"input": np.ones((3, 2)), "shape": [-1, 2]},
        "minus_one_against_one": {"input": np.ones((1, 2)), "shape": [-1, 2]},
        "negative_new_axes": {"input": np.ones(2), "shape": [-2, -2, 2]},
    },
    dtypes=ANY_DTYPE,
    accumulation=_copies,
    golden=GOLDEN,
)

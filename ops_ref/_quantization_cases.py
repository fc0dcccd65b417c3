"""Blocks, scales and zero points for quantize_linear and dequantize_linear."""

from typing import NamedTuple

import numpy as np

from opconform import Array, Draw

from ._quantization import FORMATS, scale_shape


class Grid(NamedTuple):
    """How one tensor is quantised."""

    dtype: str
    shape: tuple[int, ...]
    block: list[int]
    scale: Array
    zero_point: Array | None


def _draw_blocks(draw: Draw) -> tuple[list[int], list[int]]:
    """A shape and its blocks. By default one scale serves the whole tensor."""
    extents = draw.shape(batch=2, channels=3, rows=5, columns=9, long=["rows", "columns"])
    shape = list(extents[draw.choice(2, 3, 1, 0) :])
    block, axis = [0] * len(shape), len(shape) - 1 - draw.integer(0, len(shape) - 1)
    kinds = ("per_channel", "whole_blocks", "short_last_block", "block_past_the_extent")
    match draw.one_corner(*kinds, "tiles", "per_element", chance=0.8):
        case "per_channel":
            block[axis] = 1
        case "per_element":
            block = [1] * len(shape)
        case "tiles":
            size = draw.choice(2, 3, 16, 2, 4, 128)
            shape = [*shape[:-2][: size < 16], size + draw.integer(1, 3), 2 * size + 1]
            block = [*[1] * (len(shape) - 2), size, size]
        case str(kind):
            size = draw.choice(4, 2, 3, 32, 128)
            shape, block = [min(n, 5) for n in shape], [1] * len(shape)
            block[axis], shape[axis] = size, size * draw.integer(2, 3)
            if kind == "short_last_block":
                shape[axis] -= draw.choice(1, size - 1)
            if kind == "block_past_the_extent":
                shape[axis] = size - 1
            if draw.corner("blocks_that_span_another_axis", 0.2):
                block[axis - 1] *= len(shape) == 1
    return shape, block


def draw_grid(draw: Draw) -> Grid:
    """In an exact case the scales are powers of two."""
    dtype = draw.one_corner("uint8", "float8_e4m3fn", "float8_e5m2", chance=0.65) or "int8"
    shape, block = _draw_blocks(draw)
    rng, scales, form = draw.rng, scale_shape(shape, block), FORMATS[dtype]
    if draw.exact:
        scale = 2.0 ** -rng.integers(0, 5, scales)
    else:
        scale = 2.0 ** rng.uniform(-5, 0, scales)
        if draw.dtype != "float16" and (
            kind := draw.one_corner("tiny_scale", "large_scale", chance=0.2)
        ):
            scale *= 1e-9 if kind == "tiny_scale" else 1e5
    zero_point = None
    if form.is_integer and (
        kind := draw.one_corner("zero_point", "zero_point_at_an_end", chance=0.6)
    ):
        choices = np.arange(form.low, form.high + 1) if kind == "zero_point" else form[:2]
        zero_point = rng.choice(choices, scales).astype(dtype)
    return Grid(dtype, tuple(shape), block, draw.stored(scale), zero_point)


def draw_steps(draw: Draw, grid: Grid) -> Array:
    """Numbers of the quantised dtype, from all over its range."""
    form, rng = FORMATS[grid.dtype], draw.rng
    if form.is_integer:
        return rng.integers(form.low, form.high + 1, grid.shape) * 1.0
    exponents = rng.uniform(form.least_exponent - 4, np.log2(form.high), grid.shape)
    values = rng.choice((-1, 1), grid.shape) * 2**exponents
    return np.rint(values / form.spacing(values)) * form.spacing(values)

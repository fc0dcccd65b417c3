"""dequantize_linear: one-byte numbers, less their block's zero point, times its scale."""

from typing import Any

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator

from ._paths import GOLDEN
from ._quantization import FORMATS, INTEGERS, INVALID, require_valid, scale_index
from ._quantization_cases import draw_grid, draw_steps


def _steps(input: Array, scale: Array, zero_point: Array | None, block: list[int]) -> Array:
    require_valid(input, scale, zero_point, block, input.dtype.name)
    offset = 0 if zero_point is None else zero_point[scale_index(input.shape, block)]
    return input.astype(scale.dtype) - offset


def reference(
    input: Array, scale: Array, zero_point: Array | None = None, *, block: list[int]
) -> Array:
    return _steps(input, scale, zero_point, block) * scale[scale_index(input.shape, block)]


def gradient(
    cotangent: Array,
    input: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    block: list[int],
) -> Array:
    total = cotangent * _steps(input, scale, zero_point, block)
    for axis, (extent, size) in enumerate(zip(input.shape, block)):
        starts = np.arange(0, extent, size or extent or 1)
        total = np.add.reduceat(total, starts, axis) if size else total.sum(axis, keepdims=True)
    return total


def generator(draw: Draw) -> dict[str, Any]:
    import ml_dtypes  # Slow to import.

    grid = draw_grid(draw)
    steps = draw_steps(draw, grid)
    if draw.corner("both_ends", 0.15):
        steps = draw.rng.choice(FORMATS[grid.dtype][:2], grid.shape)
    return {
        "input": steps.astype(getattr(ml_dtypes, grid.dtype, grid.dtype)),
        "scale": grid.scale,
        "zero_point": grid.zero_point,
        "block": grid.block,
    }


dequantize_linear = Operator(
    "dequantize_linear",
    inputs=[
        Input("input", dtype=tuple(FORMATS)),
        Input("scale", grad=True),
        Input("zero_point", dtype=INTEGERS, optional=True),
    ],
    attrs=[Attribute("block", list[int])],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid=INVALID,
    golden=GOLDEN,
)

"""quantize_linear: each element divided by its block's scale, and rounded to a one-byte dtype."""

from typing import Any

import numpy as np

from opconform import Array, Attribute, Case, Draw, Input, Operator, Output

from ._paths import GOLDEN
from ._quantization import FORMATS, INTEGERS, INVALID, require_valid, scale_index
from ._quantization_cases import draw_grid, draw_steps


def reference(
    input: Array, scale: Array, zero_point: Array | None = None, *, block: list[int], dtype: str
) -> Array:
    require_valid(input, scale, zero_point, block, dtype)
    form, index = FORMATS[dtype], scale_index(input.shape, block)
    steps = input / scale[index]
    spacing = form.spacing(steps)
    nearest = np.rint(steps / spacing) * spacing + (0 if zero_point is None else zero_point[index])
    clamped = np.clip(nearest, form.low, form.high)
    return clamped.astype(dtype) if form.is_integer else clamped


def generator(draw: Draw) -> dict[str, Any]:
    on_halves = draw.corner("exact_halves", 0.3, exact=True)
    grid, rng = draw_grid(draw), draw.rng
    form, steps = FORMATS[grid.dtype], draw_steps(draw, grid)
    nudges = (
        rng.choice((-0.5, 0.5, 0.5, 0), grid.shape) if on_halves else rng.uniform(-1, 1, grid.shape)
    )
    ends = rng.choice((form.low, form.high), grid.shape)
    match draw.one_corner("both_ends", "past_both_ends", "far_past_both_ends", "near_zero"):
        case "both_ends":
            steps = ends * 1.0
        case "past_both_ends":
            steps = ends + np.sign(ends - 0.5) * rng.integers(0, 6, grid.shape) * form.spacing(ends)
        case "far_past_both_ends":  # And past int16, int32 and int64.
            steps = np.sign(ends - 0.5) * 2.0 ** rng.choice((10, 16, 17, 32, 33, 65), grid.shape)
        case "near_zero":
            steps = rng.integers(-3, 4, grid.shape) * form.spacing(np.array(1e-9))
    index = scale_index(grid.shape, grid.block)
    offset = 0 if grid.zero_point is None else grid.zero_point[index]
    input = (steps + nudges * form.spacing(steps) - offset) * grid.scale[index]
    largest = 65504 if draw.dtype == "float16" else np.inf
    return {
        "input": draw.stored(np.clip(input, -largest, largest)),
        "scale": grid.scale,
        "zero_point": grid.zero_point,
        "block": grid.block,
        "dtype": grid.dtype,
    }


def _output_dtype(case: Case) -> str:
    """An invalid case must have one too."""
    return str(case["dtype"]) if case["dtype"] in FORMATS else "int8"


quantize_linear = Operator(
    "quantize_linear",
    inputs=[Input("input"), Input("scale"), Input("zero_point", dtype=INTEGERS, optional=True)],
    outputs=[Output("output", dtype=_output_dtype)],
    attrs=[Attribute("block", list[int]), Attribute("dtype", str, "int8", choices=list(FORMATS))],
    reference=reference,
    generator=generator,
    invalid={
        **INVALID,
        "zero_point_for_float8": {"dtype": "float8_e4m3fn"},
        "zero_point_of_another_dtype": lambda case: {"dtype": INTEGERS[case["dtype"] == "int8"]},
    },
    golden=GOLDEN,
)

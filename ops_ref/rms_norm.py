"""rms_norm: each row, plus a residual, divided by its root mean square and then weighted."""

from typing import Any

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator, Output, require, rounded

from ._paths import GOLDEN
from ._row_cases import draw_rows


def _normalize(
    input: Array, weight: Array, residual: Array | None, eps: float
) -> tuple[Array, ...]:
    """The sum, its normalized form, and 1 / sqrt(mean square + eps)."""
    require(input.ndim >= 1 and input.shape[-1] > 0, "input must be [..., D], with D at least 1")
    require(weight.shape == input.shape[-1:], "weight must be [D]")
    require(residual is None or residual.shape == input.shape, "residual must be shaped as input")
    require(eps >= 0, "eps must not be negative")
    total = input.copy() if residual is None else input + residual
    h = total if residual is None else rounded(total, to_dtype=True)
    scale = 1 / np.sqrt(np.square(h).mean(axis=-1, keepdims=True) + eps)
    return total, h * scale, scale


def reference(
    input: Array, weight: Array, residual: Array | None = None, *, eps: float, weight_offset: float
) -> tuple[Array, Array]:
    total, normalized, _ = _normalize(input, weight, residual, eps)
    return normalized * (weight + weight_offset), total


def gradient(
    cotangents: tuple[Array, Array],
    input: Array,
    weight: Array,
    residual: Array | None = None,
    *,
    eps: float,
    weight_offset: float,
) -> tuple[Array, Array, Array | None]:
    of_output, of_sum = cotangents
    _, normalized, scale = _normalize(input, weight, residual, eps)
    weighted = of_output * (weight + weight_offset)
    through = scale * (weighted - normalized * (weighted * normalized).mean(axis=-1, keepdims=True))
    # Where h is kept in the dtype, so is its gradient, before the sum's own is added.
    grad_h = np.where(of_sum == 0, through, rounded(through, to_dtype=True) + of_sum)
    grad_weight = (of_output * normalized).sum(axis=tuple(range(input.ndim - 1)))
    return grad_h, grad_weight, None if residual is None else grad_h


def generator(draw: Draw) -> dict[str, Any]:
    rows, width = draw_rows(draw, long_rows=(4099, 4104, 8200))
    leading = draw.choice([rows], [1, rows], [rows, 1], [2, 1, rows] if rows < 70 else [rows])
    if rows == 1 and draw.flag():
        leading = []
    shape = (*leading, width)
    input, eps = draw.tensor(*shape), draw.choice(1e-6, 1e-5, 0.25, 1e-8)
    residual = draw.tensor(*shape) if draw.corner("with_a_residual", 0.5) else None
    match draw.one_corner(
        "squares_past_float16", "row_of_zeros", "one_outlier", "no_eps", chance=0.3
    ):
        case "squares_past_float16":
            input = draw.rng.uniform(-1, 1, shape) * draw.choice(600, 20000)
        case "row_of_zeros":
            for tensor in [input] if residual is None else [input, residual]:
                tensor.reshape(-1, width)[rows // 2 :: 3] = 0
        case "one_outlier":
            input = draw.rng.standard_normal(shape)
            input[..., draw.choice(-1, 0)] = 2000
        case "no_eps":
            input, residual, eps = draw.rng.uniform(0.5, 2, shape), None, 0.0
    return {
        "input": input,
        "weight": draw.noise(width),
        "residual": residual,
        "eps": float(np.float32(eps)),
        "weight_offset": draw.choice(1.0, -0.5) if draw.corner("offset_weight", 0.3) else 0.0,
    }


rms_norm = Operator(
    "rms_norm",
    inputs=[
        Input("input", grad=True),
        Input("weight", grad=True),
        Input("residual", grad=True, optional=True),
    ],
    outputs=[Output("output"), Output("sum", grad=True, optional=True)],
    attrs=[Attribute("eps", float, 1e-6), Attribute("weight_offset", float, 0.0)],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        "negative_eps": {"eps": -1.0},
        "empty_rows": lambda case: {name: x[..., :0] for name, x in case.inputs.items()},
        "rank_zero": lambda case: dict.fromkeys(case.inputs, 1.0),
    },
    golden=GOLDEN,
)

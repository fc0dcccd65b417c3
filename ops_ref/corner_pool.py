"""corner_pool: the maximum of each pixel and all that lie on one side of it."""

from typing import Any

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator, Output, require

from ._paths import GOLDEN
from ._tensor_cases import draw_compared, draw_shape
from ._tensors import add_at_positions, running_best

AXES = {"top": 2, "bottom": 2, "left": 3, "right": 3}


def _in_scan_order(x: Array, mode: str) -> Array:
    """Its own inverse."""
    return np.flip(x, AXES[mode]) if mode in ("top", "left") else x


def reference(input: Array, *, mode: str) -> Array:
    require(input.ndim == 4, "input must be [N, C, H, W]")
    return _in_scan_order(np.maximum.accumulate(_in_scan_order(input, mode), AXES[mode]), mode)


def gradient(cotangent: Array, input: Array, *, mode: str) -> Array:
    cotangent, input = _in_scan_order(cotangent, mode), _in_scan_order(input, mode)
    _, nearest = running_best(input, AXES[mode], np.maximum)
    return _in_scan_order(add_at_positions(cotangent, nearest, input, AXES[mode]), mode)


def generator(draw: Draw) -> dict[str, Any]:
    mode = draw.choice(*AXES)
    shape = draw_shape(draw, 4, AXES[mode])
    return {"input": draw_compared(draw, shape, AXES[mode]), "mode": mode}


corner_pool = Operator(
    "corner_pool",
    inputs=[Input("input", grad=True, moved=False)],
    outputs=[Output("output", copied=True)],
    attrs=[Attribute("mode", str, choices=list(AXES))],
    reference=reference,
    gradient=gradient,
    generator=generator,
    accumulation=lambda case: case["input"].shape[AXES[case["mode"]]],
    golden=GOLDEN,
)

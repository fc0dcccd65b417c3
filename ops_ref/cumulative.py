"""cummax and cummin: the best element so far along an axis, and where it last stood."""

from typing import Any

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator, Output

from ._paths import GOLDEN
from ._tensor_cases import draw_compared, draw_lines, invalid_axes
from ._tensors import ANY_DTYPE, add_at_positions, resolve_axis, running_best


def generator(draw: Draw) -> dict[str, Any]:
    shape, dim = draw_lines(draw)
    return {"input": draw_compared(draw, shape, dim), "dim": dim}


def _cumulative(name: str, best: np.ufunc) -> Operator:
    def reference(input: Array, *, dim: int) -> tuple[Array, Array]:
        return running_best(input, resolve_axis(dim, input.ndim), best)

    def gradient(cotangent: Array, input: Array, *, dim: int) -> Array:
        return add_at_positions(cotangent, reference(input, dim=dim)[1], input, dim)

    return Operator(
        name,
        inputs=[Input("input", grad=True, moved=False)],
        outputs=[Output("values", copied=True), Output("indices", dtype="int64", copied=True)],
        attrs=[Attribute("dim", int)],
        reference=reference,
        gradient=gradient,
        generator=generator,
        invalid=invalid_axes(lambda dim: {"dim": dim}),
        dtypes=ANY_DTYPE,
        accumulation=lambda case: case["input"].shape[case["dim"]],
        golden=GOLDEN,
    )


cummax = _cumulative("cummax", np.maximum)
cummin = _cumulative("cummin", np.minimum)

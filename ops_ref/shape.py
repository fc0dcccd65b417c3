"""shape: a tensor's extents, as a vector."""

from typing import Any

import numpy as np

from opconform import Array, Draw, Input, Operator, Output

from ._paths import GOLDEN
from ._tensor_cases import draw_rank, draw_shape, with_huge_empty_axis
from ._tensors import ANY_DTYPE


def reference(input: Array) -> Array:
    return np.array(input.shape, np.int64)


def generator(draw: Draw) -> dict[str, Any]:
    extents = with_huge_empty_axis(draw, draw_shape(draw, draw_rank(draw, scalar=True)))
    return {"input": draw.noise(*extents)}


shape = Operator(
    "shape",
    inputs=[Input("input", moved=False)],
    outputs=[Output("output", dtype="int64", copied=True)],
    reference=reference,
    generator=generator,
    dtypes=ANY_DTYPE,
    golden=GOLDEN,
)

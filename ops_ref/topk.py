"""topk: the k best elements of each line, and their positions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opconform import Array, Attribute, Case, Draw, Input, Operator, Output, require

from ._paths import GOLDEN
from ._suppression import first_difference
from ._tensor_cases import draw_compared, draw_lines, invalid_axes
from ._tensors import ANY_DTYPE, add_at_positions, no_sum, resolve_axis


def _rising_keys(values: Array, largest: bool) -> Array:
    if not largest:
        return values
    return ~values if values.dtype.kind == "i" else -values  # The lowest integer has no negative.


def reference(
    input: Array, *, k: int, dim: int, largest: bool, sorted: bool
) -> tuple[Array, Array]:
    axis = resolve_axis(dim, input.ndim)
    require(0 <= k <= input.shape[axis], "k must lie between 0 and the extent")
    indices = np.argsort(_rising_keys(input, largest), axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(input, indices, axis), indices


def gradient(
    cotangent: Array, input: Array, *, dim: int, outputs: Sequence[Array], **_: Any
) -> Array:
    return add_at_positions(cotangent, outputs[1], input, dim)


def judge(case: Case, outputs: Sequence[Array], roundoff: float) -> str | None:
    values, indices = outputs
    want_values, want_indices = reference(case["input"], **case.attrs)
    for name, got in zip(("values", "indices"), outputs):
        if got.shape != want_values.shape:
            return f"{name} has shape {list(got.shape)}, expected {list(want_values.shape)}"
    if not case["sorted"]:
        order = np.lexsort((indices, _rising_keys(values, case["largest"])), case["dim"])
        values, indices = (np.take_along_axis(x, order, case["dim"]) for x in outputs)
    problem = first_difference("values", values, want_values) or first_difference(
        "indices", indices, want_indices
    )
    return problem if case["sorted"] or not problem else f"with the pairs sorted, {problem}"


def _draw_k(draw: Draw, extent: int) -> int:
    if draw.corner("k_is_zero", 0.04) or not extent:
        return 0
    blocks = [block for block in (16, 32, 64, 128, 256, 512, 1024, 2048) if block < extent]
    if blocks and draw.corner("k_past_a_block", 0.55):
        block = draw.choice(*blocks, blocks[-1])
        return draw.integer(block + 1, min(block + 16, extent))
    if draw.corner("k_is_the_extent", 0.15):
        return extent
    return draw.integer(1, max(min(extent - 1, draw.choice(8, extent)), 1))


def generator(draw: Draw) -> dict[str, Any]:
    shape, dim = draw_lines(draw)
    blocks = {f"k_past_{block}_of_a_long_line": block for block in (32, 64, 256, 1024)}
    if corner := draw.one_corner(*blocks, chance=0.12):
        shape = [min(extent, 2) for extent in shape]
        k = blocks[corner] + draw.integer(1, 32)
        shape[dim] = max(k, 256) + draw.choice(3, 176)
    else:
        k = _draw_k(draw, shape[dim])
    return {
        "input": draw_compared(draw, shape, dim),
        "k": k,
        "dim": dim,
        "largest": not draw.corner("smallest", 0.45),
        "sorted": not draw.corner("unsorted", 0.3),
    }


topk = Operator(
    "topk",
    inputs=[Input("input", grad=True, moved=False)],
    outputs=[Output("values", copied=True), Output("indices", dtype="int64", copied=True)],
    attrs=[
        Attribute("k", int),
        Attribute("dim", int, -1),
        Attribute("largest", bool, True),
        Attribute("sorted", bool, True),
    ],
    reference=reference,
    gradient=gradient,
    judge=judge,
    generator=generator,
    invalid={
        **invalid_axes(lambda dim: {"dim": dim, "k": 1}),
        "negative_k": {"k": -1},
        "k_above_the_extent": lambda case: {"k": case["input"].shape[case["dim"]] + 1},
        "k_past_32_bits": {"k": 2**32 + 1},
    },
    dtypes=ANY_DTYPE,
    accumulation=no_sum,
    golden=GOLDEN,
)

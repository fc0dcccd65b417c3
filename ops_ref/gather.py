"""gather: whole slices along one axis, picked by a tensor of indices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opconform import Array, Attribute, Case, Draw, Input, Operator, Output, require

from ._paths import GOLDEN
from ._tensor_cases import INT64_LIMITS, USUAL_ELEMENTS, draw_lines, fitted, invalid_axes
from ._tensors import ANY_DTYPE, resolve_axis


def _subscript(input: Array, indices: Array, axis: int) -> tuple[slice | Array, ...]:
    axis = resolve_axis(axis, input.ndim)
    extent = input.shape[axis]
    require(bool(((indices >= -extent) & (indices < extent)).all()), "an index is out of range")
    return (*[slice(None)] * axis, indices)


def reference(input: Array, indices: Array, *, axis: int) -> Array:
    return input[_subscript(input, indices, axis)]


def gradient(cotangent: Array, input: Array, indices: Array, *, axis: int) -> Array:
    total = np.zeros_like(input)
    np.add.at(total, _subscript(input, indices, axis), cotangent)  # type: ignore[arg-type]
    return total


def _draw_index_shape(draw: Draw, most: int) -> list[int]:
    if draw.corner("scalar_index", 0.12):
        return []
    shape = [draw.integer(1, limit) for limit in (6, 4, 3)[: draw.choice(1, 2, 1, 2, 3)]]
    if draw.corner("no_indices", 0.04):
        shape[draw.integer(0, len(shape) - 1)] = 0
    elif most > 70 and draw.corner("many_indices", 0.25):
        counts = [count for count in (33, 65, 70, 129, 259, 1025, 1100, 2049) if count < most]
        shape[draw.integer(0, len(shape) - 1)] = draw.choice(*counts)
    return fitted(shape, most)


def _draw_indices(draw: Draw, extent: int, slice_size: int) -> Array:
    most = 2 * USUAL_ELEMENTS // max(slice_size, 1)
    if not extent:
        return np.zeros(draw.choice((0,), (2, 0), (0, 3)), np.int64)
    if draw.corner("as_many_as_the_extent", 0.08):
        every = np.arange(extent)
        return draw.choice(draw.rng.permutation(every), every, every - extent, every[::-1])
    if draw.corner("as_many_rising_with_repeats", 0.04):
        return np.sort(draw.rng.integers(0, extent, extent))
    shape = _draw_index_shape(draw, most)
    match draw.one_corner("both_ends", "few_repeated", "none_negative", "rising", chance=0.5):
        case "both_ends":
            return draw.rng.choice([0, extent - 1, -1, -extent], shape)
        case "few_repeated":
            return draw.rng.choice(draw.rng.integers(-extent, extent, 2), shape)
        case "none_negative":
            return draw.rng.integers(0, extent, shape)
        case "rising":
            return np.sort(draw.rng.integers(0, extent, math.prod(shape))).reshape(shape)
    return draw.rng.integers(-extent, extent, shape)


def generator(draw: Draw) -> dict[str, Any]:
    shape, axis = draw_lines(draw)
    return {
        "input": draw.tensor(*shape, extreme=True),
        "indices": _draw_indices(draw, shape[axis], int(np.prod(np.delete(shape, axis)))),
        "axis": axis,
    }


def _last_index(index_for: Callable[[int], int]) -> Callable[[Case], dict[str, Any]]:
    return lambda case: {"indices": [0, index_for(case["input"].shape[case["axis"]])]}


gather = Operator(
    "gather",
    inputs=[Input("input", grad=True, moved=False), Input("indices", dtype="int64")],
    outputs=[Output("output", copied=True)],
    attrs=[Attribute("axis", int, 0)],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        **invalid_axes(lambda axis: {"axis": axis}),
        "index_at_the_extent": _last_index(lambda extent: extent),
        "index_below_minus_the_extent": _last_index(lambda extent: -extent - 1),
        "index_past_32_bits": _last_index(lambda extent: 2**32),
        "index_at_the_end_of_int64": _last_index(lambda extent: INT64_LIMITS[0]),
        "index_into_an_empty_axis": {"input": np.zeros((0, 2)), "indices": [0], "axis": 0},
    },
    dtypes=ANY_DTYPE,
    accumulation=lambda case: case["indices"].size,
    golden=GOLDEN,
)

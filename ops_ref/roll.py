"""roll: elements moved along axes, with those that fall off one end coming in at the other."""

import math
from typing import Any

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator, Output, require

from ._paths import GOLDEN
from ._tensor_cases import INT32_LIMITS, draw_lines, invalid_axes, spelled
from ._tensors import ANY_DTYPE, no_sum, resolve_axis

# torch.roll defines this operator, and torch passes no integer below -2^62 to any kernel that takes
# a SymInt. The backward pass negates the shift.
LONGEST_SHIFT = 2**62


def reference(input: Array, *, shifts: list[int], dims: list[int] | None) -> Array:
    require(input.ndim >= 1, "input must have at least one axis")
    require(len(shifts) >= 1, "shifts must not be empty")
    if dims is None:
        require(len(shifts) == 1, "without dims there must be one shift")
        return reference(input.ravel(), shifts=shifts, dims=[0]).reshape(input.shape)
    require(len(shifts) == len(dims), "shifts and dims must have one length")
    for shift, dim in zip(shifts, dims):
        axis = resolve_axis(dim, input.ndim)
        input = np.roll(input, shift % max(input.shape[axis], 1), axis)
    return input


def gradient(cotangent: Array, input: Array, *, shifts: list[int], dims: list[int] | None) -> Array:
    return reference(cotangent, shifts=[-shift for shift in shifts], dims=dims)


def _draw_shift(draw: Draw, extent: int) -> int:
    sign, rest = draw.choice(1, -1), draw.integer(1, max(extent - 1, 1))
    corner = draw.one_corner(
        "past_the_extent",
        "past_twice_the_extent",
        "whole_turns",
        "past_32_bits",
        "at_an_integer_limit",
        chance=0.55,
    )
    match corner:
        case "past_the_extent":
            return sign * (extent + rest)
        case "past_twice_the_extent":
            return sign * (draw.choice(2, 3, 17, 1000) * extent + rest)
        case "whole_turns":
            return sign * draw.integer(0, 2) * extent
        case "past_32_bits":
            return sign * (2 ** draw.choice(32, 31, 40, 54, 61) + rest)
        case "at_an_integer_limit":
            return draw.choice(*INT32_LIMITS, LONGEST_SHIFT, -LONGEST_SHIFT)
    return sign * rest


def generator(draw: Draw) -> dict[str, Any]:
    shape, dim = draw_lines(draw)
    input, rank = draw.tensor(*shape, extreme=True), len(shape)
    if draw.corner("flattened", 0.2):
        return {"input": input, "shifts": [_draw_shift(draw, math.prod(shape))]}
    axes = [(dim + i) % rank for i in range(min(draw.choice(1, 2, 1, 3, 5), rank))]
    if draw.corner("repeated_axis", 0.2):
        axes += [draw.choice(*axes) for _ in range(draw.integer(1, 2))]
    axes = draw.rng.permutation(axes).tolist()
    return {
        "input": input,
        "shifts": [_draw_shift(draw, shape[axis]) for axis in axes],
        "dims": [spelled(draw, axis, rank) for axis in axes],
    }


roll = Operator(
    "roll",
    inputs=[Input("input", grad=True, moved=False)],
    outputs=[Output("output", copied=True)],
    attrs=[Attribute("shifts", list[int]), Attribute("dims", list[int], None)],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        **invalid_axes(lambda dim: {"shifts": [1], "dims": [dim]}),
        "flattened_scalar": {"input": 1, "shifts": [1], "dims": None},
        "no_shifts": {"shifts": [], "dims": []},
        "more_shifts_than_dims": {"shifts": [1, 1], "dims": [0]},
        "more_dims_than_shifts": {"shifts": [1], "dims": [0, 0]},
        "two_shifts_without_dims": {"shifts": [1, 1], "dims": None},
    },
    dtypes=ANY_DTYPE,
    accumulation=no_sum,
    golden=GOLDEN,
)

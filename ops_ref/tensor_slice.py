"""tensor_slice: evenly spaced elements between two bounds, on some axes."""

import itertools
from typing import Any

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator, Output, require

from ._paths import GOLDEN
from ._tensor_cases import INT32_LIMITS, INT64_LIMITS, draw_lines, invalid_axes, spelled
from ._tensors import ANY_DTYPE, no_sum, resolve_axis

LIMIT_CORNERS = {
    "_".join(words): words
    for words in itertools.product(
        ("start", "end"), ("lowest", "highest"), ("forwards", "backwards")
    )
}


def _positions(extent: int, start: int, end: int, step: int) -> range:
    require(step != 0, "a step must not be 0")
    start, end = (bound + extent if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), extent), min(max(end, 0), extent), step)
    return range(min(max(start, 0), extent - 1), min(max(end, -1), extent - 1), step)


def _subscript(
    input: Array,
    starts: list[int],
    ends: list[int],
    axes: list[int] | None,
    steps: list[int] | None,
) -> tuple[Array, ...]:
    axes = list(range(len(starts))) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    require(len(starts) == len(ends) == len(axes) == len(steps), "the lists must have one length")
    require(len(starts) > 0, "the lists must not be empty")
    axes = [resolve_axis(axis, input.ndim) for axis in axes]
    require(len(set(axes)) == len(axes), "no axis may be listed twice")
    kept = [range(extent) for extent in input.shape]
    for axis, *bounds in zip(axes, starts, ends, steps):
        kept[axis] = _positions(input.shape[axis], *bounds)
    return np.ix_(*(np.fromiter(positions, np.int64) for positions in kept))


def reference(input: Array, **lists: Any) -> Array:
    return input[_subscript(input, **lists)]


def gradient(cotangent: Array, input: Array, **lists: Any) -> Array:
    total = np.zeros_like(input)
    total[_subscript(input, **lists)] = cotangent
    return total


def _draw_outside(draw: Draw, extent: int, sign: int) -> int:
    """A bound that is clamped to the top of the axis (sign 1) or to its bottom."""
    limits = INT32_LIMITS[sign > 0], INT64_LIMITS[sign > 0]
    near = extent + (sign < 0), extent + 2, 2 * extent + 1, 3 * extent + 2
    wrapping = 2**31 + 1, 2**32, 2**32 + 1, 2**32 - 1
    return draw.choice(*(sign * distance for distance in near + wrapping), *limits)


def _draw_step(draw: Draw, extent: int, sign: int) -> int:
    if draw.corner("step_past_32_bits", 0.12):
        wrapping = [sign * step for step in (2**32 + 1, 2**32, 2**31 + 1, 2**32 - 1)]
        return draw.choice(*wrapping, INT32_LIMITS[sign > 0], INT64_LIMITS[sign > 0])
    if draw.corner("step_near_the_extent", 0.08):
        return sign * max(extent + draw.integer(-1, 1), 1)
    return sign * draw.choice(1, 2, 3, 1, 2, 1, 5)


def _draw_bounds(draw: Draw, extent: int, sign: int) -> list[int]:
    """A start and an end that select something, unless the axis is empty."""
    first = draw.integer(0, extent // 3)
    last = extent - 1 - draw.integer(0, extent // 3)
    inside = (first, last + 1) if sign > 0 else (last, first - 1)
    bounds = []
    for bound, side in zip(inside, (-sign, sign)):
        if not 0 <= bound < extent or draw.corner("bound_outside", 0.25):
            bounds.append(_draw_outside(draw, extent, side))
        else:
            bounds.append(bound - extent if draw.corner("negative_bound", 0.45) else bound)
    return bounds


def _draw_awkward_slice(draw: Draw, extent: int, may_go_back: bool) -> list[int]:
    """A start, an end and a step, which may well select nothing."""
    limit = draw.one_corner(*LIMIT_CORNERS, chance=0.12) if may_go_back else None
    if limit:
        bound, side, direction = LIMIT_CORNERS[limit]
        sign = 1 if direction == "forwards" else -1
        bounds = _draw_bounds(draw, extent, sign)
        bounds[bound == "end"] = draw.choice(INT64_LIMITS, INT32_LIMITS)[side == "highest"]
        return [*bounds, _draw_step(draw, extent, sign)]
    sign = -1 if may_go_back and draw.corner("backwards", 0.5) else 1
    bounds = _draw_bounds(draw, extent, sign)
    match draw.one_corner("on_the_rim", "both_below", "both_above", "crossed", chance=0.45):
        case "on_the_rim":
            rim = 0, -1, 1, extent - 1, extent, -extent, -extent - 1
            bounds = [draw.choice(*rim), draw.choice(*rim, bounds[1])]
        case "both_below":
            bounds = [_draw_outside(draw, extent, -1) for _ in bounds]
        case "both_above":
            bounds = [_draw_outside(draw, extent, 1) for _ in bounds]
        case "crossed":
            bounds = [bounds[1], draw.choice(*bounds)]
    return [*bounds, _draw_step(draw, extent, sign)]


def generator(draw: Draw) -> dict[str, Any]:
    shape, line = draw_lines(draw)
    rank, line = len(shape), line % len(shape)
    no_axes, no_steps = draw.corner("default_axes", 0.2), draw.corner("default_steps", 0.15)
    if no_axes:
        axes = list(range(draw.integer(line + 1, rank)))
    else:
        axes = [(line + i) % rank for i in range(min(draw.choice(1, 2, 1, 3, 5), rank))]
        axes = draw.rng.permutation(axes).tolist()
    slices = []
    for axis in axes:
        if axis == line:
            slices.append(_draw_awkward_slice(draw, shape[axis], not no_steps))
        else:
            sign = 1 if no_steps else draw.choice(1, 1, -1)
            slices.append([*_draw_bounds(draw, shape[axis], sign), sign * draw.choice(1, 1, 2)])
    starts, ends, steps = zip(*slices)
    return {
        "input": draw.tensor(*shape, extreme=True),
        "starts": starts,
        "ends": ends,
        "axes": None if no_axes else [spelled(draw, axis, rank) for axis in axes],
        "steps": None if no_steps else steps,
    }


def _lists(count: int = 1, **changes: Any) -> dict[str, Any]:
    return {"starts": [0] * count, "ends": [1] * count, "axes": None, "steps": None} | changes


tensor_slice = Operator(
    "tensor_slice",
    inputs=[Input("input", grad=True, moved=False)],
    outputs=[Output("output", copied=True)],
    attrs=[
        Attribute("starts", list[int]),
        Attribute("ends", list[int]),
        Attribute("axes", list[int], None),
        Attribute("steps", list[int], None),
    ],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        **invalid_axes(lambda axis: _lists(axes=[axis])),
        "zero_step": _lists(steps=[0]),
        "repeated_axis": _lists(2, axes=[0, 0]),
        "axis_repeated_from_the_end": lambda case: _lists(2, axes=[0, -case["input"].ndim]),
        "more_starts_than_axes": lambda case: _lists(case["input"].ndim + 1),
        "empty_lists": _lists(0),
        "short_ends": _lists(2, ends=[1]),
        "short_axes": _lists(2, axes=[0]),
        "long_steps": _lists(steps=[1, 1]),
    },
    dtypes=ANY_DTYPE,
    accumulation=no_sum,
    golden=GOLDEN,
)

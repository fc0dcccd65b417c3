"""roi_pool: the largest pixel in each bin of each region, with the region rounded to pixels."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from opconform import Array, Attribute, Case, Draw, Input, Operator, Output

from ._paths import GOLDEN
from ._region_cases import (
    INVALID_REGIONS,
    INVALID_SCALES,
    as_rois,
    draw_boxes,
    draw_scale,
    draw_sizes,
    near_one,
    sometimes_inverted,
)
from ._regions import require_valid_pooling


def pixel_spans(rois: Array, scale: float) -> tuple[Array, Array]:
    """Each region's first pixel and length, as whole numbers, [R, 2] in the order (x, y)."""
    scaled = scale * rois[:, 1:].astype(np.float64)
    ends = np.trunc(scaled) + np.trunc(2 * (scaled - np.trunc(scaled)))
    return ends[:, :2], np.maximum(ends[:, 2:] - ends[:, :2] + 1, 1)


def exact_edges(length: Array | int, bins: int) -> Array:
    """Where each bin begins and ends, from the region's first pixel: [2, ..., bins]."""
    steps = np.multiply.outer(length, np.arange(bins + 1.0))
    return np.array([steps[..., :-1] // bins, -(-steps[..., 1:] // bins)])


def rounded_edges(length: Array | int, bins: int, dtype: str) -> Array:
    """What `exact_edges` becomes in a kernel that holds length / bins in floating point."""
    real = np.dtype(dtype).type
    steps = (np.arange(bins + 1).astype(real) * (real(length) / real(bins))).astype(np.float64)
    return np.stack([np.floor(steps[:-1]), np.ceil(steps[1:])])


def _members(first: Array, length: Array, bins: int, extent: int) -> Array:
    """Whether each bin covers each pixel, [R, bins, extent]."""
    begin, end = (first[:, None] + exact_edges(length, bins))[..., None]
    return (np.arange(extent) >= begin) & (np.arange(extent) < end)


def _picks(
    input: Array, rois: Array, *, output_height: int, output_width: int, spatial_scale: float
) -> Iterator[tuple[tuple[Any, ...], Array]]:
    """For each region, the index of each bin's first maximal pixel, and whether it has one."""
    require_valid_pooling(input, rois, 5, output_height, output_width, spatial_scale)
    channel = np.arange(input.shape[1])[:, None, None]
    first, length = pixel_spans(rois, spatial_scale)
    all_rows = _members(first[:, 1], length[:, 1], output_height, input.shape[2])
    all_columns = _members(first[:, 0], length[:, 0], output_width, input.shape[3])
    all_filled: Any = all_rows.any(axis=2, keepdims=True) & all_columns.mT.any(
        axis=1, keepdims=True
    )
    for n, rows, columns, filled in zip(rois[:, 0].astype(int), all_rows, all_columns, all_filled):
        strips = np.where(columns[:, None], input[n][:, None], -np.inf)  # [C, Pw, H, W]
        i = np.where(rows[:, None], strips.max(axis=3)[:, None], -np.inf).argmax(axis=3)
        j = strips.argmax(axis=3)[channel, np.arange(output_width), i]
        yield (n, channel, i, j), filled


def reference(input: Array, rois: Array, **attrs: Any) -> Array:
    pooled = [np.where(filled, input[pick], 0) for pick, filled in _picks(input, rois, **attrs)]
    shape = (len(rois), input.shape[1], attrs["output_height"], attrs["output_width"])
    return np.reshape(pooled, shape)


def gradient(cotangent: Array, input: Array, rois: Array, **attrs: Any) -> Array:
    grad = np.zeros_like(input)
    for upstream, (pick, filled) in zip(cotangent, _picks(input, rois, **attrs)):
        np.add.at(grad, pick, upstream * filled)
    return grad


@functools.cache
def _inexact_quotients(dtype: str) -> list[tuple[int, int]]:
    pairs = [(length, bins) for bins in range(2, 23) for length in range(1, 64)]
    return [pair for pair in pairs if (rounded_edges(*pair, dtype) != exact_edges(*pair)).any()]


def generator(draw: Draw) -> dict[str, Any]:
    rng = draw.rng
    n, c, h, w, count, ph, pw = draw_sizes(draw)
    map_size, bins, scale = np.array([w, h]), np.array([pw, ph]), draw_scale(draw)
    corner, size = draw_boxes(draw, count, map_size, bins)
    ends = np.stack([corner, corner + sometimes_inverted(draw, size, "inverted")])
    kinds = ("exact_halves", "near_halves", "inexact_quotient", "far_end")
    kind = draw.one_corner(*kinds, chance=0.6)
    if kind in ("exact_halves", "near_halves"):
        ends = np.floor(ends) - rng.integers(0, 3, ends.shape) + 0.5
        if kind == "near_halves":
            ends *= near_one(draw, ends.shape)
        else:
            scale = draw.choice(1, 0.5, 2, 1 / 16)
    elif kind == "inexact_quotient":
        axis = draw.integer(0, 1)
        length, bins[axis] = draw.choice(*_inexact_quotients(draw.choice("float32", "float64")))
        map_size[axis], map_size[1 - axis] = length + 3, min(map_size[1 - axis], 12)
        ends[..., axis] = rng.integers(0, 3, count) + np.array([[0], [length - 1]])
    elif kind == "far_end":
        ends[1, :, draw.integer(0, 1)] = rng.uniform(300, 70000, count)
    rois = as_rois(draw, n, *(ends / scale))
    rois[:, 1:] = _clear_of_halves(draw, rois[:, 1:], scale)
    shape = (n, c, map_size[1], map_size[0])
    ties = draw.corner("tied_maxima")
    return {
        "input": rng.integers(-1, 2, shape) if ties else draw.tensor(*shape, extreme=True),
        "rois": rois,
        "output_height": bins[1],
        "output_width": bins[0],
        "spatial_scale": scale,
    }


def _clear_of_halves(draw: Draw, coordinates: Array, scale: float) -> Array:
    """The output must match exactly, so no coordinate may round either way."""
    is_exact = math.frexp(scale)[0] == 0.5
    spacing = 2.0**-19 if is_exact else max(2.0**-19, 2 * draw.spacing)

    def is_clear(values: Array) -> Array:
        scaled = np.abs(scale * draw.stored(values))
        gap = np.abs(scaled % 1 - 0.5)
        return (gap > spacing * (scaled + 1)) | (is_exact & (gap == 0))

    on_pixels = np.round(coordinates * scale) / scale
    return np.select([is_clear(coordinates), is_clear(on_pixels)], [coordinates, on_pixels], 0)


def accumulation(case: Case) -> int:
    """The bins that share one pixel."""
    bins = np.array([case["output_width"], case["output_height"]])
    _, length = pixel_spans(case["rois"], case["spatial_scale"])
    return int(np.minimum(bins, bins // length + 2).prod(axis=1).sum())


roi_pool = Operator(
    "roi_pool",
    inputs=[Input("input", grad=True, moved=False), Input("rois", moved=False)],
    outputs=[Output("output", copied=True)],
    attrs=[
        Attribute("output_height", int),
        Attribute("output_width", int),
        Attribute("spatial_scale", float, 1.0),
    ],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={**INVALID_REGIONS, **INVALID_SCALES},
    accumulation=accumulation,
    independent_axes={"grad_input": (0, 1)},
    golden=GOLDEN,
)

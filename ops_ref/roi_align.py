"""roi_align: the mean or maximum of bilinear samples in each bin of each region."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opconform import Array, Attribute, Case, Draw, Input, Operator, require

from ._paths import GOLDEN
from ._region_cases import (
    INVALID_REGIONS,
    PLACES,
    draw_exact_intervals,
    draw_intervals,
    with_last_roi,
)
from ._regions import Span, UprightRegion, require_valid_pooling


def _regions(
    input: Array,
    rois: Array,
    *,
    output_height: int,
    output_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: str,
    aligned: bool,
) -> Iterator[tuple[int, UprightRegion]]:
    require_valid_pooling(input, rois, 5, output_height, output_width, spatial_scale)
    require(not aligned or (rois[:, 3:] >= rois[:, 1:3]).all(), "an aligned region is inverted")

    def span(low: Array, high: Array, bins: int) -> Span:
        extent = spatial_scale * (high - low)
        magnitude = spatial_scale * (abs(low) + abs(high)) + 1
        if aligned:
            return Span(spatial_scale * low - 0.5, extent, bins, sampling_ratio, magnitude)
        return Span(spatial_scale * low, np.maximum(extent, 1), bins, sampling_ratio, magnitude)

    for n, x1, y1, x2, y2 in rois:
        rows, columns = span(y1, y2, output_height), span(x1, x2, output_width)
        yield int(n), UprightRegion(rows, columns, input.shape, pool_mode == "max")


def reference(input: Array, rois: Array, **attrs: Any) -> Array:
    pooled = [region.pool(input[n]) for n, region in _regions(input, rois, **attrs)]
    shape = (len(rois), input.shape[1], attrs["output_height"], attrs["output_width"])
    return np.reshape(pooled, shape)


def gradient(cotangent: Array, input: Array, rois: Array, **attrs: Any) -> Array:
    grad = np.zeros_like(input)
    for upstream, (n, region) in zip(cotangent, _regions(input, rois, **attrs)):
        grad[n] += region.unpool(input[n], upstream)
    return grad


def generator(draw: Draw) -> dict[str, Any]:
    pool_mode, aligned = draw.choice("avg", "max"), draw.flag()
    if draw.corner("exact_cut_off_and_ties", 0.25, exact=True):
        n, c, h, w, count = draw.shape(batch=2, channels=3, height=6, width=6, rois=4, long=())
        ph, pw = draw.choice(1, 2, 4), draw.choice(1, 2, 4)
        scale, sampling_ratio = draw.choice(1, 0.5, 2, 0.25), draw.choice(0, 1, 2, 4)
        y, height = draw_exact_intervals(draw, count, h, ph)
        x, width = draw_exact_intervals(draw, count, w, pw)
        place = "zero_extent" if draw.corner("exact_zero_extent") else None
        if place:
            height[0] = 0
    else:
        n, c, h, w, count, ph, pw = draw.shape(
            batch=3, channels=4, height=12, width=12, rois=5, output_height=7, output_width=7,
            empty=["rois"],
        )  # fmt: skip
        scale = draw.choice(1, 0.5, 0.0625, 2, float(np.float32(0.3)))
        sampling_ratio = draw.choice(0, 1, 2, 3, 5, -1)
        place = draw.one_corner(*PLACES, chance=0.7)
        y, height = draw_intervals(draw, count, h, place)
        x, width = draw_intervals(draw, count, w, place)
    if not aligned and draw.corner("inverted_unaligned", 0.1):
        width = -width
    corners = np.stack([x, y, x + width, y + height], axis=1)
    rois = np.column_stack([draw.rng.integers(0, n, count), (corners + aligned / 2) / scale])
    stored = draw.stored(rois)
    if pool_mode == "max" and aligned and (stored[:, 3:] == stored[:, 1:3]).any():
        sampling_ratio = max(sampling_ratio, 1)  # Or such a region would have no samples.
    return {
        "input": draw.tensor(n, c, h, w, extreme=pool_mode == "max"),
        "rois": rois,
        "output_height": ph,
        "output_width": pw,
        "spatial_scale": scale,
        "sampling_ratio": sampling_ratio,
        "pool_mode": pool_mode,
        "aligned": aligned,
    }


def accumulation(case: Case) -> int:
    """The samples in a bin, or those of all regions that reach one pixel."""
    rois = case["rois"].astype(np.float64)
    area = np.prod(case["spatial_scale"] * np.abs(rois[:, 3:] - rois[:, 1:3]) + 1, axis=1)
    bins = case["output_height"] * case["output_width"]
    per_bin = case["sampling_ratio"] ** 2 if case["sampling_ratio"] > 0 else area / bins + 1
    per_pixel = np.sum(4 * per_bin * bins / area)
    return int(4 * np.max(per_bin, initial=1) + per_pixel)


roi_align = Operator(
    "roi_align",
    inputs=[Input("input", grad=True), Input("rois", moved=False)],
    attrs=[
        Attribute("output_height", int),
        Attribute("output_width", int),
        Attribute("spatial_scale", float, 1.0),
        Attribute("sampling_ratio", int, 0),
        Attribute("pool_mode", str, "avg", choices=["avg", "max"]),
        Attribute("aligned", bool, True),
    ],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        **INVALID_REGIONS,
        "zero_scale": {"spatial_scale": 0.0},
        "inverted_aligned": lambda case: {"aligned": True, **with_last_roi(3, -30000)(case)},
        "too_many_samples": {"sampling_ratio": 1025},
        "max_of_no_samples": {
            "rois": [[0, 1, 1, 1, 2]],
            "pool_mode": "max",
            "aligned": True,
            "sampling_ratio": 0,
        },
    },
    accumulation=accumulation,
    independent_axes={"output": (0, 1), "grad_input": (0, 1)},
    golden=GOLDEN,
)

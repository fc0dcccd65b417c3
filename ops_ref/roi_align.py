"""roi_align: the mean or maximum of bilinear samples in each bin of each region."""

from typing import Any

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator, require

from ._paths import GOLDEN
from ._placed_regions import Placed, longest_sum, pool_all, unpool_all
from ._region_cases import (
    INVALID_SAMPLING,
    INVALID_SCALES,
    MAX_OF_NO_SAMPLES,
    ONE_ADAPTIVE_BIN,
    as_rois,
    draw_map,
    draw_map_and_boxes,
    with_last_roi,
)
from ._regions import Sampling, require_valid_pooling


def _place(input: Array, rois: Array, *, spatial_scale: float, **attrs: Any) -> Placed:
    how = Sampling(**attrs)
    require_valid_pooling(input, rois, 5, how.output_height, how.output_width, spatial_scale)
    low, high = rois[:, 1:3], rois[:, 3:]
    require(not how.aligned or (high >= low).all(), "an aligned region is inverted")
    terms = np.abs(low) + np.abs(high)
    return Placed(how.upright(low, high - low, spatial_scale, terms), rois[:, 0])


def reference(input: Array, rois: Array, **attrs: Any) -> Array:
    return pool_all([input], _place(input, rois, **attrs))


def gradient(cotangent: Array, input: Array, rois: Array, **attrs: Any) -> list[Array]:
    return unpool_all(cotangent, [input], _place(input, rois, **attrs))


def generator(draw: Draw) -> dict[str, Any]:
    pool_mode = draw.choice("avg", "max")
    draw.corner("exact_cut_off_and_ties", 0.25, exact=True)
    shape, corner, size, attrs = draw_map_and_boxes(draw)
    rois = as_rois(draw, shape[0], corner, corner + size)
    stored = draw.stored(rois)
    if pool_mode == "max" and attrs["aligned"] and (stored[:, 3:] == stored[:, 1:3]).any():
        # Or such a region would have no samples.
        attrs["sampling_ratio"] = max(attrs["sampling_ratio"], 1)
    input = draw_map(draw, shape, pool_mode == "max")
    return {"input": input, "rois": rois, "pool_mode": pool_mode, **attrs}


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
        **INVALID_SAMPLING,
        **INVALID_SCALES,
        "inverted_aligned": lambda case: {"aligned": True, **with_last_roi(3, -30000)(case)},
        "too_many_adaptive_samples": {
            "rois": [[0, 0, 0, 1040, 1040]],
            "spatial_scale": 1.0,
            **ONE_ADAPTIVE_BIN,
        },
        "max_of_no_samples": MAX_OF_NO_SAMPLES,
    },
    accumulation=longest_sum(_place),
    independent_axes={"output": (0, 1), "grad_input": (0, 1)},
    golden=GOLDEN,
)

"""roi_align_rotated: the mean of bilinear samples in each bin of each turned region."""

from typing import Any

from opconform import Array, Attribute, Draw, Input, Operator, require

from ._paths import GOLDEN
from ._placed_regions import Placed, longest_sum, pool_all, unpool_all
from ._region_cases import (
    INVALID_SAMPLING,
    INVALID_SCALES,
    ONE_ADAPTIVE_BIN,
    as_rois,
    draw_angles,
    draw_map_and_boxes,
    with_last_roi,
)
from ._regions import Sampling, require_valid_pooling


def _place(input: Array, rois: Array, *, spatial_scale: float, **attrs: Any) -> Placed:
    how = Sampling(**attrs)
    require_valid_pooling(input, rois, 6, how.output_height, how.output_width, spatial_scale)
    require(not how.aligned or (rois[:, 3:5] >= 0).all(), "an aligned region has a negative size")
    images, centre, size, angle = rois[:, 0], rois[:, 1:3], rois[:, 3:5], rois[:, 5]
    return Placed(how.rotated(centre, size, angle, spatial_scale, least=not how.aligned), images)


def reference(input: Array, rois: Array, **attrs: Any) -> Array:
    return pool_all([input], _place(input, rois, **attrs))


def gradient(cotangent: Array, input: Array, rois: Array, **attrs: Any) -> list[Array]:
    return unpool_all(cotangent, [input], _place(input, rois, **attrs))


def generator(draw: Draw) -> dict[str, Any]:
    draw.corner("exact_cut_off", 0.2, exact=True)
    shape, corner, size, attrs = draw_map_and_boxes(draw)
    rois = as_rois(draw, shape[0], corner + size / 2, size, draw_angles(draw, len(size)))
    return {"input": draw.tensor(*shape), "rois": rois, "clockwise": draw.flag(), **attrs}


roi_align_rotated = Operator(
    "roi_align_rotated",
    inputs=[Input("input", grad=True), Input("rois", moved=False)],
    attrs=[
        Attribute("output_height", int),
        Attribute("output_width", int),
        Attribute("spatial_scale", float, 1.0),
        Attribute("sampling_ratio", int, 0),
        Attribute("aligned", bool, True),
        Attribute("clockwise", bool, False),
    ],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        **INVALID_SAMPLING,
        **INVALID_SCALES,
        "negative_width_aligned": lambda case: {"aligned": True, **with_last_roi(3, -1)(case)},
        "negative_height_aligned": lambda case: {"aligned": True, **with_last_roi(4, -1)(case)},
        "infinite_angle": with_last_roi(5, float("inf")),
        "too_many_adaptive_samples": {
            "rois": [[0, 0, 0, 1040, 1040, 0]],
            "spatial_scale": 1.0,
            **ONE_ADAPTIVE_BIN,
        },
    },
    accumulation=longest_sum(_place),
    independent_axes={"output": (0, 1), "grad_input": (0, 1)},
    golden=GOLDEN,
)

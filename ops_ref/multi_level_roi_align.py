"""multi_level_roi_align and its rotated form: each region is pooled from the map for its size."""

from functools import partial
from typing import Any

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator, require

from ._level_cases import INVALID_PYRAMIDS, draw_pyramid
from ._levels import MOST_LEVELS, level_of, resized_inclusively
from ._paths import GOLDEN
from ._placed_regions import Placed, longest_sum, pool_all, unpool_all
from ._region_cases import MAX_OF_NO_SAMPLES, as_rois, draw_angles, with_last_roi
from ._regions import RotatedRegions, Sampling, UprightRegions, require_valid_pooling


def _place(
    rotated: bool,
    rois: Array,
    *maps: Array,
    featmap_strides: list[float],
    roi_scale_factor: float,
    finest_scale: int,
    **attrs: Any,
) -> Placed:
    how, columns = Sampling(**attrs), 6 if rotated else 5
    require(1 <= len(maps) <= MOST_LEVELS, f"there must be 1 to {MOST_LEVELS} levels")
    require(len(featmap_strides) == len(maps), "each level needs one stride")
    require(min(*featmap_strides, finest_scale) > 0, "strides and finest_scale must be positive")
    for map, stride in zip(maps, featmap_strides):
        require_valid_pooling(map, rois, columns, how.output_height, how.output_width, 1 / stride)
        require(map.shape[:2] == maps[0].shape[:2], "N and C must be the same on all levels")
    sizes = rois[:, 3:5] if rotated else rois[:, 3:5] - rois[:, 1:3]
    require((sizes >= 0).all(), "a region has a negative size")
    resized = _resized_rotated if rotated else _resized_upright
    levels = level_of(sizes, finest_scale, len(maps))
    scale = (1 / np.array(featmap_strides)).astype(rois.dtype)[levels, None]
    return Placed(resized(how, rois, roi_scale_factor, scale), rois[:, 0], levels)


def _resized_upright(how: Sampling, rois: Array, factor: float, scale: Array) -> UprightRegions:
    low, high = rois[:, 1:3], rois[:, 3:]
    size = resized_inclusively(high - low, factor)
    terms = np.abs(low) + np.abs(high)
    if factor > 0:
        terms = max(factor, 1) * (terms + 1) + np.abs(size)
    return how.upright(low + (high - low - size) / 2, size, scale, terms)


def _resized_rotated(how: Sampling, rois: Array, factor: float, scale: Array) -> RotatedRegions:
    size = rois[:, 3:5] * (factor if factor > 0 else 1)
    return how.rotated(rois[:, 1:3], size, rois[:, 5], scale, least=1)


def _upright_generator(draw: Draw) -> dict[str, Any]:
    pool_mode = draw.choice("avg", "max")
    centre, size, values = draw_pyramid(draw, takes_max=pool_mode == "max")
    rois = as_rois(draw, len(values["feat"][0]), centre - size / 2, centre + size / 2)
    stored = draw.stored(rois)
    resized = resized_inclusively(stored[:, 3:] - stored[:, 1:3], values["roi_scale_factor"])
    may_vanish = resized <= 1e-3 * (np.abs(centre) + max(values["featmap_strides"][0], 1))
    if pool_mode == "max" and values["aligned"] and may_vanish.any():
        # Or such a region might have no samples.
        values["sampling_ratio"] = max(values["sampling_ratio"], 1)
    return {"rois": rois, "pool_mode": pool_mode, **values}


def _rotated_generator(draw: Draw) -> dict[str, Any]:
    centre, size, values = draw_pyramid(draw)
    rois = as_rois(draw, len(values["feat"][0]), centre, size, draw_angles(draw, len(size)))
    return {"rois": rois, "clockwise": draw.flag(), **values}


def _operator(name: str, rotated: bool, own: Attribute, **fields: Any) -> Operator:
    place = partial(_place, rotated)

    def reference(rois: Array, *maps: Array, **attrs: Any) -> Array:
        return pool_all(maps, place(rois, *maps, **attrs))

    def gradient(cotangent: Array, rois: Array, *maps: Array, **attrs: Any) -> list[Array]:
        return unpool_all(cotangent, maps, place(rois, *maps, **attrs))

    results = ["output", *(f"grad_feat_{level}" for level in range(MOST_LEVELS))]
    return Operator(
        name,
        inputs=[Input("rois", moved=False), Input("feat", grad=True, variadic=True)],
        attrs=[
            Attribute("featmap_strides", list[float]),
            Attribute("output_height", int, 7),
            Attribute("output_width", int, 7),
            own,
            Attribute("sampling_ratio", int, 2),
            Attribute("roi_scale_factor", float, -1.0),
            Attribute("finest_scale", int, 56),
            Attribute("aligned", bool, False),
        ],
        reference=reference,
        gradient=gradient,
        accumulation=longest_sum(place),
        independent_axes=dict.fromkeys(results, (0, 1)),
        golden=GOLDEN,
        **fields,
    )


multi_level_roi_align = _operator(
    "multi_level_roi_align",
    rotated=False,
    own=Attribute("pool_mode", str, "max", choices=["avg", "max"]),
    generator=_upright_generator,
    invalid={
        **INVALID_PYRAMIDS,
        "negative_width": {"rois": [[0, 2, 0, 1, 1]], "aligned": False},
        "negative_height": {"rois": [[0, 0, 2, 1, 1]], "aligned": False},
        "both_sides_negative": {"rois": [[0, 2, 2, 1, 1]]},
        "max_of_no_samples": {**MAX_OF_NO_SAMPLES, "roi_scale_factor": -1.0},
    },
)

multi_level_rotated_roi_align = _operator(
    "multi_level_rotated_roi_align",
    rotated=True,
    own=Attribute("clockwise", bool, False),
    generator=_rotated_generator,
    invalid={
        **INVALID_PYRAMIDS,
        "negative_width": with_last_roi(3, -1),
        "negative_height": with_last_roi(4, -1),
        "both_sides_negative": {"rois": [[0, 2, 2, -1, -1, 0]]},
        "infinite_angle": with_last_roi(5, float("inf")),
    },
)

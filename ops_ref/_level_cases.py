"""Drawing a pyramid of maps, with regions whose sizes reach each level and each boundary."""

from typing import Any

import numpy as np

from opconform import Array, Case, Draw

from ._levels import MOST_LEVELS, level_of
from ._region_cases import (
    INVALID_SAMPLING,
    draw_boxes,
    draw_exact_corners,
    draw_map,
    draw_sampling_ratio,
    draw_sizes,
    near_one,
)


def draw_pyramid(draw: Draw, takes_max: bool = False) -> tuple[Array, Array, dict[str, Any]]:
    """Each region's centre and size in image coordinates, and the maps and attributes."""
    draw.corner("exact_boundaries_and_ties", 0.25, exact=True)
    n, c, h, w, count, ph, pw = draw_sizes(draw)
    levels = {None: draw.integer(2, 5), "one_level": 1, "ten_levels": MOST_LEVELS}[
        draw.one_corner("one_level", "ten_levels", chance=0.25)
    ]
    if levels > 2 and draw.flag(0.1):
        levels = draw.integer(6, 9)
    # The largest regions must stay within float16's range.
    unit = draw.choice(1, 2, 3) if levels > 5 and draw.dtype == "float16" else _draw_unit(draw)
    finest_scale = unit
    if not draw.exact and levels in (2, 3) and draw.corner("finest_scale_past_32_bits", 0.2):
        finest_scale += 2**32
    strides = _draw_strides(draw, unit, levels)
    map_sizes = np.array([[w, h], *draw.rng.integers(1, 9 if levels <= 5 else 5, (levels - 1, 2))])
    if draw.corner("equal_map_sizes", 0.1):
        map_sizes[1:2] = map_sizes[0]

    size = unit * (_draw_exact_sizes if draw.exact else _draw_sizes)(draw, count, levels)
    level = level_of(size, finest_scale, levels)
    stride, map_size, bins = strides[level, None], map_sizes[level], np.array([pw, ph])
    aligned, sampling_ratio = draw.flag(), draw_sampling_ratio(draw)
    if draw.exact:
        middle = draw_exact_corners(draw, size / stride, map_size, bins) + size / stride / 2
        if unit.bit_count() > 1:
            sampling_ratio = sampling_ratio or 2  # An adaptive count would be no power of two.
    else:
        corner, span = draw_boxes(draw, count, map_size, bins)
        middle = corner + span / 2
        if draw.corner("sized_by_the_map", 0.2):
            size = np.minimum(span * stride, unit * 2.0 ** (level[:, None] + 2))
    values = {
        "feat": [draw_map(draw, (n, c, height, width), takes_max) for width, height in map_sizes],
        "featmap_strides": strides.tolist(),
        "output_height": ph,
        "output_width": pw,
        "sampling_ratio": sampling_ratio,
        "roi_scale_factor": _draw_factor(draw),
        "finest_scale": finest_scale,
        "aligned": aligned,
    }
    return (middle + aligned / 2) * stride, size, values


def _draw_unit(draw: Draw) -> int:
    return draw.choice(4, 56, 1, 3, 16) if draw.exact else draw.choice(56, 2, 1, 7, 20, 112)


def _draw_strides(draw: Draw, unit: int, levels: int) -> Array:
    """A region that starts a level is a few cells wide on it."""
    starts = unit * 2.0 ** np.arange(levels)
    if not draw.exact and draw.corner("irregular_strides", 0.4):
        return (starts / 2 ** draw.rng.uniform(-0.5, 2.5, levels)).astype(np.float32).astype(float)
    cells = draw.rng.choice((2, 4), levels if draw.flag() else 1)
    return 2 ** np.round(np.log2(starts / cells))


def _draw_sizes(draw: Draw, count: int, levels: int) -> Array:
    """In units of finest_scale, from below the first level to above the last."""
    rng = draw.rng
    side = 2 ** rng.uniform(-1, levels + 0.7, count)
    aspect = 2 ** rng.uniform(-0.7, 0.7, count)
    kind = draw.one_corner("near_a_boundary", "thin", "tiny", "zero_area", chance=0.65)
    is_special = (rng.random(count) < 0.7) | (np.arange(count) == 0)
    if kind == "near_a_boundary":
        # The formula's 1e-6 moves each boundary down a little.
        factor = np.where(rng.random(count) < 0.2, 1 - 1e-7, near_one(draw, count))
        side = np.where(is_special, 2.0 ** rng.integers(1, max(levels, 2), count) * factor, side)
    elif kind == "thin":
        aspect = np.where(is_special, rng.uniform(3, 12, count) ** rng.choice((1, -1), count), 1)
    size = np.column_stack([side * aspect, side / aspect])
    if kind in ("tiny", "zero_area"):
        small = 10 ** -rng.uniform(0.3, 3, (count, 2)) if kind == "tiny" else 0
        special = np.where(rng.random((count, 2)) < 0.65, small, rng.uniform(0.5, 5, (count, 2)))
        size = np.where(is_special[:, None], special, size)
    return size


def _draw_exact_sizes(draw: Draw, count: int, levels: int) -> Array:
    """Powers of two, most with an area exactly on a boundary."""
    shapes = np.array([(1, 1), (1, 1), (2, 0.5), (0.5, 2), (1, 0.5), (0.5, 1)])
    size = 2.0 ** draw.rng.integers(0, levels + 1, (count, 1)) * draw.rng.choice(shapes, count)
    if draw.corner("exact_zero_extent"):
        size[0] = draw.choice((0, 1), (1, 0), (0, 0))
    return size


def _draw_factor(draw: Draw) -> float:
    if draw.exact:
        return draw.choice(-1.0, 1.0, 0.0)
    factors = {
        None: draw.choice(-1.0, 1.0, 0.0, -0.5),
        "shrunk": draw.choice(0.5, 0.875, 0.125, float(np.float32(0.3))),
        "grown": draw.choice(2.0, 1.25, float(np.float32(1.4))),
    }
    return factors[draw.one_corner("shrunk", "grown", chance=0.6)]


def _with_levels(count: int) -> Any:
    return lambda case: {
        "featmap_strides": [1.0] * count,
        **{f"feat_{level}": case["feat_0"] for level in range(count)},
    }


def _with_last_stride(stride: float) -> Any:
    return lambda case: {"featmap_strides": [*case["featmap_strides"][:-1], stride]}


def _with_last_map_doubled(axis: int) -> Any:
    def change(case: Case) -> dict[str, Array]:
        name, map = list(case.inputs.items())[-1]
        return {name: np.repeat(map, 2, axis)}

    return change


INVALID_PYRAMIDS: dict[str, Any] = {
    **INVALID_SAMPLING,
    "sample_count_past_32_bits": {"sampling_ratio": 2**16},
    "a_stride_too_many": lambda case: {"featmap_strides": [*case["featmap_strides"], 1.0]},
    "a_stride_too_few": lambda case: {"featmap_strides": case["featmap_strides"][:-1]},
    "zero_stride": _with_last_stride(0.0),
    "negative_stride": _with_last_stride(-4.0),
    "zero_finest_scale": {"finest_scale": 0},
    "negative_finest_scale": {"finest_scale": -56},
    "unequal_batch": _with_last_map_doubled(0),
    "unequal_channels": _with_last_map_doubled(1),
    "eleven_levels": _with_levels(MOST_LEVELS + 1),
}

"""Drawing regions: on the map, over its rim and far outside it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opconform import Array, Case, Draw

PLACES = (
    "whole_map",
    "over_the_rim",
    "outside_the_map",
    "larger_than_the_map",
    "sub_pixel",
    "on_pixels",
    "zero_extent",
    "near_a_whole_count",
)
SAMPLING_RATIOS = (0, 1, 2, 3, 5, -1, 0, 2, 4, 9)
LARGEST_COORDINATE = {"float16": 60000.0}


def draw_map_and_boxes(draw: Draw) -> tuple[tuple[int, ...], Array, Array, dict[str, Any]]:
    """A map's shape, each region's corner and size in image coordinates, and the attributes."""
    n, c, h, w, count, ph, pw = draw_sizes(draw)
    scale, aligned = draw_scale(draw), draw.flag()
    corner, size = draw_boxes(draw, count, np.array([w, h]), np.array([pw, ph]))
    if not aligned:
        size = sometimes_inverted(draw, size, "inverted_unaligned")
    attrs = {
        "output_height": ph,
        "output_width": pw,
        "spatial_scale": scale,
        "sampling_ratio": draw_sampling_ratio(draw),
        "aligned": aligned,
    }
    return (n, c, h, w), (corner + aligned / 2) / scale, size / scale, attrs


def draw_map(draw: Draw, shape: tuple[int, ...], takes_max: bool) -> Array:
    if takes_max and draw.exact and draw.flag(0.7):
        # On a plateau, samples that read different pixels tie for the maximum.
        return draw.choice(3, -2) - (draw.rng.random(shape) < 0.25)
    return draw.tensor(*shape, extreme=takes_max)


def draw_sizes(draw: Draw) -> tuple[int, ...]:
    """N, C, H, W, R, Ph and Pw."""
    if draw.exact:
        sizes = draw.shape(batch=2, channels=3, height=6, width=6, rois=4, long=())
        return *sizes, draw.choice(1, 2, 4), draw.choice(1, 2, 4)
    return draw.shape(
        batch=3, channels=4, height=12, width=12, rois=5, output_height=7, output_width=7,
        empty=["rois"],
    )  # fmt: skip


def draw_scale(draw: Draw) -> float:
    if draw.exact:
        return draw.choice(1, 0.5, 2, 0.25)
    return draw.choice(1, 0.5, 1 / 16, 2, float(np.float32(0.3)), 1 / 64, float(np.float32(1.7)))


def draw_sampling_ratio(draw: Draw) -> int:
    return draw.choice(0, 1, 2, 4) if draw.exact else draw.choice(*SAMPLING_RATIOS)


def draw_boxes(draw: Draw, count: int, map_size: Array, bins: Array) -> tuple[Array, Array]:
    """Each region's corner and size in map coordinates. All are (x, y) on their last axis."""
    if draw.exact:
        size = draw.rng.choice((0.5, 1, 2, 4), (count, 2)) * bins
        if draw.corner("exact_zero_extent"):
            size[0, draw.integer(0, 1)] = 0
        return draw_exact_corners(draw, size, map_size, bins), size
    rng, shape = draw.rng, (count, 2)
    corner = rng.random(shape) * map_size
    size = rng.random(shape) * (map_size - corner)
    uniform = partial(rng.uniform, size=shape)
    places: dict[str | None, Callable[[], tuple[Any, Any]]] = {
        None: lambda: (corner, size),
        "whole_map": lambda: (0, map_size),
        "over_the_rim": lambda: (uniform(-3, map_size / 2), uniform(0, map_size + 6)),
        "outside_the_map": lambda: (uniform(-3, 3) * (map_size + 2), size + 1),
        "larger_than_the_map": lambda: (-uniform(0, 20), map_size + uniform(20, 30)),
        "sub_pixel": lambda: (corner, uniform(0.05, 1) ** rng.integers(1, 3, shape)),
        "on_pixels": lambda: (np.floor(corner) - rng.integers(0, 3, shape), np.ceil(size) + 1),
        "zero_extent": lambda: (corner, size * rng.integers(0, 2, shape)),
        "near_a_whole_count": lambda: (
            corner / 4,
            np.ceil(size / bins) * bins * near_one(draw, shape),
        ),
    }
    special_corner, special_size = places[draw.one_corner(*PLACES, chance=0.7)]()
    is_special = (rng.random(shape) < 0.7) | (np.arange(count)[:, None] == 0)
    return np.where(is_special, special_corner, corner), np.where(is_special, special_size, size)


def draw_exact_corners(draw: Draw, size: Array, map_size: Array, bins: Array) -> Array:
    """On a fine grid, often with a sample exactly on the cut-off at -1 or the map's extent."""
    rng, shape = draw.rng, size.shape
    cut_off = np.where(rng.random(shape) < 0.5, -1, map_size)
    on_cut_off = cut_off - size / bins * rng.choice((0.5, 0.25), shape)
    return np.where(rng.random(shape) < 0.4, on_cut_off, rng.integers(-8, 4 * map_size, shape) / 4)


def near_one(draw: Draw, shape: int | tuple[int, ...]) -> Array:
    """Factors that put a value just to either side of a threshold."""
    return 1 + draw.rng.choice((-1, 1), shape) * 10 ** -draw.rng.uniform(1.5, 5, shape)


def sometimes_inverted(draw: Draw, size: Array, name: str) -> Array:
    if not draw.corner(name, 0.15):
        return size
    return size * np.array(draw.choice((-1, 1), (1, -1), (-1, -1)))


def draw_angles(draw: Draw, count: int) -> Array:
    rng = draw.rng
    if draw.exact:
        return np.zeros(count)  # No other angle has an exact sine and cosine.
    angles = {
        None: rng.uniform(-np.pi, np.pi, count),
        "quarter_turns": rng.integers(-4, 5, count) * np.pi / 2,
        "tiny_angles": near_one(draw, count) - 1,
        "several_turns": rng.uniform(-20, 20, count),
    }
    return angles[draw.one_corner(*filter(None, angles), chance=0.4)]


def as_rois(draw: Draw, images: int, *coordinates: Array) -> Array:
    """Puts an image index before each row."""
    limit = LARGEST_COORDINATE.get(draw.dtype, np.inf)
    rows = np.column_stack(coordinates).clip(-limit, limit)
    if draw.corner("repeated_region", 0.1):
        rows[1:2] = rows[:1]
    return np.column_stack([draw.rng.integers(0, images, len(rows)), rows])


def with_last_roi(column: int, value: float | Callable[[Case], float]) -> Callable[[Case], Any]:
    def change(case: Case) -> dict[str, Array]:
        rois = case["rois"].astype(np.float64)
        rois[-1, column] = value(case) if callable(value) else value
        return {"rois": rois}

    return change


def _image_count(case: Case) -> float:
    return next(len(tensor) for tensor in case.inputs.values() if tensor.ndim == 4)


INVALID_REGIONS: dict[str, Any] = {
    "image_index_past_the_end": with_last_roi(0, _image_count),
    "image_index_far_out": with_last_roi(0, 60000),
    "negative_image_index": with_last_roi(0, -1),
    "fractional_image_index": with_last_roi(0, 0.5),
    "nan_coordinate": with_last_roi(1, np.nan),
    "infinite_coordinate": with_last_roi(4, np.inf),
    "zero_output_height": {"output_height": 0},
    "negative_output_width": {"output_width": -1},
}

# One bin, so that a kernel with no limit on samples still returns in good time.
ONE_ADAPTIVE_BIN = {"output_height": 1, "output_width": 1, "sampling_ratio": 0}
INVALID_SAMPLING: dict[str, Any] = {
    **INVALID_REGIONS,
    "too_many_samples": {**ONE_ADAPTIVE_BIN, "sampling_ratio": 1025},
}
INVALID_SCALES = {"zero_scale": {"spatial_scale": 0.0}, "negative_scale": {"spatial_scale": -1.0}}
MAX_OF_NO_SAMPLES = {
    "rois": [[0, 1, 1, 1, 2]],
    "pool_mode": "max",
    "aligned": True,
    "sampling_ratio": 0,
}

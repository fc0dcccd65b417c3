"""Drawing regions: on the map, over its rim and far outside it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opconform import Array, Case, Draw

PLACES = ("whole_map", "over_the_rim", "outside_the_map", "sub_pixel", "on_pixels", "zero_extent")


def draw_intervals(draw: Draw, count: int, extent: int, place: str | None) -> tuple[Array, Array]:
    """The start and length of each region on one axis, in map coordinates."""
    rng = draw.rng
    start = rng.uniform(0, extent, count)
    length = rng.uniform(0, 1, count) * (extent - start)
    places: dict[str | None, tuple[Any, Any]] = {
        None: (start, length),
        "whole_map": (0, extent),
        "over_the_rim": (rng.uniform(-3, extent / 2, count), rng.uniform(0, extent + 6, count)),
        "outside_the_map": (rng.uniform(-3, 3, count) * (extent + 2), length + 1),
        "sub_pixel": (start, rng.uniform(0.05, 1, count)),
        "on_pixels": (np.floor(start) - rng.integers(0, 3, count), np.ceil(length) + 1),
        "zero_extent": (start, length * rng.integers(0, 2, count)),
    }
    special_start, special_length = places[place]
    is_special = (rng.random(count) < 0.7) | (np.arange(count) == 0)
    return np.where(is_special, special_start, start), np.where(is_special, special_length, length)


def draw_exact_intervals(draw: Draw, count: int, extent: int, bins: int) -> tuple[Array, Array]:
    """On a quarter-pixel grid, often with a sample exactly on the cut-off at -1 or the extent."""
    rng = draw.rng
    bin_size = rng.choice((0.5, 1, 2, 4), count)
    on_cut_off = rng.choice((-1, extent), count) - bin_size * rng.choice((0.5, 0.25), count)
    anywhere = rng.integers(-8, 4 * extent, count) / 4
    return np.where(rng.random(count) < 0.4, on_cut_off, anywhere), bin_size * bins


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

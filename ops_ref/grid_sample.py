"""grid_sample: a map read at the points of a grid in [-1, 1]."""

from typing import Any, NamedTuple

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator, require, rounded, slack

from ._bilinear import zero_extended, zero_extended_slopes
from ._paths import GOLDEN


class Axis(NamedTuple):
    """Each point's weights on the pixels of one axis, and their derivative in the grid value."""

    weights: Array  # [N, points, extent]
    slopes: Array


def _axis(g: Array, extent: int, mode: str, padding_mode: str, align_corners: bool) -> Axis:
    low, length = (0.0, extent - 1) if align_corners else (-0.5, extent)
    t = rounded(low + (g + 1) * length / 2, length)
    slope = np.full_like(t, length / 2)
    margin = slack(t, length) / 2  # Rounding may land exactly on the rim, where the slope is 0.
    if padding_mode == "reflection" and length > 0:
        m = (t - low) % (2 * length)
        t = low + np.minimum(m, 2 * length - m)
        slope = np.where(m > length, -slope, slope)
    if padding_mode != "zeros":
        t = np.clip(t, 0, extent - 1)
        slope = slope * ((t > margin) & (t < extent - 1 - margin))
    if mode == "nearest":
        t, slope = np.round(t), 0 * slope
    return Axis(zero_extended(t, extent), zero_extended_slopes(t, extent) * slope[..., None])


def _axes(input: Array, grid: Array, **attrs: Any) -> tuple[Axis, Axis]:
    require(input.ndim == 4, "input must be [N, C, H, W]")
    require(grid.ndim == 4 and grid.shape[3] == 2, "grid must be [N, Ho, Wo, 2]")
    require(len(grid) == len(input), "input and grid must have the same N")
    require(min(input.shape[2:]) > 0, "the map must have at least one pixel")
    gx, gy = np.moveaxis(grid.reshape(len(grid), grid.shape[1] * grid.shape[2], 2), -1, 0)
    return _axis(gy, input.shape[2], **attrs), _axis(gx, input.shape[3], **attrs)


def _read(input: Array, rows: Array, columns: Array) -> Array:
    """[N, C, points]"""
    return ((rows[:, None] @ input) * columns[:, None]).sum(axis=-1)


def reference(input: Array, grid: Array, **attrs: Any) -> Array:
    y, x = _axes(input, grid, **attrs)
    return _read(input, y.weights, x.weights).reshape(*input.shape[:2], *grid.shape[1:3])


def gradient(cotangent: Array, input: Array, grid: Array, **attrs: Any) -> tuple[Array, Array]:
    y, x = _axes(input, grid, **attrs)
    upstream = cotangent.reshape(*input.shape[:2], y.weights.shape[1])
    grad_input = y.weights.swapaxes(1, 2)[:, None] @ (upstream[..., None] * x.weights[:, None])
    along_x = (upstream * _read(input, y.weights, x.slopes)).sum(axis=1)
    along_y = (upstream * _read(input, y.slopes, x.weights)).sum(axis=1)
    return grad_input, np.stack([along_x, along_y], axis=-1).reshape(grid.shape)


def _grid_values(t: Array, extent: int, align_corners: bool) -> Array:
    return 2 * t / max(extent - 1, 1) - 1 if align_corners else (2 * t + 1) / extent - 1


def generator(draw: Draw) -> dict[str, Any]:
    rng, align_corners = draw.rng, draw.flag()
    if draw.corner("exact_pixels_and_halves", 0.3, exact=True):
        n, c, ho, wo = draw.shape(batch=2, channels=3, grid_height=5, grid_width=5, long=())
        h, w = (draw.choice(2, 1, 4, 8) + align_corners for _ in range(2))
        place: str | None = "on_pixels"
    else:
        n, c, h, w, ho, wo = draw.shape(
            batch=3, channels=4, height=9, width=9, grid_height=6, grid_width=6
        )
        place = draw.one_corner(
            "on_pixels", "on_the_rim", "just_outside", "far_outside", chance=0.7
        )

    def coordinates(extent: int) -> Array:
        shape = (n, ho, wo)
        if place == "on_pixels":
            reach = draw.choice(0, 2 * extent) if extent < 16 else 0
            halves = rng.integers(-3 - 2 * reach, 2 * (extent + reach) + 2, shape)
            return _grid_values(halves / 2, extent, align_corners)
        if place == "on_the_rim":
            return np.where(
                rng.random(shape) < 0.6, rng.choice((-1, 1), shape), rng.uniform(-1, 1, shape)
            )
        if place == "just_outside":
            return rng.choice((-1, 1), shape) * (1 + rng.uniform(-2, 3, shape) / extent)
        return rng.uniform(-1, 1, shape) * (9 if place == "far_outside" else 1.1)

    return {
        "grid": np.stack([coordinates(w), coordinates(h)], axis=-1),
        "input": draw.tensor(n, c, h, w),
        "mode": draw.choice("bilinear", "nearest", "bilinear"),
        "padding_mode": draw.choice("zeros", "border", "reflection"),
        "align_corners": align_corners,
    }


grid_sample = Operator(
    "grid_sample",
    inputs=[Input("input", grad=True), Input("grid", grad=True, moved=False)],
    attrs=[
        Attribute("mode", str, "bilinear", choices=["bilinear", "nearest"]),
        Attribute("padding_mode", str, "zeros", choices=["zeros", "border", "reflection"]),
        Attribute("align_corners", bool, False),
    ],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        "no_rows": lambda case: {"input": case["input"][:, :, :0]},
        "no_columns": lambda case: {"input": case["input"][..., :0]},
    },
    independent_axes={"output": (0, 1), "grad_input": (0, 1), "grad_grid": (0,)},
    golden=GOLDEN,
)

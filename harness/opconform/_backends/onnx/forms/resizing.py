"""Resize, as one matrix for each axis, and AffineGrid. A kernel may round its positions."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from opconform._spec import Array, is_float, require
from opconform._verdict.rounding import rounded

Attrs = Mapping[str, Any]
LARGEST_MATRIX = 2**22
NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda t: np.ceil(t - 0.5),
    "round_prefer_ceil": lambda t: np.floor(t + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Axis(NamedTuple):
    """One that is resized. `scale` times `extent` may be more than `size`."""

    number: int
    extent: int
    size: int
    scale: float
    crop: tuple[float, float]


def axes_of(shape: tuple[int, ...], attrs: Attrs) -> Iterator[Axis]:
    numbers = [range(len(shape))[x] for x in attrs["axes"] or range(len(shape))]
    require(len(set(numbers)) == len(numbers), "an axis is repeated")
    extents, sizes, policy = (
        [shape[x] for x in numbers],
        attrs["sizes"],
        attrs["keep_aspect_ratio_policy"],
    )
    scales = [size / n for size, n in zip(sizes, extents, strict=True)] if sizes else []
    if not sizes:
        scales = np.array(attrs["scales"], np.float32).tolist()
        sizes = [int(n * scale) for n, scale in zip(extents, scales, strict=True)]
    elif policy != "stretch":
        scales = [(min if policy == "not_larger" else max)(scales)] * len(scales)
        sizes = [int(n * scales[0] + 0.5) for n in extents]
    crops = np.reshape(attrs["roi"] or [0] * len(sizes) + [1] * len(sizes), (2, len(sizes))).T
    yield from map(Axis, numbers, extents, sizes, scales, map(tuple, crops.tolist()))


def resize(x: Array, **attrs: Any) -> Array:
    is_crop = attrs["coordinate_transformation_mode"] == "tf_crop_and_resize"
    inside = np.ones([1] * x.ndim, bool)
    for axis in axes_of(x.shape, attrs):
        if axis.size == axis.extent and axis.scale == 1 and (axis.crop == (0, 1) or not is_crop):
            continue
        require(0 < axis.size * axis.extent <= LARGEST_MATRIX, "an axis is empty, or too long")
        t = _positions(axis, attrs["coordinate_transformation_mode"])
        if not (attrs["mode"] == "nearest" and _has_exact_positions(axis, attrs)):
            t = rounded(t, axis.extent)
        if attrs["mode"] == "nearest":
            picks = np.clip(NEAREST[attrs["nearest_mode"]](t), 0, axis.extent - 1)
            x = x.take(picks.astype(np.int64), axis.number)
        else:
            require(is_float(x), "integers are not said to round in any one way")
            weights = _weights(t, axis, attrs).astype(x.dtype)
            x = np.moveaxis(np.moveaxis(x, axis.number, -1) @ weights.T, -1, axis.number)
        if is_crop:
            is_in = (t >= 0) & (t <= axis.extent - 1)
            inside = inside & np.reshape(is_in, [-1] + [1] * (x.ndim - axis.number - 1))
    return np.where(inside, x, np.array(attrs["extrapolation_value"]).astype(x.dtype))


def _has_exact_positions(axis: Axis, attrs: Attrs) -> bool:
    """No kernel rounds them at a scale of 2, 4, 1/2 and so on, so it is held to their ties."""
    is_scaled = attrs["coordinate_transformation_mode"] not in (
        "align_corners",
        "tf_crop_and_resize",
    )
    return is_scaled and math.frexp(axis.scale)[0] == 0.5 and axis.size == axis.extent * axis.scale


def _positions(axis: Axis, mode: str) -> Array:
    index, length = np.arange(axis.size), axis.scale * axis.extent
    centred, (start, end) = (index + 0.5) / axis.scale - 0.5, axis.crop
    along = index / (axis.size - 1) if axis.size > 1 else index * 0.0
    cropped = start + along * (end - start) if axis.size > 1 else along + (start + end) / 2
    return {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + axis.extent / 2 * (1 - axis.size / length),
        "pytorch_half_pixel": centred * (axis.size > 1),
        "align_corners": along * (axis.extent - 1),
        "asymmetric": index / axis.scale,
        "tf_crop_and_resize": cropped * (axis.extent - 1),
    }[mode]


def _weights(t: Array, axis: Axis, attrs: Attrs) -> Array:
    """[size, extent]. Past the ends a filter meets the last pixel, unless that is excluded."""
    stretch = max(1, 1 / axis.scale) if attrs["antialias"] else 1
    reach = math.ceil(stretch * {"linear": 1, "cubic": 2}[attrs["mode"]]) + 1
    pixels = np.arange(-reach - 1, axis.extent + reach + 1)
    u, a = np.abs(t.clip(-2, axis.extent + 1)[:, None] - pixels) / stretch, attrs["cubic_coeff_a"]
    if attrs["mode"] == "linear":
        weights = np.maximum(1 - u, 0)
    else:
        near, far = np.minimum(u, 1), np.clip(u, 1, 2)
        weights = ((a + 2) * near - a - 3) * near * near + 1 + a * (far - 1) * (far - 2) ** 2
    before, within, after = np.split(weights, [reach + 1, reach + 1 + axis.extent], 1)
    if not attrs["exclude_outside"]:
        ends = np.arange(axis.extent) == np.array([[0], [axis.extent - 1]])
        within = within + before.sum(1)[:, None] * ends[0] + after.sum(1)[:, None] * ends[1]
    return within / within.sum(1, keepdims=True)


def affine_grid(theta: Array, *, size: list[int], align_corners: bool, **_: Any) -> Array:
    extents = size[:1:-1]
    require(theta.shape == (size[0], len(extents), len(extents) + 1), "theta does not fit")
    require(min(extents) > align_corners, "one pixel cannot lie at both corners")
    lines = [np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / n) for n in extents]
    coordinates = [rounded(x.T, 1) for x in np.meshgrid(*lines, indexing="ij")]
    points = np.stack([*coordinates, np.ones(size[2:])], -1).astype(theta.dtype)
    return (points.reshape(-1, len(extents) + 1) @ theta.mT).reshape(size[0], *size[2:], -1)

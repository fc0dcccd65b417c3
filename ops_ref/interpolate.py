"""interpolate: a map resized by one matrix on its rows and one on its columns."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator, require, rounded

from ._bilinear import zero_extended
from ._paths import GOLDEN


def _cubic(u: Array) -> Array:
    return np.where(u <= 1, 1.25 * u**3 - 2.25 * u**2 + 1, -0.75 * (u - 1) * (u - 2) ** 2)


def _matrix(
    extent: int, size: int, factor: float | None, real: Any, mode: str, align_corners: bool
) -> Array:
    """[size, extent]: the weight of each input pixel in each output pixel."""
    d, pixels = np.arange(size), np.arange(extent)
    if mode == "nearest":
        source = d * extent // size if factor is None else np.floor(rounded(d / factor))
        return (np.minimum(source, extent - 1)[:, None] == pixels).astype(real)
    if align_corners:
        t = d * (extent - 1) / max(size - 1, 1)
    else:
        t = (d + 0.5) * (extent / size if factor is None else 1 / factor) - 0.5
    t = rounded(t.astype(real), extent)
    if mode == "bilinear":
        return zero_extended(np.clip(t, 0, extent - 1), extent)
    k = np.floor(t)[:, None] + np.arange(-1, 3, dtype=real)
    reads = np.clip(k, 0, extent - 1)[..., None] == pixels
    return (_cubic(np.abs(t[:, None] - k))[..., None] * reads).sum(axis=1)


def _matrices(
    input: Array,
    size: list[int] | None,
    scale_factor: list[float] | None,
    mode: str,
    align_corners: bool,
) -> list[Array]:
    require(input.ndim == 4, "input must be [N, C, H, W]")
    require(min(input.shape[2:]) >= 1, "the map must have at least one pixel")
    require((size is None) != (scale_factor is None), "give exactly one of size and scale_factor")
    require(len(size or scale_factor or ()) == 2, "size or scale_factor must have two values")
    require(not (align_corners and mode == "nearest"), "nearest mode does not take align_corners")
    extents = input.shape[2:]
    lengths = size or [extent * factor for extent, factor in zip(extents, scale_factor or ())]
    require(all(1 <= x < math.inf for x in lengths), "the output must have at least one pixel")
    return [
        _matrix(extent, math.floor(length), factor, input.dtype, mode, align_corners)
        for extent, length, factor in zip(extents, lengths, scale_factor or (None, None))
    ]


def reference(input: Array, **attrs: Any) -> Array:
    rows, columns = _matrices(input, **attrs)
    return rows @ input @ columns.T


def gradient(cotangent: Array, input: Array, **attrs: Any) -> Array:
    rows, columns = _matrices(input, **attrs)
    return rows.T @ cotangent @ columns


# How a kernel might form d * S / O in floating point, where the quotient of integers is exact.
FLOAT_QUOTIENTS: dict[str, Callable[[Array, int, int], Array]] = {
    "float32_step": lambda d, s, o: d.astype(np.float32) * np.float32(s / o),
    "float32_ratio": lambda d, s, o: d.astype(np.float32) / np.float32(o / s),
    "float64_step": lambda d, s, o: d * (s / o),
    "float64_ratio": lambda d, s, o: d / (o / s),
}


def lands_off(quotient: str, extent: int, size: int) -> bool:
    """Whether nearest mode picks a wrong pixel when it is computed in that way."""
    d = np.arange(size)
    return bool((np.floor(FLOAT_QUOTIENTS[quotient](d, extent, size)) != d * extent // size).any())


@functools.cache
def _pairs_that_land_off(quotient: str) -> list[tuple[int, int]]:
    pairs = [(s, o) for s in range(1, 65) for o in range(1, 65) if math.gcd(s, o) > 1]
    return sorted((pair for pair in pairs if lands_off(quotient, *pair)), key=sum)


def is_specified(extent: int, factor: float, mode: str) -> bool:
    """Whether the specification settles the result along an axis."""
    length = extent * factor
    if length.is_integer():
        return True
    may_round_up = math.ceil(length) - length < 1e-5 * length
    may_round_down = length - math.floor(length) < 1e-5 * length
    has_shortcut = int(length) == extent or (mode == "nearest" and int(length) == 2 * extent)
    return not (may_round_up or may_round_down or has_shortcut)


def _factor(draw: Draw, extent: int, size: int, mode: str, fraction: bool) -> float:
    """A factor that gives this size, or the next size for which one is specified."""
    left_over = draw.choice(0.5, 0.25, 0.96875, 0.03125, 0.6, 0.4)
    lengths = [size + left_over + step for step in range(3)]
    factors = [float(np.float32(x / extent)) for x in (lengths if fraction else [size, *lengths])]
    return next(factor for factor in factors if is_specified(extent, factor, mode))


def _usual_factor(draw: Draw, extent: int, mode: str) -> float:
    factors = [
        float(np.float32(f)) for f in (2, 0.5, 1.5, 3, 1, 0.75, 2.5, 4, 0.25, 1.25, 0.6, 1.7, 2.3)
    ]
    return draw.choice(*(f for f in factors if extent * f >= 1 and is_specified(extent, f, mode)))


Attrs = dict[str, Any]
Sides = tuple[list[int], list[int]]  # Of the input and of the output.


def _shortcuts(h: int, w: int, ho: int, wo: int) -> dict[str, Sides]:
    """Where a kernel may take another path, or divide by zero."""
    h, w = max(h, 2), max(w, 2)
    ho, wo = ho + (ho == h), wo + (wo == w)
    return {
        "same_height": ([h, w], [h, wo]),
        "same_width": ([h, w], [ho, w]),
        "same_size": ([h, w], [h, w]),
        "doubled": ([h, w], [2 * h, 2 * w]),
        "halved": ([2 * h, 2 * w], [h, w]),
        "one_output_row": ([h, w], [1, wo]),
        "one_output_column": ([h, w], [ho, 1]),
    }


def _resizing(draw: Draw, sides: Sides, mode: str, align_corners: bool) -> tuple[list[int], Attrs]:
    """Each method has its own corners, because kernels have separate code for each."""
    method = f"aligned_{mode}" if align_corners else mode
    extents, sizes = sides
    fraction = draw.corner(f"fractional_factors_{method}", 0.25)
    shortcuts = {f"{name}_{method}": x for name, x in _shortcuts(*extents, *sizes).items()}
    if corner := draw.one_corner(*shortcuts, chance=0.3):
        extents, sizes = shortcuts[corner]
    elif not fraction and draw.corner("usual_factors", 0.25):
        return extents, {"scale_factor": [_usual_factor(draw, x, mode) for x in extents]}
    elif max(extents) < 32 and draw.corner("sides_swapped", 0.05):
        sizes = extents[::-1]
    if fraction or draw.flag(0.2):
        factors = [_factor(draw, *pair, mode, fraction) for pair in zip(extents, sizes)]
        return extents, {"scale_factor": factors}
    return extents, {"size": sizes}


def generator(draw: Draw) -> dict[str, Any]:
    n, c, h, w, ho, wo = draw.shape(
        batch=2, channels=3, height=7, width=7, output_height=11, output_width=11, empty=["batch"]
    )
    extents, sizes = [h, w], [ho, wo]
    traps = {
        f"{quotient}_lands_off_{side}": (quotient, axis)
        for quotient in FLOAT_QUOTIENTS
        for axis, side in enumerate(("rows", "columns"))
    }
    attrs: Attrs
    if corner := draw.one_corner(*traps, chance=0.06):
        quotient, axis = traps[corner]
        extents[axis], sizes[axis] = draw.choice(*_pairs_that_land_off(quotient))
        n, c, attrs = 1, min(c, 2), {"size": sizes}
    elif draw.corner("exact_factors", 0.06, exact=True):
        factors = [[f for f in (2.0, 0.5, 4.0, 0.25, 1.0) if x * f >= 1] for x in extents]
        attrs = {"scale_factor": [draw.choice(*options) for options in factors]}
    else:
        mode = draw.choice("nearest", "bilinear", "bicubic", "bilinear", "bicubic")
        align_corners = mode != "nearest" and draw.flag()
        extents, attrs = _resizing(draw, (extents, sizes), mode, align_corners)
        attrs |= {"mode": mode, "align_corners": align_corners}
    return {"input": draw.tensor(n, c, *extents), **attrs}


interpolate = Operator(
    "interpolate",
    inputs=[Input("input", grad=True)],
    attrs=[
        Attribute("size", list[int], None),
        Attribute("scale_factor", list[float], None),
        Attribute("mode", str, "nearest", choices=["nearest", "bilinear", "bicubic"]),
        Attribute("align_corners", bool, False),
    ],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        "size_and_factor": {"size": [2, 2], "scale_factor": [2.0, 2.0]},
        "neither_size_nor_factor": {"size": None, "scale_factor": None},
        "zero_size": {"size": [2, 0], "scale_factor": None},
        "negative_size": {"size": [-1, 2], "scale_factor": None},
        "one_size": {"size": [2], "scale_factor": None},
        "three_factors": {"size": None, "scale_factor": [2.0, 2.0, 2.0]},
        "factor_leaves_no_pixel": {"size": None, "scale_factor": [1.0, 2.0**-12]},
        "negative_factor": {"size": None, "scale_factor": [-2.0, 1.0]},
        "nearest_with_align_corners": {"mode": "nearest", "align_corners": True},
        "no_rows": lambda case: {"input": case["input"][:, :, :0]},
        "no_columns": lambda case: {"input": case["input"][..., :0]},
    },
    independent_axes={"output": (0, 1), "grad_input": (0, 1)},
    golden=GOLDEN,
)

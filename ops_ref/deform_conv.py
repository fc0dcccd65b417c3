"""deform_conv2d and modulated_deform_conv2d: a convolution whose taps are moved by offsets."""

from typing import Any

import numpy as np

from opconform import Array, Attribute, Case, Draw, Input, Operator, require, rounded

from ._bilinear import zero_extended, zero_extended_slopes
from ._paths import GOLDEN


def _output_extent(extent: int, taps: int, stride: int, padding: int, dilation: int) -> int:
    return (extent + 2 * padding - dilation * (taps - 1) - 1) // stride + 1


class Sampling:
    """Where the taps fall. A site is a tap at an output position; there are S = kh*kw*Ho*Wo."""

    def __init__(
        self,
        input: Array,
        offset: Array,
        weight: Array,
        *,
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        groups: int,
        deform_groups: int,
    ) -> None:
        require(input.ndim == weight.ndim == 4, "input and weight must have rank 4")
        require(len(stride) == len(padding) == len(dilation) == 2, "pairs must have two values")
        require(min(*stride, *dilation, groups, deform_groups) >= 1, "steps and groups start at 1")
        require(min(padding) >= 0, "padding must not be negative")
        (n, c, h, w), (m, per_group, kh, kw) = input.shape, weight.shape
        require(c % groups == m % groups == c % deform_groups == 0, "groups must divide channels")
        require(per_group == c // groups and min(kh, kw) >= 1, "weight must be [M, C/G, kh, kw]")
        ho, wo = map(_output_extent, (h, w), (kh, kw), stride, padding, dilation)
        require(min(ho, wo) >= 1, "the kernel must fit the padded input")
        require(
            offset.shape == (n, 2 * deform_groups * kh * kw, ho, wo), "offset has the wrong shape"
        )

        i, j, p, r = np.indices((kh, kw, ho, wo)).astype(input.dtype)
        dy, dx = np.moveaxis(offset.reshape(n, deform_groups, kh, kw, 2, ho, wo), 4, 0)
        sites = (n, deform_groups, kh * kw * ho * wo)
        self.y = rounded(p * stride[0] - padding[0] + i * dilation[0] + dy, 1).reshape(sites)
        self.x = rounded(r * stride[1] - padding[1] + j * dilation[1] + dx, 1).reshape(sites)
        self.rows, self.columns = zero_extended(self.y, h), zero_extended(self.x, w)
        self.maps = input.reshape(n, deform_groups, c // deform_groups, h, w)
        self.filters = weight.reshape(groups, m // groups, per_group * kh * kw)
        self.matrix_shape = (n, groups, per_group * kh * kw, ho * wo)
        self.output_shape = (n, m, ho, wo)
        self.mask_shape = (n, deform_groups * kh * kw, ho, wo)

    def read(self, rows: Array, columns: Array) -> Array:
        """[N, D, C/D, S]"""
        return ((rows[:, :, None] @ self.maps) * columns[:, :, None]).sum(axis=-1)

    def per_site(self, mask: Array | None) -> Array | float:
        if mask is None:
            return 1.0
        require(mask.shape == self.mask_shape, "mask must be [N, D*kh*kw, Ho, Wo]")
        return mask.reshape(self.y.shape)[:, :, None]


def modulated_reference(
    input: Array, offset: Array, mask: Array | None, weight: Array, bias: Array | None, **attrs: Any
) -> Array:
    at = Sampling(input, offset, weight, **attrs)
    require(bias is None or bias.shape == weight.shape[:1], "bias must be [M]")
    samples = at.per_site(mask) * at.read(at.rows, at.columns)
    output = (at.filters @ samples.reshape(at.matrix_shape)).reshape(at.output_shape)
    return output if bias is None else output + bias[:, None, None]


def modulated_gradient(
    cotangent: Array,
    input: Array,
    offset: Array,
    mask: Array | None,
    weight: Array,
    bias: Array | None,
    **attrs: Any,
) -> tuple[Array | None, ...]:
    at = Sampling(input, offset, weight, **attrs)
    (n, _, h, w), (ho, wo) = input.shape, offset.shape[2:]
    samples, modulation = at.read(at.rows, at.columns), at.per_site(mask)
    upstream = cotangent.reshape(n, *at.filters.shape[:2], ho * wo)
    per_sample = (at.filters.swapaxes(1, 2) @ upstream).reshape(samples.shape)
    amounts = modulation * per_sample

    grad_input = at.rows.swapaxes(2, 3)[:, :, None] @ (amounts[..., None] * at.columns[:, :, None])
    inside = (at.y > -1) & (at.y < h) & (at.x > -1) & (at.x < w)
    slopes = (
        at.read(zero_extended_slopes(at.y, h), at.columns),
        at.read(at.rows, zero_extended_slopes(at.x, w)),
    )
    along = [(inside * (amounts * slope).sum(axis=2)).reshape(at.mask_shape) for slope in slopes]
    matrix = (modulation * samples).reshape(at.matrix_shape)
    return (
        grad_input.reshape(input.shape),
        np.stack(along, axis=2).reshape(offset.shape),
        None if mask is None else (per_sample * samples).sum(axis=2).reshape(mask.shape),
        (upstream @ matrix.swapaxes(2, 3)).sum(axis=0).reshape(weight.shape),
        None if bias is None else cotangent.sum(axis=(0, 2, 3)),
    )


def reference(input: Array, offset: Array, weight: Array, **attrs: Any) -> Array:
    return modulated_reference(input, offset, None, weight, None, **attrs)


def gradient(cotangent: Array, input: Array, offset: Array, weight: Array, **attrs: Any) -> Any:
    return modulated_gradient(cotangent, input, offset, None, weight, None, **attrs)


def _draw_axis(draw: Draw, positions: int, taps: int) -> tuple[int, int, int, int]:
    """An input extent, stride, padding and dilation that give about this many positions."""
    stride, padding, dilation = draw.integer(1, 3), draw.integer(0, 2), draw.choice(1, 2, 1, 3)
    if positions > 16:
        stride = 1
    reach = (positions - 1) * stride + dilation * (taps - 1) + 1 + draw.integer(0, stride - 1)
    return max(reach - 2 * padding, 1), stride, padding, dilation


def generator(draw: Draw) -> dict[str, Any]:
    rng = draw.rng
    exact = draw.corner("exact_pixels_and_rim", 0.25, exact=True)
    n, channels, filters, ho, wo, kh, kw = draw.shape(
        batch=3, channels=2, filters=3, height=4, width=4, kernel_height=3, kernel_width=3,
        long=() if exact else ("batch", "channels", "filters", "height", "width"),
    )  # fmt: skip
    groups, deform_groups = draw.choice(1, 2, 1, 3), draw.choice(1, 2, 1, 3)
    if max(n, channels, filters, ho, wo) > 64:  # To keep the reference quick.
        kh, kw, groups, deform_groups = (
            min(kh, 2),
            min(kw, 2),
            min(groups, 2),
            min(deform_groups, 2),
        )
    c = channels * int(np.lcm(groups, deform_groups))
    (h, w), stride, padding, dilation = zip(_draw_axis(draw, ho, kh), _draw_axis(draw, wo, kw))
    if draw.corner("stride_past_32_bits", 0.03):
        stride = (2**32 + stride[0], stride[1])
    ho, wo = map(_output_extent, (h, w), (kh, kw), stride, padding, dilation)
    shape = (n, 2 * deform_groups * kh * kw, ho, wo)
    kind = draw.one_corner("zero_offsets", "whole_offsets", "far_offsets", chance=0.3)
    offset = rng.integers(-6, 7, shape) / 4 if exact else rng.standard_normal(shape)
    if kind == "far_offsets":
        offset = offset * 8
    elif kind:
        offset = np.round(offset) * (kind == "whole_offsets")
    return {
        "input": draw.tensor(n, c, h, w),
        "offset": offset,
        "weight": draw.noise(filters * groups, c // groups, kh, kw),
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": groups,
        "deform_groups": deform_groups,
    }


def modulated_generator(draw: Draw) -> dict[str, Any]:
    values = generator(draw)
    mask = draw.noise(*values["offset"][:, ::2].shape)
    has_bias = not draw.corner("no_bias", 0.3)
    return values | {"mask": mask, "bias": draw.noise(len(values["weight"])) if has_bias else None}


def accumulation(case: Case) -> int:
    """Over the channels and taps, over the filters and taps, or over all positions."""
    weight, offset = case["weight"], case["offset"]
    return max(4 * max(weight[0].size, weight[:, 0].size), offset[:, 0].size)


_SHARED: dict[str, Any] = {
    "attrs": [
        Attribute("stride", list[int], [1, 1]),
        Attribute("padding", list[int], [0, 0]),
        Attribute("dilation", list[int], [1, 1]),
        Attribute("groups", int, 1),
        Attribute("deform_groups", int, 1),
    ],
    "invalid": {
        "zero_stride": {"stride": [1, 0]},
        "zero_dilation": {"dilation": [0, 1]},
        "negative_padding": {"padding": [0, -1]},
        "one_stride": {"stride": [1]},
        "zero_groups": {"groups": 0},
        "zero_deform_groups": {"deform_groups": 0},
        "groups_do_not_divide": {"groups": 7},
        "deform_groups_do_not_divide": {"deform_groups": 7},
        "kernel_does_not_fit": {"dilation": [1000, 1000]},
    },
    "accumulation": accumulation,
    "independent_axes": {"output": (0, 1), "grad_input": (0, 1), "grad_offset": (0,)},
    "golden": GOLDEN,
}
_INPUT, _OFFSET = Input("input", grad=True), Input("offset", grad=True, moved=False)
_WEIGHT = Input("weight", grad=True)

deform_conv2d = Operator(
    "deform_conv2d",
    inputs=[_INPUT, _OFFSET, _WEIGHT],
    reference=reference,
    gradient=gradient,
    generator=generator,
    **_SHARED,
)
modulated_deform_conv2d = Operator(
    "modulated_deform_conv2d",
    inputs=[
        _INPUT,
        _OFFSET,
        Input("mask", grad=True),
        _WEIGHT,
        Input("bias", grad=True, optional=True),
    ],
    reference=modulated_reference,
    gradient=modulated_gradient,
    generator=modulated_generator,
    **_SHARED,
)

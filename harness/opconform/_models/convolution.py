"""ONNX's Conv in float64, for which ONNX Runtime has no kernel."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opconform._spec import Array


def convolve(attrs: Mapping[str, Any], x: Array, weight: Array, bias: Array | None = None) -> Array:
    """One matrix product for each tap of the filter."""
    taps, groups = weight.shape[2:], attrs.get("group", 1)
    strides, dilations = (attrs.get(name, [1] * len(taps)) for name in ("strides", "dilations"))
    reaches = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations)]
    x = np.pad(x, [(0, 0), (0, 0), *_padding(attrs, x.shape[2:], reaches, strides)])
    extents = [(n - reach) // step + 1 for n, reach, step in zip(x.shape[2:], reaches, strides)]
    filters = weight.reshape(groups, -1, *weight.shape[1:])
    total = np.zeros((len(x), groups, filters.shape[1], int(np.prod(extents))))
    for tap in np.ndindex(taps):
        window: Any = (
            slice(i * dilation, i * dilation + (extent - 1) * stride + 1, stride)
            for i, dilation, extent, stride in zip(tap, dilations, extents, strides)
        )
        pixels = x[..., *window].reshape(len(x), groups, weight.shape[1], total.shape[-1])
        total += np.ascontiguousarray(filters[..., *tap]) @ pixels
    total = total.reshape(len(x), len(weight), *extents)
    return total if bias is None else total + bias.reshape(-1, *[1] * len(taps))


def _padding(
    attrs: Mapping[str, Any], extents: Sequence[int], reaches: Sequence[int], strides: Sequence[int]
) -> list[tuple[int, int]]:
    mode, rank = attrs.get("auto_pad", b"NOTSET"), len(extents)
    if not mode.startswith(b"SAME"):
        pads = attrs.get("pads", [0] * 2 * rank)
        return list(zip(pads[:rank], pads[rank:]))
    totals = [max((n - 1) // s * s + r - n, 0) for n, r, s in zip(extents, reaches, strides)]
    halves = [(total // 2, total - total // 2) for total in totals]
    return halves if mode == b"SAME_UPPER" else [(after, before) for before, after in halves]

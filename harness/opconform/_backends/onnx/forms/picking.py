"""Nodes that pick elements, and that onnx.reference gets wrong."""

import math
from typing import Any

import numpy as np

from opconform._backends.onnx.fast_nodes import Windows
from opconform._spec import Array


def max_pool(x: Array, **attrs: Any) -> list[Array]:
    """Also gives where each maximum lies in the whole tensor."""
    if attrs["outputs"] == 1:
        raise NotImplementedError
    given = {name: value for name, value in attrs.items() if value is not None}
    windows = Windows(
        given | {"auto_pad": attrs["auto_pad"].encode()}, x.shape[2:], attrs["kernel_shape"]
    )
    count = math.prod(x.shape[2:])
    within = np.arange(count).reshape(x.shape[2:], order="F" if attrs["storage_order"] else "C")
    places = np.arange(0, x.size, count).reshape(*x.shape[:2], *[1] * within.ndim) + within
    values, places = (
        np.stack([view for _, view in windows.views(windows.padded(y, fill, fill))])
        for y, fill in ((x.astype(np.float64), -np.inf), (places, -1))
    )
    best = values.argmax(0)[None]
    return [np.take_along_axis(y, best, 0)[0] for y in (values, places)]


def one_hot(indices: Array, values: Array, *, depth: float, axis: int, **_: Any) -> Array:
    """Indices of another type count as int64."""
    whole = np.expand_dims(np.trunc(indices), axis)
    classes = np.arange(int(depth)).reshape([-1] + [1] * (whole.ndim - axis % whole.ndim - 1))
    off, on = values
    return np.where((whole == classes) | (whole == classes - int(depth)), on, off)

"""The bilinear readers Z and E, as weights on the pixels of one axis."""

import numpy as np

from opconform import Array


def zero_extended(t: Array, extent: int) -> Array:
    """Z's weights, [..., extent]: a hat around each position."""
    distance = t[..., None] - np.arange(extent, dtype=t.dtype)
    hat = np.subtract(1, np.abs(distance, out=distance), out=distance)
    return np.maximum(0, hat, out=hat)


def zero_extended_slopes(t: Array, extent: int) -> Array:
    """The right-hand derivative of Z's weights."""
    beyond = np.arange(extent, dtype=t.dtype) - np.asarray(np.floor(t))[..., None]
    return (beyond == 1).astype(t.dtype) - (beyond == 0)


def edge_extended(t: Array, extent: int) -> Array:
    """E's weights, [..., extent]."""
    inside = (t >= -1) & (t <= extent)
    return zero_extended(np.where(inside, t.clip(0, extent - 1), -1), extent)

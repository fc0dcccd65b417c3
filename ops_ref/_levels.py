"""Which map of a pyramid a region is pooled from, and how it is resized there."""

import numpy as np

from opconform import Array, rounded

MOST_LEVELS = 10


def level_of(size: Array, finest_scale: int, levels: int) -> Array:
    """`size` is [R, 2], in image coordinates."""
    ratio = rounded(np.sqrt(size[:, 0] * size[:, 1]) / finest_scale + 1e-6)
    return np.floor(np.log2(ratio)).clip(0, levels - 1).astype(int)


def resized_inclusively(size: Array, factor: float) -> Array:
    """Both end pixels are counted, so the result may be negative."""
    return (size + 1) * factor - 1 if factor > 0 else size

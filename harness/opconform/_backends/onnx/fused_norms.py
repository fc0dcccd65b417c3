"""ONNX Runtime's fused norms, from its operator documentation. They take what fast_nodes take."""

import functools
from collections.abc import Callable

import numpy as np

from opconform._spec import Array

from .fast_nodes import Attrs


def _normalised(x: Array, axis: int, epsilon: float, is_centred: bool) -> Array:
    axes = tuple(range(range(x.ndim)[axis], x.ndim))
    x = x - x.mean(axes, keepdims=True) if is_centred else x
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon)


def _rms_norm(attrs: Attrs, x: Array, gain: Array) -> list[Array | None]:
    return [_normalised(x, attrs.get("axis", -1), attrs.get("epsilon", 1e-5), False) * gain]


def _norm_of_a_sum(
    attrs: Attrs, x: Array, skip: Array, gain: Array, *rest: Array | None, is_centred: bool
) -> list[Array | None]:
    """The fourth output is the sum. Only the centred one has a shift."""
    shift, bias = (*[None] * (not is_centred), *rest, None, None)[:2]
    total = x + skip if bias is None else x + skip + bias
    y = _normalised(total, -1, attrs.get("epsilon", 1e-12), is_centred) * gain
    return [y if shift is None else y + shift, None, None, total]


# Each gives None for an output that it leaves to the runtime, such as a saved mean.
FUSED_NORMS: dict[str, Callable[..., list[Array | None]]] = {
    "SimplifiedLayerNormalization": _rms_norm,
    "SkipLayerNormalization": functools.partial(_norm_of_a_sum, is_centred=True),
    "SkipSimplifiedLayerNormalization": functools.partial(_norm_of_a_sum, is_centred=False),
}

import numpy as np

from opconform import Array, implements

from . import Layer

ADD = 0


@implements("ncnn", "instance_norm")
def instance_norm(layer: Layer, input: Array, weight: Array, bias: Array, *, eps: float) -> Array:
    # Only a Mat of three or four axes has channels.
    items = input if input.ndim in (4, 5) else input.reshape(*input.shape[:2], 1, -1)
    params = {0: len(weight), 1: eps, 2: True}
    outputs = [layer("InstanceNorm", params, item, weights=[weight, bias]) for item in items]
    return np.stack(outputs) if items is input else np.reshape(outputs, input.shape)


@implements("ncnn", "rms_norm")
def rms_norm(
    layer: Layer,
    input: Array,
    weight: Array,
    residual: Array | None,
    *,
    eps: float,
    weight_offset: float,
) -> tuple[Array, ...]:
    """Without a residual no layer gives the sum."""
    sums = () if residual is None else (layer("BinaryOp", {0: ADD}, input, residual),)
    params = {0: len(weight), 1: eps, 2: True}
    return layer(
        "RMSNorm", params, sums[0] if sums else input, weights=[weight + weight_offset]
    ), *sums

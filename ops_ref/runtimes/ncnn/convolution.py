from typing import Any

import numpy as np

from opconform import Array, KnownFailure, Unsupported, implements, register

from ... import deform_conv
from .._forbidden import has_forbidden_form
from . import NCNN, SEEN_ON, Layer

# In a .bin file, four zero bytes before a convolution's weights say that they are float32.
FLOAT32_TAG = np.zeros(1)


@implements("ncnn", "modulated_deform_conv2d")
def modulated_deform_conv2d(
    layer: Layer,
    input: Array,
    offset: Array,
    mask: Array | None,
    weight: Array,
    bias: Array | None,
    **attrs: Any,
) -> Array:
    params = {0: len(weight), 5: bias is not None, 6: weight.size}
    pairs = (weight.shape[2:], attrs["dilation"], attrs["stride"], attrs["padding"])
    for key, (height, width) in enumerate(pairs, 1):
        params |= {key: width, key + 10: height}
    weights = [FLOAT32_TAG, weight] + ([] if bias is None else [bias])
    items = zip(input, offset) if mask is None else zip(input, offset, mask)
    return np.stack([layer("DeformableConv2D", params, *item, weights=weights) for item in items])


@implements("ncnn", "deform_conv2d")
def deform_conv2d(layer: Layer, input: Array, offset: Array, weight: Array, **attrs: Any) -> Array:
    return modulated_deform_conv2d(layer, input, offset, None, weight, None, **attrs)


for op, mask in (
    (deform_conv.deform_conv2d, {}),
    (deform_conv.modulated_deform_conv2d, {"mask": [[[[1]]]]}),
):
    register(
        KnownFailure(
            NCNN,
            op.name,
            "DeformableConv2D does not check the shapes of its inputs, and reads out of bounds",
            when=has_forbidden_form(op),
            pinned={
                "input": [[[[1]]]],
                "offset": np.zeros((1, 0, 1, 1)),
                "weight": [[[[1]]]],
                **mask,
            },
            check="invalid",
            versions=SEEN_ON,
        ),
        Unsupported(
            NCNN,
            op.name,
            "DeformableConv2D has neither groups nor deform groups",
            when=lambda case: max(case["groups"], case["deform_groups"]) > 1,
        ),
        Unsupported(
            NCNN,
            op.name,
            "a layer's parameters have 32 bits",
            when=lambda case: max(case["stride"]) >= 2**31,
        ),
    )

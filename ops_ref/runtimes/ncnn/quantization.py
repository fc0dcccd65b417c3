import numpy as np

from opconform import Array, Case, Unsupported, implements, register

from ...quantize_linear import quantize_linear as operator
from . import NCNN, Layer


@implements("ncnn", "quantize_linear")
def quantize_linear(
    layer: Layer, input: Array, scale: Array, zero_point: None, *, block: list[int], dtype: str
) -> Array:
    """The layer multiplies by its scales, and ncnn hands its bytes over as floats."""
    return layer("Quantize", {0: scale.size}, input, weights=[1 / scale]).astype(np.int8)


@implements("ncnn", "dequantize_linear")
def dequantize_linear(
    layer: Layer, input: Array, scale: Array, zero_point: None, *, block: list[int]
) -> Array:
    """The layer takes the int32 sums of an int8 convolution."""
    return layer("Dequantize", {0: scale.size}, input.astype(np.int32), weights=[scale])


def _has_another_grid(case: Case) -> bool:
    is_float8 = "float8" in case.attrs.get("dtype", case["input"].dtype.name)
    by_channel = case["block"][:1] == [1] and case["input"].ndim > 1
    return is_float8 or "zero_point" in case.inputs or sum(map(abs, case["block"])) > by_channel


def _rounds_otherwise(case: Case) -> bool:
    if "invalid" in case.options:
        return False
    steps = operator.reference(*operator.arguments(case.inputs), **case.attrs)
    return case.exact or case["dtype"] != "int8" or bool((steps == -128).any())


register(
    *(
        Unsupported(
            NCNN,
            op,
            "the layer takes integers with no zero point, per tensor or along the first axis",
            when=_has_another_grid,
        )
        for op in ("quantize_linear", "dequantize_linear")
    ),
    Unsupported(
        NCNN,
        "quantize_linear",
        "the layer gives int8 from -127 up, and takes halves away from zero",
        when=_rounds_otherwise,
    ),
)

"""The standard ONNX nodes that TensorRT does not parse, build or take in our sense."""

from collections.abc import Callable
from typing import Any

from opconform import Arithmetic, Case, Graph, TensorRTAdapter, Unsupported, implements, register

from .onnx.attention import attention, only_top_left

TRT = "tensorrt_builtin"


def _not_in_rtx(op: str, reason: str, when: Callable[[Case], bool] | None = None) -> Unsupported:
    return Unsupported(TRT, op, f"TensorRT-RTX {reason}", when=when)


def _leaves_out_the_last_axes(case: Case) -> bool:
    return case["axes"] is None and len(case["starts"]) < case["input"].ndim


def _has_a_wide_step(case: Case) -> bool:
    return any(not -(2**31) <= step < 2**31 for step in case["steps"] or ())


def _reverses_an_empty_axis(case: Case) -> bool:
    shape = case["input"].shape
    empty = {axis - turn for axis, n in enumerate(shape) if n == 0 for turn in (0, len(shape))}
    steps = zip(case["axes"] or range(len(shape)), case["steps"] or ())
    return any(step < 0 and axis in empty for axis, step in steps)


def _has_a_score_that_it_drops(case: Case) -> bool:
    return case["score_threshold"] <= 0 and bool((case["scores"] <= 0).any())


@implements(TRT, "attention")
def decomposable_attention(graph: Graph, *inputs: str, **attrs: Any) -> str:
    """Unless the node says so, TensorRT builds it only where it has a fused kernel for it."""
    return attention(graph, *inputs, **attrs, TRT_decomposable=1)


def _is_no_attention_layer(case: Case) -> bool:
    is_masked_twice = case["causal"] != "none" and len(case.inputs) > 3
    return (
        bool(case["softcap"])
        or is_masked_twice
        or any(
            step["query"].shape[-1] != step["value"].shape[-1] or not step["key"].size
            for step in (case, *case.history)
        )
    )


def _has_another_grid(case: Case) -> bool:
    dtype = case.attrs.get("dtype", case["input"].dtype.name)
    has_blocks = sum(case["block"]) > 1
    return has_blocks or "zero_point" in case.inputs or dtype not in ("int8", "float8_e4m3fn")


register(
    Arithmetic(TRT, None, "16bit_throughout"),
    Unsupported(
        TRT,
        "nms",
        "without a score threshold TensorRT takes 0, and drops scores of 0 or less",
        when=_has_a_score_that_it_drops,
    ),
    *(
        Unsupported(
            TRT, op, "TensorRT's strides have 32 bits", when=lambda c: max(c["stride"]) >= 2**31
        )
        for op in ("deform_conv2d", "modulated_deform_conv2d")
    ),
    Unsupported(
        TRT,
        "modulated_deform_conv2d",
        "TensorRT's parser takes no mask without a bias",
        when=lambda case: "bias" not in case.inputs,
    ),
    only_top_left(TRT),
    Unsupported(
        TRT,
        "attention",
        "TensorRT needs a key, one head size, no softcap, and no mask if causal",
        when=_is_no_attention_layer,
    ),
    *(
        Unsupported(
            TRT,
            op,
            "TensorRT takes int8 and float8_e4m3fn with no zero point, and only some blocks",
            when=_has_another_grid,
        )
        for op in ("quantize_linear", "dequantize_linear")
    ),
    Unsupported(TRT, "cross_entropy", "TensorRT does not parse SoftmaxCrossEntropyLoss"),
    Unsupported(TRT, "roi_pool", "TensorRT does not parse MaxRoiPool"),
    Unsupported(TRT, "topk", "TensorRT takes k up to 3840", when=lambda case: case["k"] > 3840),
)

if "tensorrt_rtx" in TensorRTAdapter.requires:
    register(
        _not_in_rtx("roi_align", "takes no plugins, and RoiAlign is parsed into one"),
        _not_in_rtx("deform_conv2d", "does not parse DeformConv"),
        _not_in_rtx("modulated_deform_conv2d", "does not parse DeformConv"),
        _not_in_rtx("nms", "parses NonMaxSuppression, but does not build it"),
        _not_in_rtx(
            "tensor_slice",
            "does not parse a Slice with no axes and fewer starts than the rank",
            _leaves_out_the_last_axes,
        ),
        _not_in_rtx("tensor_slice", "does not parse a step past 32 bits", _has_a_wide_step),
        _not_in_rtx(
            "tensor_slice",
            "does not build a negative step on an empty axis",
            _reverses_an_empty_axis,
        ),
    )

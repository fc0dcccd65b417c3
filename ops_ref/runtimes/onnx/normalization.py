import numpy as np

from opconform import Arithmetic, Graph, KnownFailure, implements, register

from .._versions import ONNXRUNTIME
from . import ORT, no_ort_kernel, not_in_onnx

FLOAT, DOUBLE = 1, 11  # As element types.


@implements("onnx", "instance_norm")
def instance_norm(graph: Graph, input: str, weight: str, bias: str, *, eps: float) -> str:
    return graph.node("InstanceNormalization", input, weight, bias, epsilon=eps)


@implements("onnx", "rms_norm")
def rms_norm(
    graph: Graph, input: str, weight: str, residual: str, *, eps: float, weight_offset: float
) -> list[str]:
    """Without a residual no node gives the sum."""
    graph.opset = 23
    total = graph.node("Add", input, residual) if residual else input
    stash = DOUBLE if graph.dtype == "float64" else FLOAT
    factor = with_offset(graph, weight, weight_offset)
    output = graph.node("RMSNormalization", total, factor, epsilon=eps, stash_type=stash)
    return [output, total] if residual else [output]


def with_offset(graph: Graph, weight: str, offset: float) -> str:
    return graph.node("Add", weight, graph.constant(offset, graph.dtype)) if offset else weight


register(
    not_in_onnx("instance_norm", "bfloat16"),
    no_ort_kernel("instance_norm", "float64"),
    KnownFailure(
        ORT,
        "instance_norm",
        "in float16 it crashes on channels of no elements",
        when=lambda case: case.dtype == "float16" and not case["input"].size,
        pinned={"input": np.zeros((2, 1, 0)), "weight": [1], "bias": [0]},
        check="invalid",
        dtype="float16",
        versions=ONNXRUNTIME,
    ),
    no_ort_kernel("rms_norm", "bfloat16"),
    Arithmetic("onnx", "rms_norm", "16bit_intermediates"),
)

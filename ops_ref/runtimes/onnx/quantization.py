from typing import Any

from opconform import Case, Graph, KnownFailure, Unsupported, implements, register

from .._versions import ONNXRUNTIME
from . import ORT, no_ort_kernel, not_in_onnx

ELEMENT_TYPES = {"uint8": 2, "int8": 3, "float8_e4m3fn": 17, "float8_e5m2": 19}
OPERATORS = ("quantize_linear", "dequantize_linear")


def _node(graph: Graph, kind: str, input: str, *grid: str, block: list[int], **attrs: Any) -> str:
    """ONNX takes one scale, a vector of them, or blocks along one axis and 1 on the others."""
    graph.opset = 21
    if sum(block) <= 1:
        shape = graph.constant([-1] * sum(block))
        grid = tuple(name and graph.node("Reshape", name, shape) for name in grid)
        return graph.node(kind, input, *grid, axis=block.index(max(block)), **attrs)
    axis = block.index(max(block))
    return graph.node(kind, input, *grid, axis=axis, block_size=block[axis], **attrs)


@implements("onnx", "quantize_linear")
def quantize_linear(graph: Graph, *inputs: str, block: list[int], dtype: str) -> str:
    return _node(graph, "QuantizeLinear", *inputs, block=block, output_dtype=ELEMENT_TYPES[dtype])


@implements("onnx", "dequantize_linear")
def dequantize_linear(graph: Graph, *inputs: str, block: list[int]) -> str:
    return _node(graph, "DequantizeLinear", *inputs, block=block)


def _has_other_blocks(case: Case) -> bool:
    return sum(case["block"]) > 1 and any(size != 1 for size in sorted(case["block"])[:-1])


register(
    *(not_in_onnx(op, "float64") for op in OPERATORS),
    *(no_ort_kernel(op, "bfloat16") for op in OPERATORS),
    *(
        Unsupported("onnx", op, "the standard node has blocks on one axis", when=_has_other_blocks)
        for op in OPERATORS
    ),
    *(
        KnownFailure(
            ORT,
            op,
            "it takes the scale of a vector that is one block for a scalar, and refuses block_size",
            when=lambda case: case["scale"].shape == (1,) and case["block"][0] > 1,
            pinned={"input": [1, 2], "scale": [1], "block": [2]},
            versions=ONNXRUNTIME,
        )
        for op in OPERATORS
    ),
)

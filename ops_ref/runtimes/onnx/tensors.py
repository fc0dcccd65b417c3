import numpy as np

from opconform import Case, Graph, KnownFailure, implements, register

from .._versions import ONNXRUNTIME
from . import ORT, no_ort_kernel, not_in_onnx


@implements("onnx", "topk")
def topk(graph: Graph, input: str, *, k: int, dim: int, largest: bool, sorted: bool) -> list[str]:
    return graph.node(
        "TopK",
        input,
        graph.constant([k]),
        outputs=2,
        axis=dim,
        largest=int(largest),
        sorted=int(sorted),
    )


@implements("onnx", "gather")
def gather(graph: Graph, input: str, indices: str, *, axis: int) -> str:
    return graph.node("Gather", input, indices, axis=axis)


@implements("onnx", "expand")
def expand(graph: Graph, input: str, shape: str) -> str:
    return graph.node("Expand", input, shape)


@implements("onnx", "tensor_slice")
def tensor_slice(graph: Graph, input: str, **attrs: list[int] | None) -> str:
    lists = [attrs[name] for name in ("starts", "ends", "axes", "steps")]
    return graph.node("Slice", input, *("" if x is None else graph.constant(x) for x in lists))


@implements("onnx", "constant_of_shape")
def constant_of_shape(graph: Graph, shape: str, *, value: int | float, dtype: str) -> str:
    return graph.node("ConstantOfShape", shape, value=np.array([value], dtype))


@implements("onnx", "shape")
def shape(graph: Graph, input: str) -> str:
    return graph.node("Shape", input)


def _goes_back_to_the_highest_integer(case: Case) -> bool:
    pairs = zip(case["steps"] or (), case["ends"])
    return any(step < 0 and end in (2**31 - 1, 2**63 - 1) for step, end in pairs)


register(
    not_in_onnx("topk", "bfloat16"),
    no_ort_kernel("expand", "bfloat16"),
    KnownFailure(
        ORT,
        "tensor_slice",
        "with a negative step, an end of 2^31 - 1 or 2^63 - 1 runs down to the first element, "
        "where it should select nothing",
        when=_goes_back_to_the_highest_integer,
        pinned={"input": [1, 2, 3], "starts": [2], "ends": [2**63 - 1], "steps": [-1]},
        versions=ONNXRUNTIME,
    ),
)

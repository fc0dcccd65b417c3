import numpy as np

from opconform import Graph, implements


@implements("onnx", "topk")
def topk(graph: Graph, input: str, *, k: int, dim: int, largest: bool, sorted: bool) -> list[str]:
    order = {"largest": int(largest), "sorted": int(sorted)}
    return graph.node("TopK", input, graph.constant([k]), outputs=2, axis=dim, **order)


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

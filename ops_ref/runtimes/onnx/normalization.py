from opconform import Graph, implements, register

from . import no_ort_kernel, not_in_onnx


@implements("onnx", "instance_norm")
def instance_norm(graph: Graph, input: str, weight: str, bias: str, *, eps: float) -> str:
    return graph.node("InstanceNormalization", input, weight, bias, epsilon=eps)


register(not_in_onnx("instance_norm", "bfloat16"), no_ort_kernel("instance_norm", "float64"))

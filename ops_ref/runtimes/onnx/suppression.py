from opconform import Graph, implements, register

from . import not_in_onnx
from .regions import columns

NO_LIMIT = 2**31 - 1


@implements("onnx", "nms")
def nms(
    graph: Graph,
    boxes: str,
    scores: str,
    *,
    iou_threshold: float,
    offset: int,
    score_threshold: float,
    max_num: int,
) -> list[str]:
    def unsqueeze(value: str, *axes: int) -> str:
        return graph.node("Unsqueeze", value, graph.constant(axes))

    grown = graph.node("Add", boxes, graph.constant([0, 0, offset, offset], graph.dtype))
    picks = graph.node(
        "NonMaxSuppression",
        unsqueeze(grown, 0),
        unsqueeze(scores, 0, 1),
        graph.constant([max_num if max_num > 0 else NO_LIMIT]),
        graph.constant([iou_threshold], "float32"),
        graph.constant([score_threshold], "float32") if score_threshold > 0 else "",
    )
    indices = columns(graph, picks, 2)
    rows = graph.node("Concat", boxes, unsqueeze(scores, 1), axis=1)
    return [graph.node("Gather", rows, indices, axis=0), indices]


register(not_in_onnx("nms", "float64", "float16", "bfloat16"))

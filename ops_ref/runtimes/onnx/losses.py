import numpy as np

from opconform import Arithmetic, Graph, KnownFailure, Unsupported, implements, register

from .._versions import ONNXRUNTIME
from . import ORT, no_ort_kernel


@implements("onnx", "cross_entropy")
def cross_entropy(
    graph: Graph,
    logits: str,
    target: str,
    weight: str,
    *,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> str:
    return graph.node(
        "SoftmaxCrossEntropyLoss",
        logits,
        target,
        weight,
        ignore_index=ignore_index,
        reduction=reduction,
    )


register(
    no_ort_kernel("cross_entropy", "bfloat16"),
    Arithmetic("onnx", "cross_entropy", "16bit_intermediates"),
    KnownFailure(
        ORT,
        "cross_entropy",
        "the node is expanded into a Reshape that cannot take an empty batch, and raises",
        when=lambda case: not case["target"].size,
        pinned={"logits": np.zeros((0, 2)), "target": [], "reduction": "sum"},
        versions=ONNXRUNTIME,
    ),
    KnownFailure(
        ORT,
        "cross_entropy",
        "with static shapes, that Reshape keeps a model of an empty batch from loading",
        when=lambda case: not case["target"].size and "shapes" in case.options,
        pinned={"logits": np.zeros((0, 2)), "target": [], "reduction": "sum"},
        versions=ONNXRUNTIME,
        check="deployed",
        options={"shapes": "static"},
    ),
    Unsupported(
        "onnx",
        "cross_entropy",
        "the standard node has no label smoothing",
        when=lambda case: case["label_smoothing"],
    ),
)

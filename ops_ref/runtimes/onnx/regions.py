from typing import Any

import numpy as np

from opconform import Graph, KnownFailure, Unsupported, implements, register

from .._roi_pool import float_quotient
from .._versions import ONNXRUNTIME
from . import ORT, no_ort_kernel, not_in_onnx


def columns(graph: Graph, matrix: str, which: Any) -> str:
    return graph.node("Gather", matrix, graph.constant(which), axis=1)


@implements("onnx", "roi_align")
def roi_align(graph: Graph, input: str, rois: str, **attrs: Any) -> str:
    return graph.node(
        "RoiAlign",
        input,
        columns(graph, rois, [1, 2, 3, 4]),
        graph.cast(columns(graph, rois, 0), "int64"),
        mode=attrs["pool_mode"],
        output_height=attrs["output_height"],
        output_width=attrs["output_width"],
        sampling_ratio=max(attrs["sampling_ratio"], 0),
        spatial_scale=attrs["spatial_scale"],
        coordinate_transformation_mode="half_pixel" if attrs["aligned"] else "output_half_pixel",
    )


@implements("onnx", "roi_pool")
def roi_pool(graph: Graph, input: str, rois: str, **attrs: Any) -> str:
    bins = [attrs["output_height"], attrs["output_width"]]
    return graph.node(
        "MaxRoiPool", input, rois, pooled_shape=bins, spatial_scale=attrs["spatial_scale"]
    )


register(
    not_in_onnx("roi_pool", "bfloat16"),
    no_ort_kernel("roi_pool", "float64"),
    float_quotient(ORT, ONNXRUNTIME, "float32"),
    not_in_onnx("roi_align", "bfloat16"),
    *(
        Unsupported(
            backend,
            "roi_align",
            "ONNX's max mode takes the largest weighted corner, which is another function",
            when=lambda case: case["pool_mode"] == "max",
        )
        for backend in ("onnxruntime_cuda", "tensorrt_builtin")
    ),
    KnownFailure(
        ORT,
        "roi_align",
        "max mode takes the largest of a sample's four weighted corners, not their sum",
        when=lambda case: case["pool_mode"] == "max",
        pinned={
            "input": np.ones((1, 1, 2, 2)),
            "rois": [[0, 0, 0, 2, 2]],
            "output_height": 1,
            "output_width": 1,
            "sampling_ratio": 1,
            "pool_mode": "max",
        },
        versions=ONNXRUNTIME,
    ),
)

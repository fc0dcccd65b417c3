from typing import Any

from opconform import Case, Graph, KnownFailure, implements, register

from .._versions import ONNXRUNTIME
from . import ORT, not_in_onnx


@implements("onnx", "grid_sample")
def grid_sample(graph: Graph, input: str, grid: str, *, align_corners: bool, **modes: Any) -> str:
    graph.opset = 20
    if modes["mode"] == "bilinear":
        modes["mode"] = "linear"
    return graph.node("GridSample", input, grid, align_corners=int(align_corners), **modes)


@implements("onnx", "modulated_deform_conv2d")
def modulated_deform_conv2d(
    graph: Graph, input: str, offset: str, mask: str, weight: str, bias: str, **attrs: Any
) -> str:
    return graph.node(
        "DeformConv",
        *(input, weight, offset, bias, mask),
        strides=attrs["stride"],
        dilations=attrs["dilation"],
        pads=attrs["padding"] * 2,
        group=attrs["groups"],
        offset_group=attrs["deform_groups"],
    )


@implements("onnx", "deform_conv2d")
def deform_conv2d(graph: Graph, input: str, offset: str, weight: str, **attrs: Any) -> str:
    return modulated_deform_conv2d(graph, input, offset, "", weight, "", **attrs)


def _reflects_a_half(case: Case) -> bool:
    if (case["mode"], case["padding_mode"]) != ("nearest", "reflection"):
        return False
    grid, (h, w) = case["grid"].astype(float), case["input"].shape[2:]
    lengths = [w - 1, h - 1] if case["align_corners"] else [w, h]
    t = (grid + 1) * lengths / 2 - (0 if case["align_corners"] else 0.5)
    return bool(((t % 1 == 0.5) & (abs(grid) > 1)).any())


register(
    *(
        not_in_onnx(op, "bfloat16")
        for op in ("grid_sample", "deform_conv2d", "modulated_deform_conv2d")
    ),
    KnownFailure(
        ORT,
        "grid_sample",
        "nearest mode rounds before it reflects, so an exact half goes to the odd pixel",
        when=_reflects_a_half,
        pinned={
            "input": [[[[1, 2]]]],
            "grid": [[[[2, 0]]]],
            "mode": "nearest",
            "padding_mode": "reflection",
        },
        exact=True,
        versions=ONNXRUNTIME,
    ),
)

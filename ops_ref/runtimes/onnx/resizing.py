from opconform import Case, Graph, KnownFailure, implements, register

from ...interpolate import lands_off
from .._versions import ONNXRUNTIME
from . import ORT, no_ort_kernel


@implements("onnx", "interpolate")
def interpolate(
    graph: Graph,
    input: str,
    *,
    size: list[int] | None,
    scale_factor: list[float] | None,
    mode: str,
    align_corners: bool,
) -> str:
    scales = sizes = ""
    if scale_factor is not None:
        scales = graph.constant([1, 1, *scale_factor], "float32")
    if size is not None:
        sizes = graph.node(
            "Concat", graph.node("Shape", input, end=2), graph.constant(size), axis=0
        )
    unaligned = "asymmetric" if mode == "nearest" else "half_pixel"
    return graph.node(
        "Resize",
        *(input, "", scales, sizes),
        mode={"bilinear": "linear", "bicubic": "cubic"}.get(mode, mode),
        cubic_coeff_a=-0.75,
        nearest_mode="floor",
        coordinate_transformation_mode="align_corners" if align_corners else unaligned,
    )


def _ratio_lands_off(case: Case) -> bool:
    pairs = zip(case["input"].shape[2:], case["size"] or ())
    return case["mode"] == "nearest" and any(
        min(pair) > 0 and lands_off("float32_ratio", *pair) for pair in pairs
    )


register(
    no_ort_kernel("interpolate", "bfloat16", "float64"),
    KnownFailure(
        ORT,
        "interpolate",
        "nearest mode divides by O/S in float32, and so reads the pixel before the right one",
        when=_ratio_lands_off,
        pinned={"input": [[[list(range(14))]]], "size": [1, 2]},
        versions=ONNXRUNTIME,
    ),
)

"""One table for two dialects: "mmdeploy" has the nodes that mmdeploy emits, "mmcv" mmcv's."""

import functools
from collections.abc import Callable
from typing import Any

from opconform import Case, Graph, Implementation, Unsupported, register

Table = Callable[..., Any]
Node = Callable[..., Any]  # Graph.node with the type and the domain filled in.

OPERATORS: dict[str, list[str]] = {"mmdeploy": [], "mmcv": []}


def emitted_as(op: str, **types: str) -> Callable[[Table], Table]:
    """Registers a function of (graph, node, *inputs, **attrs), given domain::Type by dialect."""

    def decorate(table: Table) -> Table:
        for dialect, name in types.items():
            OPERATORS[dialect].append(op)
            register(Implementation(dialect, op, functools.partial(_build, table, name)))
        return table

    return decorate


def _build(table: Table, name: str, graph: Graph, /, *inputs: str, **attrs: Any) -> Any:
    domain, op_type = name.split("::")
    return table(graph, functools.partial(graph.node, op_type, domain=domain), *inputs, **attrs)


def _in_both(op_type: str) -> dict[str, str]:
    return {domain: f"{domain}::{op_type}" for domain in ("mmdeploy", "mmcv")}


@emitted_as("roi_align_rotated", **_in_both("MMCVRoIAlignRotated"))
@emitted_as("multi_level_rotated_roi_align", mmdeploy="mmdeploy::MMCVMultiLevelRotatedRoiAlign")
@emitted_as("modulated_deform_conv2d", **_in_both("MMCVModulatedDeformConv2d"))
@emitted_as("deform_conv2d", mmdeploy="mmdeploy::MMCVDeformConv2d")
@emitted_as("nms_rotated", mmdeploy="mmdeploy::NMSRotated")
def same_signature(graph: Graph, node: Node, *inputs: str, **attrs: Any) -> Any:
    return node(*inputs, **attrs)


@emitted_as("deform_conv2d", mmcv="mmcv::MMCVDeformConv2d")
def deform_conv2d(graph: Graph, node: Node, *inputs: str, **attrs: Any) -> Any:
    return node(*inputs, bias=0, im2col_step=32, **attrs)


@emitted_as("roi_align", mmdeploy="mmcv::MMCVRoiAlign", mmcv="mmcv::MMCVRoiAlign")
def roi_align(graph: Graph, node: Node, *inputs: str, pool_mode: str, **attrs: Any) -> Any:
    return node(*inputs, mode=pool_mode, **attrs)


@emitted_as("multi_level_roi_align", mmdeploy="mmdeploy::MMCVMultiLevelRoiAlign")
def multi_level(graph: Graph, node: Node, *inputs: str, pool_mode: str, **attrs: Any) -> Any:
    return node(*inputs, pool_mode=["max", "avg"].index(pool_mode), **attrs)


@emitted_as("grid_sample", **_in_both("grid_sampler"))
def grid_sample(graph: Graph, node: Node, *inputs: str, **attrs: Any) -> Any:
    return node(
        *inputs,
        interpolation_mode=["bilinear", "nearest"].index(attrs["mode"]),
        padding_mode=["zeros", "border", "reflection"].index(attrs["padding_mode"]),
        align_corners=attrs["align_corners"],
    )


@emitted_as("interpolate", mmdeploy="mmdeploy::TRTBicubicInterpolate")
def interpolate(graph: Graph, node: Node, input: str, **attrs: Any) -> Any:
    return node(input, scale_factor=attrs["scale_factor"], align_corners=attrs["align_corners"])


@emitted_as("instance_norm", mmdeploy="mmdeploy::TRTInstanceNormalization")
def instance_norm(graph: Graph, node: Node, *inputs: str, eps: float) -> Any:
    return node(*inputs, epsilon=eps)


@emitted_as("nms", mmcv="mmcv::NonMaxSuppression")
def nms(graph: Graph, node: Node, boxes: str, scores: str, **attrs: Any) -> Any:
    indices = node(boxes, scores, iou_threshold=attrs["iou_threshold"], offset=attrs["offset"])
    rows = graph.node("Concat", boxes, graph.node("Unsqueeze", scores, graph.constant([1])), axis=1)
    return graph.node("Gather", rows, indices, axis=0), indices


@emitted_as("soft_nms", mmcv="mmcv::SoftNonMaxSuppression")
def soft_nms(graph: Graph, node: Node, *inputs: str, method: str, **attrs: Any) -> Any:
    return node(*inputs, outputs=2, method=["naive", "linear", "gaussian"].index(method), **attrs)


@emitted_as("batched_rotated_nms", mmdeploy="mmdeploy::TRTBatchedRotatedNMS")
def batched_rotated_nms(graph: Graph, node: Node, boxes: str, scores: str, **attrs: Any) -> Any:
    classes = graph.shapes["scores"][2]
    # Left out, clip_boxes would be on.
    fixed = {"is_normalized": 0, "clip_boxes": 0}
    return node(boxes, scores, outputs=2, num_classes=classes, **fixed, **attrs)


@emitted_as("batched_nms", mmdeploy="mmdeploy::TRTBatchedNMS")
def batched_nms(graph: Graph, node: Node, *inputs: str, **attrs: Any) -> Any:
    return batched_rotated_nms(graph, node, *inputs, return_index=0, **attrs)


@emitted_as("corner_pool", mmcv="mmcv::MMCVCornerPool")
def corner_pool(graph: Graph, node: Node, input: str, *, mode: str) -> Any:
    return node(input, mode=["top", "bottom", "left", "right"].index(mode))


@emitted_as("cummax", mmcv="mmcv::cummax")
@emitted_as("cummin", mmcv="mmcv::cummin")
def running_extreme(graph: Graph, node: Node, input: str, *, dim: int) -> Any:
    return node(input, outputs=2, dim=dim)


@emitted_as("grid_priors", mmdeploy="mmdeploy::GridPriorsTRT")
def grid_priors(
    graph: Graph, node: Node, anchors: str, feat_h: int, feat_w: int, **strides: int
) -> Any:
    # The node reads the map's extents from the lengths of two vectors.
    vectors = [graph.constant([0] * extent, graph.dtype) for extent in (feat_h, feat_w)]
    return node(anchors, *vectors, **strides)


def _changes_classes(case: Case) -> bool:
    return len({step["scores"].shape[2:] for step in (case, *case.history)}) > 1


register(
    *(
        Unsupported("mmdeploy", op, "a node has one num_classes", when=_changes_classes)
        for op in ("batched_nms", "batched_rotated_nms")
    ),
    Unsupported(
        "mmdeploy",
        "interpolate",
        "the node takes only bicubic mode with a scale factor",
        when=lambda case: case["mode"] != "bicubic" or case["scale_factor"] is None,
    ),
    Unsupported(
        "mmcv",
        "nms",
        "the node takes neither score_threshold nor max_num",
        when=lambda case: case["score_threshold"] > 0 or case["max_num"] > 0,
    ),
)

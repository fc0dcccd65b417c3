from typing import Any

import numpy as np

from opconform import Case, KnownFailure, Unsupported, implements, register

from ..._overlap import LEAST_ROTATED_AREA, outline_in
from .._versions import TORCHVISION
from . import BACKEND, no_kernel


@implements("torch_builtin", "nms", requires=["torchvision"])
def nms(
    boxes: Any,
    scores: Any,
    *,
    iou_threshold: float,
    offset: int,
    score_threshold: float,
    max_num: int,
) -> Any:
    import torch
    import torchvision

    grown = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
    indices = torchvision.ops.nms(grown, scores, iou_threshold)
    if score_threshold > 0:  # Those that it drops come last, so they suppressed none that stays.
        indices = indices[scores[indices] > score_threshold]
    if max_num > 0:
        indices = indices[:max_num]
    return torch.cat([boxes, scores[:, None]], dim=1)[indices], indices


@implements("torch_builtin", "nms_rotated", requires=["torchvision"])
def nms_rotated(boxes: Any, scores: Any, *, iou_threshold: float, score_threshold: float) -> Any:
    """torchvision's nms takes no rotated boxes, so this is a greedy pass over its rotated IoU."""
    import torch
    import torchvision

    # Its angles are in degrees, and turn the other way.
    boxes = torch.cat([boxes[..., :4], -boxes[..., 4:].rad2deg()], dim=-1)
    rows = []
    for image, (its_boxes, its_scores) in enumerate(zip(boxes, scores)):
        iou = torchvision.ops.box_iou(its_boxes, its_boxes, fmt="cxcywhr")
        for label, line in enumerate(its_scores):
            order = line.argsort(descending=True, stable=True)
            order = order[line[order] > score_threshold]
            while len(order):
                rows.append([image, label, int(order[0])])
                order = order[1:][~(iou[order[0], order[1:]] > iou_threshold)]
    return torch.tensor(rows, dtype=torch.int64).reshape(-1, 3)


def has_edges_in_line(case: Case) -> bool:
    """Two boxes of an image, not both upright, have edges on nearly the same stretch of line."""
    boxes = case["boxes"].astype(np.float64)
    image, first, second = np.nonzero(np.tril(np.ones((*boxes.shape[:2], boxes.shape[1])), -1))
    frames, others = boxes[image, first], boxes[image, second]
    outlines, half = outline_in(frames, others), frames[:, None, 2:4] / 2
    tolerance = 1e-3 * half.max(axis=-1, keepdims=True)
    in_line = ((abs(abs(outlines) - half) < tolerance).sum(axis=1) >= 2).any(axis=-1)
    reach = (half + tolerance)[:, 0]
    touch = ((outlines.min(axis=1) < reach) & (outlines.max(axis=1) > -reach)).all(axis=-1)
    return bool((in_line & touch & ((frames[:, 4] != 0) | (others[:, 4] != 0))).any())


def has_small_boxes(case: Case) -> bool:
    area = case["boxes"][..., 2:4].astype(np.float64).prod(axis=-1)
    return bool(((area >= LEAST_ROTATED_AREA) & (area < 0.1)).any())


def two_boxes(first: list[float], second: list[float]) -> dict[str, Any]:
    return {
        "boxes": [[first, second]],
        "scores": [[[2, 1]]],
        "iou_threshold": 0.5,
        "score_threshold": 0,
    }


register(
    no_kernel("nms", "float16", "bfloat16"),
    no_kernel("nms_rotated", "float16", "bfloat16"),
    Unsupported(
        BACKEND, "nms_rotated", "torchvision's rotated IoU is always float32", dtypes=["float64"]
    ),
    KnownFailure(
        BACKEND,
        "nms_rotated",
        "torchvision's rotated IoU goes wrong where two edges nearly coincide: "
        "a box and a copy that is 0.00001 wider get 0.333, not 1",
        when=has_edges_in_line,
        pinned=two_boxes(
            [50, 40, 30, 20, np.radians(-16)], [50, 40, 30.00001, 20, np.radians(-16)]
        ),
        versions=TORCHVISION,
    ),
    KnownFailure(
        BACKEND,
        "nms_rotated",
        "torchvision's rotated IoU goes wrong for small boxes: "
        "two squares of side 0.002 that share a quarter of their area get 1, not 1/7",
        when=has_small_boxes,
        pinned=two_boxes([0, 0, 0.002, 0.002, 0], [0.0015, 0, 0.002, 0.002, 0]),
        versions=TORCHVISION,
    ),
    KnownFailure(
        BACKEND,
        "nms_rotated",
        "torchvision's box_iou_rotated fails opcheck's test on fake tensors",
        when=lambda case: case.options.get("opcheck"),
        pinned=two_boxes([0, 0, 2, 2, 0], [5, 0, 2, 2, 0]),
        check="registration",
        options={"opcheck": True},
        versions=TORCHVISION,
    ),
)

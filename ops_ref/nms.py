"""nms: the boxes that no better box overlaps too much."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opconform import Array, Attribute, Case, Draw, Input, Operator, Output, as_stored, require

from ._box_cases import (
    INVALID_UPRIGHT,
    draw_box_count,
    draw_iou_threshold,
    draw_score_threshold,
    draw_scores,
    draw_upright_boxes,
)
from ._overlap import upright_overlap
from ._paths import GOLDEN
from ._suppression import first_difference, greedy_pass, require_iou_threshold, visiting_order


def _candidates(scores: Array, score_threshold: float) -> Array:
    return visiting_order(scores, (scores > as_stored(score_threshold)) | (score_threshold <= 0))


def _outputs(boxes: Array, scores: Array, kept: list[int], max_num: int) -> tuple[Array, Array]:
    indices = np.array(kept[:max_num] if max_num > 0 else kept, np.int64)
    return np.column_stack([boxes, scores])[indices], indices


def reference(
    boxes: Array,
    scores: Array,
    *,
    iou_threshold: float,
    offset: int,
    score_threshold: float,
    max_num: int,
) -> tuple[Array, Array]:
    require(
        scores.ndim == 1 and boxes.shape == (len(scores), 4), "boxes must be [N, 4], scores [N]"
    )
    require_iou_threshold(iou_threshold)
    order = _candidates(scores, score_threshold)
    kept = greedy_pass(order, upright_overlap(boxes, offset), iou_threshold)
    return _outputs(boxes, scores, kept, max_num)


def judge(case: Case, outputs: Sequence[Array], roundoff: float) -> str | None:
    dets, indices = outputs
    overlap = upright_overlap(case["boxes"], case["offset"], 0 if case.exact else roundoff)
    order = _candidates(case["scores"], case["score_threshold"])
    kept = greedy_pass(order, overlap, case["iou_threshold"], set(indices.tolist()))
    want_dets, want_indices = _outputs(case["boxes"], case["scores"], kept, case["max_num"])
    return first_difference("indices", indices, want_indices) or first_difference(
        "dets", dets, want_dets
    )


def generator(draw: Draw) -> dict[str, Any]:
    iou_threshold = draw_iou_threshold(draw)
    count = draw_box_count(draw)
    offset = draw.choice(0, 1)
    boxes = draw_upright_boxes(draw, count, iou_threshold=iou_threshold, offset=offset)
    scores = draw_scores(draw, count)
    score_threshold = draw_score_threshold(draw, scores) if draw.flag(0.6) else draw.choice(0, -0.5)
    max_num = draw.choice(-1, 0, 2 + count // 3, 5, count, -2, 2**32 + 1, -1)
    if draw.corner("max_num_one", 0.04):
        max_num = 1

    def suppresses() -> bool:
        order = _candidates(draw.stored(scores), float(draw.stored(score_threshold)))
        kept = greedy_pass(order, upright_overlap(draw.stored(boxes), offset), iou_threshold)
        shown = kept[:max_num] if max_num > 0 else kept
        return bool(len(shown) > 1 and shown != order[: max_num if max_num > 0 else None].tolist())

    draw.note("suppresses", suppresses)
    return {
        "boxes": boxes,
        "scores": scores,
        "iou_threshold": iou_threshold,
        "offset": offset,
        "score_threshold": score_threshold,
        "max_num": max_num,
    }


nms = Operator(
    "nms",
    inputs=[Input("boxes", moved=False), Input("scores", moved=False)],
    outputs=[Output("dets", copied=True), Output("indices", dtype="int64")],
    attrs=[
        Attribute("iou_threshold", float),
        Attribute("offset", int, 0, choices=[0, 1]),
        Attribute("score_threshold", float, 0.0),
        Attribute("max_num", int, -1),
    ],
    reference=reference,
    judge=judge,
    generator=generator,
    invalid=INVALID_UPRIGHT,
    golden=GOLDEN,
)

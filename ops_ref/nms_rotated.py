"""nms_rotated: nms on rotated boxes, for each class of each image."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from opconform import Array, Attribute, Case, Draw, Input, Operator, Output, as_stored, require

from ._box_cases import (
    INVALID_ROTATED,
    draw_extents,
    draw_iou_threshold,
    draw_rotated_boxes,
    draw_score_threshold,
    draw_scores,
)
from ._overlap import Overlap, rotated_overlap
from ._paths import GOLDEN
from ._suppression import first_difference, greedy_pass, require_iou_threshold, visiting_order


def _select(
    overlap: Overlap,
    scores: Array,
    iou_threshold: float,
    score_threshold: float,
    picks: Sequence[Sequence[int]] = (),
) -> Array:
    picked = defaultdict(set)
    for image, label, box in picks:
        picked[image, label].add(box)
    is_candidate = scores > as_stored(score_threshold)
    rows = []
    for line in np.ndindex(scores.shape[:2]):
        order = visiting_order(scores[line], is_candidate[line])
        kept = greedy_pass(order, overlap.of(line[0]), iou_threshold, picked[line])
        rows += [(*line, box) for box in kept]
    return np.array(rows, np.int64).reshape(-1, 3)


def reference(
    boxes: Array, scores: Array, *, iou_threshold: float, score_threshold: float
) -> Array:
    require(
        scores.ndim == 3 and boxes.shape == (len(scores), scores.shape[2], 5),
        "boxes must be [B, N, 5], scores [B, K, N]",
    )
    require_iou_threshold(iou_threshold)
    return _select(rotated_overlap(boxes), scores, iou_threshold, score_threshold)


def judge(case: Case, outputs: Sequence[Array], roundoff: float) -> str | None:
    (indices,) = outputs
    overlap = rotated_overlap(case["boxes"], 0 if case.exact else roundoff)
    picks = indices.tolist() if indices.shape[1] == 3 else []
    expected = _select(overlap, case["scores"], picks=picks, **case.attrs)
    return first_difference("indices", indices, expected)


def generator(draw: Draw) -> dict[str, Any]:
    iou_threshold = draw_iou_threshold(draw)
    batch, classes, count = draw_extents(draw, may_be_empty=True)
    boxes = draw_rotated_boxes(draw, batch, count, iou_threshold=iou_threshold)
    scores = draw_scores(draw, batch, classes, count)
    score_threshold = draw_score_threshold(draw, scores)
    if not draw.exact and draw.corner("lines_without_candidates", 0.12):
        scores[draw.rng.random((batch, classes)) < 0.4] = score_threshold

    def suppresses() -> bool:
        stored, limit = draw.stored(scores), float(draw.stored(score_threshold))
        kept = _select(rotated_overlap(draw.stored(boxes)), stored, iou_threshold, limit)
        is_kept = np.zeros(scores.shape, bool)
        is_kept[*kept.T] = True
        return bool(((is_kept.sum(axis=-1) > 1) & ((stored > limit) & ~is_kept).any(axis=-1)).any())

    draw.note("suppresses", suppresses)
    return {
        "boxes": boxes,
        "scores": scores,
        "iou_threshold": iou_threshold,
        "score_threshold": score_threshold,
    }


nms_rotated = Operator(
    "nms_rotated",
    inputs=[Input("boxes", moved=False), Input("scores", moved=False)],
    outputs=[Output("indices", dtype="int64")],
    attrs=[Attribute("iou_threshold", float), Attribute("score_threshold", float)],
    reference=reference,
    judge=judge,
    generator=generator,
    invalid=INVALID_ROTATED,
    golden=GOLDEN,
)

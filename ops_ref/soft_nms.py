"""soft_nms: overlap lowers a box's score, and the box goes only when the score is too low."""

from collections.abc import Mapping, Sequence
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
from ._suppression import first_difference, require_iou_threshold

# For working out one weight, exp included, and multiplying by it.
DECAY_ROUNDINGS = 8


def _weight(iou: Array, decays: Array, attrs: Mapping[str, Any]) -> Array:
    if attrs["method"] == "gaussian":
        return np.exp(-(iou**2) / attrs["sigma"])
    return np.where(decays, 1 - iou if attrs["method"] == "linear" else 0, np.ones_like(iou))


def reference(boxes: Array, scores: Array, **attrs: Any) -> tuple[Array, Array]:
    require(
        scores.ndim == 1 and boxes.shape == (len(scores), 4), "boxes must be [N, 4], scores [N]"
    )
    require_iou_threshold(attrs["iou_threshold"])
    require(attrs["method"] != "gaussian" or attrs["sigma"] > 0, "sigma must be positive")
    iou = upright_overlap(boxes, attrs["offset"]).iou
    weights = _weight(iou, iou >= attrs["iou_threshold"], attrs)
    min_score = as_stored(attrs["min_score"])
    scores, pool, picks = scores.copy(), np.arange(len(scores)), []
    while len(pool):
        picks.append(pool[scores[pool].argmax()])
        pool = pool[pool != picks[-1]]
        scores[pool] *= weights[picks[-1], pool]
        pool = pool[~(scores[pool] < min_score)]
    indices = np.array(picks, np.int64)
    return np.column_stack([boxes, scores])[indices], indices


def _weight_ranges(case: Case, roundoff: float) -> Array:
    """[N, 2, N]: the least and the greatest weight that a correct kernel may give each pair."""
    iou, slack = upright_overlap(case["boxes"], case["offset"], roundoff)
    # An exact case pins which side of the threshold an IoU is on, though a third still rounds.
    doubt = 0 if case.exact else slack
    if case.exact and case["method"] != "gaussian":
        slack = np.where(4 * iou % 1 == 0, 0, slack)
    threshold = case["iou_threshold"]
    least = _weight(iou + slack, iou + doubt >= threshold, case.attrs)
    greatest = _weight(
        np.maximum(iou - slack, 0), np.maximum(iou - doubt, 0) >= threshold, case.attrs
    )
    return np.stack([least, greatest], axis=1)


def _decayed(scores: Array, weights: Array, case: Case, roundoff: float) -> Array:
    """[2, N]: the least and the greatest scores after a round."""
    import ml_dtypes

    products = scores[:, None] * weights
    low, high = products.min(axis=(0, 1)), products.max(axis=(0, 1))
    rounds = (weights != 1).any(axis=0)
    if case.exact:
        rounds &= (low != high) | (low != low.astype(np.float32))
    error = DECAY_ROUNDINGS * roundoff
    # Below the arithmetic's normal range a product may lose all of its digits, but not its sign.
    tiny = float(ml_dtypes.finfo("float32" if roundoff == 2.0**-24 else case.dtype).tiny)
    lower = np.where(abs(low) < tiny, -tiny * (low < 0), low - error * abs(low))
    higher = np.where(abs(high) < tiny, tiny * (high > 0), high + error * abs(high))
    return np.where(rounds, [lower, higher], [low, high])


def judge(case: Case, outputs: Sequence[Array], roundoff: float) -> str | None:
    """Follows the kernel's picks, with the range in which each current score must lie."""
    (dets, indices), count = outputs, len(case["scores"])
    if dets.shape != (len(indices), 5):
        return f"dets has shape {list(dets.shape)}, expected {[len(indices), 5]}"
    weights, min_score = _weight_ranges(case, roundoff), as_stored(case["min_score"])
    scores = np.stack([case["scores"]] * 2)
    may_remain, must_remain = np.ones((2, count), bool)
    for row, box in enumerate(indices.tolist()):
        if not 0 <= box < count or not may_remain[box]:
            return f"indices[{row}]: got {box}, which is not in the pool"
        low, high = scores[:, box]
        if (better := must_remain & (scores[0] > high)).any():
            best = np.where(better, scores[0], -np.inf).argmax()
            return (
                f"indices[{row}]: got {box} with a score of {(low + high) / 2}, "
                f"expected {best} with {scores[:, best].mean()}"
            )
        if not as_stored(low) <= dets[row, 4] <= as_stored(high):
            middle = (low + high) / 2
            bound = max(middle - as_stored(low), as_stored(high) - middle)
            return f"dets[{row}, 4]: got {dets[row, 4]}, expected {middle}, bound {bound:.3g}"
        scores = _decayed(scores, weights[box], case, roundoff)
        may_remain[box] = must_remain[box] = False
        may_remain &= scores[1] >= min_score
        must_remain &= scores[0] >= min_score
    if must_remain.any():
        left = must_remain.argmax()
        return (
            f"indices has {len(indices)} rows, but box {left} is still in the pool, "
            f"with a score of {scores[:, left].mean()}"
        )
    return first_difference("dets", dets[:, :4], case["boxes"][indices])


def generator(draw: Draw) -> dict[str, Any]:
    iou_threshold = draw_iou_threshold(draw)
    count = draw_box_count(draw)
    offset = draw.choice(0, 1)
    boxes = draw_upright_boxes(draw, count, iou_threshold=iou_threshold, offset=offset)
    scores = draw_scores(draw, count)
    method = draw.choice("linear", "naive", "gaussian")
    sigma = draw.choice(0.5, 0.3, 0.1, 0.25, 0.04, 0.1, 1.5)
    if method != "gaussian" and draw.corner("unused_sigma_not_positive", 0.1):
        sigma = draw.choice(0.0, -1.0)
    corner = draw.one_corner("all_below_min_score", "nothing_discarded", chance=0.08)
    if corner == "all_below_min_score":
        min_score = 1 + 2 * scores.max(initial=0)
    elif corner == "nothing_discarded":
        min_score = draw.choice(2, 0) * scores.min(initial=0)
    else:
        min_score = draw_score_threshold(draw, scores)
        if min_score <= 0 and draw.flag(0.7):
            min_score = draw.choice(0.25, 0.25, 0.001)
    attrs: dict[str, Any] = {
        "iou_threshold": iou_threshold,
        "sigma": float(np.float32(sigma)),
        "min_score": float(np.float32(min_score)),
        "method": method,
        "offset": offset,
    }

    def suppresses() -> bool:
        stored, limit = draw.stored(scores), float(draw.stored(attrs["min_score"]))
        _, kept = reference(draw.stored(boxes), stored, **attrs | {"min_score": limit})
        return bool(len(kept) > 1 and (np.delete(stored, kept) >= limit).any())

    draw.note("suppresses", suppresses)
    return {"boxes": boxes, "scores": scores, **attrs}


soft_nms = Operator(
    "soft_nms",
    inputs=[Input("boxes", moved=False), Input("scores", moved=False)],
    outputs=[Output("dets"), Output("indices", dtype="int64")],
    attrs=[
        Attribute("iou_threshold", float, 0.3),
        Attribute("sigma", float, 0.5),
        Attribute("min_score", float, 0.001),
        Attribute("method", str, "linear", choices=["naive", "linear", "gaussian"]),
        Attribute("offset", int, 0, choices=[0, 1]),
    ],
    reference=reference,
    judge=judge,
    generator=generator,
    invalid={
        **INVALID_UPRIGHT,
        "sigma_zero": {"method": "gaussian", "sigma": 0.0},
        "negative_sigma": {"method": "gaussian", "sigma": -0.5},
    },
    golden=GOLDEN,
)

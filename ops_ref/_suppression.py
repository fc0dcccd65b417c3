"""The greedy pass, and judging a kernel's own picks."""

from collections.abc import Collection

import numpy as np

from opconform import Array, require

from ._overlap import Overlap

INVALID_THRESHOLDS = {
    "negative_threshold": {"iou_threshold": -0.25},
    "threshold_above_one": {"iou_threshold": 1.5},
}


def require_iou_threshold(threshold: float) -> None:
    require(0 <= threshold <= 1, "iou_threshold must lie in [0, 1]")


def visiting_order(scores: Array, is_candidate: Array) -> Array:
    """By falling score, the lower index first among equals."""
    order = np.argsort(-scores, kind="stable")
    return order[is_candidate[order]]


def greedy_pass(
    order: Array, overlap: Overlap, threshold: float, picks: Collection[int] = ()
) -> list[int]:
    """The boxes that are kept. Where the overlap has slack, a close call goes as in `picks`."""
    must_drop = overlap.iou - overlap.slack > threshold
    may_drop = overlap.iou + overlap.slack > threshold
    kept = []
    dropped, doubtful = np.zeros((2, len(must_drop)), bool)
    for box in order.tolist():
        if not dropped[box] and (box in picks or not doubtful[box]):
            kept.append(box)
            dropped |= must_drop[box]
            doubtful |= may_drop[box]
    return kept


def first_difference(name: str, got: Array, expected: Array) -> str | None:
    """For outputs that are picks or copies."""
    if got.shape[1:] != expected.shape[1:]:
        return f"{name} has shape {list(got.shape)}, expected {list(expected.shape)}"
    rows = min(len(got), len(expected))
    if len(wrong := np.argwhere(got[:rows] != expected[:rows])):
        at = tuple(wrong[0])
        return f"{name}{wrong[0].tolist()}: got {got[at]}, expected {expected[at]}, bound 0"
    if len(got) != len(expected):
        return f"{name} has {len(got)} rows, expected {len(expected)}"
    return None

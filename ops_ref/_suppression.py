"""Overlap of boxes, the greedy pass, and judging a kernel's own picks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opconform import Array, require

# How many roundings of its coordinates an IoU may be off by.
IOU_ROUNDINGS = 16


class Overlap(NamedTuple):
    """The IoU of each pair, [N, N], and how far a correct kernel's may be from it."""

    iou: Array
    slack: Array


def upright_overlap(boxes: Array, offset: int = 0, roundoff: float = 0.0) -> Overlap:
    low, high = boxes[:, :2], boxes[:, 2:]
    require(not (high < low).any(), "a box has x2 < x1 or y2 < y1")
    sides = np.minimum(high[:, None], high) - np.maximum(low[:, None], low) + offset
    shared = np.maximum(sides, 0).prod(axis=-1)
    area = (high - low + offset).prod(axis=-1)
    union = area[:, None] + area - shared
    divisor = np.where(union > 0, union, np.inf)
    # Each side may be off by a rounding of the coordinates, which moves an area by that times the
    # other side.
    reach = np.abs(boxes).max(axis=1, initial=0) + offset
    girth = (high - low + offset).sum(axis=-1)
    moved = np.maximum(reach[:, None], reach) * (girth[:, None] + girth) / divisor
    return Overlap(shared / divisor, IOU_ROUNDINGS * roundoff * moved)


def visiting_order(scores: Array, is_candidate: Array) -> Array:
    """By falling score, the lower index first among equals."""
    order = np.argsort(-scores, kind="stable")
    return order[is_candidate[order]]


def greedy_pass(order: Array, iou: Array, threshold: float) -> list[int]:
    require(0 <= threshold <= 1, "iou_threshold must lie in [0, 1]")
    kept = []
    while len(order):
        kept.append(int(order[0]))
        order = order[1:][~(iou[order[0], order[1:]] > threshold)]
    return kept


def follow_greedy_pass(
    order: Array, overlap: Overlap, threshold: float, picks: Sequence[int]
) -> list[int]:
    """The greedy pass, with each close call decided as the kernel's picks have it."""
    must_drop = overlap.iou - overlap.slack > threshold
    may_drop = overlap.iou + overlap.slack > threshold
    picked, kept = set(picks), []
    dropped, doubtful = np.zeros((2, len(must_drop)), bool)
    for box in order.tolist():
        if not dropped[box] and (box in picked or not doubtful[box]):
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

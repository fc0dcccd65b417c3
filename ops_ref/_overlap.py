"""Intersection over union, of upright boxes and of rotated ones."""

from typing import Any, NamedTuple

import numpy as np

from opconform import Array, require

# How many roundings of the largest coordinate an edge may be off by. Turning takes more steps.
UPRIGHT_ROUNDINGS = 4
ROTATED_ROUNDINGS = 8
QUOTIENT_ROUNDINGS = 4
LEAST_ROTATED_AREA = 1e-14
CORNERS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])


class Overlap(NamedTuple):
    """The IoU of each pair, [..., N, N], and how far a correct kernel's may be from it."""

    iou: Array
    slack: Array

    def of(self, *index: Any) -> "Overlap":
        return Overlap(self.iou[index], self.slack[index])


def upright_overlap(boxes: Array, offset: int = 0, roundoff: float = 0.0) -> Overlap:
    """For rows (x1, y1, x2, y2)."""
    x1, y1, x2, y2 = np.moveaxis(boxes, -1, 0)
    require(not ((x2 < x1) | (y2 < y1)).any(), "a box has x2 < x1 or y2 < y1")
    across = _pairs(np.minimum, x2) - _pairs(np.maximum, x1) + offset
    down = _pairs(np.minimum, y2) - _pairs(np.maximum, y1) + offset
    width, height = x2 - x1 + offset, y2 - y1 + offset
    drift = UPRIGHT_ROUNDINGS * roundoff * _pairs(np.maximum, np.abs(boxes).max(axis=-1) + offset)
    meet = (np.minimum(across, down) + drift > 0) & _pairs(np.logical_and, width * height > 0)
    shared = np.maximum(across, 0) * np.maximum(down, 0)
    return _over_union(shared, width, height, meet, drift, roundoff)


def rotated_overlap(boxes: Array, roundoff: float = 0.0) -> Overlap:
    """For rows (cx, cy, w, h, angle)."""
    x, y, width, height, angle = np.moveaxis(boxes, -1, 0)
    require(not ((width < 0) | (height < 0)).any(), "a box has w < 0 or h < 0")
    reach = np.maximum(abs(x), abs(y)) + np.hypot(width, height) * (1 + abs(angle)) / 2
    drift = ROTATED_ROUNDINGS * roundoff * _pairs(np.maximum, reach)
    distance = np.hypot(_pairs(np.subtract, x), _pairs(np.subtract, y))
    meet = distance < _pairs(np.add, np.hypot(width, height) / 2) + drift
    meet &= _pairs(np.logical_and, width * height >= LEAST_ROTATED_AREA)

    *sets, first, second = np.nonzero(meet)
    frames, outlines = boxes[*sets, first], outline_in(boxes[*sets, first], boxes[*sets, second])
    half = frames[:, None, 2:4] / 2
    # Two rectangles are apart exactly if a side of one of them has all of the other beyond it.
    gap, shared = np.zeros((2, *meet.shape), boxes.dtype)
    gap[meet] = np.maximum((outlines - half).min(axis=1), (-outlines - half).min(axis=1)).max(-1)
    gap = np.maximum(gap, gap.swapaxes(-1, -2))
    is_measured = (gap[meet] < 0) & (first <= second)
    *sets, first, second = (index[is_measured] for index in (*sets, first, second))
    area = _area_within(outlines[is_measured], half[is_measured])
    shared[*sets, first, second] = shared[*sets, second, first] = area
    return _over_union(shared, width, height, meet & (gap < drift), drift, roundoff)


def outline_in(frames: Array, boxes: Array) -> Array:
    """[P, 4, 2]: the corners of each box, as seen from the box that is its frame."""

    def turned(points: Array, angle: Array) -> Array:
        return (points @ np.array([1, 1j])) * np.exp(1j * angle)

    centre = turned(boxes[:, None, :2] - frames[:, None, :2], -frames[:, 4:])
    corners = centre + turned(CORNERS * boxes[:, None, 2:4] / 2, boxes[:, 4:] - frames[:, 4:])
    return np.stack([corners.real, corners.imag], axis=-1)


def _area_within(outlines: Array, half: Array) -> Array:
    """The area of each outline that lies in the rectangle from -half to half.

    Clamping an outline to the rectangle gives a path that winds once round just that area. The
    path bends only where an edge crosses one of the four lines that bound the rectangle.
    """
    edges = np.roll(outlines, -1, axis=1) - outlines
    runs = np.where(edges == 0, np.inf, edges)
    crossings = np.concatenate([(half - outlines) / runs, (-half - outlines) / runs], axis=-1)
    stops = np.sort(np.concatenate([0 * edges[..., :1], crossings.clip(0, 1)], axis=-1), axis=-1)
    path = (outlines[:, :, None] + stops[..., None] * edges[:, :, None]).reshape(-1, 20, 2)
    x, y = np.moveaxis(path.clip(-half, half), -1, 0)
    return ((x + np.roll(x, -1, axis=1)) * (np.roll(y, -1, axis=1) - y)).sum(axis=1) / 2


def _over_union(
    shared: Array, width: Array, height: Array, meet: Array, drift: Array, roundoff: float
) -> Overlap:
    """Boxes that cannot meet, even with their edges off by `drift`, have an IoU of exactly 0."""
    union = np.where(meet, _pairs(np.add, width * height) - shared, np.inf)
    iou = (shared / union).clip(0, 1)
    swept = drift * _pairs(np.add, width + height)
    return Overlap(iou, swept / union + QUOTIENT_ROUNDINGS * roundoff * iou)


def _pairs(combine: np.ufunc, values: Array) -> Array:
    return combine(values[..., :, None], values[..., None, :])

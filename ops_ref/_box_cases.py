"""Drawing boxes that really overlap, and scores and thresholds that really tie."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opconform import Array, Case, Draw

from ._suppression import INVALID_THRESHOLDS


def _with_columns(*order: int) -> Callable[[Case], dict[str, Array]]:
    return lambda case: {"boxes": case["boxes"][..., order]}


def _with_negative(column: int) -> Callable[[Case], dict[str, Array]]:
    def change(case: Case) -> dict[str, Array]:
        boxes = case["boxes"].copy()
        boxes.flat[column - 5] = -1  # In the last box alone.
        return {"boxes": boxes}

    return change


INVALID_UPRIGHT: dict[str, Any] = {
    "inverted_x": _with_columns(2, 1, 0, 3),
    "inverted_y": _with_columns(0, 3, 2, 1),
    **INVALID_THRESHOLDS,
}
INVALID_ROTATED: dict[str, Any] = {
    "negative_width": _with_negative(2),
    "negative_height": _with_negative(3),
    **INVALID_THRESHOLDS,
}

LAYOUTS = ("nested", "shared_edges", "zero_area", "chain", "thin_boxes")
ROTATED_LAYOUTS = ("crossed", "quarter_turns", "specks")


def draw_iou_threshold(draw: Draw) -> float:
    """Comes first, since it decides whether the case is exact."""
    if draw.corner("exact_thresholds", 0.25, exact=True):
        # Each is the IoU of some pairs of boxes with small whole sides.
        return draw.choice(0.5, 0.25, 0.5, 0.25, 0.5, 0.25, 0.125, 0.0, 0.0, 0.25, 0.75, 1.0)
    if corner := draw.one_corner("threshold_zero", "threshold_one", chance=0.06):
        return float(corner == "threshold_one")
    return float(np.float32(draw.choice(0.5, 0.3, 0.1, 0.45, 0.7, 1 / 3, 0.2345)))


def draw_upright_boxes(draw: Draw, *shape: int, iou_threshold: float, offset: int = 0) -> Array:
    """[*shape, 4], in clusters along the last axis of the shape."""
    if draw.exact:
        low = _exact_anchors(draw, shape) + draw.rng.choice((0, 0, 1), (*shape, 2))
        size = draw.rng.choice((1, 2, 2, 4, 4), (*shape, 2)) - offset
        if draw.flag(0.25):
            size *= draw.rng.random(size.shape) < 0.8
        return np.concatenate([low, low + size], axis=-1).astype(float)
    centre, size, _ = _draw_geometry(draw, shape, iou_threshold, offset, rotated=False)
    return np.concatenate([centre - size / 2, centre + size / 2], axis=-1)


def draw_rotated_boxes(draw: Draw, *shape: int, iou_threshold: float) -> Array:
    """[*shape, 5], in clusters along the last axis of the shape."""
    if draw.exact:
        # The boxes of a cluster share a corner, so an edge is only ever cut at a half or a quarter.
        size = draw.rng.choice((1, 2, 2, 4, 4), (*shape, 2))
        quadrant = draw.rng.choice((1, -1), size.shape, p=(0.9, 0.1))
        centre = _exact_anchors(draw, shape) + quadrant * size / 2
        return np.concatenate([centre, size, np.zeros((*shape, 1))], axis=-1)
    return np.concatenate(_draw_geometry(draw, shape, iou_threshold, 0, rotated=True), axis=-1)


def _draw_clusters(draw: Draw, shape: tuple[int, ...]) -> Array:
    """The cluster of each box. Sparse sets keep many boxes, and dense ones few."""
    clusters = max(2, int(shape[-1] / draw.choice(4, 3, 8, 5, 4, 2, 6, 1)))
    return draw.rng.integers(0, min(clusters, max(shape[-1], 1)), shape)


def _exact_anchors(draw: Draw, shape: tuple[int, ...]) -> Array:
    cluster = _draw_clusters(draw, shape)
    return 8 * np.stack([(cluster + 3) % 8, (cluster // 8 + 4) % 8], axis=-1) - 32


def _draw_geometry(
    draw: Draw, shape: tuple[int, ...], iou_threshold: float, offset: int, rotated: bool
) -> tuple[Array, Array, Array]:
    """Centres, sizes and angles. Each box is derived from the one at the heart of its cluster."""
    rng, count = draw.rng, shape[-1]
    scale, origin = _draw_placement(draw, count)
    layout = draw.one_corner("near_threshold", "near_copies", chance=0.3) or draw.one_corner(
        *LAYOUTS, *(ROTATED_LAYOUTS if rotated else ()), chance=0.6
    )
    ranks = rng.random(shape).argsort(axis=-1)
    cluster = _draw_clusters(draw, shape)
    cluster = {"near_threshold": ranks // 2, "chain": ranks // 24}.get(layout or "", cluster)

    def by_cluster(low: float, high: float, columns: int) -> Array:
        values = rng.uniform(low, high, (*shape, columns))
        return np.take_along_axis(values, cluster[..., None], axis=-2)

    centre = origin + scale * by_cluster(-10, 10 * np.sqrt(count + 1), 2)
    size = scale * by_cluster(3, 12, 2)
    turns = draw.choice(np.pi, np.pi / 2, np.pi, 4 * np.pi, 0.02) if rotated else 0
    angle = by_cluster(-turns, turns, 1)
    shift = np.zeros_like(size)  # Along the axes of the box.

    if layout == "near_threshold":
        margin = np.exp(rng.uniform(np.log(min(32 * draw.spacing, 0.01)), np.log(0.03), shape))
        iou = iou_threshold + margin * rng.choice((1, -1), shape)
        is_second = ranks[..., None] % 2 == 1
        along = np.arange(2) == (by_cluster(0, 1, 1) < 0.5)
        wider = rng.uniform(1.02, 1.2, shape)
        covered = iou * (1 + wider) / (1 + iou)
        shift = (size + offset) * (1 - covered[..., None]) * (is_second & along)
        size = np.where(is_second & ~along, (size + offset) * wider[..., None] - offset, size)
    elif layout == "near_copies":
        centre, size = _nudged(draw, centre, 0.2), _nudged(draw, size, 0.8)
        angle = _nudged(draw, angle, 0.15)
    elif layout == "nested":
        size = size * rng.uniform(0.4, 1, (*shape, 1))
    elif layout == "shared_edges":
        centre, size = np.round(centre / scale) * scale, np.round(size / scale) * scale
        shift = size * rng.choice((0, 0, 0, 0.25, 1), size.shape)
    elif layout == "chain":  # A dropped box overlaps the next, which it must not drop.
        shift = size * rng.normal(0, 0.03, size.shape)
        shift[..., 0] += size[..., 0] * (ranks % 24) / 5
    elif layout == "crossed":
        shift = size * rng.normal(0, 0.1, size.shape)
        angle = rng.uniform(-np.pi, np.pi, angle.shape)
    elif layout == "specks":  # Some are too small to have an area.
        size = np.where(by_cluster(0, 1, 1) < 0.3, 6e-8, size * rng.uniform(0.8, 1, size.shape))
    else:
        if layout == "thin_boxes":
            size = size * np.where(by_cluster(0, 1, 1) < 0.5, [4, 0.15], [0.15, 4])
        shift = size * rng.normal(0, 0.11, size.shape)
        size = size * rng.uniform(0.8, 1.2, size.shape)
        squareness = size.min(axis=-1, keepdims=True) / size.max(axis=-1, keepdims=True)
        angle = angle + rng.normal(0, min(turns, 0.3), angle.shape) * squareness

    cos, sin = np.cos(angle), np.sin(angle)
    centre = centre + shift * cos + shift[..., ::-1] * sin * [-1, 1]
    if layout == "zero_area":
        size = size * (rng.random(size.shape) < 0.8)
    if layout == "quarter_turns":  # The same rectangle, written another way.
        quarters = rng.integers(-2, 3, angle.shape)
        size, angle = np.where(quarters % 2, size[..., ::-1], size), angle + quarters * np.pi / 2
    return centre, size, angle


def _draw_placement(draw: Draw, count: int) -> tuple[float, float]:
    """The scale of a scene and its origin."""
    placements = {
        "image_scale": (30.0, 500.0),
        "unit_square": (1 / 128, 0.1),
        "far_from_origin": (1.0, min(4000.0, 1 / draw.spacing)),
        "negative_coordinates": (1.0, -10 * np.sqrt(count + 1) - 8),
        "tiny_boxes": (1 / 4096, 0.0),
        "huge_boxes": (200.0 if draw.dtype == "float16" else 8192.0, 0.0),
    }
    return placements.get(draw.one_corner(*placements, chance=0.35) or "", (1.0, 0.0))


def _nudged(draw: Draw, values: Array, share: float) -> Array:
    """A share of the values, moved by a few steps of the dtype."""
    steps = draw.rng.integers(-3, 4, values.shape) * (draw.rng.random(values.shape) < share)
    return values * (1 + steps * draw.spacing)


def draw_scores(draw: Draw, *shape: int) -> Array:
    rng = draw.rng
    if draw.exact or draw.corner("equal_scores", 0.15):
        return rng.integers(draw.choice(0, 0, -2), 9, shape) / 8
    lowest = -6e4 if draw.dtype == "float16" else -1e30
    ranges = {
        "negative_scores": (-1, 2),
        "very_negative_scores": (lowest, lowest / 3),
        "large_scores": (0, 50),
        "tiny_scores": (0, 1e-4),
    }
    kind = draw.one_corner("close_scores", *ranges, chance=0.25)
    if kind == "close_scores":
        return 0.75 * (1 + rng.integers(0, 16, shape) * draw.spacing)
    return rng.uniform(*ranges.get(kind or "", (0, 1)), shape)


def draw_score_threshold(draw: Draw, scores: Array, lowest: float = -np.inf) -> float:
    """One that most scores pass. Often changes some scores to meet it, or to just miss it."""
    if draw.exact:
        return max(draw.choice(0.125, 0.25, 0.0, 0.25, -0.125), lowest)
    share = draw.choice(0.2, 0.1, 0.35)
    threshold = float(np.float32(np.quantile(scores, share))) if scores.size else share
    threshold = max(0.0 if draw.corner("score_threshold_zero", 0.12) else threshold, lowest)
    if scores.size and draw.corner("score_equals_threshold", 0.5):
        spots = draw.rng.integers(scores.size, size=1 + scores.size // 6)
        steps = draw.rng.choice((0, 0, 1, -1), len(spots))
        scores.flat[spots] = draw.stored(threshold) * (1 + steps * draw.spacing)
    return threshold


def draw_box_count(draw: Draw, may_be_empty: bool = True) -> int:
    """A few boxes seldom overlap, so they are rare. They stay first, for shrinking."""
    (count,) = draw.shape(boxes=32, empty=["boxes"] if may_be_empty else [], ones=0.03)
    return count + 8 if 1 < count < 10 and draw.flag(0.75) else count


def draw_extents(draw: Draw, may_be_empty: bool) -> tuple[int, int, int]:
    """Images, classes and boxes. When one is long the others are short, as pairs are costly."""
    count = draw_box_count(draw, may_be_empty)
    if count > 32:
        return draw.integer(1, 2), draw.integer(1, 3), count
    batch, classes = draw.shape(batch=3, classes=5, ones=0.05)
    if batch > 3:
        return batch, min(classes, 2), min(count, 5)
    if classes > 5:
        return min(batch, 2), classes, min(count, 5)
    return batch, classes, count

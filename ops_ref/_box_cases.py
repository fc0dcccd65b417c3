"""Drawing boxes that really overlap, and scores and thresholds that really tie."""

import numpy as np

from opconform import Array, Draw

# Each is the IoU of some pairs of boxes with small integer sides.
EXACT_THRESHOLDS = (0.5, 0.25, 0.75, 0.125, 0.0, 1.0)


def draw_boxes(draw: Draw, count: int, offset: int = 0) -> Array:
    """[count, 4], in clusters."""
    rng = draw.rng
    cluster = rng.integers(0, max(2, count // 4), count)
    if draw.exact:
        low = rng.integers(0, 2, (count, 2)) + 5 * np.stack([cluster % 6, cluster // 6 % 6], 1) - 4
        return np.hstack([low, low + rng.choice((1, 2, 2, 4, 4), (count, 2)) - offset]).astype(
            float
        )
    kind = draw.one_corner(
        "image_scale", "unit_square", "near_copies", "nested", "shared_edges", "zero_area", "chain",
        chance=0.7,
    )  # fmt: skip
    centre = rng.uniform(-10, 10 * np.sqrt(count + 1), (count + 2, 2))[cluster]
    size = rng.uniform(3, 12, (count + 2, 2))[cluster]
    if kind == "near_copies":
        centre = centre * (1 + rng.integers(-3, 4, (count, 2)) * draw.spacing)
    elif kind == "nested":
        size = size * rng.uniform(0.5, 1, (count, 1))
    elif kind == "shared_edges":
        size = np.round(size)
        centre = np.round(centre) + size * rng.choice((0, 0, 0.25, 1), (count, 2))
    elif kind == "chain":  # A dropped box overlaps the next, which it must not drop.
        centre = np.stack([2.5 * rng.permutation(count), rng.uniform(0, 1, count)], axis=1)
        size = np.full((count, 2), 10.0)
    else:
        centre = centre + size * rng.normal(0, 0.12, (count, 2))
        size = size * rng.uniform(0.8, 1.2, (count, 2))
    if kind == "zero_area":
        size = size * (rng.random((count, 2)) < 0.8)
    boxes = np.hstack([centre - size / 2, centre + size / 2])
    return {"image_scale": 30 * boxes + 500, "unit_square": boxes / 128}.get(kind or "", boxes)


def draw_scores(draw: Draw, *shape: int) -> Array:
    rng = draw.rng
    if draw.exact or draw.corner("equal_scores", 0.2):
        return rng.integers(0, 8, shape) / 8
    kind = draw.one_corner("negative_scores", "very_negative_scores", "close_scores", chance=0.25)
    if kind == "close_scores":
        return 0.75 * (1 + rng.integers(0, 16, shape) * draw.spacing)
    low, high = {"negative_scores": (-1, 1), "very_negative_scores": (-6e4, -2e4)}.get(
        kind or "", (0, 1)
    )
    return rng.uniform(low, high, shape)


def draw_iou_threshold(draw: Draw) -> float:
    if draw.exact:
        return draw.choice(*EXACT_THRESHOLDS[:3], *EXACT_THRESHOLDS)
    if draw.corner("threshold_zero_or_one", 0.08):
        return draw.choice(0.0, 1.0)
    return float(np.float32(draw.choice(0.5, 0.3, 0.1, 0.45, 0.7)))


def draw_score_threshold(draw: Draw, scores: Array) -> float:
    """Often equal to a score, once both are rounded to the dtype. Changes one score for that."""
    if draw.exact:
        return draw.choice(0.125, 0.25)
    threshold = float(np.float32(draw.choice(0.1, 0.3, 0.05)))
    if scores.size and draw.corner("score_equals_threshold", 0.5):
        scores.flat[draw.rng.integers(scores.size, size=1 + scores.size // 8)] = threshold
    return threshold

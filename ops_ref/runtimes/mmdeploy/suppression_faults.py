"""Where the published library's NMSRotated is wrong."""

from collections.abc import Sequence

import numpy as np

from opconform import Array, Case, KnownFailure, register

from ..._overlap import CORNERS, LEAST_ROTATED_AREA, rotated_overlap
from .library import BACKEND, SEEN_ON

STABLY_SORTED = 16
# Its convex hull treats cross products below 1e-6 as zero, and points within 1e-4 as one.
SMALL_AREA = 1e-4
MERGED_DISTANCE = 2e-4
ROUNDINGS = 32 * 2.0**-24


def _sorts_many_with_ties(case: Case) -> bool:
    scores = np.sort(case["scores"], axis=-1)
    ties = (scores[..., 1:] == scores[..., :-1]) & (scores[..., 1:] > case["score_threshold"])
    return scores.shape[-1] > STABLY_SORTED and bool(ties.any())


def _areas(case: Case) -> Array:
    return case["boxes"][..., 2:4].astype(np.float64).prod(axis=-1)


def _has_a_box_of_no_area(case: Case) -> bool:
    return bool((_areas(case) < LEAST_ROTATED_AREA).any())


def _has_a_corner_on_an_edge(case: Case) -> bool:
    """To within rounding, of which an exact case has none."""
    x, y, width, height, angle = np.moveaxis(case["boxes"].astype(np.float64), -1, 0)[..., None]
    centre, turn = x + 1j * y, np.exp(1j * angle)
    corners = centre + turn * (CORNERS[:, 0] * width + 1j * CORNERS[:, 1] * height) / 2
    # [image, box, other box, corner], in the frame of the box.
    seen = (corners[:, None] - centre[:, :, None]) / turn[:, :, None]
    outside = np.maximum(
        abs(seen.real) - width[:, :, None] / 2, abs(seen.imag) - height[:, :, None] / 2
    )
    near = abs(outside) < MERGED_DISTANCE + ROUNDINGS * (abs(centre) + width + height)[:, :, None]
    # A lost corner only shrinks the overlap, which matters where one box suppresses the other.
    overlap = rotated_overlap(case["boxes"].astype(np.float64), 2.0**-24)
    suppresses = (overlap.iou + overlap.slack > case["iou_threshold"]) & ~np.eye(
        near.shape[1], dtype=bool
    )
    return not case.exact and bool(near[suppresses].any())


def _has_wrong_shapes(case: Case) -> bool:
    scores = case["scores"]
    return scores.ndim != 3 or case["boxes"].shape != (len(scores), scores.shape[2], 5)


def _pin(*boxes: Sequence[float]) -> dict[str, object]:
    return {
        "boxes": [boxes],
        "scores": [[[1] * len(boxes)]],
        "iou_threshold": 0.5,
        "score_threshold": 0,
    }


register(
    KnownFailure(
        BACKEND,
        "nms_rotated",
        "among more than 16 boxes, the lower index does not come first at equal scores",
        when=_sorts_many_with_ties,
        pinned=_pin(*[[0, 0, 1, 1, 0]] * (STABLY_SORTED + 1)),
        exact=True,
        versions=SEEN_ON,
    ),
    KnownFailure(
        BACKEND,
        "nms_rotated",
        "a box of no area is taken to contain other boxes, however far away",
        when=_has_a_box_of_no_area,
        pinned=_pin([0, 0, 0, 0, 0], [9, 9, 2, 2, 0]),
        exact=True,
        versions=SEEN_ON,
    ),
    KnownFailure(
        BACKEND,
        "nms_rotated",
        "its tolerances are absolute, so it loses the intersection of small boxes",
        when=lambda case: (_areas(case) < SMALL_AREA).any(),
        pinned=_pin(*[[0, 0, 5e-4, 5e-4, 0]] * 2),
        versions=SEEN_ON,
    ),
    KnownFailure(
        BACKEND,
        "nms_rotated",
        "it loses a corner of the intersection where a corner of one box lies on the other's edge",
        when=_has_a_corner_on_an_edge,
        pinned=_pin([0, 0, 4, 2, 2], [0, 0, 5, 2, 2]),
        versions=SEEN_ON,
    ),
    KnownFailure(
        BACKEND,
        "nms_rotated",
        "it aborts or reads out of bounds on inputs of the wrong shape",
        when=_has_wrong_shapes,
        pinned=_pin([0, 0, 1, 1]),
        check="invalid",
        versions=SEEN_ON,
    ),
)

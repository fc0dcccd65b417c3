"""grid_priors: a few anchors, repeated at every cell of a feature map."""

from typing import Any

import numpy as np

from opconform import Array, Attribute, Draw, Input, Operator, require, rounded

from ._paths import GOLDEN
from ._tensor_cases import fitted
from ._tensors import no_sum


def reference(
    base_anchors: Array, *, feat_h: int, feat_w: int, stride_h: int, stride_w: int
) -> Array:
    require(base_anchors.ndim == 2 and base_anchors.shape[1] == 4, "base_anchors must be [A, 4]")
    require(feat_h >= 0 and feat_w >= 0, "feat_h and feat_w must not be negative")
    require(stride_h >= 1 and stride_w >= 1, "stride_h and stride_w must be at least 1")
    x, y = np.meshgrid(np.arange(feat_w) * float(stride_w), np.arange(feat_h) * float(stride_h))
    shifts = rounded(np.stack([x, y, x, y], axis=-1)).astype(base_anchors.dtype)
    return (shifts[:, :, None] + base_anchors).reshape(-1, 4)


def _draw_stride(draw: Draw, cells: int, name: str) -> int:
    if draw.dtype in ("float16", "bfloat16"):
        # A kernel may round the shift to 16 bits before adding, so only exact shifts can judge it.
        shifts = {s: np.arange(cells) * s for s in (1, 2, 3, 4, 5, 7, 8, 12, 16, 32)}
        return draw.choice(*(s for s, x in shifts.items() if (draw.stored(x) == x).all()))
    if draw.corner(f"{name}_past_32_bits", 0.08):
        return draw.choice(2**32 + 3, 2**31 + 5, 2**30 + 1, 2**31 - 1, 2**40 + 1)
    return draw.choice(1, 2, 3, 4, 7, 8, 16, 32, 64, 100, 257, 4099, 70_001)


def _draw_anchors(draw: Draw, count: int) -> Array:
    if not draw.corner("centred_boxes", 0.4):
        return draw.tensor(count, 4)
    halves = draw.rng.uniform(1, 200, (count, 2))
    return np.hstack([-halves, halves]) + draw.choice(0, 3.5)


def generator(draw: Draw) -> dict[str, Any]:
    limits = {"anchors": 9, "feat_h": 6, "feat_w": 6}
    if draw.corner("large_map", 0.05):
        extents = [draw.integer(1, 3), draw.integer(33, 70), draw.integer(33, 70)]
    else:
        longest = 256 if draw.dtype == "bfloat16" else 1031
        extents = list(draw.shape(empty=limits, long=limits, longest=longest, ones=0.15, **limits))
    count, feat_h, feat_w = fitted(extents, 5000)
    return {
        "base_anchors": _draw_anchors(draw, count),
        "feat_h": feat_h,
        "feat_w": feat_w,
        "stride_h": _draw_stride(draw, feat_h, "stride_h"),
        "stride_w": _draw_stride(draw, feat_w, "stride_w"),
    }


grid_priors = Operator(
    "grid_priors",
    inputs=[Input("base_anchors")],
    attrs=[Attribute(name, int) for name in ("feat_h", "feat_w", "stride_h", "stride_w")],
    reference=reference,
    generator=generator,
    invalid={
        "negative_feat_h": {"feat_h": -1},
        "negative_feat_w": {"feat_w": -1},
        "both_extents_negative": {"feat_h": -2, "feat_w": -2},
        "zero_stride_h": {"stride_h": 0},
        "zero_stride_w": {"stride_w": 0},
        "negative_stride": {"stride_w": -4},
    },
    accumulation=no_sum,
    independent_axes={"output": (0, 1)},
    golden=GOLDEN,
)

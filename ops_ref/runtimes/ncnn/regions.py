from typing import Any

import numpy as np

from opconform import Array, Case, KnownFailure, Unsupported, implements, register

from ..._regions import MOST_SAMPLES_PER_BIN
from ...roi_pool import pixel_spans
from . import NCNN, SEEN_ON, Layer

# The default, version 0, cuts each bin to the map before it samples: another function.
DETECTRON2_VERSION = 1


def _pool(layer: Layer, kind: str, input: Array, rois: Array, attrs: Any, more: Any) -> Array:
    params = {0: attrs["output_width"], 1: attrs["output_height"], 2: attrs["spatial_scale"]}
    return np.stack([layer(kind, params | more, input[int(roi[0])], roi[1:]) for roi in rois])


@implements("ncnn", "roi_align")
def roi_align(layer: Layer, input: Array, rois: Array, **attrs: Any) -> Array:
    sampling = {3: attrs["sampling_ratio"], 4: attrs["aligned"], 5: DETECTRON2_VERSION}
    return _pool(layer, "ROIAlign", input, rois, attrs, sampling)


@implements("ncnn", "roi_pool")
def roi_pool(layer: Layer, input: Array, rois: Array, **attrs: Any) -> Array:
    return _pool(layer, "ROIPooling", input, rois, attrs, {})


def _has_an_edge_on_a_pixel(case: Case) -> bool:
    """Which of these edges move depends on how the CPU approximates a reciprocal."""

    def may_move(first: float, length: float, bins: int, extent: int) -> bool:
        # The approximation never exceeds the reciprocal of a power of two, so the last edge holds.
        steps = np.arange(1, bins + (bins.bit_count() > 1)) * length
        edges = first + steps[steps % bins == 0] // bins
        return bool(((edges >= 0) & (edges <= extent)).any())

    bins, extents = (case["output_width"], case["output_height"]), case["input"].shape[:1:-1]
    regions = zip(*pixel_spans(case["rois"], case["spatial_scale"]))
    return any(any(map(may_move, *region, bins, extents)) for region in regions)


register(
    KnownFailure(
        NCNN,
        "roi_pool",
        "ROIPooling rounds the size of a bin, so a bin that ends between two pixels takes in both",
        when=_has_an_edge_on_a_pixel,
        # No float32 near 1/7 gives 1, 2 and 3 when multiplied by 7, 14 and 21, on whichever CPU.
        pinned={
            "input": [[[[1, 2, 3, 4]], [[4, 3, 2, 1]]]],
            "rois": [[0, 0, 0, 3, 0]],
            "output_height": 1,
            "output_width": 28,
        },
        versions=SEEN_ON,
    ),
    KnownFailure(
        NCNN,
        "roi_pool",
        "ROIPooling crashes on a negative output size",
        when=lambda case: min(case["output_height"], case["output_width"]) < 0,
        pinned={"input": [[[[1]]]], "rois": [[0] * 5], "output_height": 7, "output_width": -1},
        check="invalid",
        versions=SEEN_ON,
    ),
    Unsupported(
        NCNN,
        "roi_align",
        "ROIAlign accepts over 2^20 samples per bin, and would need gigabytes for them",
        when=lambda case: max(case["sampling_ratio"], 0) ** 2 > MOST_SAMPLES_PER_BIN,
    ),
    Unsupported(
        NCNN, "roi_align", "ROIAlign has no max mode", when=lambda case: case["pool_mode"] == "max"
    ),
)

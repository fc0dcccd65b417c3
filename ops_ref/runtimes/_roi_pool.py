"""A fault that several runtimes' roi_pool kernels share."""

import numpy as np

from opconform import Case, KnownFailure

from ..roi_pool import exact_edges, pixel_spans, rounded_edges


def moves_an_edge(case: Case, dtype: str) -> bool:
    """Whether length / bins, held in this dtype, puts a bin's edge on another pixel."""
    bins = case["output_width"], case["output_height"]
    extents = case["input"].shape[:1:-1]
    with np.errstate(all="ignore"):
        return any(
            not np.array_equal(
                np.clip(first + exact_edges(length, count), 0, extent),
                np.clip(first + rounded_edges(length, count, dtype), 0, extent),
            )
            for region in zip(*pixel_spans(case["rois"], case["spatial_scale"]))
            for first, length, count, extent in zip(*region, bins, extents)
        )


def float_quotient(backend: str, versions: dict[str, list[str]], dtype: str = "") -> KnownFailure:
    """`dtype` is the one that the kernel computes in, if that is not the case's."""
    return KnownFailure(
        backend,
        "roi_pool",
        "the size of a bin is rounded to floating point, so the last of 7 bins over 57 pixels "
        "takes in a pixel outside the region",
        when=lambda case: moves_an_edge(case, dtype or case.dtype),
        pinned={
            "input": np.arange(58).reshape(1, 1, 1, 58),
            "rois": [[0, 0, 0, 56, 0]],
            "output_height": 1,
            "output_width": 7,
        },
        versions=versions,
    )

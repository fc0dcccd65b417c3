from collections.abc import Callable
from typing import Any

import numpy as np

from opconform import Case, KnownFailure, Unsupported, implements, register

from .._roi_pool import float_quotient
from .._versions import TORCHVISION
from . import BACKEND, no_kernel, sums_in_16_bits


@implements("torch_builtin", "roi_align", requires=["torchvision"])
def roi_align(input: Any, rois: Any, **attrs: Any) -> Any:
    import torch

    # torchvision.ops.roi_align swaps in a compiled Python version in deterministic mode.
    return torch.ops.torchvision.roi_align(
        input,
        rois,
        attrs["spatial_scale"],
        attrs["output_height"],
        attrs["output_width"],
        attrs["sampling_ratio"],
        attrs["aligned"],
    )


@implements("torch_builtin", "roi_pool", requires=["torchvision"])
def roi_pool(input: Any, rois: Any, **attrs: Any) -> Any:
    import torch

    bins = attrs["output_height"], attrs["output_width"]
    return torch.ops.torchvision.roi_pool(input, rois, attrs["spatial_scale"], *bins)[0]


def has_unsafe_regions(case: Case) -> bool:
    """An image index out of range, or a coordinate that is not finite or overflows an int."""
    input, rois = case["input"], case["rois"].astype(np.float64)
    if rois.ndim != 2 or not rois.size:
        return False
    return not (
        (np.abs(rois) < 2**14).all() and ((rois[:, 0] >= 0) & (rois[:, 0] < len(input))).all()
    )


def has_unsafe_or_short_regions(case: Case) -> bool:
    """roi_pool reads five numbers for each region, whatever the shape of `rois`."""
    rois = case["rois"]
    return has_unsafe_regions(case) or (rois.ndim > 0 and rois.size < 5 * len(rois))


def unchecked_regions(op: str, when: Callable[[Case], bool] = has_unsafe_regions) -> KnownFailure:
    return KnownFailure(
        BACKEND,
        op,
        "torchvision does not check regions, and reads out of bounds",
        when=when,
        pinned={
            "input": np.ones((1, 1, 64, 64)),
            "rois": [[1e6, 0, 0, 1, 1]],
            "output_height": 1,
            "output_width": 1,
        },
        check="invalid",
        versions=TORCHVISION,
    )


register(
    no_kernel("roi_align", "bfloat16"),
    sums_in_16_bits("roi_align"),
    Unsupported(
        BACKEND,
        "roi_align",
        "torchvision has only the mean",
        when=lambda c: c["pool_mode"] != "avg",
    ),
    unchecked_regions("roi_align"),
    no_kernel("roi_pool", "bfloat16"),
    sums_in_16_bits("roi_pool"),
    unchecked_regions("roi_pool", has_unsafe_or_short_regions),
    float_quotient(BACKEND, TORCHVISION),
    KnownFailure(
        BACKEND,
        "roi_pool",
        "the maximum starts from the lowest float32, in float64 too",
        when=lambda case: (case["input"].astype(np.float64) <= np.finfo(np.float32).min).any(),
        pinned={"input": [[[[-1e39]]]], "rois": [[0] * 5], "output_height": 1, "output_width": 1},
        dtype="float64",
        versions=TORCHVISION,
    ),
)

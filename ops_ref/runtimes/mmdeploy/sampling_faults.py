"""Where the published library's grid_sampler and MMCVRoIAlignRotated are wrong."""

import numpy as np

from opconform import Case, KnownFailure, register

from ..._regions import MOST_SAMPLES_PER_BIN
from ..torch_builtin.regions import has_unsafe_regions
from .library import BACKEND, SEEN_ON


def _has_wrong_shapes(case: Case) -> bool:
    input, grid = case["input"], case["grid"]
    return input.ndim != 4 or grid.shape[3:] != (2,) or len(input) != len(grid)


def _has_unsafe_form(case: Case) -> bool:
    return (
        case["input"].ndim != 4
        or case["rois"].shape[1:] != (6,)
        or min(*case["input"].shape, case["output_height"], case["output_width"]) < 1
        or max(case["sampling_ratio"], 0) ** 2 > MOST_SAMPLES_PER_BIN
    )


ONE_BIN = {"input": np.ones((1, 1, 8, 8)), "output_height": 1, "output_width": 1}

register(
    KnownFailure(
        BACKEND,
        "roi_align_rotated",
        "it checks neither shapes nor attributes, and divides by zero or writes out of bounds",
        when=_has_unsafe_form,
        pinned={**ONE_BIN, "rois": [[0, 1, 1, 1, 1, 0]], "output_height": 0},
        check="invalid",
        versions=SEEN_ON,
    ),
    KnownFailure(
        BACKEND,
        "roi_align_rotated",
        "it does not check regions, and reads out of bounds",
        when=has_unsafe_regions,
        pinned={**ONE_BIN, "rois": [[2**24, 1, 1, 1, 1, 0]]},
        check="invalid",
        versions=SEEN_ON,
    ),
    KnownFailure(
        BACKEND,
        "grid_sample",
        "it does not check the shapes of its inputs, and reads out of bounds",
        when=_has_wrong_shapes,
        pinned={"input": np.ones((2**16, 1, 1, 1)), "grid": np.zeros((1, 32, 32, 2))},
        check="invalid",
        versions=SEEN_ON,
    ),
)

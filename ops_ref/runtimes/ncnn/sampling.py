from typing import Any

import numpy as np

from opconform import Array, Case, KnownFailure, implements, register

from . import NCNN, PNNX, SEEN_ON, Layer


@implements("ncnn", "grid_sample")
def grid_sample(layer: Layer, input: Array, grid: Array, **attrs: Any) -> Array:
    params = {
        0: {"bilinear": 1, "nearest": 2}[attrs["mode"]],
        1: {"zeros": 1, "border": 2, "reflection": 3}[attrs["padding_mode"]],
        2: attrs["align_corners"],
    }
    return np.stack([layer("GridSample", params, *item) for item in zip(input, grid)])


def _needs_a_second_fold(case: Case) -> bool:
    has_two_pixels = np.array(case["input"].shape[:1:-1]) > 1
    far = (np.abs(case["grid"] + 1) > 4) & has_two_pixels
    return case["padding_mode"] == "reflection" and bool(far.any())


def _picks_at_a_half(case: Case) -> bool:
    """Only an exact case decides a half: any other may take either pixel."""
    lengths = np.array(case["input"].shape[:1:-1]) - case["align_corners"]
    t = (case["grid"] + 1) * lengths / 2 - (0 if case["align_corners"] else 0.5)
    above_an_even_pixel = (t % 2 == 0.5) & (t > 0) & (t < lengths)
    mirrored = (t % 1 == 0.5) & (np.abs(case["grid"]) > 1) & (case["padding_mode"] == "reflection")
    return case.exact and case["mode"] == "nearest" and bool((above_an_even_pixel | mirrored).any())


def _has_wrong_axes(case: Case) -> bool:
    return case["input"].ndim != 4 or case["grid"].shape[3:] != (2,)


for backend in (NCNN, PNNX):
    register(
        KnownFailure(
            backend,
            "grid_sample",
            "GridSample reflects only once at each end, which is too little past g = 3 or g = -5",
            when=_needs_a_second_fold,
            pinned={
                "input": [[[[1, 2, 4, 8]]]],
                "grid": [[[[4, 0]]]],
                "padding_mode": "reflection",
            },
            versions=SEEN_ON,
        ),
        KnownFailure(
            backend,
            "grid_sample",
            "GridSample's nearest mode rounds a half up, not to the even pixel",
            when=_picks_at_a_half,
            pinned={"input": [[[[1, 2]]]], "grid": [[[[0, 0]]]], "mode": "nearest"},
            exact=True,
            versions=SEEN_ON,
        ),
    )

register(
    KnownFailure(
        NCNN,
        "grid_sample",
        "GridSample does not check the axes of its inputs, and writes out of bounds",
        when=_has_wrong_axes,
        pinned={"input": [[[[1]]]], "grid": np.zeros((1, 1, 1, 2**18))},
        check="invalid",
        versions=SEEN_ON,
    ),
)

from typing import Any

import numpy as np

from opconform import Array, Case, KnownFailure, implements, register

from ...interpolate import lands_off
from . import NCNN, PNNX, SEEN_ON, Layer


@implements("ncnn", "interpolate")
def interpolate(layer: Layer, input: Array, **attrs: Any) -> Array:
    params = {
        0: {"nearest": 1, "bilinear": 2, "bicubic": 3}[attrs["mode"]],
        **dict(zip((1, 2), attrs["scale_factor"] or ())),
        **dict(zip((3, 4), attrs["size"] or ())),
        6: attrs["align_corners"],
    }
    return np.stack([layer("Interp", params, item) for item in input])


def _step_lands_off(case: Case) -> bool:
    if case["mode"] != "nearest" or case["size"] is None:
        return False
    pairs = zip(case["input"].shape[2:], case["size"])
    return any(lands_off("float32_step", *pair) for pair in pairs)


register(
    *(
        KnownFailure(
            backend,
            "interpolate",
            "Interp's nearest mode steps in float32, and falls a pixel short of some whole "
            "positions",
            when=_step_lands_off,
            pinned={"input": np.arange(26).reshape(1, 1, 1, 26), "size": [1, 22]},
            versions=SEEN_ON,
        )
        for backend in (NCNN, PNNX)
    ),
    KnownFailure(
        NCNN,
        "interpolate",
        "Interp crashes on a map with no pixels",
        when=lambda case: case["input"].size == 0,
        pinned={"input": np.ones((1, 1, 2, 0)), "size": [1, 1], "mode": "bilinear"},
        check="invalid",
        versions=SEEN_ON,
    ),
)

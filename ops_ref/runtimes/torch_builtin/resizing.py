from typing import Any

import numpy as np

from opconform import Case, KnownFailure, implements, register

from ...interpolate import lands_off
from .._versions import TORCH
from . import BACKEND, sums_in_16_bits


@implements("torch_builtin", "interpolate")
def interpolate(input: Any, *, align_corners: bool, **attrs: Any) -> Any:
    import torch

    # In nearest mode torch rejects False too.
    return torch.nn.functional.interpolate(input, align_corners=align_corners or None, **attrs)


def _step_lands_off(case: Case) -> bool:
    pairs = zip(case["input"].shape[2:], case["size"] or ())
    return case["mode"] == "nearest" and any(
        min(pair) > 0 and lands_off("float32_step", *pair) for pair in pairs
    )


def _is_whole_only_in_float32(case: Case) -> bool:
    if case.dtype != "float64" or case["align_corners"]:
        return False
    half = 0 if case["mode"] == "nearest" else 0.5
    for extent, factor in zip(case["input"].shape[2:], case["scale_factor"] or ()):
        t = (np.arange(int(extent * factor)) + half) / factor - half
        gap = np.abs(t - np.round(t))
        if ((gap > 0) & (gap < t * 2.0**-22)).any():
            return True
    return False


register(
    sums_in_16_bits("interpolate"),
    KnownFailure(
        BACKEND,
        "interpolate",
        "nearest mode rounds its step S/O to float32, and so reads the pixel before the right one",
        when=_step_lands_off,
        pinned={"input": [[[list(range(26))]]], "size": [1, 22]},
        versions=TORCH,
    ),
    KnownFailure(
        BACKEND,
        "interpolate",
        "it rounds a position to float32 before it takes the floor, for float64 data too",
        when=_is_whole_only_in_float32,
        pinned={"input": [[[list(range(11))]]], "scale_factor": [1, float(np.float32(1.1))]},
        dtype="float64",
        versions=TORCH,
    ),
)

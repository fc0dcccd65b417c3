from typing import Any

import numpy as np

from opconform import Case, KnownFailure, implements, register

from ...deform_conv import Sampling
from .._versions import TORCH, TORCHVISION
from . import BACKEND, no_kernel, sums_in_16_bits


@implements("torch_builtin", "grid_sample")
def grid_sample(input: Any, grid: Any, **attrs: Any) -> Any:
    import torch

    return torch.nn.functional.grid_sample(input, grid, **attrs)


@implements("torch_builtin", "modulated_deform_conv2d", requires=["torchvision"])
def modulated_deform_conv2d(
    input: Any, offset: Any, mask: Any, weight: Any, bias: Any, **attrs: Any
) -> Any:
    import torchvision

    # It reads both numbers of groups off the shapes.
    steps = [attrs[name] for name in ("stride", "padding", "dilation")]
    return torchvision.ops.deform_conv2d(input, offset, weight, bias, *steps, mask)


@implements("torch_builtin", "deform_conv2d", requires=["torchvision"])
def deform_conv2d(input: Any, offset: Any, weight: Any, **attrs: Any) -> Any:
    return modulated_deform_conv2d(input, offset, None, weight, None, **attrs)


def _differentiates_on_the_rim(case: Case) -> bool:
    if case.cotangent is None:
        return False
    tensors = [case[name].astype(np.float64) for name in ("input", "offset", "weight")]
    at = Sampling(*tensors, **case.attrs)
    return bool((at.y == -1).any() or (at.x == -1).any())


register(
    sums_in_16_bits("grid_sample"),
    KnownFailure(
        BACKEND,
        "grid_sample",
        "torch's backward pass crashes on a grid that is not finite",
        when=lambda case: case.cotangent is not None and not (np.abs(case["grid"]) < 1e18).all(),
        pinned={
            "input": np.ones((1, 1, 4, 6)),
            "grid": [[[[np.nan, 0.5]]]],
            "cotangent": [[[[1]]]],
            "padding_mode": "reflection",
            "align_corners": True,
        },
        check="invalid",
        versions=TORCH,
    ),
)
for _op, _mask in (("deform_conv2d", {}), ("modulated_deform_conv2d", {"mask": [[[[1]]]]})):
    _one_tap = {"input": [[[[1]]]], "offset": [[[[0]], [[0]]]], "weight": [[[[1]]]], **_mask}
    register(
        no_kernel(_op, "bfloat16"),
        sums_in_16_bits(_op),
        KnownFailure(
            BACKEND,
            _op,
            "torchvision's offset gradient is not 0 where a tap lies exactly at -1",
            when=_differentiates_on_the_rim,
            pinned={**_one_tap, "offset": [[[[-1]], [[0]]]], "cotangent": [[[[1]]]]},
            exact=True,
            check="gradients",
            versions=TORCHVISION,
        ),
        KnownFailure(
            BACKEND,
            _op,
            "torchvision's backward pass cuts the stride to 32 bits, and raises",
            when=lambda case: case.cotangent is not None and max(case["stride"]) >= 2**31,
            pinned={
                **_one_tap,
                "input": [[[[1], [2]]]],
                "stride": [2**32 + 1, 1],
                "cotangent": [[[[1]]]],
            },
            check="gradients",
            versions=TORCHVISION,
        ),
        KnownFailure(
            BACKEND,
            _op,
            "torchvision turns a NaN offset into an index, and crashes",
            when=lambda case: np.isnan(case["offset"].astype(float)).any(),
            pinned={**_one_tap, "offset": [[[[np.nan]], [[0]]]]},
            check="invalid",
            versions=TORCHVISION,
        ),
        KnownFailure(
            BACKEND,
            _op,
            "torchvision divides by a zero stride or number of channels, and crashes",
            when=lambda case: (
                0 in (*case["stride"], *case["input"].shape[1:2], *case["weight"].shape[1:])
            ),
            pinned={**_one_tap, "stride": [1, 0]},
            check="invalid",
            versions=TORCHVISION,
        ),
    )

from typing import Any

import numpy as np

from opconform import Case, KnownFailure, implements, register

from .._versions import TORCH
from . import BACKEND, rounds_in_16_bits, sums_in_16_bits


@implements("torch_builtin", "instance_norm")
def instance_norm(input: Any, weight: Any, bias: Any, *, eps: float) -> Any:
    import torch

    return torch.nn.functional.instance_norm(input, weight=weight, bias=bias, eps=eps)


@implements("torch_builtin", "rms_norm")
def rms_norm(input: Any, weight: Any, residual: Any, *, eps: float, weight_offset: float) -> Any:
    import torch

    total = input.clone() if residual is None else input + residual
    factor = weight + weight_offset if weight_offset else weight
    return torch.nn.functional.rms_norm(total, weight.shape, factor, eps), total


def _has_a_channels_last_cotangent(case: Case) -> bool:
    """Once torch has folded the batch into the channels."""
    n, c, *spatial = case["input"].shape
    layout = case.layouts.get("cotangent")
    if layout == "transposed":
        return 1 in (n, c) and sum(extent > 1 for extent in spatial) == 1
    return layout == "channels_last" and n == 1


register(
    sums_in_16_bits("instance_norm"),
    rounds_in_16_bits("rms_norm"),
    KnownFailure(
        BACKEND,
        "instance_norm",
        "for one image, torch's backward pass reads a channels-last cotangent as contiguous",
        when=_has_a_channels_last_cotangent,
        pinned={
            "input": np.reshape([0, 1, 3, 7, 2, 4, 5, 9], (1, 2, 2, 2)),
            "weight": [1, 1],
            "bias": [0, 0],
            "cotangent": np.reshape([0, 1, 0, 0, 0, 0, 0, 0], (1, 2, 2, 2)),
        },
        layouts={"cotangent": "channels_last"},
        check="layouts",
        versions=TORCH,
    ),
)

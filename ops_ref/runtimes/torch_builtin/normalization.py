from typing import Any

import numpy as np

from opconform import Case, KnownFailure, implements, register

from .._versions import TORCH
from . import BACKEND, sums_in_16_bits


@implements("torch_builtin", "instance_norm")
def instance_norm(input: Any, weight: Any, bias: Any, *, eps: float) -> Any:
    import torch

    return torch.nn.functional.instance_norm(input, weight=weight, bias=bias, eps=eps)


def _one_image_with_a_channels_last_cotangent(case: Case) -> bool:
    return len(case["input"]) == 1 and case.layouts.get("cotangent") == "channels_last"


register(
    sums_in_16_bits("instance_norm"),
    KnownFailure(
        BACKEND,
        "instance_norm",
        "for one image, torch's backward pass reads a channels-last cotangent as contiguous",
        when=_one_image_with_a_channels_last_cotangent,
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

"""torch's quantised tensors. It has deprecated them, and makes one from integers only privately."""

import warnings
from typing import Any

from opconform import Case, KnownFailure, Unsupported, implements, register

from ..._quantization import INTEGERS
from .._versions import TORCH
from . import BACKEND, no_kernel


@implements("torch_builtin", "quantize_linear", exports=False)
def quantize_linear(
    input: Any, scale: Any, zero_point: Any, *, block: list[int], dtype: str
) -> Any:
    import torch

    kind = getattr(torch, f"q{dtype}")
    zeros = torch.zeros_like(scale) if zero_point is None else zero_point
    with warnings.catch_warnings(action="ignore"):
        if not any(block):
            return torch.quantize_per_tensor(input, scale.item(), int(zeros), kind).int_repr()
        by_channel = scale.flatten(), zeros.flatten().long(), block.index(1)
        return torch.quantize_per_channel(input, *by_channel, kind).int_repr()


def _is_beyond_torch(case: Case) -> bool:
    return case["dtype"] not in INTEGERS or sum(map(abs, case["block"])) > 1


def has_a_quotient_past_32_bits(case: Case) -> bool:
    return float(abs(case["input"]).max()) >= 2**31 * float(case["scale"].min())


def is_channels_last_with_scales_on_a_later_axis(case: Case) -> bool:
    return case.layouts.get("input") == "channels_last" and any(case["block"][2:])


register(
    no_kernel("quantize_linear", "float64", "float16", "bfloat16"),
    Unsupported(
        BACKEND,
        "quantize_linear",
        "torch quantises to integers, per tensor or per channel",
        when=_is_beyond_torch,
    ),
    KnownFailure(
        BACKEND,
        "quantize_linear",
        "a quotient past 32 bits wraps around before it is clamped",
        when=has_a_quotient_past_32_bits,
        pinned={"input": [-(2.0**33)], "scale": [1], "zero_point": [-1], "block": [0]},
        versions=TORCH,
    ),
    KnownFailure(
        BACKEND,
        "quantize_linear",
        "it raises for a channels-last input with a scale for each row or column",
        when=is_channels_last_with_scales_on_a_later_axis,
        pinned={"input": [[[[1, 2]], [[3, 4]]]], "scale": [[[[1, 1]]]], "block": [0, 0, 0, 1]},
        layouts={"input": "channels_last"},
        check="layouts",
        versions=TORCH,
    ),
)

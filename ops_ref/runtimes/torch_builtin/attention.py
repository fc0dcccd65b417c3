from typing import Any

import numpy as np

from opconform import KnownFailure, Unsupported, implements, register

from .._versions import TORCH
from . import BACKEND, rounds_in_16_bits


@implements("torch_builtin", "attention")
def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any,
    bias: Any,
    *,
    scale: float,
    causal: str,
    window: int,
    softcap: float,
) -> Any:
    """torch takes one mask, and `is_causal` only without it."""
    import torch

    is_causal = causal == "top_left" and window < 0 and mask is None and bias is None
    if causal != "none" and not is_causal:
        queries, keys = query.shape[2], key.shape[2]
        position = torch.arange(queries)[:, None] + (
            keys - queries if causal == "bottom_right" else 0
        )
        behind = position - torch.arange(keys)
        reach = (behind >= 0) & (behind <= window) if window >= 0 else behind >= 0
        mask = reach if mask is None else mask & reach
    if bias is not None:
        mask = bias if mask is None else torch.where(mask, bias, -torch.inf)
    return torch.nn.functional.scaled_dot_product_attention(
        *(query, key, value, mask),
        is_causal=is_causal,
        scale=scale or None,
        enable_gqa=bool(query.shape[1] != key.shape[1]),
    )


@implements(
    "torch_builtin", "rotary_embedding", gradients=False, exports=False, requires=["torch.onnx.ops"]
)
def rotary_embedding(input: Any, cos: Any, sin: Any, positions: Any, *, interleaved: bool) -> Any:
    import torch.onnx.ops

    return torch.onnx.ops.rotary_embedding(
        input, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=2 * cos.shape[1]
    )


register(
    rounds_in_16_bits("attention"),
    rounds_in_16_bits("rotary_embedding"),
    KnownFailure(
        BACKEND,
        "attention",
        "it divides by zero for keys or values of no heads, and crashes",
        when=lambda case: (0,) in (case["key"].shape[1:2], case["value"].shape[1:2]),
        pinned={
            "query": np.ones((1, 2, 1, 1)),
            "key": np.ones((1, 0, 1, 1)),
            "value": np.ones((1, 1, 1, 2)),
        },
        check="invalid",
        versions=TORCH,
    ),
    Unsupported(BACKEND, "attention", "torch has no softcap", when=lambda case: case["softcap"]),
)

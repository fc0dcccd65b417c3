from typing import Any

from opconform import Unsupported, implements, register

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
    Unsupported(BACKEND, "attention", "torch has no softcap", when=lambda case: case["softcap"]),
)

import numpy as np

from opconform import Array, KnownFailure, Unsupported, implements, register

from ...attention import attention as operator
from ...attention import visible_keys
from .._forbidden import has_forbidden_form
from . import NCNN, SEEN_ON, Layer


@implements("ncnn", "attention")
def attention(
    layer: Layer,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    bias: Array | None,
    *,
    scale: float,
    causal: str,
    window: int,
    softcap: float,
) -> Array:
    """The layer knows only a whole matrix that is added to the scores."""
    tensors = [query, key, value]
    if mask is not None or bias is not None or causal != "none":
        visible = visible_keys(query, key, mask, bias, causal, window)
        term = np.where(visible, np.float32(0) if bias is None else bias, -np.inf)
        tensors.append(np.broadcast_to(term, (*query.shape[:3], key.shape[2])))
    params = {5: len(tensors) > 3, 6: scale}
    return np.stack([layer("SDPA", params, *item) for item in zip(*tensors)])


@implements("ncnn", "rotary_embedding")
def rotary_embedding(
    layer: Layer, input: Array, cos: Array, sin: Array, positions: Array, *, interleaved: bool
) -> Array:
    """The layer takes the tables' rows for its own tokens."""
    items = zip(input, cos[positions], sin[positions])
    return np.stack([layer("RotaryEmbed", {0: interleaved}, *item) for item in items])


register(
    KnownFailure(
        NCNN,
        "attention",
        "the layer checks no shape, and divides by zero with more key heads than query heads",
        when=has_forbidden_form(operator),
        pinned={
            "query": np.ones((1, 2, 6, 8)),
            **dict.fromkeys(["key", "value"], np.ones((1, 3, 7, 8))),
        },
        check="invalid",
        versions=SEEN_ON,
    ),
    Unsupported(NCNN, "attention", "the layer has no softcap", when=lambda case: case["softcap"]),
    Unsupported(
        NCNN,
        "rotary_embedding",
        "the layer turns the whole head",
        when=lambda case: case["input"].shape[-1] != 2 * case["cos"].shape[-1],
    ),
    *(
        Unsupported(
            NCNN,
            op,
            "a layer takes no empty Mat",
            when=lambda case: not all(x.size for x in case.inputs.values()),
        )
        for op in ("attention", "rotary_embedding", "rms_norm")
    ),
)

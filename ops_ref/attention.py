"""attention: for each query, the mean of the values, weighted by a softmax of its scores."""

from typing import Any, NamedTuple

import numpy as np

from opconform import Array, Attribute, Case, Input, Operator, Output, require

from ._attention_cases import generator
from ._paths import GOLDEN


class Softmax(NamedTuple):
    """The rows of one call. The first two are [B, H, L, S]."""

    weights: Array
    slopes: Array | float  # Of a score, in the product of its query and key.
    lse: Array


def _require_valid(query: Array, key: Array, value: Array, *terms: Array | None) -> None:
    require(query.ndim == key.ndim == value.ndim == 4, "query, key and value must have rank 4")
    (batch, heads, _, size), (_, groups, keys, _) = query.shape, key.shape
    require(size > 0, "D must be at least 1")
    require(key.shape[::3] == (batch, size), "key must be [B, G, S, D]")
    require(value.shape[:3] == key.shape[:3], "value must be [B, G, S, E]")
    require(groups > 0 and heads % groups == 0, "G must divide H")
    for term in (term for term in terms if term is not None):
        fits = all(n in (1, full) for n, full in zip(term.shape, (*query.shape[:3], keys)))
        require(term.ndim == 4 and fits, "mask and bias must be [B, H, L, S], or 1 on any axis")


def visible_keys(
    query: Array, key: Array, mask: Array | None, bias: Array | None, causal: str, window: int
) -> Array:
    """Which keys each query sees, as [B, H, L, S] or with 1 on the first two axes."""
    require(window >= -1, "window must be -1 or more")
    require(window < 0 or causal != "none", "a window needs causal")
    queries, keys = query.shape[2], key.shape[2]
    position = np.arange(queries)[:, None] + (keys - queries) * (causal == "bottom_right")
    behind = position - np.arange(keys)[None, None, None]
    visible = ((behind >= 0) | (causal == "none")) & ((behind <= window) | (window < 0))
    return visible & (mask is None or mask) & (bias is None or np.asarray(bias) != -np.inf)


def _for_each_head(grouped: Array, query: Array) -> Array:
    return np.repeat(grouped, query.shape[1] // grouped.shape[1], axis=1)


def _softmax(
    query: Array,
    key: Array,
    mask: Array | None,
    bias: Array | None,
    *,
    scale: float,
    causal: str,
    window: int,
    softcap: float,
) -> Softmax:
    require(softcap >= 0, "softcap must not be negative")
    slopes: Any = scale or query.shape[3] ** -0.5
    scores = slopes * (query @ _for_each_head(key, query).mT)
    if softcap:
        squashed = np.tanh(scores / softcap)
        scores, slopes = softcap * squashed, slopes * (1 - squashed * squashed)
    visible = visible_keys(query, key, mask, bias, causal, window)
    scores = np.where(visible, scores if bias is None else scores + bias, -np.inf)
    sees_a_key = visible.any(axis=-1, keepdims=True)
    top = np.where(sees_a_key, scores.max(axis=-1, keepdims=True, initial=-np.inf), 0)
    log_total = np.log(np.where(sees_a_key, np.exp(scores - top).sum(axis=-1, keepdims=True), 1))
    # This is exp(score - lse), less the digits that a large lse would lose.
    weights = np.exp(scores - top - log_total)
    return Softmax(weights, slopes, np.where(sees_a_key, top + log_total, -np.inf)[..., 0])


def reference(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    bias: Array | None = None,
    **attrs: Any,
) -> tuple[Array, Array]:
    _require_valid(query, key, value, mask, bias)
    weights, _, lse = _softmax(query, key, mask, bias, **attrs)
    return weights @ _for_each_head(value, query), lse


def gradient(
    cotangents: tuple[Array, Array],
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    bias: Array | None = None,
    **attrs: Any,
) -> tuple[Array, Array, Array, Array | None]:
    def over_each_group(of_heads: Array) -> Array:
        batch, heads, *rest = of_heads.shape
        return of_heads.reshape(batch, key.shape[1], heads // key.shape[1], *rest).sum(axis=2)

    of_output, of_lse = cotangents
    weights, slopes, _ = _softmax(query, key, mask, bias, **attrs)
    values = _for_each_head(value, query)
    mean = (of_output * (weights @ values)).sum(axis=-1, keepdims=True)
    of_scores = weights * (of_output @ values.mT - mean + of_lse[..., None])
    of_products = of_scores * slopes
    shared = () if bias is None else tuple(axis for axis, n in enumerate(bias.shape) if n == 1)
    return (
        of_products @ _for_each_head(key, query),
        over_each_group(of_products.mT @ query),
        over_each_group(weights.mT @ of_output),
        None if bias is None else of_scores.sum(axis=shared, keepdims=True),
    )


def _with_key_heads(case: Case, count: int) -> dict[str, Array]:
    return {name: case[name][:, :1].repeat(count, axis=1) for name in ("key", "value")}


attention = Operator(
    "attention",
    inputs=[
        Input("query", grad=True),
        Input("key", grad=True),
        Input("value", grad=True),
        Input("mask", dtype="bool", optional=True),
        Input("bias", grad=True, optional=True),
    ],
    outputs=[
        Output("output"),
        Output(
            "lse",
            dtype=lambda case: "float64" if case.dtype == "float64" else "float32",
            grad=True,
            optional=True,
        ),
    ],
    attrs=[
        Attribute("scale", float, 0.0),
        Attribute("causal", str, "none", choices=["none", "top_left", "bottom_right"]),
        Attribute("window", int, -1),
        Attribute("softcap", float, 0.0),
    ],
    reference=reference,
    gradient=gradient,
    generator=generator,
    invalid={
        "no_channels": lambda case: {name: case[name][..., :0] for name in ("query", "key")},
        "negative_softcap": {"softcap": -1.0},
        "window_below_minus_one": {"causal": "top_left", "window": -2},
        "window_without_causal": {"causal": "none", "window": 0},
        "more_key_heads": lambda case: _with_key_heads(case, case["query"].shape[1] + 1),
        "no_key_heads": lambda case: _with_key_heads(case, 0),
    },
    golden=GOLDEN,
)
